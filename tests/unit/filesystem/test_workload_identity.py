"""The clients obtain a token as they do in a GKE or AKS pod, from mock services on loopback.

Each test runs in a subprocess, because the clients read their environment only once.
"""

import json
import os
import ssl
import subprocess
import sys
import threading
from contextlib import contextmanager
from http.server import ThreadingHTTPServer

import pytest

from testkit.servers import find_program
from testkit.web import RequestHandler

ACCESS_TOKEN = "access-token"
FEDERATED_TOKEN = "service-account-token"
SCRIPT = (
    "import sys; from alround.filesystem.location import Location; Location(sys.argv[1]).stat()"
)


class CloudHandler(RequestHandler):
    """A metadata server, a token endpoint, and a store that has no files."""

    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        path = self.path.partition("?")[0]
        headers = {"Content-Type": "application/json", "Metadata-Flavor": "Google"}
        if path.endswith("/file"):
            self.server.authorizations.append(self.headers["Authorization"])
            return self.send_reply(404, b"")
        if path.endswith("/default/token") or f"client_assertion={FEDERATED_TOKEN}" in body:
            token = {"access_token": ACCESS_TOKEN, "expires_in": 3600, "token_type": "Bearer"}
            return self.send_reply(200, json.dumps(token).encode(), headers)
        if path.endswith("/default/"):
            account = {"email": "default", "scopes": []}
            return self.send_reply(200, json.dumps(account).encode(), headers)
        content = b"googleapis.com" if path.endswith("domain") else b"project"
        return self.send_reply(200, content, headers | {"Content-Type": "text/plain"})

    do_POST = do_HEAD = do_GET


@contextmanager
def run_cloud(certificate_path=None):
    with ThreadingHTTPServer(("127.0.0.1", 0), CloudHandler) as server:
        server.authorizations = []
        server.address = f"127.0.0.1:{server.server_port}"
        if certificate_path:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate_path, certificate_path.with_suffix(".key"))
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def stat_in_subprocess(uri, home_directory, **variables):
    environment = {name: os.environ.get(name, "") for name in ("PATH", "PYTHONPATH")}
    environment |= {"HOME": str(home_directory), **variables}
    subprocess.run([sys.executable, "-c", SCRIPT, uri], env=environment, check=True, timeout=60)


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({}, f"Bearer {ACCESS_TOKEN}"),
        ({"ALROUND_PUBLIC_BUCKETS": "gs://bucket"}, None),
        ({"NO_GCE_CHECK": "true"}, None),  # no credentials are found
    ],
)
def test_gcs_request_has_token_of_metadata_server(tmp_path, variables, expected):
    with run_cloud() as server:
        stat_in_subprocess(
            "gs://bucket/file",
            tmp_path,
            GCE_METADATA_HOST=server.address,
            GCE_METADATA_IP=server.address,
            API_ENDPOINT_OVERRIDE=f"http://{server.address}",
            **variables,
        )
    assert server.authorizations == [expected]


def test_azure_request_has_token_exchanged_for_federated_token(tmp_path):
    certificate_path = tmp_path / "server.pem"
    options = "-x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    outputs = ["-out", certificate_path, "-keyout", certificate_path.with_suffix(".key")]
    command = [find_program("openssl"), "req", *options.split(), *outputs]
    subprocess.run(command, check=True, capture_output=True)
    (tmp_path / "token").write_text(FEDERATED_TOKEN)
    with run_cloud(certificate_path) as server:
        stat_in_subprocess(
            "az://container/file",
            tmp_path,
            REQUESTS_CA_BUNDLE=str(certificate_path),
            AZURE_TOKEN_CREDENTIALS="WorkloadIdentityCredential",  # and so no instance metadata
            AZURE_STORAGE_ACCOUNT_NAME="account",
            AZURE_STORAGE_ENDPOINT=f"https://{server.address}/account",
            # AKS's webhook sets these four.
            AZURE_AUTHORITY_HOST=f"https://{server.address}",
            AZURE_CLIENT_ID="client",
            AZURE_FEDERATED_TOKEN_FILE=str(tmp_path / "token"),
            AZURE_TENANT_ID="tenant",
        )
    assert server.authorizations == [f"Bearer {ACCESS_TOKEN}"]
