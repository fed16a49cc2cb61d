"""Times label import, from the bytes of each format to the ledger."""

import json
import math
import tempfile
import time
from pathlib import Path

import numpy as np
import rasterio

from alround.arrays import Array
from alround.core.catalogue import Catalogue
from alround.core.tile_table import TileTable
from alround.filesystem.location import Location
from alround.labels.formats.annotated_image import AnnotatedImage
from alround.labels.formats.coco_writer import write_coco
from alround.labels.formats.cvat_writer import write_cvat
from alround.labels.formats.label_studio_writer import build_task
from alround.labels.formats.text_writers import write_yolo
from alround.workflows.context import RoundContext
from alround.workflows.labels import import_labels
from alround.workflows.project_state import load_catalogue
from benchmarks.targets import report_targets, require_at_most
from testkit.annotations import submit_tasks
from testkit.factories import GEOREFERENCING, make_boxes, make_context, make_noise, write_raster
from testkit.web import make_stac_item, write_items

BOX_COUNTS = 100_000, 1_000_000
BOXES_PER_TILE = 100
LABELLED_TILES_PER_SCENE = 50
CLASSES = ["ship", "crane", "car"]
SAME_NAME_SCENE_COUNT = 1000
GEOJSON_BOX_COUNT = 100_000
MOSAIC_BOX_SPACING_PX = 220
MOSAIC_PIXEL_M = 0.1
MOSAIC_ORIGIN_M = 320_000, 4_096_000


def encode_coco(images: list[AnnotatedImage]) -> dict[str, bytes]:
    return {"export.json": write_coco(images, CLASSES, is_model_output=False)}


def encode_label_studio(images: list[AnnotatedImage]) -> dict[str, bytes]:
    tasks = [
        build_task(image, CLASSES, "one", Location(f"s3://b/{image.file_name}")) for image in images
    ]
    return {"export.json": json.dumps(submit_tasks(tasks)).encode()}


def encode_cvat(images: list[AnnotatedImage]) -> dict[str, bytes]:
    return {"export.xml": write_cvat(images, CLASSES, "one")}


def encode_yolo(images: list[AnnotatedImage]) -> dict[str, bytes]:
    return {
        f"{Path(image.file_name).stem}.txt": write_yolo(
            image.boxes.xyxy, image.boxes.classes, image.width, image.height
        )
        for image in images
    }


# By format: a function that returns the content of each label file, by file name.
ENCODERS = {
    "COCO": encode_coco,
    "Label Studio": encode_label_studio,
    "CVAT": encode_cvat,
    "YOLO": encode_yolo,
}


def generate_images(table: TileTable, tile_count: int) -> list[AnnotatedImage]:
    """Return the first `tile_count` tiles of `table`, each with random boxes."""
    rng = np.random.default_rng(0)
    images = []
    for tile_index in range(tile_count):
        corners = rng.uniform(0, 990, (BOXES_PER_TILE, 2))
        boxes = make_boxes(np.hstack([corners, corners + 30]), classes=corners[:, 0] % len(CLASSES))
        images.append(AnnotatedImage(f"{table.get_id(tile_index)}.png", 1024, 1024, boxes))
    return images


def time_import(format_name: str, box_count: int) -> float:
    """Return the seconds that importing `box_count` boxes into a new project takes."""
    tile_count = box_count // BOXES_PER_TILE
    with tempfile.TemporaryDirectory() as scratch:
        directory = Path(scratch)
        items = [
            make_stac_item(f"s{index}", east=5 * index, **{"proj:shape": [8192, 8192]})
            for index in range(tile_count // LABELLED_TILES_PER_SCENE)
        ]
        write_items(directory / "archive/items.json", *items)
        context = make_context(directory, classes=CLASSES, labels=[{"uri": "labels"}])
        catalogue = load_catalogue(context, [], cache_headers=True)
        images = generate_images(catalogue.grid.build_table(), tile_count)
        (directory / "labels").mkdir()
        for name, content in ENCODERS[format_name](images).items():
            (directory / "labels" / name).write_bytes(content)
        return time_import_labels(context, catalogue, box_count)


def time_same_name_import(scene_count: int) -> float:
    """Return the seconds for a YOLO file on each of `scene_count` scenes named `ortho.tif`."""
    with tempfile.TemporaryDirectory() as scratch:
        directory = Path(scratch)
        for index in range(scene_count):
            transform = rasterio.Affine.translation(100 * index, 0) @ GEOREFERENCING["transform"]
            path = directory / f"archive/site{index}/ortho.tif"
            write_raster(path, make_noise(seed=index), **GEOREFERENCING | {"transform": transform})
            (directory / f"labels/site{index}").mkdir(parents=True)
            (directory / f"labels/site{index}/ortho.txt").write_text("0 0.5 0.5 0.2 0.2")
        context = make_context(directory, classes=CLASSES, labels=[{"uri": "labels"}])
        catalogue = load_catalogue(context, [], cache_headers=True)
        return time_import_labels(context, catalogue, scene_count)


def time_geojson_import(box_count: int) -> float:
    """Return the seconds for `box_count` GeoJSON boxes, whose area is only part of a mosaic."""
    column_count = math.ceil(math.sqrt(box_count))
    # The margins put every box on a tile inside the area, and some tiles outside it.
    area_side_px = column_count * MOSAIC_BOX_SPACING_PX + 1024
    corners = np.column_stack(np.divmod(np.arange(box_count), column_count)) * MOSAIC_BOX_SPACING_PX
    with tempfile.TemporaryDirectory() as scratch:
        directory = Path(scratch)
        write_mosaic(directory / "mosaic.tif", area_side_px + 4096)
        write_geojson_boxes(directory / "boxes.geojson", np.hstack([corners, corners + 30]))
        write_geojson_boxes(directory / "area.geojson", np.array([[0, 0, 1, 1]]) * area_side_px)
        source = {"uri": "boxes.geojson", "area": "area.geojson"}
        context = make_context(
            directory, archive={"uri": "mosaic.tif"}, classes=CLASSES, labels=[source]
        )
        catalogue = load_catalogue(context, [], cache_headers=True)
        return time_import_labels(context, catalogue, box_count)


def write_mosaic(path: Path, side_px: int) -> None:
    """Write a sparse GeoTIFF that has data in its top left corner."""
    transform = rasterio.transform.from_origin(*MOSAIC_ORIGIN_M, MOSAIC_PIXEL_M, MOSAIC_PIXEL_M)
    profile = {"width": side_px, "height": side_px, "count": 3, "dtype": "uint8", "tiled": True}
    with rasterio.open(
        path, "w", crs="EPSG:32611", transform=transform, sparse_ok=True, **profile
    ) as mosaic:
        mosaic.write(make_noise(3, 2048, 2048), window=((0, 2048), (0, 2048)))


def write_geojson_boxes(path: Path, mosaic_xyxy: Array) -> None:
    corners = mosaic_xyxy[:, [[0, 1], [2, 1], [2, 3], [0, 3], [0, 1]]]
    rings = corners * [MOSAIC_PIXEL_M, -MOSAIC_PIXEL_M] + MOSAIC_ORIGIN_M
    features = [
        {
            "type": "Feature",
            "properties": {"class": CLASSES[0]},
            "geometry": {"type": "Polygon", "coordinates": [ring]},
        }
        for ring in rings.tolist()
    ]
    crs = {"type": "name", "properties": {"name": "EPSG:32611"}}
    path.write_text(json.dumps({"type": "FeatureCollection", "crs": crs, "features": features}))


def time_import_labels(context: RoundContext, catalogue: Catalogue, box_count: int) -> float:
    """Return the seconds to import, store and bind labels that have `box_count` boxes."""
    start = time.perf_counter()
    ledger = import_labels(context, [], lambda _: catalogue).ledger
    seconds = time.perf_counter() - start
    assert sum(len(region.xyxy) for region in ledger.iter_regions()) == box_count
    return seconds


def main() -> None:
    same_name_seconds = time_same_name_import(SAME_NAME_SCENE_COUNT)
    geojson_seconds = time_geojson_import(GEOJSON_BOX_COUNT)
    results = [
        require_at_most("seconds for 1,000 scenes that share a file name", same_name_seconds, 5),
        require_at_most("seconds for 100,000 GeoJSON boxes on a mosaic", geojson_seconds, 5),
    ]
    for name in ENCODERS:
        small, large = (time_import(name, box_count) for box_count in BOX_COUNTS)
        results += [
            require_at_most(f"{name}: seconds for a million boxes", large, 30),
            require_at_most(f"{name}: time relative to 100,000 boxes", large / small, 13),
        ]
    report_targets(*results)


if __name__ == "__main__":
    main()
