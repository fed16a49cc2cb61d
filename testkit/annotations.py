"""Factories of label files, in the form that annotation tools export."""

from xml.etree import ElementTree


def make_region(x, y, width, height, name="tree", size=(80, 40), id=None, **value_fields):
    """Return a Label Studio result. The box is in percent, and `name` is its class or None."""
    value = {"x": x, "y": y, "width": width, "height": height, "rotation": 0} | value_fields
    if name:
        value["rectanglelabels"] = [name]
    return {
        "id": id or f"r{x}-{y}",
        "type": "rectanglelabels",
        "original_width": size[0],
        "original_height": size[1],
        "value": value,
    }


def make_annotation(*results, id=1, day=1, **fields):
    """Return a Label Studio annotation, last updated on `day` of a fixed month."""
    return {
        "id": id,
        "result": list(results),
        "was_cancelled": False,
        "updated_at": f"2026-03-{day:02}T10:00:00Z",
    } | fields


def make_task(tile_id, *annotations, **fields):
    """Return a task of a Label Studio export."""
    data = {"image": f"s3://bucket/{tile_id}.png", "tile_id": tile_id}
    return {"id": 1, "data": data, "annotations": list(annotations)} | fields


def submit_tasks(tasks):
    """Return Label Studio's export of `tasks`, each submitted with its pre-labels unedited."""
    export = []
    for task_index, task in enumerate(tasks):
        results = [result for prediction in task["predictions"] for result in prediction["result"]]
        export.append(make_task(task["data"]["tile_id"], make_annotation(*results, id=task_index)))
    return export


def add_cvat_tag(cvat_xml, label="reviewed", names=None):
    """Return `cvat_xml` with the tag `label` on the images in `names`, by default on all."""
    root = ElementTree.fromstring(cvat_xml)
    for image in root.iter("image"):
        if names is None or image.get("name") in names:
            ElementTree.SubElement(image, "tag", label=label)
    return ElementTree.tostring(root)
