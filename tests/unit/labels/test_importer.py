"""Successive imports of label files into one project."""

import json
from collections import Counter

import pytest

from alround.errors import InputError
from alround.labels.classes import ClassNames
from alround.labels.importer import MissingSource
from testkit.factories import make_coco, make_noise, write_raster
from tests.support.archives import load_catalogue
from tests.unit.labels.support import import_sources, list_regions


class InMemoryProject:
    """A project of one scene, whose label files each have one box."""

    def __init__(self, directory):
        self.directory = directory
        self.catalogue = load_catalogue(
            write_raster(directory / "a.tif", make_noise()), tileSize=64
        )
        self.imports = []

    def write_export(self, name, left_edge):
        path = self.directory / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(json.dumps(make_coco({"a.tif": [(left_edge, 0, 9, 9)]})))

    def import_labels(self, *uris):
        sources = [{"uri": uri} for uri in uris]
        result = import_sources(self.directory, self.catalogue, sources, self.imports)
        self.imports += result.new_imports
        return result

    def list_left_edges(self):
        regions = list_regions(import_sources(self.directory, self.catalogue, [], self.imports))
        return [left_edge for region in regions for left_edge in region.xyxy[:, 0]]


@pytest.fixture
def project(tmp_path):
    return InMemoryProject(tmp_path)


@pytest.fixture
def corrected_project(project):
    project.write_export("in/old.json", left_edge=1)
    project.import_labels("in")
    project.write_export("in/new.json", left_edge=2)
    project.import_labels("in")
    return project


@pytest.fixture
def conflicting_project(project):
    project.write_export("in/a.json", left_edge=1)
    project.write_export("in/b.json", left_edge=2)
    return project


def test_unchanged_file_is_imported_once(project):
    project.write_export("x.json", left_edge=1)
    for _ in range(2):
        project.import_labels("x.json")
        assert project.list_left_edges() == [1]
    assert len(project.imports) == 1


@pytest.mark.parametrize("uris", [["x.json"], []])
def test_labels_remain_after_their_file_is_deleted(project, tmp_path, uris):
    project.write_export("x.json", left_edge=1)
    project.import_labels("x.json")
    (tmp_path / "x.json").unlink()
    assert project.import_labels(*uris).missing_sources == []
    assert project.list_left_edges() == [1]


def test_new_file_replaces_earlier_labels(corrected_project):
    assert corrected_project.list_left_edges() == [2]


def test_old_export_under_new_name_does_not_undo_correction(corrected_project):
    corrected_project.write_export("in/copy of old.json", left_edge=1)
    corrected_project.import_labels("in")
    assert corrected_project.list_left_edges() == [2]


def test_old_export_listed_as_new_source_restores_its_labels(corrected_project):
    corrected_project.import_labels("in/old.json")
    assert corrected_project.list_left_edges() == [1]


def test_file_edited_back_to_old_content_is_imported(corrected_project):
    corrected_project.write_export("in/new.json", left_edge=1)
    corrected_project.import_labels("in")
    assert corrected_project.list_left_edges() == [1]


def test_conflicting_files_in_one_source_are_rejected(conflicting_project):
    with pytest.raises(InputError, match=r"a\.json and b\.json, .* labelled twice"):
        conflicting_project.import_labels("in")


def test_last_of_conflicting_sources_takes_precedence(conflicting_project):
    conflicting_project.import_labels("in/b.json", "in/a.json")
    assert conflicting_project.list_left_edges() == [1]


def test_nonexistent_source_is_reported_as_missing(project, tmp_path):
    expected = [MissingSource(str(tmp_path / "lables"), is_server=False)]
    assert project.import_labels("lables").missing_sources == expected


def test_empty_directory_is_not_reported_as_missing(project, tmp_path):
    (tmp_path / "labels").mkdir()
    assert project.import_labels("labels").missing_sources == []
    assert project.list_left_edges() == []


@pytest.mark.parametrize(
    ("archive", "labels", "scene_count", "expected_box_counts"),
    [
        ("neon-trees", "neon-trees", 22, {"tree": 641}),
        ("dota-sample/images", "dota-sample", 2, {"ship": 531, "harbor": 5, "large-vehicle": 50}),
        ("nwpu-vhr10/images", "nwpu-vhr10/annotations.json", 650, {"airplane": 757}),
    ],
)
def test_public_data_set_is_imported_completely(
    data, archive, labels, scene_count, expected_box_counts
):
    class_names = ClassNames([], {"tree\\": "tree"})
    catalogue = load_catalogue(data / archive)
    result = import_sources(data, catalogue, [{"uri": labels}], class_names=class_names)
    ledger = result.resolution.ledger
    box_counts = Counter(
        ledger.classes[class_index].lower()
        for region in ledger.iter_regions()
        for class_index in ledger.get_boxes(region).classes
    )
    assert len(ledger.list_scenes()) == scene_count
    assert expected_box_counts.items() <= box_counts.items()
