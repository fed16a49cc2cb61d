"""Starts real server processes on loopback."""

import base64
import os
import shutil
import socket
import subprocess
import sys
import time
import urllib.request
import uuid
from contextlib import contextmanager, suppress
from pathlib import Path

import fsspec
import pytest

AZURE_ACCOUNT = "alroundtests"
AZURE_ACCOUNT_KEY = base64.b64encode(os.urandom(32)).decode()


def find_program(name):
    """Return the program's path. If it is not installed, skip the test, or fail it in CI."""
    if path := shutil.which(name):
        return path
    end_test = pytest.fail if os.environ.get("CI") else pytest.skip
    return end_test(f"{name} is not installed")


def find_free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def wait_until(condition, timeout_seconds=60):
    """Poll `condition`, and return its first truthy value. An OSError counts as false."""
    deadline = time.monotonic() + timeout_seconds
    while time.monotonic() < deadline:
        with suppress(OSError):
            if value := condition():
                return value
        time.sleep(0.1)
    raise TimeoutError(f"{condition} was still false after {timeout_seconds} s")


@contextmanager
def run_process(command, log_path, **options):
    """Yield a process that appends its output to `log_path`, and kill it on exit."""
    with log_path.open("ab") as output:
        process = subprocess.Popen(list(map(str, command)), stdout=output, stderr=output, **options)
        try:
            yield process
        finally:
            process.kill()
            process.wait()


@contextmanager
def run_minio(directory):
    """Run MinIO, and yield the environment variables that point an S3 client at it."""
    address = f"127.0.0.1:{find_free_port()}"
    user = "alround-tests"
    password = uuid.uuid4().hex
    environment = os.environ | {
        "MINIO_ROOT_USER": user,
        "MINIO_ROOT_PASSWORD": password,
        **dict.fromkeys(["MINIO_UPDATE", "MINIO_BROWSER", "MINIO_CALLHOME_ENABLE"], "off"),
    }
    options = ["--address", address, "--certs-dir", directory / "certs", "--quiet"]
    command = [find_program("minio"), "server", directory / "data", *options]
    with run_process(command, directory / "log", env=environment):
        wait_until(lambda: urllib.request.urlopen(f"http://{address}/minio/health/cluster"))
        yield {
            "AWS_ENDPOINT_URL": f"http://{address}",
            "AWS_ACCESS_KEY_ID": user,
            "AWS_SECRET_ACCESS_KEY": password,
        }


@contextmanager
def run_gcs_emulator(directory, *options):
    """Run `gcs_emulator.py`, and yield the environment variable that points a client at it."""
    port = find_free_port()
    url = f"http://127.0.0.1:{port}"
    command = [sys.executable, "-m", "testkit.gcs_emulator", port, *options]
    with run_process(command, directory / "log", cwd=Path(__file__).parents[1]):
        wait_until(lambda: urllib.request.urlopen(url))
        yield {"STORAGE_EMULATOR_HOST": url}


@contextmanager
def run_azurite(directory):
    """Run Azurite, and yield the environment variables that point a client at it."""
    port = find_free_port()
    environment = os.environ | {"AZURITE_ACCOUNTS": f"{AZURE_ACCOUNT}:{AZURE_ACCOUNT_KEY}"}
    options = ["--disableTelemetry", "--inMemoryPersistence", "--skipApiVersionCheck", "--silent"]
    command = [find_program("azurite-blob"), "--blobHost", "127.0.0.1", "--blobPort", port]
    with run_process([*command, *options], directory / "log", env=environment, cwd=directory):
        wait_until(lambda: socket.create_connection(("127.0.0.1", port))).close()
        yield {
            "AZURE_STORAGE_ENDPOINT": f"http://127.0.0.1:{port}/{AZURE_ACCOUNT}",
            "AZURE_STORAGE_ACCOUNT_NAME": AZURE_ACCOUNT,
            "AZURE_STORAGE_ACCOUNT_KEY": AZURE_ACCOUNT_KEY,
        }


def get_s3_filesystem():
    return fsspec.filesystem("s3", use_listings_cache=False)


def create_bucket():
    """Create a bucket with a random name, and return its URI."""
    name = f"b{uuid.uuid4().hex}"
    get_s3_filesystem().mkdir(name)
    return f"s3://{name}"
