"""A project on tiny rasters, and label files for it. No model runs.

A box is `(class, left, top, right, bottom)`, in pixels.
"""

import json
from types import SimpleNamespace
from unittest import mock

import numpy as np
import rasterio
import shapely

from alround.core.labels import LabelledRegion
from alround.stages.detect.training import DetectResult
from alround.stages.search.batch import SearchResult
from alround.workflows.export.datasets import collect_labels
from alround.workflows.export.writers import WRITERS
from alround.workflows.project_state import create_tile_set, update_project_state
from alround.workflows.round import commit_batch
from alround.workflows.status import list_imports, load_project_status, pull_labels
from testkit.annotations import make_annotation, make_region
from testkit.factories import make_coco, make_context, make_noise, write_raster

SIDE_PX = 64  # of a tile, and by default of a scene
PIXEL_DEGREES = 1e-5
NORTH_DEGREES = 0.5


def make_labels(box_count, class_name="tree", top=2):
    """Return up to 40 distinct boxes, in sorted order."""
    corners = [(2 + 6 * (index // 4), top + 6 * (index % 4)) for index in range(box_count)]
    return [(class_name, x, y, x + 4, y + 4) for x, y in corners]


def get_west_degrees(site_index):
    """Each site is a location that is far from the others."""
    return 10 + site_index / 100


def make_coco_document(boxes_by_image, classes=("tree",), **image_fields):
    images = {
        name: [(x, y, right - x, bottom - y, classes.index(c) + 1) for c, x, y, right, bottom in b]
        for name, b in boxes_by_image.items()
    }
    document = make_coco(images, classes)
    for image in document["images"]:
        image.update(image_fields)
    return document


def make_studio_annotation(boxes, **fields):
    scale = 100 / SIDE_PX
    results = [
        make_region(
            x * scale, y * scale, (right - x) * scale, (bottom - y) * scale, name, (SIDE_PX,) * 2
        )
        for name, x, y, right, bottom in boxes
    ]
    return make_annotation(*results, **fields)


def make_studio_task(image_name, *annotations):
    return {"data": {"image": image_name}, "annotations": list(annotations)}


def make_yolo_text(boxes, classes=("tree",)):
    lines = []
    for name, x, y, right, bottom in boxes:
        xywh = np.array([(x + right) / 2, (y + bottom) / 2, right - x, bottom - y]) / SIDE_PX
        lines.append(" ".join([str(classes.index(name)), *(f"{value:.7f}" for value in xywh)]))
    return "\n".join(lines)


def make_voc_text(image_name, boxes, origin_px=1, extra_xml=""):
    objects = "".join(
        f"<object><name>{name}</name><bndbox><xmin>{x + origin_px}</xmin>"
        f"<ymin>{y + origin_px}</ymin><xmax>{right}</xmax><ymax>{bottom}</ymax></bndbox></object>"
        for name, x, y, right, bottom in boxes
    )
    return f"<annotation><filename>{image_name}</filename>{objects}{extra_xml}</annotation>"


def make_geojson(boxes_by_site):
    features = []
    for site_index, boxes in boxes_by_site.items():
        for name, *xyxy in boxes:
            origin = (get_west_degrees(site_index), NORTH_DEGREES) * 2
            bounds = np.multiply(xyxy, (PIXEL_DEGREES, -PIXEL_DEGREES) * 2) + origin
            geometry = shapely.geometry.mapping(shapely.box(*bounds))
            features.append(
                {"type": "Feature", "properties": {"class": name}, "geometry": geometry}
            )
    return {"type": "FeatureCollection", "features": features}


def make_area_geojson(site_indices):
    return make_geojson({index: [("", 0, 0, SIDE_PX, SIDE_PX)] for index in site_indices})


class LabelProject:
    """Methods take `spec.labels` entries, each a dict or a URI, and then other spec fields."""

    def __init__(self, directory):
        self.directory = directory

    def write_scene(self, name, seed=0, site_index=None, side_px=SIDE_PX, band_count=3, crs=4326):
        """Write noise to `archive/<name>`. Without `site_index`, it is not georeferenced."""
        profile = {}
        if site_index is not None:
            west = get_west_degrees(site_index)
            transform = rasterio.Affine(PIXEL_DEGREES, 0, west, 0, -PIXEL_DEGREES, NORTH_DEGREES)
            profile = {"crs": f"EPSG:{crs}", "transform": transform}
        pixels = make_noise(band_count, side_px, side_px, seed)
        write_raster(self.directory / "archive" / name, pixels, **profile)

    def move_scene(self, name, new_name):
        target = self.directory / "archive" / new_name
        target.parent.mkdir(parents=True, exist_ok=True)
        (self.directory / "archive" / name).rename(target)

    def write_file(self, path, content):
        """Write text or a JSON document, and return `path`."""
        target = self.directory / path
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_text(content if isinstance(content, str) else json.dumps(content))
        return path

    def write_coco(self, path, boxes_by_image, classes=("tree",), **image_fields):
        return self.write_file(path, make_coco_document(boxes_by_image, classes, **image_fields))

    def delete_file(self, path):
        (self.directory / path).unlink()

    def make_context(self, *sources, name="uncommitted", archive=None, **fields):
        spec_fields = {
            "archive": {"uri": "archive", "tileSize": SIDE_PX, "overlap": 0} | (archive or {}),
            "labels": [
                {"uri": source} if isinstance(source, str) else source for source in sources
            ],
            "classes": ["tree"],
            "selection": {"metadataOnly": True},
            "holdout": {"share": 0},
        }
        return make_context(self.directory, name, **spec_fields | fields)

    def import_labels(self, *sources, **fields):
        """Store what is new, and return the project's `ProjectLabels`."""
        context = self.make_context(*sources, **fields)
        return update_project_state(context, context.project.read_log()).labels

    def import_boxes(self, *sources, **fields):
        """Store what is new, and return each labelled scene's sorted boxes, as exported."""
        dataset = collect_labels(self.make_context(*sources, **fields))
        return {
            image.file_name: sorted(
                (dataset.classes[class_index], *xyxy)
                for class_index, xyxy in zip(
                    image.boxes.classes, image.boxes.xyxy.round(1).tolist(), strict=True
                )
            )
            for image in dataset.images
        }

    def import_unsearched(self, *sources, **fields):
        """Store what is new, and return each labelled scene's unsearched classes."""
        dataset = collect_labels(self.make_context(*sources, **fields))
        return {
            image.file_name: [dataset.classes[index] for index in image.unsearched_classes]
            for image in dataset.images
        }

    def pull_labels(self, *sources, **fields):
        return pull_labels(self.make_context(*sources, **fields))

    def load_status(self, *sources, **fields):
        return load_project_status(self.make_context(*sources, **fields))

    def list_imports(self, **fields):
        return list_imports(self.make_context(**fields))

    def export_labels(self, format_name, path, *sources, **fields):
        """Write an export to `path`, and return its notes."""
        context = self.make_context(*sources, **fields)
        return WRITERS[format_name](context, collect_labels(context), context.resolve_uri(path))

    def commit_round(self, name, *sources, tile_count=1, prelabels=(), **fields):
        """Commit a batch, with `prelabels` on each tile, and return its assignments."""
        context = self.make_context(*sources, name=name, budget={"tiles": tile_count}, **fields)
        log, catalogue, labels = update_project_state(context, context.project.read_log())
        tiles = create_tile_set(context, catalogue, log)
        with mock.patch.multiple(
            "alround.workflows.round",
            load_training_inputs=mock.Mock(),
            train_or_reuse_detector=mock.Mock(return_value=DetectResult(None, [])),
            search_pool=mock.Mock(return_value=SearchResult()),
        ):
            entry, _ = commit_batch(context, tiles, SimpleNamespace(by_role={}), labels)
        xyxy = np.array([box[1:] for box in prelabels], float).reshape(-1, 4)
        classes, crowds = [box[0] for box in prelabels], np.zeros(len(prelabels), bool)
        regions = [
            LabelledRegion(tile.scene, tile.view.window, tile.view.to_scene(xyxy), classes, crowds)
            for tile in entry.picks
        ]
        context.project.write_prelabels(name, regions)
        return entry.picks

    def read_stored_files(self):
        """Return the content of the project's files by path, without its cache."""
        root = self.directory / "project"
        paths = (path for path in root.rglob("*") if not path.is_relative_to(root / "cache"))
        return {path: path.read_bytes() for path in paths if path.is_file()}
