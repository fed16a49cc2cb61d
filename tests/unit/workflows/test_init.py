import pytest

from testkit.command import run_alround
from testkit.factories import make_noise, write_raster


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return tmp_path_factory.mktemp("init")


@pytest.fixture(scope="module")
def init_output(directory):
    write_raster(directory / "my imagery/é.tif", make_noise())
    return run_alround("init", "my imagery", cwd=directory).stdout


def test_init_prints_spec_that_it_writes(directory, init_output):
    assert init_output == (directory / "round-1.yaml").read_text()


@pytest.mark.usefixtures("init_output")
def test_init_writes_spec_that_plan_accepts(directory):
    plan_output = run_alround("plan", directory / "round-1.yaml").stdout
    assert "1: 0 cached" in plan_output
    assert "spec.classes is empty" in plan_output


def test_init_writes_the_bands_of_a_multispectral_archive(tmp_path):
    write_raster(tmp_path / "imagery/stack.tif", make_noise(bands=8))
    assert (
        "bands: [5, 3, 2]"
        in run_alround("init", "imagery", "--bands", "5,3,2", cwd=tmp_path).stdout
    )
