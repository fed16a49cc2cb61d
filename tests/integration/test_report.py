"""The report of a very large batch. tests/browser checks how a report is displayed."""

import pytest
from PIL import Image

from alround.reporting.html.images import render_thumbnail
from alround.reporting.html.page import GalleryItem, render_report
from scripts.demo import DEMO, SCENES, load_crown_boxes
from testkit.factories import make_boxes, make_context

TILE_COUNT = 1000


@pytest.fixture(scope="module")
def html(first_round):
    """The first round's report, with `TILE_COUNT` full-size tiles whose scene name has markup."""
    project = make_context(first_round.directory).project
    (entry,) = project.read_log()
    forest = Image.open(DEMO / "imagery" / SCENES[0]).convert("RGB").crop((0, 0, 1024, 1024))
    boxes = make_boxes(load_crown_boxes(SCENES[0]))
    thumbnail_uri = render_thumbnail(forest, boxes, is_classified=True, batch_size=TILE_COUNT)
    assignment = entry.picks[0].model_copy(update={"scene": "<script>" + "x" * 300})
    gallery = [GalleryItem(assignment, thumbnail_uri, prelabel_count=9)] * TILE_COUNT
    return render_report(project.read_manifest("one"), entry, gallery, maps=[])


def test_report_with_a_thousand_thumbnails_is_under_10_mb(html):
    assert html.count(b"data:image/webp") == TILE_COUNT
    assert len(html) < 10_000_000


def test_report_escapes_scene_names(html):
    assert html.count(b"&lt;script&gt;") == TILE_COUNT
    assert b"<script" not in html
