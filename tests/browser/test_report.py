"""report.html, as a browser displays it."""

import shutil
from itertools import product
from typing import NamedTuple

import pytest
from playwright.sync_api import Page

from scripts.demo import DEMO
from testkit.command import run_alround
from testkit.factories import write_spec_file
from tests.support.rounds import TILING, read_picked_ids, write_labels

MARKUP = '<img src=x onerror="alert(1)">'
DETECTOR_HEADINGS = ["AP50 over rounds", "AP50 by class", "Reliability", "Uncertainty", "Accepted"]


class DisplayedReport(NamedTuple):
    round_name: str
    viewport_width: int
    page: Page
    uri: str
    events: list  # a request's URL, or any other event's object


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """Three rounds with a holdout. The names of the class and of a rejected scene are markup."""
    directory = tmp_path_factory.mktemp("report")
    (directory / "archive").mkdir()
    for name in "OSBS_029.tif", "SOAP_061.png":
        shutil.copy(DEMO / "imagery" / name, directory / "archive")
    (directory / f"archive/{MARKUP}.tif").write_text("not an image")
    fields = {
        "archive": {"uri": "archive", **TILING},
        "classes": [MARKUP],
        "aliases": {"tree": MARKUP},
        "labels": [{"uri": "labels"}],
        "holdout": {"share": 0.3, "tiles": 6},
    }
    (directory / "labels").mkdir()
    for name in "one", "two", "three":
        run_alround("run", write_spec_file(directory, name, **fields))
        write_labels(directory / "project", name, directory / f"labels/{name}.json")
    return directory / "project"


@pytest.fixture(scope="module", params=list(product(["one", "three"], [1400, 360])), ids=str)
def report(request, browser, project):
    round_name, viewport_width = request.param
    page = browser.new_page(viewport={"width": viewport_width, "height": 900})
    events = []
    for event_type in "console", "pageerror", "dialog", "request":
        page.on(event_type, lambda event: events.append(getattr(event, "url", event)))
    uri = (project / f"rounds/{round_name}/report.html").as_uri()
    page.goto(uri)
    page.screenshot(path=project / f"{round_name}-{viewport_width}.png", full_page=True)
    yield DisplayedReport(round_name, viewport_width, page, uri, events)
    page.close()


def test_report_loads_without_another_request_or_an_error(report):
    assert report.events == [report.uri]


def test_report_fits_the_viewport_width(report):
    assert report.page.evaluate("document.documentElement.scrollWidth") <= report.viewport_width


def test_report_images_are_decoded(report):
    assert report.page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")


def test_gallery_has_an_image_per_assigned_tile(report, project):
    expected_count = len(read_picked_ids(project, report.round_name))
    assert report.page.locator(".gallery img").count() == expected_count


def test_report_displays_markup_in_a_scene_name_as_text(report):
    assert f"{MARKUP}.tif" in report.page.inner_text("body")


def test_later_report_has_the_detector_and_annotation_sections(browser, project):
    page = browser.new_page()
    page.goto((project / "rounds/three/report.html").as_uri())
    text = page.inner_text("body")
    assert [heading for heading in DETECTOR_HEADINGS if heading not in text] == []
