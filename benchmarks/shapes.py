"""Times import and export of rotated boxes beside upright ones, in CPU seconds.

Usage: python -m benchmarks.shapes [BOX_COUNT]
"""

import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

from alround.filesystem.location import Location
from alround.geometry.instances import Instances
from alround.geometry.rectangles import to_rectangle_shapes
from alround.labels.formats.annotated_image import AnnotatedImage
from alround.labels.formats.coco_writer import write_coco
from alround.labels.formats.text_writers import write_dota, write_yolo_image
from alround.workflows.export.datasets import collect_labels
from alround.workflows.export.writers import WRITERS
from alround.workflows.project_state import load_catalogue, update_project_state
from benchmarks.targets import report_targets, require_at_most
from testkit.factories import make_context
from testkit.web import make_stac_item, write_items

BOX_COUNT = 1_000_000
BOXES_PER_SCENE = 1000
SCENE_PX = 4096
CLASSES = ["ship", "crane", "car"]
# YOLO's label export is left out, since most of its time goes to the tiles' images.
FORMAT_PAIRS = ("coco", "coco"), ("dota", "dota"), ("yolo", "geoparquet")
MAX_RATIO = 2


def generate_images(box_count: int, is_rotated: bool) -> Iterator[AnnotatedImage]:
    rng = np.random.default_rng(0)
    for index in range(box_count // BOXES_PER_SCENE):
        limits = (30, 30, 20, 8, 0), (SCENE_PX - 30, SCENE_PX - 30, 50, 16, np.pi * is_rotated)
        shapes = to_rectangle_shapes(rng.uniform(*limits, (BOXES_PER_SCENE, 5)))
        classes = rng.integers(len(CLASSES), size=len(shapes))
        boxes = Instances.from_shapes(shapes, np.ones(len(shapes)), classes)
        boxes = boxes.reduce_to("rotated" if is_rotated else "box")
        yield AnnotatedImage(f"s{index}", SCENE_PX, SCENE_PX, boxes)


def write_labels(directory: Path, format_name: str, box_count: int, is_rotated: bool) -> None:
    directory.mkdir()
    images = generate_images(box_count, is_rotated)
    if format_name == "coco":
        (directory / "a.json").write_bytes(write_coco(images, CLASSES, is_model_output=False))
        return
    for image in images:
        if format_name == "dota":
            content = write_dota(image, CLASSES, is_model_output=False)
        else:
            geometry = "rotated" if is_rotated else "box"
            content = write_yolo_image(image, geometry, is_model_output=False)
        (directory / f"{image.file_name}.txt").write_bytes(content)


def time_formats(
    import_format: str, export_format: str, box_count: int, is_rotated: bool
) -> tuple[float, float]:
    """Return the seconds of an import into a new project, and of an export of its stored labels."""
    with tempfile.TemporaryDirectory() as scratch:
        directory = Path(scratch)
        items = [
            make_stac_item(f"s{index}", east=5 * index, **{"proj:shape": [SCENE_PX, SCENE_PX]})
            for index in range(box_count // BOXES_PER_SCENE)
        ]
        write_items(directory / "archive/items.json", *items)
        write_labels(directory / "labels", import_format, box_count, is_rotated)
        context = make_context(directory, classes=CLASSES, labels=[{"uri": "labels"}])
        load_catalogue(context, [], cache_headers=True)
        start = time.process_time()
        update_project_state(context, [])
        import_seconds = time.process_time() - start

        context = make_context(directory, classes=CLASSES)
        start = time.process_time()
        dataset = collect_labels(context)
        WRITERS[export_format](context, dataset, Location(str(directory / "export")))
        export_seconds = time.process_time() - start
    assert sum(len(image.boxes.xyxy) for image in dataset.images) == box_count
    return import_seconds, export_seconds


def main() -> None:
    box_count = int(sys.argv[1]) if sys.argv[1:] else BOX_COUNT
    results = []
    for formats in FORMAT_PAIRS:
        # A process for each, so that both pay for imports and neither for the other's garbage.
        with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
            upright, rotated = (
                pool.submit(time_formats, *formats, box_count, is_rotated).result()
                for is_rotated in (False, True)
            )
        for index, step in enumerate(("import", "export")):
            name = f"{step} {formats[index]}: {rotated[index]:.1f} s over {upright[index]:.1f} s"
            results.append(require_at_most(name, rotated[index] / upright[index], MAX_RATIO))
    report_targets(*results)


if __name__ == "__main__":
    main()
