"""Imports labels with shapes into a project, exports them, and imports the export again."""

import json
import shutil
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import shapely

from alround.filesystem.location import Location
from alround.workflows.export.datasets import collect_labels
from alround.workflows.export.writers import LISTED_CLASS_FORMATS, WRITERS
from alround.workflows.project_state import load_catalogue
from testkit.factories import make_context, write_raster
from testkit.shapes import cut_pieces, make_instances, make_marina

VECTOR_SUFFIXES = {"geojson": "geojson", "geoparquet": "parquet", "geopackage": "gpkg"}
WORLD_FILE = "0.25\n0\n0\n-0.25\n{easting}\n3800000\n"


@dataclass
class LabelledArchive:
    """An archive in `directory`, whose true labels are in labelTxt/ and in `objects`."""

    directory: Path
    classes: list
    objects: dict  # `Instances` by scene

    @classmethod
    def copy_dota_sample(cls, directory, data):
        shutil.copytree(data / "dota-sample/images", directory / "archive")
        (directory / "archive").chmod(0o755)
        (directory / "labelTxt").mkdir()
        classes, objects = ["harbor", "ship", "large-vehicle", "small-vehicle"], {}
        for index, path in enumerate(sorted(data.glob("dota-sample/labelTxt/*.txt"))):
            shutil.copyfile(path, directory / "labelTxt" / path.name)
            world_file = WORLD_FILE.format(easting=500_000 + 1000 * index)
            (directory / f"archive/{path.stem}.pgw").write_text(world_file)
            rows = [line.split() for line in path.read_text().splitlines()[2:]]
            corners = np.array([row[:8] for row in rows], float).reshape(-1, 4, 2)
            class_indices = [classes.index(row[8]) for row in rows]
            objects[f"{path.stem}.png"] = make_instances(shapely.polygons(corners), class_indices)
        return cls(directory, classes, objects)

    @classmethod
    def generate(cls, directory, objects=None, classes=("harbor", "ship"), size_px=1100):
        """Return an archive of the scene a.png, by default with a marina."""
        objects = objects or make_marina(seed=0)
        pixels = np.broadcast_to(np.arange(size_px) % 200 + 20, (3, size_px, size_px))
        write_raster(directory / "archive/a.png", pixels.astype(np.uint8))
        (directory / "archive/a.pgw").write_text(WORLD_FILE.format(easting=500_000))
        archive = cls(directory, list(classes), {"a.png": objects})
        archive.write_coco("labelTxt/a.json", {"a.png": objects})
        return archive

    def make_context(self, project, source, overlap_px=64, **fields):
        archive = {"uri": "archive", "crs": "EPSG:32611", "tileSize": 512, "overlap": overlap_px}
        source = source if isinstance(source, dict) else {"uri": source}
        fields = {"archive": archive, "classes": self.classes, "labels": [source]} | fields
        return make_context(self.directory, project=f"projects/{project}", **fields)

    def import_labels(self, project, source, **fields):
        """Return each scene's merged `Instances`."""
        dataset = collect_labels(self.make_context(project, source, **fields))
        return {image.file_name: image.boxes for image in dataset.images}

    def export_labels(self, format_name, name, source="labelTxt", **fields):
        """Export to `name`, and return the export as a label source, and the notes."""
        context = self.make_context(f"for-{name}", source, **fields)
        dataset = collect_labels(context, keeps_unlisted=format_name not in LISTED_CLASS_FORMATS)
        export = {"uri": name}
        if suffix := VECTOR_SUFFIXES.get(format_name):
            export = {"uri": f"{name}.{suffix}", "area": f"{name}-area.{suffix}"}
        output = Location(str(self.directory / export["uri"]))
        return export, WRITERS[format_name](context, dataset, output)

    def deliver_tiles(self, name, piece_kind, overlap_px=64, tile_count=None):
        """Write the labels of the first `tile_count` tiles, or of all, to the COCO file `name`."""
        context = self.make_context("catalogue", "labelTxt", overlap_px)
        table = load_catalogue(context, [], cache_headers=True).grid.build_table()
        images = {}
        for index in range(tile_count or len(table)):
            view = table.get_view(index)
            pieces = cut_pieces(self.objects[table.get_scene(index).name], view.window, piece_kind)
            images[f"{table.get_id(index)}.png"] = pieces.transform(view.from_scene)
        self.write_coco(name, images)

    def write_coco(self, name, objects_by_image):
        """Write polygons without holes, with none of the project's writers."""
        annotations = [
            {
                "image_id": image_id,
                "category_id": int(class_index) + 1,
                "bbox": [*shape.bounds[:2], *np.subtract(shape.bounds[2:], shape.bounds[:2])],
                "segmentation": [shapely.get_coordinates(shape)[:-1].ravel().tolist()],
            }
            for image_id, objects in enumerate(objects_by_image.values())
            for shape, class_index in zip(objects.to_polygons(), objects.classes, strict=True)
        ]
        document = {
            "images": [{"id": i, "file_name": image} for i, image in enumerate(objects_by_image)],
            "annotations": annotations,
            "categories": [{"id": i, "name": text} for i, text in enumerate(self.classes, 1)],
        }
        (self.directory / name).parent.mkdir(exist_ok=True)
        (self.directory / name).write_text(json.dumps(document))
