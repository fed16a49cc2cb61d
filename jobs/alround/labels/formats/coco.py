"""Reads COCO instances as labels or predictions, and COCO results as predictions."""

import json
import math
from typing import Annotated, Any, NotRequired

from pydantic import Field, FiniteFloat, TypeAdapter, ValidationError
from typing_extensions import TypedDict

from alround.geometry.windows import Window
from alround.hashing import hash_values
from alround.labels.formats.coco_results import (
    complete_results,
    describe_unknown_ids,
    index_names_by_id,
)
from alround.labels.formats.interface import InputFile, LabelFormat
from alround.labels.formats.masks import decode_run_lengths, trace_runs
from alround.labels.formats.shapes import (
    MIN_POLYGON_COORDINATES,
    POINT,
    ParsedImage,
    add_geometry,
    add_polygon,
    add_rotated_box,
    is_upright_box,
    merge_polygons,
)

# A key of `info`, which distinguishes a model's unreviewed boxes from an annotator's.
MODEL_MARK = "alround_model_boxes"
# A key of an image, which lists the only parts of it that are labelled.
LABELLED_WINDOWS = "labelled_windows"
# A key of an image, from LVIS: the categories that may have unlabelled objects in it.
UNSEARCHED_CATEGORIES = "not_exhaustive_category_ids"

_Id = int | str


class _Image(TypedDict):
    id: _Id
    file_name: str
    width: NotRequired[int | None]
    height: NotRequired[int | None]
    labelled_windows: NotRequired[list[Window]]
    date_captured: NotRequired[Any]
    not_exhaustive_category_ids: NotRequired[list[_Id]]


class _Annotation(TypedDict):
    image_id: _Id
    category_id: NotRequired[_Id | None]
    bbox: NotRequired[Annotated[list[FiniteFloat], Field(max_length=4)] | None]
    iscrowd: NotRequired[bool | None]
    attributes: NotRequired[Any]
    segmentation: NotRequired[Any]
    keypoints: NotRequired[Any]
    score: NotRequired[Any]
    angle: NotRequired[Any]
    rotation: NotRequired[Any]
    theta: NotRequired[Any]


class _Category(TypedDict):
    id: _Id
    name: str


class _Document(TypedDict):
    info: NotRequired[Any]
    images: list[_Image]
    annotations: list[_Annotation]
    categories: list[_Category]


_DOCUMENT_ADAPTER = TypeAdapter(_Document)


def _is_coco(document: Any) -> bool:
    """Return whether parsed JSON is COCO instances or results, valid or not."""
    if isinstance(document, list):
        return bool(document) and isinstance(document[0], dict) and "image_id" in document[0]
    return isinstance(document, dict) and ("images" in document or "annotations" in document)


def _read_file(file: InputFile) -> list[ParsedImage]:
    document = file.json_document
    if file.predictions:
        document = complete_results(document, file.predictions)
    elif isinstance(document, list) and _is_coco(document):
        raise ValueError("it contains COCO results, which are model predictions and not labels")
    return read_coco(document, is_prediction=bool(file.predictions))


def read_coco(document: Any, *, is_prediction: bool = False) -> list[ParsedImage]:
    """Return every image that the parsed file lists, with its boxes in pixels."""
    coco = _validate_document(document)
    annotations = coco["annotations"]
    info = coco.get("info")
    model_mark = info.get(MODEL_MARK) if isinstance(info, dict) else None
    if model_mark and model_mark == compute_model_mark(annotations):
        raise ValueError("it contains alround's unreviewed model boxes. Use the annotators' export")

    class_by_id = _index_unique_names(coco["categories"], "name", "categories")
    image_ids = _index_unique_names(coco["images"], "file_name", "images").keys()
    images = [_build_image(entry, bool(model_mark), class_by_id) for entry in coco["images"]]
    image_by_id = dict(zip(image_ids, images, strict=True))
    for field, known_ids in ("image_id", image_ids), ("category_id", class_by_id.keys()):
        used_ids = {str(annotation.get(field)) for annotation in annotations}
        if field == "category_id":
            used_ids.discard("None")  # a box with no category is unclassified
        if unknown_ids := used_ids - known_ids:
            raise ValueError(describe_unknown_ids(field, unknown_ids, known_ids))

    is_from_cvat = any(map(_is_from_cvat, coco["images"]))
    for index, annotation in enumerate(annotations):
        image = image_by_id[str(annotation["image_id"])]
        class_name = class_by_id.get(str(annotation.get("category_id")))
        try:
            _add_annotation(image, annotation, class_name, is_from_cvat)
        except (ValueError, TypeError) as error:
            raise ValueError(f"annotations.{index}: {error}") from None
        if is_prediction:
            image.set_score(annotation.get("score"))
    return images


def _add_annotation(
    image: ParsedImage, annotation: _Annotation, class_name: str | None, is_from_cvat: bool
) -> None:
    attributes, segmentation = annotation.get("attributes"), annotation.get("segmentation")
    attributes = attributes if isinstance(attributes, dict) else {}
    is_crowd, degrees = bool(annotation.get("iscrowd")), attributes.get("rotation")
    if isinstance(segmentation, dict):
        degrees = 0  # a mask is rotated already
        if is_from_cvat:  # it sets `iscrowd` on every mask and ellipse
            is_crowd = attributes.get("is_crowd") in (True, "true", "True")
    bbox = annotation.get("bbox")
    if bbox and len(bbox) != 4:
        raise ValueError(f"bbox has {len(bbox)} values, and needs 4")
    x, y, width, height = bbox or (0, 0, 0, 0)
    box = x, y, x + width, y + height
    # Training ignores a crowd's whole box, so its outline is of no use.
    outline = (
        _parse_segmentation(segmentation) if segmentation and not (is_crowd and bbox) else None
    )

    if not (width or height):
        if isinstance(outline, list):
            add_polygon(image, outline, class_name, is_crowd)
        elif outline:
            add_geometry(image, outline, class_name, is_crowd)
        elif point := _find_point(bbox, annotation.get("keypoints")):
            image.add_point(*point, class_name)
        elif bbox or annotation.get("keypoints") or segmentation:
            image.unread.append(POINT)
        else:
            raise ValueError("needs a bbox or a segmentation")
    elif degrees:  # CVAT writes a box unrotated, with an angle about its centre
        add_rotated_box(image, box, float(degrees), class_name, is_crowd)
    elif not outline and (
        annotation.get("angle") or annotation.get("rotation") or annotation.get("theta")
    ):
        image.unread.append("a bbox with an angle of unknown unit and direction")
    else:
        if outline and not (isinstance(outline, list) and is_upright_box(outline)):
            image.outlines[len(image.boxes)] = outline
        image.add_box(box, class_name, is_crowd)


def _find_point(bbox: Any, keypoints: Any) -> tuple[float, float] | None:
    """Return the first labelled keypoint, or else the position of a `bbox` that has no size."""
    values = keypoints if isinstance(keypoints, list) else []
    for x, y, visibility in zip(values[::3], values[1::3], values[2::3], strict=False):
        if visibility:
            return float(x), float(y)
    return (bbox[0], bbox[1]) if bbox and any(bbox) else None


def _parse_segmentation(segmentation: Any) -> Any:
    """Return a list of coordinates, a shapely geometry, or None if it has no area."""
    if isinstance(segmentation, dict):
        (height, width), counts = segmentation["size"], segmentation["counts"]
        run_lengths = decode_run_lengths(counts) if isinstance(counts, str) else counts
        return trace_runs(run_lengths, int(height), int(width), by_column=True)
    rings = []
    # Some tools omit the outer list, and others pair each x with its y.
    for ring in segmentation if isinstance(segmentation[0], list) else [segmentation]:
        if ring and isinstance(ring[0], list):
            ring = [value for x, y in ring for value in (x, y)]
        try:
            is_valid = len(ring) % 2 == 0 and math.isfinite(sum(ring))
        except TypeError:
            is_valid = False
        if not is_valid:
            raise ValueError("segmentation must be a mask, or lists of finite x and y values")
        if len(ring) >= MIN_POLYGON_COORDINATES:
            rings.append(ring)
    if len(rings) > 1:
        return merge_polygons(rings)
    return rings[0] if rings else None


def compute_model_mark(annotations: list[Any]) -> str:
    """Return a digest of the boxes, categories and shapes, which changes if anyone edits them.

    Version 0.1.0 wrote no `attributes`, and its marks do not cover shapes.
    """
    boxes, shapes = list_marked_values(annotations)
    return hash_values(boxes + shapes)


def list_marked_values(annotations: list[Any]) -> tuple[list[Any], list[Any]]:
    """Return the boxes and the shapes that `compute_model_mark` covers."""
    boxes = [(entry.get("bbox"), entry.get("category_id")) for entry in annotations]
    shapes = [
        (entry.get("segmentation"), entry["attributes"])
        for entry in annotations
        if "attributes" in entry
    ]
    # A program that saves the file again may write 1.0 as 1.
    return boxes, json.loads(json.dumps(shapes), parse_int=float)


def _validate_document(document: Any) -> _Document:
    try:
        return _DOCUMENT_ADAPTER.validate_python(document)
    except ValidationError as error:
        first_error = error.errors()[0]
        json_path = ".".join(map(str, first_error["loc"])) or "top level"
        raise ValueError(f"{json_path}: {first_error['msg']}") from None


def _index_unique_names(entries: list[Any], name_key: str, section: str) -> dict[str, str]:
    name_by_id = index_names_by_id(entries, name_key)
    if len(name_by_id) < len(entries):
        raise ValueError(f"two entries of `{section}` have the same id")
    return name_by_id


def _list_category_names(file: InputFile) -> list[str]:
    return [category["name"] for category in file.json_document["categories"]]


def _is_from_cvat(entry: _Image) -> bool:
    return bool(entry.get("date_captured") == 0)


def _build_image(
    entry: _Image, is_from_prelabels: bool, class_by_id: dict[str, str]
) -> ParsedImage:
    width = entry.get("width", 0)
    height = entry.get("height", 0)
    # Label Studio writes a null size for a task that nobody opened. CVAT lists every image.
    may_be_unopened = width is None or _is_from_cvat(entry) or is_from_prelabels
    return ParsedImage(
        entry["file_name"],
        (width, height) if width and height else None,
        windows=entry.get("labelled_windows"),
        is_reviewed=False if may_be_unopened else None,
        unsearched=[class_by_id[str(key)] for key in entry.get("not_exhaustive_category_ids", ())],
    )


COCO = LabelFormat(
    "coco",
    "COCO",
    (".json",),
    _read_file,
    matches_json=_is_coco,
    list_classes=_list_category_names,
    always_has_box=True,
)
