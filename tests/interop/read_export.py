"""Prints an export's objects as JSON rows of image, class and WKT, by another project's reader.

It runs in the environment of requirements.txt, and imports nothing of alround.
"""

import json
import sys
from pathlib import Path

import numpy as np
import shapely


def read_with_datumaro(path, format_name):
    import datumaro

    dataset = datumaro.Dataset.import_from(str(path), format_name)
    classes = dataset.categories()[datumaro.AnnotationType.label]
    for item in dataset:
        for annotation in item.annotations:
            if annotation.type == datumaro.AnnotationType.rotated_bbox:
                yield (
                    item.id,
                    classes[annotation.label].name,
                    shapely.Polygon(annotation.as_polygon()),
                )
            elif annotation.type == datumaro.AnnotationType.polygon:
                points = np.reshape(annotation.points, (-1, 2))
                yield item.id, classes[annotation.label].name, shapely.Polygon(points)


def read_with_supervision(path, format_name):
    from supervision import DetectionDataset, mask_to_polygons

    if format_name == "coco":
        dataset = DetectionDataset.from_coco(str(path.parent / "archive"), str(path))
    else:
        paths = (str(path / name) for name in ("images/train", "labels/train", "data.yaml"))
        dataset = DetectionDataset.from_yolo(*paths, is_obb=format_name == "yolo-obb")
    for image_path, detections in dataset.annotations.items():
        if "xyxyxyxy" in detections.data:
            shapes = shapely.polygons(detections.data["xyxyxyxy"])
        elif detections.mask is None:
            shapes = shapely.box(*detections.xyxy.T)
        else:  # a contour passes through the centres of the outermost pixels
            shapes = [
                shapely.MultiPolygon([(ring + 0.5, []) for ring in mask_to_polygons(mask)])
                for mask in detections.mask
            ]
        for class_index, shape in zip(detections.class_id, shapes, strict=True):
            yield Path(image_path).stem, dataset.classes[class_index], shape


def read_with_gdal(path, format_name):
    from pyogrio.raw import read

    metadata, _, geometries, columns = read(path, columns=["scene", "class"])
    assert metadata["crs"] == "EPSG:4326"
    for scene, class_name, shape in zip(*columns, shapely.from_wkb(geometries), strict=True):
        yield Path(scene).stem, class_name, shape


READERS = {
    "datumaro": read_with_datumaro,
    "supervision": read_with_supervision,
    "gdal": read_with_gdal,
}

if __name__ == "__main__":
    reader, format_name, path = sys.argv[1:]
    rows = READERS[reader](Path(path), format_name)
    json.dump([(image, name, shape.wkt) for image, name, shape in rows], sys.stdout)
