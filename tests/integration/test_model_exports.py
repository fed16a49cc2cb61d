"""`alround export` of detections and proposals."""

import json

import geopandas
import pytest
from typer.testing import CliRunner

from alround.cli import app
from alround.errors import InputError, StorageError
from alround.labels.formats.coco import read_coco
from alround.workflows.export import model_output
from alround.workflows.export.model_output import ExportFilter, export_model_output
from tests.support.surveys import SPEC_FIELDS, make_survey

VECTOR_READERS = {
    "geojson": geopandas.read_file,
    "geopackage": geopandas.read_file,
    "geoparquet": geopandas.read_parquet,
}
SUFFIXES = {"geojson": ".geojson", "geopackage": ".gpkg"}


@pytest.fixture(scope="module")
def survey(tmp_path_factory):
    survey = make_survey(tmp_path_factory.mktemp("survey"))
    survey.run_round("one")
    return survey


@pytest.fixture
def export(survey, tmp_path):
    def export(format_name, content="detections", **conditions):
        context, path = survey.make_context("one"), tmp_path / f"out{SUFFIXES.get(format_name, '')}"
        output = context.resolve_uri(str(path))
        export_model_output(context, content, format_name, output, ExportFilter(**conditions))
        return path

    return export


def read_scores_by_scene(path):
    document = json.loads(path.read_text())
    return {
        image["file_name"]: [
            entry["score"] for entry in document["annotations"] if entry["image_id"] == image["id"]
        ]
        for image in document["images"]
    }


def test_coco_has_each_scenes_own_detections_with_the_rounds_ids(survey, export, monkeypatch):
    monkeypatch.setattr("alround.labels.formats.coco_writer.ANNOTATIONS_PER_WRITE", 1)
    monkeypatch.setattr(model_output, "DETECTIONS_PER_READ", 2)
    path = export("coco")
    assert read_scores_by_scene(path)["b.tif"] == [0.8, 0.6]
    document = json.loads(path.read_text())
    assert [entry["id"] for entry in document["annotations"]] == list(range(1, 9))
    exported_ids = {entry["detection_id"] for entry in document["annotations"]}
    assert set(survey.read_detections("one").id) < exported_ids
    with pytest.raises(ValueError, match="unreviewed model boxes"):
        read_coco(document)


def test_command_filters_by_score_and_class_and_lists_every_scene(survey, tmp_path):
    spec_path = survey.workspace.write_spec_file("one", **SPEC_FIELDS)
    options = ["--min-score", "0.7", "--class", "ship", "--out", str(tmp_path / "out.json")]
    result = CliRunner().invoke(app, ["export", str(spec_path), "detections", *options])
    assert result.exit_code == 0, result.exception
    assert read_scores_by_scene(tmp_path / "out.json") == {
        "<i>.tif": [0.95],
        "a.tif": [0.9],
        "b.tif": [0.8],
        "later.tif": [0.7],
        "undated.tif": [],
    }


@pytest.mark.parametrize("option", [["--min-score", "0"], ["--class", "ship"]])
def test_command_refuses_to_filter_labels(option):
    result = CliRunner().invoke(app, ["export", "one.yaml", "labels", "--out", "out", *option])
    assert f"{option[0]} applies to" in str(result.exception)


def test_unknown_class_is_refused(export):
    with pytest.raises(InputError, match=r"'boat' is not a class.*ship"):
        export("coco", classes=["boat"])


@pytest.mark.parametrize("format_name", VECTOR_READERS)
def test_vector_export_has_the_rounds_rows(survey, export, format_name):
    frame = VECTOR_READERS[format_name](export(format_name, min_score=0.6, classes=["ship"]))
    expected = survey.read_detections("one").query("score >= 0.6 and `class` == 'ship'")
    assert list(frame.columns) == list(expected.columns)
    assert frame.id.tolist() == expected.id.tolist()
    assert frame.date.tolist() == expected.date.tolist()
    assert frame.total_bounds == pytest.approx(expected.total_bounds, abs=1e-9)


@pytest.mark.parametrize("format_name", VECTOR_READERS)
def test_vector_export_of_no_detections_opens(export, format_name):
    assert len(VECTOR_READERS[format_name](export(format_name, min_score=1))) == 0


@pytest.mark.parametrize(("format_name", "path"), [("yolo", "labels/a.txt"), ("dota", "a.txt")])
def test_text_export_is_filtered(export, format_name, path):
    (line,) = (export(format_name, min_score=0.5) / path).read_text().splitlines()
    assert float(line.split()[-1]) == 0.9


def test_export_reuses_the_rounds_results(survey, export, monkeypatch):
    monkeypatch.delattr("alround.workflows.reprocessing.merge_chunks")
    monkeypatch.delattr("alround.stages.reprocess.detection_files.encode_detection_file")
    assert len(geopandas.read_parquet(export("geoparquet"))) == 7
    assert len(geopandas.read_parquet(survey.get_detection_directory("one"))) == 7


def test_proposals_stay_by_scene_and_leave_no_work_file(survey, export):
    assert [len(s) for s in read_scores_by_scene(export("coco", "proposals")).values()] == [25] * 5
    assert not list(survey.workspace.project.glob("work/export*"))


@pytest.mark.parametrize("format_name", VECTOR_READERS)
def test_failed_export_leaves_no_file(export, tmp_path, monkeypatch, format_name):
    def fail_to_open(content):
        raise StorageError("the store is down")

    monkeypatch.setattr(model_output, "open_detection_file", fail_to_open)
    with pytest.raises(StorageError, match="the store is down"):
        export(format_name)
    assert not list(tmp_path.iterdir())
