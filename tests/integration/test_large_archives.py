"""A cached round's reads, reprocessing and pruning, on generated archives and caches."""

from collections import Counter
from pathlib import Path
from typing import NamedTuple
from unittest.mock import Mock, create_autospec

import geopandas
import numpy as np
import pyarrow.parquet as pq
import pytest

from alround.core.command_results import CachePart
from alround.core.manifest import Manifest
from alround.core.proposals import Masks
from alround.errors import InputError
from alround.executor.local_executor import LocalExecutor
from alround.filesystem.location import Location
from alround.raster import tile_reader
from alround.reporting.cache import format_prune_preview
from alround.store import shards
from alround.store.formats import read_parquet
from alround.workflows.cache import delete_cache_parts, find_cache_parts, list_cache_parts
from alround.workflows.context import RoundContext
from testkit.exports import collect_detections
from testkit.factories import make_boxes, make_proposals, store_proposals
from testkit.generated import add_scenes, fill_cache
from tests.support.workspace import Workspace

# Every tile has these proposals, of which the first three are objects. The first two are the same
# object in horizontally adjacent tiles.
PROPOSAL_XYXY = [
    [920, 100, 960, 130],
    [24, 100, 64, 130],
    [400, 400, 450, 420],
    [600, 700, 700, 790],
]
RECORD_COUNT = 9
LABELLED_TILE_COUNT = 6
TILES_PER_SHARD = 50
SPEC_FIELDS = {"labels": [{"uri": "labels.json"}], "holdout": {"share": 0}}


def generate_archive(directory, scene_indices, **fields):
    """Return a workspace with 100 cached tiles per scene, and labels on some of them."""
    workspace = Workspace(directory, LocalExecutor(), SPEC_FIELDS | fields)
    embeddings = np.random.default_rng(0).normal(np.eye(4)[[0, 0, 0, 1]], 0.1, (RECORD_COUNT, 4, 4))
    masks = Masks(4, 4, [b"0"] * 4)
    results = {
        str(index): (make_proposals(PROPOSAL_XYXY, embeddings=embeddings[index]), masks)
        for index in range(RECORD_COUNT)
    }
    table = read_parquet(store_proposals(directory / "records", results)["0"].shard)
    records = table, [make_boxes(PROPOSAL_XYXY[:3])] * RECORD_COUNT, ["ship"]
    context = workspace.make_context("one")
    add_scenes(context.resolve_uri(context.spec.archive.uri), scene_indices)
    fill_cache(context, records, LABELLED_TILE_COUNT, TILES_PER_SHARD)
    return workspace


class RoundReads(NamedTuple):
    selected_ids: set[str]
    pixel_tile_ids: set[str]  # read in this process
    subprocess_reader: Mock
    column_read_counts: Counter
    requested_uris: list[str]


@pytest.fixture(scope="module")
def reads(tmp_path_factory):
    """What a round with a detector reads, on a full cache of eight shards."""
    workspace = generate_archive(tmp_path_factory.mktemp("reads"), range(4))
    with pytest.MonkeyPatch.context() as monkeypatch:

        def install_spy(owner, name):
            function = getattr(owner, name)
            spy = create_autospec(function, side_effect=function)
            monkeypatch.setattr(owner, name, spy)
            return spy

        shard_reader = install_spy(shards, "read_parquet")
        pixel_reader = install_spy(tile_reader, "read_tiles")
        subprocess_reader = install_spy(tile_reader, "read_tile_images")
        storage_request = install_spy(Location, "_call_with_retry")
        assert workspace.run_round("one", 4).detector
    return RoundReads(
        workspace.read_picked_ids("one"),
        {tile.id for call in pixel_reader.call_args_list for tile in call.args[0]},
        subprocess_reader,
        Counter(column for call in shard_reader.call_args_list for column in call.args[1]),
        [call.args[0].uri for call in storage_request.call_args_list],
    )


def test_cached_round_reads_pixels_only_of_selected_tiles(reads):
    assert reads.pixel_tile_ids == reads.selected_ids
    reads.subprocess_reader.assert_not_called()


def test_cached_round_with_a_detector_reads_no_mask(reads):
    assert "masks" not in reads.column_read_counts


def test_cached_round_reads_embeddings_once_per_shard_and_pass(reads):
    shard_count = 8
    max_pass_count = 7
    assert shard_count <= reads.column_read_counts["embeddings"] <= max_pass_count * shard_count


def test_cached_round_makes_far_fewer_cache_requests_than_it_has_tiles(reads):
    assert 0 < sum("/cache/" in uri for uri in reads.requested_uris) < 80


class Reprocessing(NamedTuple):
    workspace: Workspace
    manifest: Manifest
    directory: Path  # detections/
    detections: geopandas.GeoDataFrame
    unpartitioned_images: list  # of the same detector, with one partition per scene

    @property
    def confident_detections(self):
        return self.detections[self.detections.score > 0.5]


def reprocess_in_small_partitions(workspace):
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr("alround.stages.reprocess.chunks.CHUNK_SIDE_TILES", 3)
        monkeypatch.setattr("alround.stages.reprocess.partitions.MEAN_TILES_PER_FILE", 9)
        return workspace.run_round("two", 0)


@pytest.fixture(scope="module")
def reprocessing(tmp_path_factory):
    workspace = generate_archive(tmp_path_factory.mktemp("reprocessing"), range(2))
    workspace.run_round("one", 0)
    images = collect_detections(workspace.make_context("one", 0)).images
    manifest = reprocess_in_small_partitions(workspace)
    directory = workspace.project / "rounds/two/detections"
    return Reprocessing(workspace, manifest, directory, geopandas.read_parquet(directory), images)


def test_reprocessing_reuses_the_previous_detector(reprocessing):
    assert "detector of round 'one'" in reprocessing.manifest.notes[0]


def test_manifest_counts_the_detection_files(reprocessing):
    assert reprocessing.manifest.detection_files == len(list(reprocessing.directory.iterdir())) > 12


def test_reprocessing_writes_each_object_once(reprocessing):
    # In 10 x 10 tiles: one object inside each, and one on each of the 11 edges of each row.
    expected_count = 100 + 11 * 10
    counts = reprocessing.confident_detections.scene.value_counts().to_dict()
    assert counts == {"0.tif": expected_count, "1.tif": expected_count}


def test_partition_size_does_not_change_the_detections(reprocessing):
    for image in reprocessing.unpartitioned_images:
        detections = reprocessing.detections[reprocessing.detections.scene == image.file_name]
        xyxy = detections[["left", "top", "right", "bottom"]].to_numpy()
        assert sorted(xyxy.tolist()) == sorted(image.boxes.xyxy.round(2).tolist())


def test_detection_geometry_has_the_area_of_its_box(reprocessing):
    detections = reprocessing.confident_detections.query("scene == '0.tif'")
    assert detections.to_crs(32611).area.max() == pytest.approx(40 * 30 * 0.5**2, rel=0.05)


def test_detection_files_support_a_bounding_box_filter(reprocessing):
    bounds = reprocessing.confident_detections.query("scene == '0.tif'").geometry.iloc[0].bounds
    assert 0 < len(geopandas.read_parquet(reprocessing.directory, bbox=tuple(bounds))) < 4


def test_rerun_after_a_kill_keeps_valid_files_and_replaces_stale_ones(reprocessing):
    directory = reprocessing.directory
    valid_file, missing_file, *_ = sorted(directory.iterdir())
    missing_file.rename(directory / "part-stale.parquet")
    (directory.parent / "manifest.json").unlink()
    modification_time = valid_file.stat().st_mtime_ns
    reprocess_in_small_partitions(reprocessing.workspace)
    assert valid_file.stat().st_mtime_ns == modification_time
    assert len(geopandas.read_parquet(directory)) == len(reprocessing.detections)


def test_reprocessing_runs_the_project_detector_on_another_archive(tmp_path):
    training_manifest = generate_archive(tmp_path, range(1)).run_round("one", 2)
    workspace = generate_archive(tmp_path, [7], archive={"uri": "new"})
    assert workspace.run_round("two", 0, labels=[]).detector == training_manifest.detector
    table = pq.read_table(workspace.project / "rounds/two/detections")
    assert set(table["scene"].to_pylist()) == {"7.tif"}
    assert set(table["class"].to_pylist()) == {"ship"}


class PrunableCache(NamedTuple):
    context: RoundContext
    root: Path
    unused_part: CachePart
    used_part: CachePart
    files: set[Path]

    def find_deleted_files(self):
        return {path for path in self.files if not path.exists()}


def list_tile_parts(context):
    return [part for part in list_cache_parts(context) if part.name.startswith("tiles/")]


@pytest.fixture
def cache(tmp_path):
    """Has the tiles of two proposal configs, and a file that alround did not write."""
    generate_archive(tmp_path, range(1), saSource={"keep": 5})
    context = generate_archive(tmp_path, range(1)).make_context("one", 0)
    root = tmp_path / "project/cache"
    (root / "tiles/notes.txt").write_text("a user's file")
    unused_part, used_part = sorted(list_tile_parts(context), key=lambda part: part.used)
    files = {*root.glob("*/*/*"), root / "tiles/notes.txt"}
    return PrunableCache(context, root, unused_part, used_part, files)


def test_cache_listing_reports_the_use_and_size_of_each_part(cache):
    assert cache.used_part.used
    assert not cache.unused_part.used
    paths = (cache.root / cache.unused_part.name).iterdir()
    assert cache.unused_part.files == 2
    assert cache.unused_part.bytes == sum(path.stat().st_size for path in paths)


def test_prune_preview_warns_of_a_used_part_and_deletes_nothing(cache):
    parts = find_cache_parts(cache.context, [cache.used_part.name])
    assert "compute tiles/" in format_prune_preview(parts)
    assert not cache.find_deleted_files()


def test_prune_with_an_unknown_part_deletes_nothing(cache):
    for name in "tiles", "../log", "tiles/notes.txt", "":
        with pytest.raises(InputError, match="has no part"):
            delete_cache_parts(cache.context, [cache.unused_part.name, name])
    assert not cache.find_deleted_files()


def test_prune_deletes_only_the_named_part(cache):
    delete_cache_parts(cache.context, [cache.unused_part.name])
    directories = {path.parent for path in cache.find_deleted_files()}
    assert directories == {cache.root / cache.unused_part.name}
    assert list_tile_parts(cache.context) == [cache.used_part]
