"""A real browser and a real Label Studio. `make test-browser` runs these tests."""

import os
import urllib.request
import uuid
from typing import NamedTuple

import pytest
from playwright.sync_api import sync_playwright

from testkit.servers import find_free_port, find_program, run_process, wait_until
from tests.browser.annotator import Annotator

NO_TELEMETRY_ENVIRONMENT = {
    "COLLECT_ANALYTICS": "false",
    "LATEST_VERSION_CHECK": "false",
    "SENTRY_DSN": "",
    "FRONTEND_SENTRY_DSN": "",
}


class LabelStudioServer(NamedTuple):
    url: str
    email: str
    password: str


@pytest.fixture(scope="session")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=find_program("chromium"))


@pytest.fixture(scope="session")
def label_studio(tmp_path_factory):
    directory = tmp_path_factory.mktemp("label_studio")
    port = find_free_port()
    server = LabelStudioServer(f"http://127.0.0.1:{port}", "lead@example.com", uuid.uuid4().hex)
    command = [find_program("label-studio"), "start", "--no-browser", "--data-dir", directory]
    command += ["--internal-host", "127.0.0.1", "--port", port]
    command += ["--username", server.email, "--password", server.password]
    environment = os.environ | NO_TELEMETRY_ENVIRONMENT | {"HOME": str(directory)}
    with run_process(command, directory / "log", env=environment):
        wait_until(lambda: urllib.request.urlopen(f"{server.url}/health"), 300)
        yield server


@pytest.fixture(scope="session")
def access_token(browser, label_studio):
    """The server issues one token per user."""
    return Annotator(browser, label_studio).call_api("token/", "POST")["token"]
