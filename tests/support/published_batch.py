"""A round whose task files have pre-labels that a test chooses, so that no model runs."""

import numpy as np
import shapely

from alround.geometry.instances import Instances
from alround.geometry.polygons import normalise_shapes
from alround.geometry.rectangles import to_rectangle_shapes
from alround.stages.publish.prelabels import Prelabels
from alround.stages.publish.task_files import AnnotationTask, get_prelabel_classes, write_task_files
from alround.workflows.project_state import create_tile_set, update_project_state
from alround.workflows.round import commit_batch
from testkit.factories import make_context

CLASSES = ["ship", "crane"]


def make_rotated_box(x, y, length, width, degrees):
    return to_rectangle_shapes(np.array([[x, y, length, width, np.radians(degrees)]]))[0]


def compute_shape_iou(first, second):
    return shapely.area(shapely.intersection(first, second)) / shapely.area(
        shapely.union(first, second)
    )


class PublishedBatch:
    """Round `one`, with `tile_count` tiles of the imagery in `directory`/archive."""

    def __init__(self, directory, tile_count, **tiling):
        self.directory = directory
        self.fields = {
            "archive": {"uri": "archive", **tiling},
            "classes": CLASSES,
            "selection": {"metadataOnly": True},
            "holdout": {"share": 0},
        }
        context = make_context(directory, "one", budget={"tiles": tile_count}, **self.fields)
        self.project = context.project
        self.round_directory = directory / "project/rounds/one"
        log, catalogue, labels = update_project_state(context, [])
        tiles = create_tile_set(context, catalogue, log)
        self.entry, tiles = commit_batch(context, tiles, context.resolve_models(), labels)
        self.assignments = sorted(self.entry.picks, key=lambda a: (a.scene, a.view.window))
        self.tiles = [
            tiles.get_tile(tiles.table.find_within(a.scene, a.view.window)[0])
            for a in self.assignments
        ]

    def publish(self, shapes_by_tile, geometry, class_name="ship", outlines_by_tile=None):
        """Write the task files. Shapes are in tile pixels, with a list for each assignment."""
        entry = self.entry.model_copy(update={"geometry": geometry})
        classes = get_prelabel_classes(entry)
        tasks = []
        outlines_by_tile = outlines_by_tile or shapes_by_tile
        rows = zip(self.assignments, self.tiles, shapes_by_tile, outlines_by_tile, strict=True)
        for assignment, tile, shapes, outlines in rows:
            shapes = np.array(shapes, object)
            class_indices = np.full(len(shapes), classes.index(class_name))
            boxes = Instances.from_shapes(shapes, np.ones(len(shapes)), class_indices)
            boxes = boxes._replace(shapes=normalise_shapes(shapes))
            boxes = boxes.clip(tile.view.xyxy, whole_shapes=True)
            prelabels = Prelabels.from_outlines(tile, boxes, list(outlines))
            tasks.append(AnnotationTask(assignment, tile, prelabels, ""))
        self.project.write_prelabels("one", [task.to_region(classes) for task in tasks])
        write_task_files(self.project.rounds / "one", entry, tasks)

    def import_labels(self, **source):
        """Return the project's labels, after a second round imports `source`."""
        context = make_context(self.directory, "two", labels=[source], **self.fields)
        return update_project_state(context, self.project.read_log())[2]

    def list_states(self, labels):
        return [labels.ledger.get_state(assignment) for assignment in self.assignments]

    def get_shapes(self, labels, tile_index):
        """Return the labels of one tile, as polygons in its pixels."""
        assignment = self.assignments[tile_index]
        region = labels.ledger.find_region(assignment.scene, assignment.view.window)
        return region.instances.transform(assignment.view.from_scene).to_polygons()
