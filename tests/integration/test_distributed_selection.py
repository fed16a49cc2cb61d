"""Scoring and selection by partition, on a generated archive that is far larger than its sample."""

import shutil
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from alround.detectors.probe import detector, training
from alround.errors import StaleInputError
from alround.executor.local_executor import LocalExecutor
from alround.selection import greedi, strategies
from alround.selection.uncertainty_weights import score_tile
from alround.stages import score, survey
from alround.store.project import Project
from alround.workflows.plan import plan_round
from alround.workflows.restart import retry_on_stale_input
from testkit import generated
from testkit.coverage import compare_with_exact_greedy
from testkit.executors import ReversedExecutor
from testkit.factories import make_boxes, make_proposals
from testkit.rounds import list_selected_numbers, run_until_commit
from tests.support.workspace import Workspace

SCENE_COUNT, TILE_COUNT = 16, 1600
COMMON_COUNT, PLANTED_COUNT = 30, 10
SAMPLED_TILES = 100
XYXY = [[100 * index, 0, 100 * index + 50, 50] for index in range(5)]
LABELS = [{"uri": "labels.json"}]


@pytest.fixture(autouse=True)
def reduce_limits(monkeypatch):
    """With these, the tree of greedy nodes has three levels, and the probe trains briefly."""
    monkeypatch.setattr(strategies, "SAMPLED_TILES", SAMPLED_TILES)
    monkeypatch.setattr(greedi, "MIN_NODE_SIZE", 256)
    monkeypatch.setattr(training, "MIN_STEPS", 20)
    monkeypatch.setattr(detector, "MAX_PSEUDO_LABELLED_TILES", 0)


def generate_proposals(record_count):
    """Return tiles of 12 terrains, with objects of 40 kinds. Both have Zipf frequencies."""
    rng = np.random.default_rng(0)
    terrains, kinds = rng.normal(size=(12, 32)), rng.normal(size=(40, 32))

    def draw_vectors(means, count):
        frequencies = 1 / np.arange(1, len(means) + 1)
        chosen = rng.choice(means, count, p=frequencies / frequencies.sum())
        return rng.normal(chosen, 0.4).astype(np.float32)

    return [
        replace(
            make_proposals(XYXY, np.sort(rng.random(5))[::-1], embeddings=draw_vectors(kinds, 5)),
            tile_embedding=draw_vectors(terrains, 1)[0],
        )
        for _ in range(record_count)
    ]


def generate_archive(directory, record_count, record_indices):
    """Return the proposals of each record. Ten tiles are labelled in labels.json."""
    labels = [make_boxes(XYXY[:3], classes=[0, 0, 1])] * record_count
    records = generated.build_records(
        directory / "records", generate_proposals(record_count), labels, ["ship", "crane"]
    )
    fields = {"labels": LABELS, "cache": "cache"}
    context = Workspace(directory, LocalExecutor(), fields).make_context("one")
    generated.add_scenes(context.resolve_uri("archive"), range(SCENE_COUNT))
    generated.fill_cache(context, records, 10, record_indices=record_indices)
    return generated.decode_records(records)


@pytest.fixture(scope="module")
def distinct_archive(tmp_path_factory):
    directory = tmp_path_factory.mktemp("distinct")
    return directory, generate_archive(directory, TILE_COUNT, np.arange(TILE_COUNT))


@pytest.fixture
def workspace(distinct_archive, tmp_path):
    fields = {"project": str(tmp_path / "project"), "cache": "cache", "holdout": {"share": 0}}
    return Workspace(distinct_archive[0], LocalExecutor(), fields)


def select_numbers(workspace, batch_size, **fields):
    entry, tiles = run_until_commit(workspace.make_context("one", batch_size, **fields))
    return list_selected_numbers(entry, tiles.grid)


def test_batch_holds_the_rare_tiles_that_the_sample_lacks(tmp_path):
    record_indices = generated.plant_records(TILE_COUNT, COMMON_COUNT, PLANTED_COUNT)
    generate_archive(tmp_path, COMMON_COUNT + PLANTED_COUNT, record_indices)
    workspace = Workspace(tmp_path, LocalExecutor(), {"cache": "cache", "holdout": {"share": 0}})
    selected_records = set(record_indices[select_numbers(workspace, 56)].tolist())
    assert selected_records == set(range(COMMON_COUNT + PLANTED_COUNT))


def test_coverage_is_within_two_percent_of_exact_greedy(
    workspace, distinct_archive, tmp_path, monkeypatch
):
    monkeypatch.setattr(strategies, "SAMPLED_TILES", TILE_COUNT // 3)
    selections = [
        select_numbers(
            workspace, 40, project=str(tmp_path / name), selection={"strategy": name, "strata": []}
        )
        for name in ("coverage", "random")
    ]
    ratio, random_ratio = compare_with_exact_greedy(distinct_archive[1], selections)
    assert random_ratio < 0.98 <= ratio


def test_batch_has_the_quotas_that_plan_reports(workspace):
    context = workspace.make_context("one", 30)
    expected = {stratum.name: stratum.quota for stratum in plan_round(context).strata}
    entry, _ = run_until_commit(context)
    assert len(expected) == 8
    assert Counter(assignment.stratum for assignment in entry.picks) == expected


def test_driver_loads_only_a_fraction_of_the_pool(workspace):
    entry, tiles = run_until_commit(workspace.make_context("one", 5, labels=LABELS))
    assert entry.counts["pool"] == sum(entry.uncertainty.counts) == TILE_COUNT - 10
    assert len(tiles.table) < TILE_COUNT / 3


def test_most_uncertain_tiles_are_those_of_the_entire_pool(workspace, monkeypatch):
    uncertainties = []

    def record_score(*arguments):
        uncertainty, totals = score_tile(*arguments)
        uncertainties.append(uncertainty)
        return uncertainty, totals

    strategy = strategies.RankingStrategy("fdsu", record_score)
    monkeypatch.setitem(strategies.STRATEGIES, "fdsu", strategy)
    selection = {"strategy": "fdsu", "expansion": 1}
    entry, _ = run_until_commit(
        workspace.make_context("one", 8, labels=LABELS, selection=selection)
    )
    assert len(uncertainties) == TILE_COUNT - 10
    assert [pick.uncertainty for pick in entry.picks] == sorted(uncertainties, reverse=True)[:8]


def test_picks_do_not_depend_on_the_order_of_partitions(workspace, tmp_path):
    expected = select_numbers(workspace, 12, labels=LABELS)
    other_workspace = replace(workspace, executor=ReversedExecutor())
    project = str(tmp_path / "other")
    assert select_numbers(other_workspace, 12, labels=LABELS, project=project) == expected


def test_random_selection_is_uniform_over_uneven_samples_of_strata(workspace):
    selection = {"strategy": "random"}
    counts = np.bincount(np.array(select_numbers(workspace, 200, selection=selection)) // 400)
    assert (counts > 30).all()


@pytest.fixture
def interrupted_round(workspace, tmp_path):
    """The picks and score files of a round that has yet to commit."""
    numbers = select_numbers(workspace, 12, labels=LABELS)
    shutil.rmtree(tmp_path / "project/log")
    return numbers, sorted((tmp_path / "project/work/one/scores").iterdir())


def test_rerun_scores_only_the_unfinished_partitions(workspace, interrupted_round, monkeypatch):
    expected, score_files = interrupted_round
    score_files[0].unlink()
    written_names, write_columns = [], score.write_columns

    def record_name(directory, columns, name):
        written_names.append(name)
        return write_columns(directory, columns, name)

    monkeypatch.setattr(score, "write_columns", record_name)
    assert select_numbers(workspace, 12, labels=LABELS) == expected
    assert len(score_files) > 10
    assert written_names == [score_files[0].name]


def test_rerun_with_another_detector_reuses_no_scores(workspace, interrupted_round):
    _, score_files = interrupted_round
    select_numbers(workspace, 12, labels=LABELS, selection={"seed": 1})
    assert len(list(score_files[0].parent.iterdir())) == 2 * len(score_files)


def test_corrupt_score_file_is_computed_again(workspace, interrupted_round):
    expected, score_files = interrupted_round
    for path in score_files[:2]:
        path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(StaleInputError, match="corrupt"):
        select_numbers(workspace, 12, labels=LABELS)
    assert retry_on_stale_input(lambda: select_numbers(workspace, 12, labels=LABELS)) == expected


def test_published_round_leaves_no_work_file(workspace, tmp_path):
    manifest = workspace.run_round("one", 2, labels=LABELS)
    assert manifest.counts["tiles"] == manifest.tiles_cached == TILE_COUNT
    assert (tmp_path / "project/work/one/scores").is_dir()
    assert not [path for path in (tmp_path / "project/work").rglob("*") if path.is_file()]


def test_plan_estimates_a_sampled_archive_and_places_the_same_holdout(workspace, monkeypatch):
    monkeypatch.setattr(survey, "MAX_HOLDOUT_TILES", 600)
    context = workspace.make_context("one", 10, holdout={"share": 0.2})
    plan = plan_round(context)
    entry, _ = run_until_commit(context)
    assert "estimated from a sample of 600" in plan.notes[0]
    assert plan.tiles == plan.tiles_cached == TILE_COUNT
    assert plan.holdout == entry.holdout.summarise()
    assert plan.tiles_reserved == pytest.approx(entry.counts["reserved"], rel=0.15)
    assert entry.counts["reserved"] > 0.15 * TILE_COUNT


def test_round_that_loses_a_commit_selects_the_same_tiles_again(workspace, monkeypatch):
    monkeypatch.setattr(detector, "MAX_PSEUDO_LABELLED_TILES", 20)
    entries = []

    def lose_first_commit(project, entry, log):
        entries.append(entry)
        return len(entries) > 1

    monkeypatch.setattr(Project, "commit_entry", lose_first_commit)
    select_numbers(workspace, 12, labels=LABELS)
    assert entries[0] == entries[1]
