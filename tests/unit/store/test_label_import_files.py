"""Label imports are read back as they were stored."""

from dataclasses import asdict, replace

import numpy as np
import pytest
import shapely

from alround.core.label_imports import (
    ImportChanges,
    ImportHeader,
    LabelFile,
    LabelImport,
    LabelledImage,
    SourceSettings,
    VectorLayer,
)
from alround.filesystem.location import Location
from alround.geometry.windows import Window
from alround.store.label_imports import encode_label_import, read_label_imports
from alround.store.sequence import FileSequence

HEADER = ImportHeader(
    source="in",
    created="2026-03-01T10:00:00+00:00",
    settings=SourceSettings(finished=True, voc_origin=0, classes=("tree",)),
    source_order=["old", "in"],
    presence={"deleted.json": False},
    default_classes=["tree"],
    changes=ImportChanges(tiles_added=1, corrects_holdout=True),
)
IMAGE = LabelledImage(
    "forêt.tif",
    size=(120.0, 100.0),
    subset="train",
    boxes=np.array([[0.1, 0.2, 1 / 3, 0.4], [0, 0, 1, 1]]),
    classes=["chêne", " Tree"],
    crowds=[False, True],
    is_normalised=True,
    windows=[Window(0, 0, 64, 64), Window(56, 0, 64, 64)],
    unread=["<points>"],
    unsearched=["ship"],
    is_reviewed=False,
    is_unannotated=True,
    skipped=True,
    annotation="7",
    updated="2026-03-01",
    definitive=True,
    seconds=1.5,
)
FILE = LabelFile(
    "in",
    "a/b.json",
    "digest",
    "coco",
    options_digest="options",
    classes=["tree"],
    is_complete=True,
    original_index=0,
    withdrawn_count=2,
)


@pytest.fixture
def round_trip_imports(tmp_path):
    def store_and_read(*imports):
        sequence = FileSequence(Location(str(tmp_path)), ".parquet")
        for index, label_import in enumerate(imports):
            assert sequence.append(encode_label_import(label_import), index)
        return read_label_imports(sequence)

    return store_and_read


def test_headers_round_trip_in_order(round_trip_imports):
    imports = [LabelImport(HEADER, []), LabelImport(ImportHeader(), [])]
    assert round_trip_imports(*imports) == imports


def test_file_fields_round_trip(round_trip_imports):
    ((_, (file,)),) = round_trip_imports(LabelImport(HEADER, [FILE]))
    assert asdict(file) == asdict(FILE)


@pytest.mark.parametrize("expected", [IMAGE, LabelledImage("a.tif")], ids=["full", "defaults"])
def test_image_fields_round_trip(round_trip_imports, expected):
    ((_, (file,)),) = round_trip_imports(LabelImport(HEADER, [replace(FILE, images=[expected])]))
    (image,) = file.images
    assert image.has_same_content(expected)


def test_images_stay_with_their_files(round_trip_imports):
    expected = [["a", "b"], [], ["c"]]
    files = [replace(FILE, images=list(map(LabelledImage, names))) for names in expected]
    ((_, stored_files),) = round_trip_imports(LabelImport(HEADER, files))
    assert [[image.name for image in file.images] for file in stored_files] == expected


@pytest.mark.parametrize("shape_count", [0, 2])
def test_vector_layers_round_trip(round_trip_imports, shape_count):
    shapes = shapely.box(-117.123456789012, 34, -117, [34.1, 34.2])[:shape_count]
    features = VectorLayer(shapes, {"class": ["chêne", None][:shape_count]})
    area = VectorLayer(shapely.box(-118, 33, -116, [35]), {})
    vector_file = replace(FILE, features=features, area=area)
    ((_, (file,)),) = round_trip_imports(LabelImport(HEADER, [vector_file]))
    for layer, expected in (file.features, features), (file.area, area):
        assert layer.shapes.tolist() == expected.shapes.tolist()
        assert layer.columns == expected.columns
