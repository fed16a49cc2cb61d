"""Completes a model's COCO output, which may omit its images and categories."""

from collections.abc import Collection
from typing import Any

from alround.errors import format_truncated_list
from alround.labels.formats.interface import PredictionOptions

Json = dict[str, Any]


def complete_results(document: Any, options: PredictionOptions) -> Json:
    """Return an instances file. With no ids file, category ids index `spec.classes` from 1."""
    if isinstance(document, list):
        results, ids_document = document, options.ids_document or {}
    else:
        results, ids_document = document["annotations"], document
    class_by_id = index_names_by_id(ids_document.get("categories", []), "name")
    class_by_id = class_by_id or {str(key): name for key, name in enumerate(options.classes, 1)}
    images = {str(image["id"]): image for image in ids_document.get("images", [])}
    has_image_ids = bool(images)

    for result in results:
        if not has_image_ids:
            # Ultralytics' `image_id` is a stem that has lost its leading zeros.
            name = result["image_id"] = str(result.get("file_name") or result["image_id"])
            images.setdefault(name, {"id": name, "file_name": name})
        if "poly" in result:  # Ultralytics' oriented box
            result["segmentation"] = [result["poly"]]
        if not options.needs_shapes and result.get("bbox"):
            result.pop("segmentation", None)
        if "score" not in result:
            result["score"] = result.get("confidence")
        if not options.classes:
            result["category_id"] = None

    for field, known_ids in ("image_id", images), ("category_id", class_by_id):
        used_ids = {str(result[field]) for result in results if result.get(field) is not None}
        if unknown_ids := used_ids - known_ids.keys():
            raise ValueError(
                f"{describe_unknown_ids(field, unknown_ids, known_ids)}. "
                "Set spec.detector.ids to the COCO file that lists its ids"
            )
    kept_keys = "id", "file_name", "width", "height"
    return {
        "images": [
            {key: image[key] for key in kept_keys if key in image} for image in images.values()
        ],
        "categories": [{"id": key, "name": name} for key, name in class_by_id.items()],
        "annotations": results,
    }


def index_names_by_id(entries: list[Any], name_key: str) -> dict[str, str]:
    """Return the names of COCO images or categories by id. Ids compare as strings."""
    return {str(entry["id"]): entry[name_key] for entry in entries}


def describe_unknown_ids(
    field: str, unknown_ids: Collection[str], known_ids: Collection[str]
) -> str:
    """Return an error message, with no final full stop, for ids that refer to no entry."""
    return (
        f"{field} {format_truncated_list(sorted(unknown_ids))} is not one of the listed ids "
        f"({format_truncated_list(known_ids) or 'none'})"
    )
