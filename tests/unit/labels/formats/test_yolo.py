"""YOLO's extra columns and names files."""

import numpy as np
import pytest
import shapely

from alround.errors import InputError
from alround.filesystem.location import Location
from alround.hashing import hash_bytes, hash_values
from alround.labels.files import fetch_label_files
from alround.labels.formats.readers import compute_file_digest, extend_options_digest
from alround.labels.formats.shapes import compute_box_corners
from tests.support.label_samples import read_label_files, read_sample, write_sample

BOX = "0 0.75 0.5 0.25 0.25"
BOX_XYXY = [0.625, 0.375, 0.875, 0.625]
POSES = {"[2, 2]": f"{BOX} 0.7 0.4 0.8 0.6", "[2, 3]": f"{BOX} 0.7 0.4 2 0 0 0"}
YAML = "path: .\nnames:\n  0: plane\n  1: ship\n"


def read_classes(directory):
    write_sample(directory, "labels/train/a.txt", BOX)
    (file,) = read_label_files(directory / "labels/train")
    return file.classes


@pytest.mark.parametrize(("keypoint_shape", "line"), POSES.items())
def test_declared_keypoints_are_ignored(tmp_path, keypoint_shape, line):
    write_sample(tmp_path, "data.yaml", f"{YAML}kpt_shape: {keypoint_shape}")
    image = read_sample(tmp_path, "a.txt", line)
    assert (image.xyxy.tolist(), image.shapes) == ([BOX_XYXY], None)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        *((line, "kpt_shape") for line in POSES.values()),
        (f"{BOX} 0.9", "confidence or another extra value"),
        (f"{BOX} 0.9 1", "track id"),
        (f"{BOX} 0.9 17", "track id"),
    ],
)
def test_undeclared_extra_columns_are_refused(tmp_path, line, message):
    with pytest.raises(InputError, match=message):
        read_sample(tmp_path, "a.txt", line)


def test_oriented_box_is_never_taken_for_keypoints(tmp_path):
    rng = np.random.default_rng(0)
    for _ in range(100):
        corner, size = rng.uniform(0.2, 0.6, 2), 10 ** rng.uniform(-3, -0.7, 2)
        corners = compute_box_corners((*corner, *(corner + size)), rng.uniform(5, 85))
        image = read_sample(tmp_path, "a.txt", " ".join(map(str, [0, *corners])))
        assert shapely.area(image.shapes[0]) == pytest.approx(size.prod())


@pytest.mark.parametrize("line", [BOX.replace(".", ","), "0.000e+00 7.5e-01 5e-01 .25 .25"])
def test_number_spellings_give_same_box(tmp_path, line):
    assert read_sample(tmp_path, "a.txt", line).xyxy.tolist() == [BOX_XYXY]


@pytest.mark.parametrize("directory", ["", "labels", "labels/train"])
@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("DOTAv1.yaml", YAML),
        ("data.yml", "names: [plane, ship]"),
        ("coco.names", "plane\nship\n"),
        ("_darknet.labels", "plane\nship"),
        ("labels.txt", "plane\r\nship\r\n".encode("utf-16")),
        ("predefined_classes.txt", "plane\nship"),
        ("label_map.txt", "0: plane\n1: ship"),
    ],
)
def test_names_file_is_found_under_any_name(tmp_path, directory, name, content):
    write_sample(tmp_path / directory, name, content)
    write_sample(tmp_path / directory, "args.yaml", "task: obb\nname: predict")
    assert read_classes(tmp_path) == ["plane", "ship"]


def test_nearest_names_file_takes_precedence(tmp_path):
    write_sample(tmp_path, "classes.txt", "car")
    write_sample(tmp_path, "labels/set.yaml", YAML)
    assert read_classes(tmp_path) == ["plane", "ship"]


def test_conflicting_names_files_are_refused(tmp_path):
    write_sample(tmp_path, "one.yaml", YAML)
    write_sample(tmp_path, "two.yaml", "names: [ship, plane]")
    with pytest.raises(InputError, match=r"one\.yaml and .*two\.yaml differ"):
        read_classes(tmp_path)


def test_label_file_with_name_of_names_file_is_labels(tmp_path):
    assert read_sample(tmp_path, "site_labels.txt", BOX).name == "site_labels"


def test_other_names_file_changes_options_digest_but_not_file_digest(tmp_path):
    write_sample(tmp_path, "classes.txt", "car")
    write_sample(tmp_path, "labels/a.txt", BOX)
    options_digests = set()
    for content in YAML, "names: [ship]":
        write_sample(tmp_path, "labels/set.yaml", content)
        file_set = fetch_label_files(Location(str(tmp_path / "labels")))
        options_digests.add(extend_options_digest("", file_set, "a.txt", "yolo"))
        expected = hash_values([hash_bytes(BOX.encode()), hash_bytes(b"car")], "a.txt")
        assert compute_file_digest(file_set, "a.txt", "yolo") == expected
    assert len(options_digests) == 2


@pytest.mark.parametrize(
    "text",
    [
        "0 0.70 0.40 0.05 0.03 0 1\n1 0.20 0.25 0.04 0.05 1 0",
        "0 0.70 0.40 0.05 0.03 0.91 0.88",
        "0 0.70 0.40 0.05 0.03 0 1 0 0\n1 0.50 0.75 0.04 0.05 0 0 1 1",
        "0 0.70 0.40 0.05 0.03 0 1 0 0 0.5 0.5\n1 0.90 0.75 0.04 0.05 0 0 1 1 0.5 0.5",
        f"{BOX}\n{POSES['[2, 2]']}",
    ],
)
def test_box_with_an_even_number_of_extra_columns_is_refused(tmp_path, text):
    with pytest.raises(InputError, match="extra columns"):
        read_sample(tmp_path, "a.txt", text)


def test_declared_triangle_is_read(tmp_path):
    write_sample(tmp_path, "data.yaml", f"{YAML}task: segment")
    assert read_sample(tmp_path, "a.txt", "0 0.5 0.5 0.6 0.5 0.5 0.7").shapes[0].area > 0
