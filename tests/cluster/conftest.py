import pytest

from testkit.control_plane import run_control_plane
from tests.support.namespace_client import NamespaceClient


@pytest.fixture(scope="session")
def control_plane(tmp_path_factory, data):
    with run_control_plane(tmp_path_factory.mktemp("kubernetes"), data / "kuberay") as running:
        yield running


@pytest.fixture
def namespace(control_plane):
    return NamespaceClient(control_plane, control_plane.create_namespace())
