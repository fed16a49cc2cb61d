"""The check that a waiting round runs on Kubernetes instead of a RayJob."""

import json

import pytest

from alround.errors import WaitingError
from alround.store.project import Project
from alround.workflows.label_check import check_labels
from testkit.annotations import make_task
from tests.unit.workflows.support import commit_round, make_box_annotation


@pytest.fixture
def published_batch(batch, monkeypatch):
    monkeypatch.setattr(Project, "is_published", lambda self, name: name == "one")
    return batch


def make_next_context(batch, returned_count, **fields):
    tasks = [
        make_task(tile_id, make_box_annotation()) for tile_id in batch.tile_ids[:returned_count]
    ]
    (batch.directory / "export.json").write_text(json.dumps(tasks))
    return batch.make_context(after="one", labels=[{"uri": "export.json"}], **fields)


def test_check_labels_waits_until_after_share_without_reading_archive(published_batch):
    (published_batch.directory / "a.tif").unlink()
    with pytest.raises(WaitingError, match="waiting for labels: 10 of 12"):
        check_labels(make_next_context(published_batch, 10))
    check_labels(make_next_context(published_batch, 11))
    assert published_batch.count_imports() == 2


def test_check_labels_waits_for_source_that_does_not_exist_yet(published_batch):
    with pytest.raises(WaitingError, match="waiting for labels: 0 of 12"):
        check_labels(published_batch.make_context(after="one", labels=[{"uri": "exports/"}]))


def test_check_labels_waits_for_unpublished_predecessor(batch):
    with pytest.raises(WaitingError, match="which is not published"):
        check_labels(make_next_context(batch, 12))


def test_check_labels_passes_for_committed_round(published_batch):
    context = make_next_context(published_batch, 0)
    commit_round(context)
    check_labels(context)
