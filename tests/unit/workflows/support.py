"""A project whose rounds select by metadata, so that no model runs."""

import json

import numpy as np

from alround.compute.models import ModelResolver
from alround.core.labels import LabelledRegion
from alround.labels.formats.annotated_image import AnnotatedImage
from alround.labels.formats.label_studio_writer import build_task
from alround.workflows.project_state import create_tile_set, update_project_state
from alround.workflows.round import commit_batch
from alround.workflows.status import pull_labels
from testkit.annotations import make_annotation, make_region
from testkit.factories import make_boxes, make_context, make_noise, write_raster

PRELABEL_XYXY = np.array([[4.0, 4, 20, 20], [30, 30, 50, 60]])
SPEC_FIELDS = {
    "archive": {"uri": "a.tif", "tileSize": 64, "overlap": 0},
    "classes": ["tree"],
    "selection": {"metadataOnly": True},
    "holdout": {"share": 0},
}


class OfflineModelResolver(ModelResolver):
    """Needs no model files, which a log entry refers to only by revision."""

    def _resolve_unpinned(self, name, field, model_type):
        return "revision"


def write_archive(directory):
    """Write the scene of `SPEC_FIELDS`, which has 16 tiles."""
    write_raster(directory / "a.tif", make_noise(3, 256, 256))


def commit_round(context):
    """Select and commit a batch, and return its log entry. Publishes nothing."""
    log, catalogue, labels = update_project_state(context, context.project.read_log())
    tiles = create_tile_set(context, catalogue, log)
    resolver = OfflineModelResolver(context.project, context.base_directory)
    models = resolver.resolve_tile_models(context.spec.sa_source, context.spec.embedding)
    entry, _ = commit_batch(context, tiles, models, labels)
    return entry


def make_box_annotation(x=50, name="tree", **fields):
    """Return a Label Studio annotation with one box, which matches no pre-label."""
    return make_annotation(make_region(x, 10, 20, 20, name, size=(64, 64)), **fields)


class AssignedBatch:
    """Round `one`, committed with 12 tiles that have two pre-labels each."""

    def __init__(self, directory):
        write_archive(directory)
        self.directory = directory
        context = self.make_context("one", budget={"tiles": 12})
        self.project = context.project
        self.assignments = commit_round(context).picks
        self.tile_ids = [assignment.tile_id for assignment in self.assignments]
        self.images = [
            AnnotatedImage(f"{tile_id}.png", 64, 64, make_boxes(PRELABEL_XYXY))
            for tile_id in self.tile_ids
        ]
        self.tasks = [
            build_task(image, ["tree"], "one", self.project.root / image.file_name)
            for image in self.images
        ]
        prelabels = [
            LabelledRegion(
                "a.tif", view.window, view.to_scene(PRELABEL_XYXY), ["tree"] * 2, np.zeros(2, bool)
            )
            for view in (assignment.view for assignment in self.assignments)
        ]
        self.project.write_prelabels("one", prelabels)

    def make_context(self, name="two", **fields):
        return make_context(self.directory, name, **SPEC_FIELDS | fields)

    def write_source(self, content, file_name="export", **source_fields):
        """Write bytes or a JSON document, and return a context that has it as its label source."""
        content = content if isinstance(content, bytes) else json.dumps(content).encode()
        (self.directory / file_name).write_bytes(content)
        return self.make_context(labels=[{"uri": file_name, **source_fields}])

    def pull_labels(self, content, file_name="export", **source_fields):
        """Import `content`, and return the project's status."""
        return pull_labels(self.write_source(content, file_name, **source_fields))

    def count_imports(self):
        return len(self.project.label_imports.list_locations())
