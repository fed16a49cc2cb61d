"""A model's exported boxes as one list, for a small archive."""

from typing import NamedTuple

from alround.labels.formats.annotated_image import AnnotatedImage
from alround.workflows.export.model_output import open_model_output


class ModelDataset(NamedTuple):
    images: list[AnnotatedImage]  # in scene pixels
    classes: list[str]


def collect_detections(context):
    return _collect_images(context, "detections")


def collect_proposals(context):
    return _collect_images(context, "proposals")


def _collect_images(context, content):
    with open_model_output(context, content) as output:
        return ModelDataset([image for image, _ in output.iter_images()], output.classes)
