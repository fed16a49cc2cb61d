import pytest

from tests.unit.ledger.support import LabelProject


@pytest.fixture
def project(tmp_path):
    return LabelProject(tmp_path)


@pytest.fixture
def two_scenes(project):
    """A project whose archive has a.tif at site 0 and b.tif at site 1, each one tile."""
    project.write_scene("a.tif", seed=0, site_index=0)
    project.write_scene("b.tif", seed=1, site_index=1)
    return project
