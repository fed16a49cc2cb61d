"""Writing Label Studio's tasks and labelling config."""

from xml.etree import ElementTree

import pytest

from alround.labels.formats.label_studio_writer import (
    adapt_task,
    add_classes,
    build_config,
    build_task,
)
from tests.unit.labels.support import CLASSES, PNG_LOCATION, PRELABELLED_IMAGE, TILE_ID

CUSTOM_CONFIG = """<View><!-- custom --><Image name="img" value="$url"/>
    <RectangleLabels name="boxes" toName="img"><Label value="Tree"/></RectangleLabels></View>"""


@pytest.fixture
def task():
    return build_task(PRELABELLED_IMAGE, CLASSES, "one", PNG_LOCATION)


@pytest.fixture
def extended_config():
    return add_classes(CUSTOM_CONFIG, ["tree"], "project")


def test_build_task_identifies_image_tile_and_round(task):
    assert task["data"] == {"image": PNG_LOCATION.uri, "tile_id": TILE_ID, "round": "one"}


def test_build_task_has_one_prediction_with_the_mean_score(task):
    (prediction,) = task["predictions"]
    assert prediction["score"] == 0.7


def test_build_task_uses_same_model_version_in_every_round(task):
    later_task = build_task(PRELABELLED_IMAGE, CLASSES, "two", PNG_LOCATION)
    assert task["predictions"][0]["model_version"] == later_task["predictions"][0]["model_version"]


def test_build_task_gives_results_unique_ids(task):
    assert len({result["id"] for result in task["predictions"][0]["result"]}) == 2


def test_build_task_writes_boxes_in_percent_clipped_to_image(task):
    xywh = [
        [result["value"][key] for key in ("x", "y", "width", "height")]
        for result in task["predictions"][0]["result"]
    ]
    assert xywh == [[0, 0, 100, 22.5], [10, 10, 10, 10]]


def test_build_config_appends_placeholder_class():
    control = ElementTree.fromstring(build_config(CLASSES[:2])).find("RectangleLabels")
    assert [label.get("value") for label in control] == CLASSES


def test_build_config_disables_rotation():
    control = ElementTree.fromstring(build_config(CLASSES[:2])).find("RectangleLabels")
    assert control.get("canRotate") == "false"


def test_add_classes_preserves_comments(extended_config):
    assert "<!-- custom -->" in extended_config


def test_add_classes_is_idempotent(extended_config):
    assert add_classes(extended_config, ["tree"], "project") == extended_config


def test_adapt_task_uses_names_and_spelling_of_config(task, extended_config):
    adapted_task = adapt_task(task, extended_config, None)
    result = adapted_task["predictions"][0]["result"][0]
    assert adapted_task["data"]["url"] == PNG_LOCATION.uri
    assert (result["from_name"], result["to_name"]) == ("boxes", "img")
    assert result["value"]["rectanglelabels"] == ["Tree"]
