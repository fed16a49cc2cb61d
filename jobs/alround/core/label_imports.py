"""What label files said, as a project stores it. Field names are stored keys.

Nothing here depends on the catalogue: `labels.resolution` maps it to scenes on every run.
"""

import math
from dataclasses import dataclass, field, fields
from typing import Any, NamedTuple

import numpy as np
from pydantic import BaseModel

from alround.arrays import Array
from alround.geometry.instances import Instances
from alround.geometry.polygons import encode_shapes
from alround.geometry.windows import Window
from alround_specs.fields import PLACEHOLDER_CLASS

Box = tuple[float, float, float, float]  # left, top, right, bottom

# The `format` of a file that format 1 imported. Its images are windows of scenes, in scene pixels.
FORMAT_1 = "format-1"


@dataclass(slots=True)
class LabelledImage:
    """One annotation of one image, in the file's own coordinates and class names."""

    name: str
    size: tuple[float, float] | None = None  # width and height, if the file has them
    subset: str = ""  # distinguishes images of one file that share a name
    boxes: Any = field(default_factory=list)  # a list of `Box`, or an (N, 4) array once stored
    classes: list[str] = field(default_factory=list)  # for YOLO, indices as text
    crowds: list[bool] = field(default_factory=list)
    is_normalised: bool = False  # `boxes` are fractions of the image size, and not pixels
    windows: list[Window] | None = None  # None: the entire image is labelled
    unread: list[str] = field(default_factory=list)  # elements and shapes that give no box
    unsearched: list[str] = field(default_factory=list)  # classes that may be unlabelled in it
    # True: an annotator submitted it. False: the format also lists unopened images.
    # None: the format lists only annotated images.
    is_reviewed: bool | None = None
    is_unannotated: bool = False  # the tool states that the image has no annotation
    # The rest are copied to the fields of `LabelledRegion` that have the same names.
    skipped: bool = False
    second_opinion: bool = False
    annotation: str = ""
    updated: str = ""
    definitive: bool = False
    seconds: float | None = None
    shapes: Array | None = None  # as in `Instances`
    # By box index, until `build_shapes` makes them `shapes`: x0, y0, x1, y1... or a geometry.
    outlines: dict[int, Any] = field(default_factory=dict)

    @property
    def instances(self) -> Instances:
        return Instances.from_xyxy(self.xyxy, self.shapes)

    @property
    def xyxy(self) -> Array:
        return np.asarray(self.boxes, float).reshape(-1, 4)

    @property
    def key(self) -> str:
        """Identifies the image within its file."""
        return f"{self.subset}:{self.name}"

    def add_box(self, box: Box, class_name: str | None, is_crowd: bool = False) -> None:
        """Append a box. A missing or blank `class_name` becomes the placeholder class."""
        if not all(map(math.isfinite, box)):
            raise ValueError(f"{self.name} has a box with non-finite coordinates {box}")
        self.boxes.append(box)
        self.classes.append(
            class_name if class_name and not class_name.isspace() else PLACEHOLDER_CLASS
        )
        self.crowds.append(is_crowd)

    def has_same_content(self, other: "LabelledImage") -> bool:
        return (
            np.array_equal(self.xyxy, other.xyxy)
            and all(getattr(self, name) == getattr(other, name) for name in _COMPARED_FIELDS)
            and encode_shapes(self.shapes) == encode_shapes(other.shapes)
        )


_COMPARED_FIELDS = [
    field.name for field in fields(LabelledImage) if field.name not in ("boxes", "shapes")
]


class VectorLayer(NamedTuple):
    shapes: Array  # shapely geometries in EPSG:4326
    columns: dict[str, list[str | None]]  # by `normalise_property_key`


@dataclass(eq=False)
class LabelFile:
    """One version of a label file."""

    source: str
    path: str  # under `source`
    digest: str  # of its content and its sidecars
    format: str
    options_digest: str = ""  # of the source's `format` and `area`
    classes: list[str] = field(default_factory=list)  # those that it declares, in index order
    # True: `images` is all of the file. False: only those that differ from its previous version.
    is_complete: bool = False
    original_index: int | None = None  # the import that first had this content, if not this one
    withdrawn_count: int = 0  # how many earlier versions were withdrawn when it was read
    images: list[LabelledImage] = field(default_factory=list)
    features: VectorLayer | None = None
    area: VectorLayer | None = None


class SourceSettings(BaseModel, frozen=True):
    """The fields of a `spec.labels` entry that give its files their meaning."""

    finished: bool = False
    voc_origin: int = 1
    class_field: str | None = None
    scenes: str | None = None
    classes: tuple[str, ...] = ()
    spec_classes: tuple[str, ...] = ()  # only if one of its files needs them to name its classes


class ImportChanges(BaseModel):
    """An import's effect on the ledger. A labelled scene counts as one tile."""

    tiles_added: int = 0
    tiles_changed: int = 0
    tiles_removed: int = 0
    boxes_added: int = 0
    boxes_changed: int = 0
    boxes_removed: int = 0
    corrects_holdout: bool = False


class ImportHeader(BaseModel):
    source: str = ""
    created: str = ""  # ISO 8601, in UTC
    settings: SourceSettings | None = None  # of `source`
    source_order: list[str] | None = None  # `spec.labels`, if this import sets precedence
    presence: dict[str, bool] = {}  # by path: files that were deleted from `source`, or restored
    default_classes: list[str] = []  # searched for, in files that declare none
    changes: ImportChanges | None = None  # None in format 1


class LabelImport(NamedTuple):
    """What one run stored of one source."""

    header: ImportHeader
    files: list[LabelFile]
