"""Builders of small inputs for tests and benchmarks."""

import tempfile
from pathlib import Path

import numpy as np
import rasterio
import yaml

from alround.catalogue.tiling import build_tile_grid
from alround.core.progress import Progress
from alround.core.proposals import TRAIT_COUNT, ProposalColumns, Proposals
from alround.core.scenes import Scene, SceneSource
from alround.executor.local_executor import LocalExecutor
from alround.filesystem.location import Location
from alround.geometry.instances import Instances
from alround.geometry.raster_header import RasterHeader
from alround.stages.scene_inspection import open_scenes
from alround.store.shards import PROPOSAL_SCHEMA, build_proposal_table, write_shard
from alround.workflows.context import RoundContext
from alround.workflows.project_state import create_tile_set, load_catalogue
from alround_specs.round import Spec

GEOREFERENCING = {
    "crs": "EPSG:32611",
    "transform": rasterio.Affine(0.5, 0, 500_000, 0, -0.5, 3_800_000),
}


def make_boxes(xyxy, scores=None, classes=None):
    xyxy = np.array(xyxy, float).reshape(-1, 4)
    return Instances(
        xyxy,
        np.ones(len(xyxy)) if scores is None else np.array(scores, float),
        np.zeros(len(xyxy), int) if classes is None else np.array(classes, int),
    )


def make_proposals(xyxy, scores=None, weights=None, embeddings=None):
    xyxy = np.array(xyxy, np.float32).reshape(-1, 4)
    ones = np.ones(len(xyxy))
    embeddings = np.array(np.ones((len(xyxy), 4)) if embeddings is None else embeddings, np.float32)
    return Proposals(
        xyxy,
        np.array(ones if scores is None else scores, np.float32),
        np.array(ones if weights is None else weights, np.float32),
        embeddings,
        np.zeros(embeddings.shape[1], np.float32),
        np.zeros((len(xyxy), TRAIT_COUNT), np.float32),
    )


def store_proposals(directory, results, empty_keys=()):
    """Write one shard from `(Proposals, Masks)` by key, and return each key's `ShardRef`."""
    tiles, masks = zip(*results.values(), strict=True)
    codes = [code for tile_masks in masks for code in tile_masks.counts]
    columns = ProposalColumns(
        np.array([len(tile.xyxy) for tile in tiles]),
        *(
            np.concatenate([getattr(tile, name) for tile in tiles])
            for name in ("xyxy", "scores", "weights", "embeddings", "traits")
        ),
        np.stack([tile.tile_embedding for tile in tiles]),
        np.array([(tile_masks.rows, tile_masks.cols) for tile_masks in masks]),
        np.frombuffer(b"".join(codes), np.uint8),
        np.array([len(code) for code in codes], int),
    )
    table = build_proposal_table(list(results), columns)
    return write_shard(Location(str(directory)), PROPOSAL_SCHEMA, [table], empty_keys)


def write_raster(path, pixels, **profile):
    """Write (bands, rows, cols) pixels, and return `path`."""
    count, height, width = pixels.shape
    path.parent.mkdir(parents=True, exist_ok=True)
    shape = {"count": count, "height": height, "width": width, "dtype": pixels.dtype}
    with rasterio.open(path, "w", **shape, **profile) as dataset:
        dataset.write(pixels)
    return path


def make_noise(bands=3, rows=100, cols=120, seed=0):
    return np.random.default_rng(seed).integers(1, 255, (bands, rows, cols), np.uint8)


class CountingExecutor(LocalExecutor):
    """Counts the items, such as scenes, in the partitions that it maps."""

    item_count = 0

    def map(self, task, partitions):
        for partition in partitions:
            self.item_count += len(partition)
            yield task(partition)


def make_context(directory, name="one", **fields):
    """Return a round that runs in this process. `fields` are those of the spec."""
    spec = Spec.model_validate(make_document(**fields)["spec"])
    return RoundContext(name, spec, Path(directory), CountingExecutor(), Progress())


def load_tile_set(context):
    """Return the round's tiles, all loaded, with no scene opened."""
    catalogue = load_catalogue(context, [], cache_headers=True)
    return create_tile_set(context, catalogue, []).load_tiles(
        np.arange(catalogue.grid.number_count)
    )


def open_tile_set(context):
    """Return the round's tiles, with every scene either opened or rejected."""
    tiles = load_tile_set(context)
    return open_scenes(tiles, np.arange(len(tiles.table)), context.cache, context.runner)


def open_archive(uri, **archive):
    """Return the archive's readable tiles. `archive` holds fields of spec.archive."""
    with tempfile.TemporaryDirectory() as directory:
        tiles = open_tile_set(make_context(directory, archive={"uri": str(uri), **archive}))
    return list(map(tiles.get_tile, tiles.usable_indices))


def make_scene(name, width, height, crs=None, transform=None, content=None, **source):
    """Return a scene that has no file."""
    header = RasterHeader(width, height, crs, transform, 0, content)
    return Scene(SceneSource(name, (), **source), header)


def build_tile_table(scenes, tiling):
    return build_tile_grid(scenes, tiling).build_table()


def make_north_up_transform(west, north, pixel_size):
    return pixel_size, 0, west, 0, -pixel_size, north


def make_document(name="one", **fields):
    spec = {"project": "project", "archive": {"uri": "archive"}, "budget": {"tiles": 3}, **fields}
    header = {"apiVersion": "alround.io/v1alpha1", "kind": "ALRound"}
    return header | {"metadata": {"name": name}, "spec": spec}


def write_spec_file(directory, name="one", **fields):
    path = directory / f"{name}.yaml"
    path.write_text(yaml.safe_dump(make_document(name, **fields)))
    return path


def make_coco(images, classes=("tree",)):
    """`images` maps a file name to its boxes, each (left, top, width, height[, class id])."""
    return {
        "images": [{"id": index, "file_name": name} for index, name in enumerate(images)],
        "annotations": [
            {"image_id": index, "bbox": list(box[:4]), "category_id": (*box, 1)[4]}
            for index, boxes in enumerate(images.values())
            for box in boxes
        ],
        "categories": [{"id": index, "name": name} for index, name in enumerate(classes, 1)],
    }
