"""Reading YOLO and DOTA."""

import pytest

from alround.errors import InputError
from alround.labels.classes import ClassNames
from testkit.factories import make_noise, write_raster
from tests.support.archives import load_catalogue
from tests.unit.labels.support import import_sources, list_regions, parse_content, read_path


@pytest.fixture
def yolo_file(tmp_path):
    (tmp_path / "labels/train").mkdir(parents=True)
    (tmp_path / "data.yaml").write_text("names: {0: no, 1: 747}")
    (tmp_path / "labels/train/a.txt").write_text("0 .5 .5 .2 .2\n1 .1 .2 .3 .2 .3 .4 .1 .4")
    (file,) = read_path(tmp_path / "labels/train")
    return file


@pytest.fixture
def import_text(tmp_path):
    """A function that imports a text file as the labels of the only scene."""
    catalogue = load_catalogue(write_raster(tmp_path / "a.tif", make_noise()))

    def import_text_file(text):
        (tmp_path / "a.txt").write_text(text)
        class_names = ClassNames(["crane", "ship"])
        return import_sources(tmp_path, catalogue, [{"uri": "a.txt"}], class_names=class_names)

    return import_text_file


def test_yolo_class_names_are_read_as_strings(yolo_file):
    assert yolo_file.classes == ["no", "747"]


def test_yolo_boxes_keep_their_class_indices(yolo_file):
    assert yolo_file.images[0].classes == ["0", "1"]


def test_yolo_polygon_is_read_as_its_bounds(yolo_file):
    assert yolo_file.images[0].xyxy[1].tolist() == [0.1, 0.2, 0.3, 0.4]


def test_yolo_class_index_without_names_file_refers_to_spec_classes(import_text):
    (region,) = list_regions(import_text("1 0.5 0.5 0.1 0.1"))
    assert region.classes == ["ship"]


def test_yolo_class_index_out_of_range_is_rejected(import_text):
    with pytest.raises(InputError, match=r"a\.txt .*class 2, and there are 2 class names"):
        import_text("0 0.5 0.5 0.1 0.1\n2 0.5 0.5 0.1 0.1")


def test_dota_unknown_line_holds_image_and_is_named(import_text):
    ledger = import_text("gsd:0.1\n1 1 1 5 5 5 5 1 ship 0\ncircle: 9 9 4 ship").resolution.ledger
    (region,) = ledger.iter_regions()
    assert ledger.is_held(region)
    assert region.unread == ("line 3",)


def test_dota_headers_do_not_hold_image():
    text = b"imagesource:GoogleEarth\ngsd:null\nacquisition dates:2017\n1 1 1 5 5 5 5 1 ship 0"
    assert parse_content(text)[0].unread == []


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_dota_accepts_windows_encodings_and_line_endings(encoding):
    text = "\r\nimagesource:x\r\ngsd:0.1\r\n1 1 1 5 5 5 5 1 tennis court 0\r\n\r\n"
    (image,) = parse_content(text.encode(encoding))
    assert (image.xyxy.tolist(), image.classes) == ([[1, 1, 5, 5]], ["tennis court"])
