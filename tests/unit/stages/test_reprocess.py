"""Each object comes out once, from a perfect detector on generated scenes that have no files."""

from dataclasses import dataclass
from datetime import UTC, datetime

import geopandas
import numpy as np
import pyproj
import pytest
import shapely

from alround.catalogue.strata import build_strata
from alround.catalogue.tiling import build_tile_grid
from alround.compute.runner import Runner
from alround.compute.tile_set import OpenedScene, TileSet
from alround.core.catalogue import Catalogue
from alround.core.progress import Progress
from alround.core.scenes import RasterProfile
from alround.core.tile_table import Tiling
from alround.executor.local_executor import LocalExecutor
from alround.filesystem.location import Location
from alround.geometry.georeferencing import project_to_pixels
from alround.geometry.instances import Instances
from alround.stages.reprocess import chunks, partitions
from alround.stages.reprocess.detection_files import (
    WritingTask,
    build_layout,
    write_detection_files,
)
from alround.stages.reprocess.merging import MergingTask, merge_chunks
from testkit.factories import make_boxes, make_north_up_transform, make_scene

RUNNER = Runner(LocalExecutor(), Progress())
CLASSES = ["ship", "crane"]
DATES = [datetime(2026, 5, 1, tzinfo=UTC), datetime(2026, 5, 2, tzinfo=UTC), None]
# A centre in degrees, and projections in metres that are valid there.
SITES = [
    ((-114.0, 34.0), ["EPSG:32611", "EPSG:32612", "EPSG:3857"]),
    ((180.0, -17.0), ["EPSG:32760", "EPSG:32701"]),
]


@dataclass(frozen=True)
class PerfectPredictor:
    """Finds the visible part of every object, with a score that differs in each tile."""

    objects_by_scene: dict  # in scene pixels

    def predict(self, batch):
        detections = []
        for item in batch:
            view = item.tile.view
            boxes, _ = self.objects_by_scene[item.tile.scene.name].crop(view.window.xyxy)
            random = np.random.default_rng(int(item.tile.id[1:], 16))
            boxes = boxes._replace(scores=random.uniform(0.1, 1, len(boxes.xyxy)))
            detections.append(boxes.transform(view.from_scene))
        return detections


def list_scene_chunks(scenes, overlap=16):
    grid = build_tile_grid(scenes, Tiling(64, overlap))
    tiles = TileSet.from_catalogue(Catalogue(grid, build_strata(grid, []), [], []))
    opened = {scene.name: OpenedScene(scene, RasterProfile(scene.name, None)) for scene in scenes}
    tiles = tiles.with_opened_scenes(opened)
    return tiles, chunks.list_chunks(tiles, {})


def reprocess(path, scenes, objects_by_scene, overlap=16):
    tiles, table = list_scene_chunks(scenes, overlap)
    root = Location(str(path))
    task = MergingTask(PerfectPredictor(objects_by_scene), False, CLASSES, root / "a", root / "b")
    table = merge_chunks(task, tiles, table, RUNNER)
    writer = WritingTask(build_layout(tiles.grid, CLASSES, "polygon"), "", root / "out", [])
    plan = partitions.Partitions.plan(tiles.grid, table, merges_scenes=True)
    list(write_detection_files(writer, plan, RUNNER))
    return geopandas.read_parquet(path / "out")


@pytest.fixture
def _small_files(monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_SIDE_TILES", 2)
    monkeypatch.setattr(partitions, "MEAN_TILES_PER_FILE", 4)


def generate_site(seed, has_shapes):
    """Return scenes, with each scene's view of 49 separate objects."""
    random = np.random.default_rng(seed)
    centre, crs_names = SITES[seed % 2]
    positions = np.mgrid[-90:91:30, -90:91:30].reshape(2, -1).T + random.uniform(-3, 3, (49, 2))
    sizes = random.uniform(3, 7, (49, 2))
    boxes = shapely.box(*(positions - sizes).T, *(positions + sizes).T)
    angles = random.uniform(0, 180, 49) * has_shapes
    local_crs = f"+proj=aeqd +lon_0={centre[0]} +lat_0={centre[1]}"
    objects = geopandas.GeoSeries(map(shapely.affinity.rotate, boxes, angles), crs=local_crs)
    classes = random.integers(2, size=49)
    scenes, objects_by_scene = [], {}
    for index in range(5):
        crs, pixel_size = str(random.choice(crs_names)), float(random.choice([0.6, 0.8, 1.3]))
        x, y = pyproj.Transformer.from_crs(4326, crs, always_xy=True).transform(*centre)
        transform = make_north_up_transform(
            x - random.uniform(20, 90), y + random.uniform(20, 90), pixel_size
        )
        size = (random.uniform(90, 130, 2) / pixel_size).astype(int).tolist()
        date = DATES[random.choice(3, p=[0.7, 0.15, 0.15])]
        scenes.append(make_scene(str(index), *size, crs, transform, date=date))
        shapes = project_to_pixels(scenes[-1].header, objects.to_crs(4326).to_numpy())
        instances = Instances.from_shapes(shapes, np.ones(49), classes)
        objects_by_scene[str(index)] = instances if has_shapes else instances.reduce_to("box")
    return scenes, objects_by_scene


@pytest.mark.usefixtures("_small_files")
@pytest.mark.parametrize("seed", range(4))
def test_each_object_comes_out_once_for_each_date(tmp_path, seed):
    scenes, objects_by_scene = generate_site(seed, has_shapes=seed % 4 > 1)
    detections = reprocess(tmp_path, scenes, objects_by_scene)
    assert detections.id.is_unique
    group_by_scene = {scene.name: scene.date or scene.name for scene in scenes}
    areas_by_object = {}
    for row in detections.itertuples():
        centres = shapely.centroid(objects_by_scene[row.scene].to_polygons())
        box = shapely.box(row.left, row.top, row.right, row.bottom)
        key = group_by_scene[row.scene], shapely.distance(centres, box).argmin()
        areas_by_object.setdefault(key, []).append(row.area_px)

    contained, visible = [], set()
    for scene in scenes:
        objects, (_, _, width, height) = objects_by_scene[scene.name], scene.window
        inner_box = shapely.box(4, 4, width - 4, height - 4)
        indices = np.flatnonzero(shapely.within(objects.to_polygons(), inner_box))
        contained += [(group_by_scene[scene.name], index) for index in indices]
        visible |= {(group_by_scene[scene.name], i) for i in objects.crop(scene.window.xyxy)[1]}
    assert len(contained) > len(set(contained)) > 0  # the scenes do overlap
    assert set(areas_by_object) == visible
    assert {len(areas_by_object[key]) for key in contained} == {1}


@pytest.mark.usefixtures("_small_files")
@pytest.mark.parametrize("overlap", [0, 16])
def test_object_longer_than_several_chunks_comes_out_once(tmp_path, overlap):
    xyxy = [[10, 20, 490, 30], [100, 50, 110, 290], [150, 70, 400, 280]]
    detections = reprocess(tmp_path, [make_scene("a", 500, 300)], {"a": make_boxes(xyxy)}, overlap)
    assert sorted(detections[["left", "top", "right", "bottom"]].to_numpy().tolist()) == xyxy


@pytest.mark.usefixtures("_small_files")
def test_chunk_size_changes_neither_detections_nor_ids(tmp_path, monkeypatch):
    random = np.random.default_rng(0)
    corners = random.uniform(0, 300, (150, 2))
    objects = {"a": make_boxes(np.hstack([corners, corners + random.exponential(25, (150, 2))]))}
    scenes = [make_scene("a", 330, 330)]
    chunked = reprocess(tmp_path / "chunked", scenes, objects)
    monkeypatch.setattr(chunks, "CHUNK_SIDE_TILES", 32)
    whole = reprocess(tmp_path / "whole", scenes, objects)
    assert chunked.set_index("id").sort_index().equals(whole.set_index("id").sort_index())


@pytest.mark.usefixtures("_small_files")
def test_object_at_the_corner_of_four_abutting_scenes_is_joined(tmp_path):
    scenes, objects_by_scene = [], {}
    for x, y in np.ndindex(2, 2):
        transform = make_north_up_transform(500_000 + 100 * x, 4_000_000 - 100 * y, 1)
        scenes.append(make_scene(f"{x}{y}", 100, 100, "EPSG:32611", transform, date=DATES[0]))
        xyxy = np.array([[90, 80, 120, 110], [20, 20, 30, 30], [120, 20, 130, 30]])
        objects_by_scene[f"{x}{y}"] = make_boxes(xyxy - [100 * x, 100 * y] * 2)
    detections = reprocess(tmp_path, scenes, objects_by_scene)
    assert sorted(detections.area_px) == [100, 100, 900]


def test_overlapping_scenes_keep_other_classes_and_objects_that_one_scene_sees(tmp_path):
    transform = make_north_up_transform(500_000, 4_000_000, 1)
    scenes = [make_scene(name, 60, 60, "EPSG:32611", transform, date=DATES[0]) for name in "ab"]
    objects_by_scene = {
        "a": make_boxes([[10, 10, 20, 20], [11, 11, 21, 21], [40, 40, 50, 50]]),
        "b": make_boxes([[10, 10, 20, 20], [40, 40, 50, 50]], classes=[0, 1]),
    }
    detections = reprocess(tmp_path, scenes, objects_by_scene)
    assert sorted(detections.left) == [10, 11, 40, 40]


def test_equal_boxes_get_different_ids(tmp_path):
    objects = {"a": make_boxes([[1, 1, 9, 9]] * 2)}
    assert reprocess(tmp_path, [make_scene("a", 60, 60)], objects).id.nunique() == 2


def test_added_scene_changes_few_files(monkeypatch):
    monkeypatch.setattr(partitions, "MEAN_TILES_PER_FILE", 16)

    def list_files(names):
        tiles, table = list_scene_chunks([make_scene(name, 60, 60) for name in sorted(names)])
        plan = partitions.Partitions.plan(tiles.grid, table, merges_scenes=True)
        return {table.keys[group].tobytes() for group in plan.groups}

    names = [f"{index:03}" for index in range(500)]
    before, after = list_files(names), list_files([*names, "000a"])
    assert len(before) > 20
    assert 0 < len(after - before) <= 3
