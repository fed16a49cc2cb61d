"""Search in rounds and as a command, on a generated archive in which one tile in 20 has a tank."""

import json
from dataclasses import replace

import geopandas
import numpy as np
import pytest

from alround.detectors.probe import detector, training
from alround.errors import InputError
from alround.executor.local_executor import LocalExecutor
from alround.selection.holdout import assign_holdout
from alround.stages.search import top_matches
from alround.stages.search.objects import SearchLimits
from alround.store.project import Project
from alround.workflows.search import SearchRequest, search_archive
from alround.workflows.simulation.simulation import prepare_simulation
from alround.workflows.simulation.sparse_pool import PoolSettings
from testkit import generated
from testkit.executors import ReversedExecutor
from testkit.factories import make_coco, make_proposals, open_tile_set
from testkit.rounds import list_selected_numbers, run_until_commit
from tests.support.rounds import read_round_file
from tests.support.workspace import Workspace

TILE_COUNT = 600
# Away from the tiles' overlap. The first is a tank, a silo that resembles one, or neither.
XYXY = [[200 + 100 * index, 300, 250 + 100 * index, 350] for index in range(6)]
FIRST_XYWH, SECOND_XYWH = (200, 300, 50, 50), (300, 300, 50, 50)
TANK_NUMBERS, SILO_NUMBERS = np.arange(0, TILE_COUNT, 20), np.arange(7, TILE_COUNT, 10)
ATYPICAL_NUMBER = 20  # a tank that is more like a silo than like the other tanks


def generate_proposals():
    rng = np.random.default_rng(0)
    kinds = rng.normal(size=(30, 48))
    embeddings = kinds[rng.integers(3, 30, (TILE_COUNT, len(XYXY)))]
    embeddings[TANK_NUMBERS, 0] = kinds[0]
    embeddings[SILO_NUMBERS, 0] = 0.7 * kinds[0] + 0.8 * kinds[1]
    embeddings[ATYPICAL_NUMBER, 0] += 0.7 * kinds[1]
    embeddings[:, 1] = kinds[2]  # a tree
    embeddings[0, 2] = kinds[0]  # the example's tile has a second tank
    embeddings += rng.normal(0, 0.3, embeddings.shape)
    return [make_proposals(XYXY, embeddings=tile) for tile in embeddings]


@pytest.fixture(autouse=True)
def shorten_training(monkeypatch):
    monkeypatch.setattr(training, "MIN_STEPS", 100)
    monkeypatch.setattr(detector, "MAX_PSEUDO_LABELLED_TILES", 0)


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    """Its directory, and each tile's id."""
    directory = tmp_path_factory.mktemp("sparse")
    context = Workspace(directory, LocalExecutor(), {"cache": "cache"}).make_context("one")
    generated.add_scenes(context.resolve_uri("archive"), range(TILE_COUNT // 100))
    records = generated.build_records(directory / "records", generate_proposals())
    generated.fill_cache(context, records, 0, record_indices=np.arange(TILE_COUNT))
    table = open_tile_set(context).table
    return directory, [table.get_id(index) for index in range(TILE_COUNT)]


@pytest.fixture
def write_coco(archive, tmp_path):
    """A function that writes the tanks, or trees, of some tiles, and returns a list of sources."""

    def write_file(name, numbers, class_name="tank"):
        box = FIRST_XYWH if class_name == "tank" else SECOND_XYWH
        images = {
            f"{archive[1][number]}.png": [box]
            * bool(class_name == "tree" or number in TANK_NUMBERS)
            for number in numbers
        }
        (tmp_path / name).write_text(json.dumps(make_coco(images, [class_name])))
        return [{"uri": str(tmp_path / name)}]

    return write_file


@pytest.fixture
def workspace(archive, write_coco, tmp_path):
    fields = {
        "project": str(tmp_path / "project"),
        "cache": "cache",
        "holdout": {"share": 0},
        "examples": write_coco("examples.json", [0]),
    }
    return Workspace(archive[0], LocalExecutor(), fields)


def commit_round(workspace, name, tile_count, **fields):
    """Return the round's log entry, and the numbers of its training tiles."""
    entry, tiles = run_until_commit(workspace.make_context(name, tile_count, **fields))
    return entry, list_selected_numbers(entry, tiles.grid)


def finish(sources):
    return [source | {"finished": True} for source in sources]


def read_prelabels(project_directory):
    return read_round_file(project_directory / "project", "one", "coco.json")


def count_tanks(numbers):
    return int(np.isin(numbers, TANK_NUMBERS).sum())


def test_first_batch_has_classified_prelabels_on_the_matches(workspace, tmp_path):
    manifest = workspace.run_round("one", 10)
    coco = read_prelabels(tmp_path)
    assert manifest.reasons == {"search": 9, "coverage": 1}
    assert [category["name"] for category in coco["categories"]] == ["tank"]
    assert len(coco["annotations"]) >= 9
    assert {tuple(box["bbox"][1:]) for box in coco["annotations"]} == {FIRST_XYWH[1:]}
    assert sum(box["bbox"][0] == FIRST_XYWH[0] for box in coco["annotations"]) >= 9


def test_example_tile_can_be_selected_and_does_not_count_as_labelled(workspace):
    entry, numbers = commit_round(workspace, "one", 40)
    assert 0 in numbers
    assert (entry.counts["trained_on"], entry.counts["pool"]) == (0, TILE_COUNT)


def test_empty_tiles_sharpen_the_next_search(workspace, write_coco, tmp_path):
    examples = write_coco("atypical.json", [ATYPICAL_NUMBER])
    _, before = commit_round(
        workspace, "one", 24, examples=examples, project=str(tmp_path / "other")
    )
    labels = finish(write_coco("empty.json", SILO_NUMBERS[:20]))
    _, after = commit_round(workspace, "one", 24, examples=examples, labels=labels)
    assert count_tanks(before) < 10
    assert count_tanks(after) >= 20


def test_class_with_few_labels_is_searched_without_examples(workspace, write_coco):
    labels = finish(write_coco("labels.json", range(1, 42)))
    entry, numbers = commit_round(workspace, "one", 20, labels=labels, examples=[])
    assert [pick.reason for pick in entry.picks].count("search") == 5
    assert count_tanks(numbers[:5]) == 5


def test_class_that_no_tile_was_searched_for_is_not_found_everywhere(
    workspace, write_coco, tmp_path
):
    labels = finish(write_coco("trees.json", range(1, 7), "tree"))
    workspace.run_round("one", 10, labels=labels)
    coco = read_prelabels(tmp_path)
    name_by_id = {category["id"]: category["name"] for category in coco["categories"]}
    boxes = [(name_by_id[box["category_id"]], box["bbox"][0]) for box in coco["annotations"]]
    assert boxes.count(("tree", SECOND_XYWH[0])) == 10
    assert boxes.count(("tank", FIRST_XYWH[0])) >= 5
    assert len([box for box in boxes if box[0] == "tank" and box[1] != FIRST_XYWH[0]]) <= 1


def test_selection_does_not_depend_on_the_order_of_tasks(workspace, tmp_path):
    fields = {"holdout": {"share": 0.3}}
    expected, _ = commit_round(workspace, "one", 10, project=str(tmp_path / "other"), **fields)
    entry, _ = commit_round(replace(workspace, executor=ReversedExecutor()), "one", 10, **fields)
    assert entry.picks == expected.picks


def test_rerun_reuses_the_matches_of_each_partition(workspace, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(Project, "commit_entry", lambda *_: True)
        expected, _ = commit_round(workspace, "one", 10)
    monkeypatch.delattr(top_matches, "iter_quantised")
    assert commit_round(workspace, "one", 10)[0].picks == expected.picks


def list_evaluation_numbers(archive, entry):
    return [archive[1].index(pick.tile_id) for pick in entry.picks if pick.role == "evaluation"]


def test_evaluation_tiles_hold_the_rare_class_and_represent_the_holdout(
    workspace, archive, write_coco
):
    entry, numbers = commit_round(workspace, "one", 12, holdout={"share": 0.3})
    evaluation_numbers = list_evaluation_numbers(archive, entry)
    table = open_tile_set(workspace.make_context("one")).table
    holdout_count = (assign_holdout(table, entry.holdout).unit_indices >= 0).sum()
    assert count_tanks(evaluation_numbers) >= 3
    assert sum(p.weight for p in entry.picks if p.role == "evaluation") == pytest.approx(
        holdout_count
    )

    labels = finish(write_coco("labels.json", numbers + evaluation_numbers))
    second, _ = commit_round(workspace, "two", 12, labels=labels, holdout={"share": 0.3})
    assert second.detector.type == "probe"
    assert second.detector.holdout.by_class["tank"] > 80
    assert not list_evaluation_numbers(archive, second)


def test_later_examples_get_evaluation_tiles_unless_they_are_in_the_holdout(
    workspace, archive, write_coco
):
    fields = {"holdout": {"share": 0.3}, "classes": ["tank"]}
    first, _ = commit_round(workspace, "one", 4, examples=[], **fields)
    table = open_tile_set(workspace.make_context("one")).table
    excluded_mask = assign_holdout(table, first.holdout).excluded_mask[TANK_NUMBERS]

    reserved = write_coco("reserved.json", TANK_NUMBERS[excluded_mask][:2])
    second, _ = commit_round(workspace, "two", 4, examples=reserved, **fields)
    assert (second.detector, second.searched_classes) == (None, [])
    assert second.notes[0].startswith("2 example(s) are not used, because they are in the holdout")
    assert not list_evaluation_numbers(archive, second)

    usable = write_coco("usable.json", TANK_NUMBERS[~excluded_mask][:3])
    third, _ = commit_round(workspace, "three", 8, examples=usable, **fields)
    assert count_tanks(list_evaluation_numbers(archive, third)) >= 2


def test_search_writes_ranked_matches_that_can_be_examples(workspace, tmp_path):
    context = workspace.make_context("one")
    request = SearchRequest(
        SearchLimits(20, 5), output_directory=context.resolve_uri(str(tmp_path))
    )
    matches, _ = search_archive(context, request)
    frame = geopandas.read_parquet(tmp_path / "matches.parquet")
    assert frame["rank"].tolist() == list(range(1, 21))
    assert frame["score"].is_monotonic_decreasing
    assert frame.to_crs(frame.estimate_utm_crs()).area[0] == pytest.approx(625, rel=0.05)
    assert ("0.tif", tuple(XYXY[0])) not in [(match.scene, match.xyxy) for match in matches]
    assert (tmp_path / "matches.html").read_text().count("<img") == 21
    assert not [path for path in (tmp_path / "project").rglob("*") if path.is_file()]

    examples = context.resolve_uri(str(tmp_path / "matches.parquet"))
    with pytest.raises(InputError, match="unreviewed model boxes"):
        commit_round(workspace, "one", 1, labels=[{"uri": examples.uri}])
    more_matches, _ = search_archive(context, SearchRequest(SearchLimits(5, 5), examples=examples))
    assert len(more_matches) == 5
    assert not {(m.scene, m.xyxy) for m in more_matches} & {(m.scene, m.xyxy) for m in matches}


def test_simulation_from_examples_finds_a_sparse_pool_s_objects(workspace, write_coco):
    (truth,) = write_coco("truth.json", range(TILE_COUNT))
    simulation = prepare_simulation(workspace.make_context("one", examples=[]), truth["uri"])
    settings = PoolSettings(example_count=3, positive_count=4)
    split = simulation.prepare_split(0, settings)
    ((tiles, objects),) = split.examples
    assert count_tanks(tiles.table.numbers[list(objects)]) == 3
    assert not set(tiles.table.numbers) & {*split.pool_indices, *split.test_indices}

    points, _ = simulation.run_variants({"auto": [10], "random": [10]}, 1, settings)
    assert [(point.pool_boxes, point.pool_positive_tiles) for point in points] == [(4, 4)] * 2
    assert points[0].boxes == points[0].positive_tiles > points[1].boxes + 1
