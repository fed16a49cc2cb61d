import pytest

from tests.unit.workflows.support import AssignedBatch


@pytest.fixture
def batch(tmp_path):
    return AssignedBatch(tmp_path)
