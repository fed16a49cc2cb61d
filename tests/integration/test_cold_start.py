"""First batches on an imbalanced archive: strata, the holdout, and metadata-only selection."""

import shutil
from dataclasses import replace
from typing import NamedTuple

import geopandas
import numpy as np
import pytest
import rasterio
import shapely
from PIL import Image

from alround.compute.runner import Runner
from alround.core.command_results import RoundPlan
from alround.core.manifest import Manifest
from alround.errors import InputError
from alround.geometry.boxes import clip_boxes, compute_areas
from alround.workflows.export import datasets
from alround.workflows.plan import plan_round
from scripts.demo import DEMO, SCENES, load_crown_boxes
from testkit.factories import make_coco, make_north_up_transform, write_raster
from tests.support.rounds import get_image_xyxy, to_coco, to_xywh
from tests.support.workspace import LABELS, Workspace

CHIP_SIZE_PX = 160
CHIP_EPSG = 32612
# The region of each chip. 20 of 28 chips, 71%, are of one region.
REGIONS = ["city"] * 20 + ["coast"] * 4 + ["hills"] * 3 + ["island"]
CHIP_NAMES = [f"{index}.tif" for index in range(len(REGIONS))]
SOUTH_UP_CHIPS = CHIP_NAMES[1::2]


class Batch(NamedTuple):
    manifest: Manifest
    selection: geopandas.GeoDataFrame

    @property
    def training_rows(self):
        return self.selection[self.selection.role == "train"]

    @property
    def evaluation_count(self):
        return (self.selection.role == "evaluation").sum()


class ColdStart(NamedTuple):
    workspace: Workspace
    plan: RoundPlan
    files_after_plan: list
    batch: Batch


def get_chip_window(name):
    row, column = divmod(CHIP_NAMES.index(name), 6)
    left = column * CHIP_SIZE_PX
    top = 400 + row * CHIP_SIZE_PX
    return left, top, left + CHIP_SIZE_PX, top + CHIP_SIZE_PX


def load_chip_boxes(name):
    """Return the chip's (N, 4) tree crowns, in north-up pixels."""
    window = get_chip_window(name)
    xyxy = clip_boxes(load_crown_boxes(SCENES[0]), window) - window[:2] * 2
    return xyxy[compute_areas(xyxy) > 50]


def label_tiles(workspace, rows):
    images = {
        f"{row.tile_id}.png": to_xywh(load_chip_boxes(row.scene)) for row in rows.itertuples()
    }
    workspace.write_json("labels/one.json", make_coco(images))


def select_batch(workspace, name, tile_count, **fields):
    manifest = workspace.run_round(name, tile_count, **fields)
    selection = geopandas.read_parquet(workspace.project / f"rounds/{name}/selection.parquet")
    return Batch(manifest, selection)


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    """Chips of a real forest, a kilometre apart, and their table scenes.csv."""
    directory = tmp_path_factory.mktemp("chips")
    forest = Image.open(DEMO / "imagery" / SCENES[0]).convert("RGB")
    lines = ["href,region,date\n"]
    for index, name in enumerate(CHIP_NAMES):
        pixels = np.array(forest.crop(get_chip_window(name))).transpose(2, 0, 1)
        west = 5e5 + 1e3 * index
        transform = make_north_up_transform(west, 4.9e6, 0.1)
        if name in SOUTH_UP_CHIPS:
            pixels = pixels[:, ::-1]
            transform = 0.1, 0, west, 0, 0.1, 4.9e6 - 16
        crs = f"EPSG:{CHIP_EPSG}"
        write_raster(directory / name, pixels, crs=crs, transform=rasterio.Affine(*transform))
        lines.append(f"{name},{REGIONS[index]},2019-07-20\n")
    (directory / "scenes.csv").write_text("".join(lines))
    return directory


@pytest.fixture(scope="module")
def cold_start(archive, executor, tmp_path_factory):
    """Round one, planned and then run with an empty cache."""
    fields = {
        "archive": {"uri": str(archive / "scenes.csv")},
        "cache": str(tmp_path_factory.mktemp("cache")),
        "classes": ["tree"],
    }
    workspace = Workspace(tmp_path_factory.mktemp("cold_start"), executor, fields)
    plan = plan_round(workspace.make_context("one", 6))
    files_after_plan = list(workspace.directory.iterdir())
    batch = select_batch(workspace, "one", 6, budget={"tiles": 6, "total": 12})
    return ColdStart(workspace, plan, files_after_plan, batch)


@pytest.fixture
def cached_workspace(cold_start, tmp_path):
    """A new project, whose cache has every chip."""
    return replace(cold_start.workspace, directory=tmp_path)


def test_plan_creates_no_project(cold_start):
    assert cold_start.files_after_plan == []


def test_plan_predicts_the_batch_sizes(cold_start):
    assert len(cold_start.batch.training_rows) == cold_start.plan.tiles_selected == 6
    assert cold_start.batch.evaluation_count == cold_start.plan.tiles_evaluation == 4


def test_plan_predicts_the_stratum_quotas(cold_start):
    quotas = [stratum.quota for stratum in cold_start.plan.strata]
    assert [stratum.picked for stratum in cold_start.batch.manifest.strata] == quotas


def test_later_plan_counts_the_computed_tiles_as_cached(cold_start):
    later_plan = plan_round(cold_start.workspace.make_context("later", 6))
    assert later_plan.tiles_cached == cold_start.plan.tiles_to_compute == 28


def test_first_batch_covers_every_region(cold_start):
    strata = cold_start.batch.training_rows.stratum
    assert {name.partition(" | ")[0] for name in strata} == set(REGIONS)


def test_manifest_reports_a_small_stratum_as_a_gap(cold_start):
    assert "island | summer has only 1 tile(s)" in cold_start.batch.manifest.gaps


def test_evaluation_tiles_are_published_without_prelabels(cold_start):
    coco = cold_start.workspace.read_round_file("one", "coco.json")
    tile_ids = {image["id"]: image["file_name"].removesuffix(".png") for image in coco["images"]}
    prelabelled_ids = {tile_ids[annotation["image_id"]] for annotation in coco["annotations"]}
    assert set(tile_ids.values()) == set(cold_start.batch.selection.tile_id)
    assert prelabelled_ids == set(cold_start.batch.training_rows.tile_id)


def test_geojson_prelabels_match_the_coco_polygons(cold_start):
    workspace = cold_start.workspace
    annotations = workspace.read_round_file("one", "coco-polygons.json")["annotations"]
    geojson_path = workspace.project / "rounds/one/prelabels.geojson"
    features = geopandas.read_file(geojson_path).to_crs(CHIP_EPSG)
    tile_bounds = cold_start.batch.selection.set_index("tile_id").to_crs(CHIP_EPSG).bounds
    for annotation, feature in zip(annotations, features.itertuples(), strict=True):
        outline = shapely.Polygon(np.reshape(annotation["segmentation"], (-1, 2)))
        assert 0 < outline.area <= annotation["area"] + 1
        assert feature.area_m2 == pytest.approx(outline.area / 100, rel=0.02, abs=0.02)
        west, _, _, north = tile_bounds.loc[feature.tile_id]
        expected_centroid = west + outline.centroid.x / 10, north - outline.centroid.y / 10
        assert feature.geometry.centroid.coords[0] == pytest.approx(expected_centroid, abs=0.01)


def test_later_round_rejects_a_changed_holdout(cold_start):
    with pytest.raises(InputError, match=r"froze its holdout at share 0\.15"):
        cold_start.workspace.run_round("later", 1, holdout={"share": 0})


@pytest.fixture(scope="module")
def second_batch(cold_start):
    label_tiles(cold_start.workspace, cold_start.batch.selection)
    budget = {"tiles": 20, "total": 12}
    return select_batch(cold_start.workspace, "two", 20, labels=LABELS, budget=budget)


def test_total_budget_counts_only_training_tiles(second_batch):
    assert second_batch.selection.role.tolist() == ["train"] * 6


def test_second_batch_repeats_no_scene(cold_start, second_batch):
    assert not set(second_batch.selection.scene) & set(cold_start.batch.selection.scene)


def test_holdout_labels_evaluate_the_detector_without_training_it(second_batch):
    assert second_batch.manifest.counts["trained_on"] == 6
    assert second_batch.manifest.detector.holdout.tiles == 4


def test_failed_calibration_gate_selects_half_the_batch_by_coverage(second_batch):
    assert not second_batch.manifest.detector.gate.open
    assert second_batch.manifest.reasons == {"fdsu-ocds": 3, "coverage": 3}


@pytest.mark.usefixtures("second_batch")
def test_exported_labels_are_in_the_stored_orientation(cold_start):
    context = cold_start.workspace.make_context("later", labels=LABELS)
    exported = to_coco(datasets.collect_labels(context))
    assert exported["images"]
    for image in exported["images"]:
        name = image["file_name"]
        expected = load_chip_boxes(name)
        if name in SOUTH_UP_CHIPS:
            expected[:, [1, 3]] = CHIP_SIZE_PX - expected[:, [3, 1]]
        assert get_image_xyxy(exported, name).tolist() == expected.tolist()


@pytest.mark.parametrize("is_metadata_only", [False, True])
def test_probe_pseudo_labels_only_computed_unlabelled_tiles_outside_the_holdout(
    cached_workspace, monkeypatch, is_metadata_only
):
    fields = {"selection": {"metadataOnly": is_metadata_only}, "holdout": {"tiles": 99}}
    batch = select_batch(cached_workspace, "one", 6, **fields)
    label_tiles(cached_workspace, batch.training_rows)
    pseudo_labelled_scenes = set()
    map_tiles = Runner.map_tiles

    def record_scenes(runner, step, task, tiles, payloads, *arguments, **options):
        if step == "pseudo-label":
            pseudo_labelled_scenes.update(tiles.table.get_scene(index).name for index in payloads)
        return map_tiles(runner, step, task, tiles, payloads, *arguments, **options)

    monkeypatch.setattr(Runner, "map_tiles", record_scenes)
    manifest = cached_workspace.run_round("two", 2, labels=LABELS, **fields)
    assert manifest.counts["trained_on"] == 6
    assert manifest.counts["reserved"] == batch.evaluation_count > 0
    unassigned_scenes = set(CHIP_NAMES) - set(batch.selection.scene)
    assert pseudo_labelled_scenes == (set() if is_metadata_only else unassigned_scenes)


def test_prelabels_are_filtered_by_area_in_square_metres(cached_workspace):
    cached_workspace.run_round("one", 4, prelabels={"minArea": 2, "maxArea": 10})
    prelabels = geopandas.read_file(cached_workspace.project / "rounds/one/prelabels.geojson")
    assert len(prelabels) >= 4
    assert prelabels.area_m2.between(2, 10).all()


@pytest.mark.parametrize(
    ("tile_count", "max_evaluation_count"), [(4, 4), pytest.param(18, 0, marks=pytest.mark.slow)]
)
def test_metadata_only_round_replaces_empty_tiles_and_computes_only_its_batch(
    archive, executor, tmp_path, tile_count, max_evaluation_count
):
    shutil.copytree(archive, tmp_path / "archive")
    empty_chips = CHIP_NAMES[:20:2]
    for name in empty_chips:
        with rasterio.open(tmp_path / "archive" / name, "r+") as dataset:
            dataset.write(np.zeros((3, CHIP_SIZE_PX, CHIP_SIZE_PX), np.uint8))
    fields = {
        "archive": {"uri": "archive/scenes.csv"},
        "classes": ["tree"],
        "selection": {"metadataOnly": True},
        "holdout": {"salt": "b"},
    }
    batch = select_batch(Workspace(tmp_path, executor, fields), "one", tile_count)
    assert len(batch.training_rows) == tile_count
    assert batch.evaluation_count <= max_evaluation_count
    assert batch.manifest.tiles_computed == len(batch.selection)
    assert batch.manifest.tiles_empty > 0
    assert not set(batch.selection.scene) & set(empty_chips)
