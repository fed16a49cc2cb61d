"""A Ray cluster of three nodes that reach MinIO through a proxy, and a round with no faults."""

import os
import secrets
from contextlib import contextmanager

import pytest
from huggingface_hub.constants import HF_HOME

from alround.executor.embedded_ray import LOOPBACK_ENVIRONMENT
from testkit.proxy import run_proxy
from tests.support.ray_cluster import run_ray_cluster
from tests.support.round_driver import RoundDriver


@pytest.fixture(scope="package")
def proxy(minio):
    with run_proxy(minio["AWS_ENDPOINT_URL"]) as server:
        yield server


@pytest.fixture(scope="package")
def environment(proxy):
    return os.environ | {
        **LOOPBACK_ENVIRONMENT,
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
        "AWS_ENDPOINT_URL": proxy.url,
        "ALROUND_READ_SECONDS": "4",
        "HF_HOME": HF_HOME,
    }


@pytest.fixture(scope="package")
def cluster(environment):
    with run_ray_cluster(environment) as ray_cluster:
        yield ray_cluster


@pytest.fixture(scope="package")
def create_driver(tmp_path_factory, cluster, environment, proxy):
    def create_driver(**options):
        directory = tmp_path_factory.mktemp("round")
        return RoundDriver(directory, cluster.address, environment, proxy, **options)

    return create_driver


@pytest.fixture(scope="package")
def baseline(create_driver):
    """A published round that trained a detector, so that every stage had work."""
    driver = create_driver()
    driver.run_process()
    assert driver.read_manifest()["reasons"] == {"fdsu-ocds": 1, "coverage": 2}
    assert driver.read_result()["coco.json"]["annotations"]
    return driver


@pytest.fixture(scope="package")
def inject_fault(proxy):
    """A context manager that passes each storage request to `fault`, as `Proxy` describes."""

    @contextmanager
    def inject_fault(fault):
        proxy.fault = fault
        try:
            yield
        finally:
            proxy.clear_fault()

    return inject_fault
