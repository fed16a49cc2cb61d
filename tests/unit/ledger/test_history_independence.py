"""After any sequence of edits, a project has the labels that a new project would.

The edits change, add and delete boxes, add and delete annotations, reorder sources, correct a YOLO
class order, rename classes, add scenes under a vector file's area, and move scenes.

These edits are excluded, because the project is meant to remember more than its final inputs:
- Deleting a file, omitting an image from one, unlisting a source, or removing a scene. Labels
  outlive their files.
- Adding a class. Earlier labels were not searched for it.
- Renaming or replacing a scene. A new project knows only the names in the files, so a scene keeps
  its file name when it moves.
"""

import random

import pytest

from tests.unit.ledger.support import (
    make_area_geojson,
    make_geojson,
    make_labels,
    make_studio_annotation,
    make_studio_task,
    make_voc_text,
    make_yolo_text,
)

SEED_COUNT = 10
STEP_COUNT = 8
FILE_CLASSES = ("tree", "car")
POSITIONS = [box[1:] for box in make_labels(40)]
# Few enough that no edit reaches the guard on removals.
MAX_BOXES_PER_IMAGE = 2
INITIAL_SCENE_COUNT = 4
MAX_SCENE_COUNT = 6
# Sources share scenes, so their order matters. Scenes 4 and 5 are added by edits.
SITES_BY_SOURCE = {
    "coco.json": [0, 1],
    "studio.json": [1, 2],
    "studio-review.json": [2],
    "yolo": [2, 3],
    "voc": [3, 0],
    "vector.geojson": [0, 4, 5],
}
STUDIO_SOURCES = ("studio.json", "studio-review.json")


class EditedInputs:
    """A project's label files, archive and spec, with methods that edit them at random."""

    def __init__(self, project, seed):
        self.project = project
        self.random = random.Random(seed)
        self.scene_names = []
        for _ in range(INITIAL_SCENE_COUNT):
            self.add_scene()
        self.source_order = list(SITES_BY_SOURCE)
        self.yolo_names = list(FILE_CLASSES)
        self.classes = list(FILE_CLASSES)
        self.aliases = {}
        self.day = 0
        # By source and site. Only Label Studio can have other than one annotation of an image.
        self.annotations = {
            (source, site_index): [self._make_annotation(min_box_count=1)]
            for source, site_indices in SITES_BY_SOURCE.items()
            for site_index in site_indices
        }

    def apply_edit(self):
        edits = [
            *[self.replace_boxes, self.delete_box, self.reorder_sources] * 2,
            *[self.add_annotation, self.delete_annotation, self.reverse_yolo_names],
            *[self.rename_class, self.add_scene, self.move_scene],
        ]
        edit = self.random.choice(edits)
        edit()
        return edit.__name__

    def replace_boxes(self):
        if annotations := self._choose_annotations(SITES_BY_SOURCE):
            annotation = self.random.choice(annotations)
            annotation.update(self._make_annotation(min_box_count=1), id=annotation["id"])

    def delete_box(self):
        annotations = self._choose_annotations(SITES_BY_SOURCE)
        # A new project refuses a vector file whose only shapes are outside the archive.
        if annotations and annotations is not self.annotations["vector.geojson", 0]:
            del annotations[-1]["boxes"][-1:]

    def add_annotation(self):
        self._choose_annotations(STUDIO_SOURCES).append(self._make_annotation())

    def delete_annotation(self):
        del self._choose_annotations(STUDIO_SOURCES)[-1:]

    def reorder_sources(self):
        self.random.shuffle(self.source_order)

    def reverse_yolo_names(self):
        self.yolo_names.reverse()

    def rename_class(self):
        index = self.random.randrange(len(self.classes))
        name = self.classes[index]
        self.classes[index] = self.aliases[name] = f"{name}x"

    def add_scene(self):
        if (site_index := len(self.scene_names)) < MAX_SCENE_COUNT:
            self.scene_names.append(f"scene{site_index}.tif")
            self.project.write_scene(self.scene_names[-1], site_index, site_index)

    def move_scene(self):
        index = self.random.randrange(len(self.scene_names))
        name = self.scene_names[index]
        self.scene_names[index] = f"moved/{name}"
        self.project.move_scene(name, self.scene_names[index])

    def write_files(self):
        project = self.project
        project.write_coco("coco.json", self._get_boxes_by_name("coco.json"), FILE_CLASSES)
        for name, boxes in self._get_boxes_by_name("voc").items():
            project.write_file(f"voc/{name}.xml", make_voc_text(name, boxes))
        for name, boxes in self._get_boxes_by_name("yolo").items():
            project.write_file(f"yolo/{name[:-4]}.txt", make_yolo_text(boxes, FILE_CLASSES))
        project.write_file("yolo/classes.txt", "\n".join(self.yolo_names))
        for source in STUDIO_SOURCES:
            tasks = [
                make_studio_task(
                    f"scene{site_index}.tif",
                    *(make_studio_annotation(**a) for a in self.annotations[source, site_index]),
                )
                for site_index in SITES_BY_SOURCE[source]
            ]
            project.write_file(source, tasks)
        site_indices = SITES_BY_SOURCE["vector.geojson"]
        boxes = {
            index: self.annotations["vector.geojson", index][0]["boxes"] for index in site_indices
        }
        project.write_file("vector.geojson", make_geojson(boxes))
        project.write_file("area.geojson", make_area_geojson(site_indices))

    def import_labels(self, project_uri):
        """Return the boxes and the searched classes of each scene's labels."""
        sources = [
            {"uri": uri, "area": "area.geojson"} if uri == "vector.geojson" else uri
            for uri in self.source_order
        ]
        fields = {"classes": self.classes, "aliases": self.aliases, "cache": "cache"}
        ledger = self.project.import_labels(*sources, project=project_uri, **fields).ledger
        return {
            (region.scene, region.window): (
                ledger.get_boxes(region).classes.tolist(),
                region.xyxy.round(2).tolist(),
                ledger.get_searched_mask(region).tolist(),
            )
            for region in ledger.iter_regions()
        }

    def _make_annotation(self, min_box_count=0):
        self.day += 1
        box_count = self.random.randint(min_box_count, MAX_BOXES_PER_IMAGE)
        positions = self.random.sample(POSITIONS, box_count)
        boxes = [(self.random.choice(FILE_CLASSES), *position) for position in positions]
        return {"boxes": boxes, "id": self.day, "day": self.day}

    def _choose_annotations(self, sources):
        return self.annotations[
            self.random.choice([k for k in self.annotations if k[0] in sources])
        ]

    def _get_boxes_by_name(self, source):
        return {
            f"scene{site_index}.tif": self.annotations[source, site_index][0]["boxes"]
            for site_index in SITES_BY_SOURCE[source]
        }


@pytest.mark.parametrize("seed", range(SEED_COUNT))
def test_edited_project_has_the_labels_of_a_new_project(project, seed):
    inputs = EditedInputs(project, seed)
    edit_names = []
    for step_index in range(STEP_COUNT):
        inputs.write_files()
        actual = inputs.import_labels("edited")
        if step_index:
            assert actual == inputs.import_labels(f"new{step_index}"), edit_names
        edit_names += [inputs.apply_edit(), inputs.apply_edit()]
