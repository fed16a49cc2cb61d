"""Archives of any size with a full cache, in which each tile copies the record of a real tile."""

import json
import random
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import rasterio
from pycocotools import mask as rle

from alround.compute.cached_inference import GPU_SHARD_SIZES
from alround.core.proposals import Masks
from alround.geometry.instances import Instances
from alround.hashing import hash_bytes
from alround.iteration import batched
from alround.reporting.progress import ConsoleProgress
from alround.store.formats import read_parquet, to_parquet
from alround.store.shards import TILES_PER_ROW_GROUP, decode_proposals
from alround.workflows.simulation.simulation import prepare_simulation
from testkit.factories import make_coco, make_context, open_tile_set, store_proposals

TILES_PER_SCENE = 100
SCENE_SIDE_PX = 10 * 896 + 128
TILE_SIDE_PX = 1024
RECORD_COUNT = 120


class TileRecords(NamedTuple):
    table: pa.Table  # shard rows
    labels: list[Instances]  # one for each row of `table`
    classes: list[str]


def load_real_records(executor, options, directory):
    """Return the records of a seeded sample of the NWPU images that fit in one tile.

    `options.data` is NWPU's directory, and `options.cache` is the cache to read or fill.
    """
    data_directory = options.data.resolve()
    coco = json.loads((data_directory / "annotations.json").read_text())
    images = [
        image for image in coco["images"] if max(image["width"], image["height"]) <= TILE_SIDE_PX
    ]
    coco["images"] = random.Random(0).sample(images, RECORD_COUNT)
    image_ids = {image["id"] for image in coco["images"]}
    coco["annotations"] = [box for box in coco["annotations"] if box["image_id"] in image_ids]
    (directory / "records.json").write_text(json.dumps(coco))
    archive = {"uri": str(data_directory / "images"), "tileSize": 2048}
    context = make_context(directory, archive=archive, cache=str(options.cache))
    context = replace(context, executor=executor, progress=ConsoleProgress())
    simulation = prepare_simulation(context, str(directory / "records.json"))
    tiles = simulation.simulator.tiles
    labels_by_key = {
        tiles.get_tile(index).key: labels.boxes for index, labels in simulation.labels.items()
    }
    shards = sorted({tiles.shards.get_shard(index) for index in simulation.labels})
    table = pa.concat_tables(map(read_parquet, shards))
    keys = table["key"].to_pylist()
    return TileRecords(
        table.take([keys.index(key) for key in labels_by_key]),
        list(labels_by_key.values()),
        simulation.simulator.truth.classes,
    )


def build_records(directory, proposals_by_tile, labels=(), classes=()):
    """Return a record for each `Proposals`, whose masks fill the tile. Writes to `directory`."""
    code = rle.encode(np.ones((4, 4), np.uint8, order="F"))["counts"]
    results = {
        str(index): (proposals, Masks(4, 4, [code] * len(proposals.xyxy)))
        for index, proposals in enumerate(proposals_by_tile)
    }
    return TileRecords(
        read_parquet(store_proposals(directory, results)["0"].shard), labels, classes
    )


def decode_records(records):
    """Return each record's `Proposals`, as a round reads them."""
    return list(decode_proposals(records.table, records.table["key"].to_pylist()))


def plant_records(tile_count, common_count, planted_count):
    """Return a record index for each tile. Each after the first `common_count` appears once."""
    rng = np.random.default_rng(0)
    record_indices = rng.integers(common_count, size=tile_count)
    planted_indices = rng.choice(tile_count, planted_count, replace=False)
    record_indices[planted_indices] = common_count + np.arange(planted_count)
    return record_indices


def add_scenes(archive, scene_indices):
    """Write blank, sparse GeoTIFFs of `TILES_PER_SCENE` tiles each, spread over four UTM zones."""
    profile = {"width": SCENE_SIDE_PX, "height": SCENE_SIDE_PX, "count": 3, "dtype": "uint8"}
    for index in scene_indices:
        row, column = divmod(index // 4, 50)
        georeferencing = {
            "crs": f"EPSG:{32611 + index % 4}",
            "transform": rasterio.Affine(0.5, 0, 4e5 + column * 5e3, 0, -0.5, 4e6 + row * 5e3),
        }
        with rasterio.MemoryFile() as file:
            file.open("GTiff", tiled=True, sparse_ok=True, **profile, **georeferencing).close()
            (archive / f"{index}.tif").write(file.read())


def fill_cache(
    context, records, labelled_count, tiles_per_shard=GPU_SHARD_SIZES.maximum, record_indices=None
):
    """Cache a record for each tile, by default a random one, and label `labelled_count` tiles.

    The labels go to `spec.labels[0].uri`. Returns the cache's size in bytes per tile.
    """
    table, labels, classes = records
    table = table.combine_chunks()
    tiles = open_tile_set(context)
    tile_indices = tiles.usable_indices
    rng = np.random.default_rng(0)
    if record_indices is None:
        record_indices = rng.integers(len(table), size=len(tile_indices))
    directory = context.cache.get_tile_directory(context.pin_models().proposal.key)

    def write_shard(indices):
        keys = pa.array([tiles.get_tile(index).key for index in indices])
        shard_table = table.take(record_indices[indices]).set_column(0, "key", keys)
        content = to_parquet(shard_table, rows_per_group=TILES_PER_ROW_GROUP)
        (directory / f"{hash_bytes(content)}.parquet").write(content)
        return len(content)

    with ThreadPoolExecutor(3) as threads:
        byte_count = sum(threads.map(write_shard, batched(tile_indices, tiles_per_shard)))
    boxes_by_image = {
        f"{tiles.get_tile(index).id}.png": _to_coco_boxes(labels[record_indices[index]])
        for index in rng.permutation(tile_indices)[:labelled_count].tolist()
    }
    if labelled_count:
        coco = make_coco(boxes_by_image, classes)
        context.resolve_uri(context.spec.labels[0].uri).write(json.dumps(coco).encode())
    return byte_count / len(tile_indices)


def _to_coco_boxes(boxes):
    xywh = np.hstack([boxes.xyxy[:, :2], boxes.xyxy[:, 2:] - boxes.xyxy[:, :2]]).tolist()
    return [
        (*box, int(class_index) + 1) for box, class_index in zip(xywh, boxes.classes, strict=True)
    ]
