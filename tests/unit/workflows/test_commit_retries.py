"""A run that loses the race to append to the project retries, up to `MAX_COMMIT_ATTEMPTS`."""

import pytest

from alround.errors import AlroundError
from alround.store.project import Project
from alround.workflows.labels import MAX_COMMIT_ATTEMPTS, import_labels
from testkit.annotations import make_task
from tests.unit.workflows.support import commit_round, make_box_annotation


@pytest.fixture
def lose_races(monkeypatch):
    """A function that makes the first `loss_count` calls of a `Project` commit method fail.

    Later calls succeed, so a loop with no limit fails its test and does not hang.
    """

    def patch_commit_method(method_name, loss_count):
        commit = getattr(Project, method_name)
        losses = iter([True] * loss_count)
        monkeypatch.setattr(
            Project, method_name, lambda *arguments: not next(losses, False) and commit(*arguments)
        )

    return patch_commit_method


def list_round_names(batch):
    return [entry.round for entry in batch.project.read_log()]


def import_one_label(batch):
    context = batch.write_source([make_task(batch.tile_ids[0], make_box_annotation())])
    return import_labels(context, batch.project.read_log(), lambda _: None)


def test_commit_batch_raises_at_attempt_limit(batch, lose_races):
    lose_races("commit_entry", MAX_COMMIT_ATTEMPTS)
    with pytest.raises(AlroundError, match=f"commit a batch in {MAX_COMMIT_ATTEMPTS} attempts"):
        commit_round(batch.make_context())
    assert list_round_names(batch) == ["one"]


def test_commit_batch_succeeds_on_last_attempt(batch, lose_races):
    lose_races("commit_entry", MAX_COMMIT_ATTEMPTS - 1)
    assert len(commit_round(batch.make_context()).picks) == 3
    assert list_round_names(batch) == ["one", "two"]


def test_commit_batch_excludes_tiles_of_round_that_commits_first(batch, monkeypatch):
    def commit_after_rival(project, entry, log):
        monkeypatch.undo()
        commit_round(batch.make_context("rival", budget={"tiles": 2}))
        return project.commit_entry(entry, log)

    monkeypatch.setattr(Project, "commit_entry", commit_after_rival)
    commit_round(batch.make_context(budget={"tiles": 2}))
    assert list_round_names(batch) == ["one", "rival", "two"]
    log = batch.project.read_log()
    assert len({assignment.tile_id for entry in log for assignment in entry.picks}) == 16


def test_import_labels_raises_at_attempt_limit(batch, lose_races):
    lose_races("commit_label_import", MAX_COMMIT_ATTEMPTS)
    with pytest.raises(AlroundError, match=f"store new labels in {MAX_COMMIT_ATTEMPTS} attempts"):
        import_one_label(batch)
    assert batch.count_imports() == 0


def test_import_labels_succeeds_on_last_attempt(batch, lose_races):
    lose_races("commit_label_import", MAX_COMMIT_ATTEMPTS - 1)
    assert import_one_label(batch).ledger.count_states(batch.assignments)["labelled"] == 1
    assert batch.count_imports() == 1
