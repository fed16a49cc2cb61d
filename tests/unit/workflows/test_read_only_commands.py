"""`plan` and `status` read new scenes and labels, and store neither."""

import json

import pytest

from alround.workflows.plan import plan_round
from alround.workflows.status import load_project_status
from testkit.factories import make_coco, make_context, make_noise, write_raster
from tests.unit.workflows.support import SPEC_FIELDS, commit_round, write_archive


def read_file_tree(directory):
    """Return the modification time and content of every file and directory."""
    return {
        path: (path.stat().st_mtime_ns, path.is_file() and path.read_bytes())
        for path in directory.rglob("*")
    }


@pytest.fixture(params=["new-project", "existing-project"])
def context(request, tmp_path, monkeypatch):
    """A round with an uncached scene, labels to import for it, and hub models to pin."""
    monkeypatch.setattr("alround.inference.revisions.resolve_hub_revision", lambda *_: "revision")
    fields = SPEC_FIELDS | {"archive": SPEC_FIELDS["archive"] | {"uri": "archive"}}
    write_archive(tmp_path / "archive")
    if request.param == "existing-project":
        commit_round(make_context(tmp_path, "one", **fields))
    write_raster(tmp_path / "archive/b.tif", make_noise(3, 64, 64))
    (tmp_path / "labels.json").write_text(json.dumps(make_coco({"b.tif": [(1, 2, 30, 20)]})))
    return make_context(tmp_path, "two", labels=[{"uri": "labels.json"}], **fields)


def test_plan_writes_nothing(context, tmp_path):
    expected = read_file_tree(tmp_path)
    assert plan_round(context).tiles_labelled == 1
    assert read_file_tree(tmp_path) == expected


def test_status_writes_nothing(context, tmp_path):
    expected = read_file_tree(tmp_path)
    assert load_project_status(context).boxes == 1
    assert read_file_tree(tmp_path) == expected
