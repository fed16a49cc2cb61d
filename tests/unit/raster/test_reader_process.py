import pytest

from alround.raster.reader_process import ReaderPool
from tests.support.faulty_readers import inject_fault


@pytest.fixture(scope="module")
def results():
    """The result for each scene of one batch, read with a timeout of one second."""
    names = ["a", "crash", "b", "hang", "slow storage"]
    pool = ReaderPool()
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setenv("ALROUND_READ_SECONDS", "1")
        batch_results = pool.run(inject_fault, [(name, name) for name in names])
    pool.stop()
    return dict(zip(names, batch_results, strict=True))


def test_reader_crash_rejects_scene(results):
    assert results["crash"] == ("crash", "reader process crashed (Segmentation fault)")


def test_reader_timeout_rejects_scene(results):
    assert results["hang"] == ("hang", "read timed out after 1 s (ALROUND_READ_SECONDS)")


def test_reader_failure_does_not_affect_other_scenes(results):
    assert (results["a"], results["b"]) == ("a", "b")


def test_slow_storage_does_not_trigger_read_timeout(results):
    assert results["slow storage"] == "slow storage"
