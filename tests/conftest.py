import os
from contextlib import contextmanager
from pathlib import Path

import pytest
from hypothesis import settings

from alround.filesystem.location import Location
from alround.raster.reader_process import stop_readers
from testkit import clouds, servers, web

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")

# Nothing here may reach another host, or use a developer's own accounts and clusters.
ACCOUNT_PREFIXES = ("AWS_", "AZURE_", "GOOGLE_", "RAY_", "KUBE")
for name in [name for name in os.environ if name.startswith(ACCOUNT_PREFIXES)]:
    del os.environ[name]
os.environ.update(
    HF_HUB_OFFLINE="1",
    AWS_EC2_METADATA_DISABLED="true",
    AWS_CONFIG_FILE=os.devnull,
    AWS_SHARED_CREDENTIALS_FILE=os.devnull,
    AZURE_TOKEN_CREDENTIALS="WorkloadIdentityCredential",  # and so no instance metadata
    STORAGE_EMULATOR_HOST="http://127.0.0.1:9",
    PC_SDK_SAS_URL="http://127.0.0.1:9",
    PROJ_NETWORK="OFF",
)
# Two test processes share the cores, so neither may spin while it waits, nor starve the other.
os.environ.update(OMP_WAIT_POLICY="passive", RAY_worker_niceness="0")


@pytest.fixture(scope="session")
def data():
    """Public imagery that cannot be shipped with the project."""
    if "ALROUND_TEST_DATA" not in os.environ:
        pytest.skip("ALROUND_TEST_DATA is not set")
    return Path(os.environ["ALROUND_TEST_DATA"])


@contextmanager
def export_environment(storage_server):
    with storage_server as environment:
        os.environ.update(environment)
        stop_readers()  # running reader processes lack these environment variables
        yield environment


@pytest.fixture(scope="session")
def minio(tmp_path_factory):
    with export_environment(servers.run_minio(tmp_path_factory.mktemp("minio"))) as environment:
        yield environment


@pytest.fixture(scope="session")
def gcs_emulator(tmp_path_factory):
    directory = tmp_path_factory.mktemp("gcs")
    with export_environment(servers.run_gcs_emulator(directory)) as environment:
        yield environment


@pytest.fixture(scope="session")
def azurite(tmp_path_factory):
    with export_environment(servers.run_azurite(tmp_path_factory.mktemp("azure"))) as environment:
        yield environment


@pytest.fixture(params=["local", *clouds.CLOUDS])
def storage_root(request, tmp_path):
    """An empty directory or bucket, on each writable backend."""
    if request.param == "local":
        return Location(str(tmp_path))
    return Location(clouds.start_cloud(request, request.param).create_bucket())


@pytest.fixture
def bucket(minio):
    return servers.create_bucket()


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Serves the test's directory."""
    monkeypatch.setattr("alround.filesystem.http.RETRY_SECONDS", (0, 0))
    with web.serve_directory(tmp_path) as server:
        yield server
