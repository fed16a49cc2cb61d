"""The data product of a reprocessing round, and what a later round reuses of it."""

import shutil
from pathlib import Path

import pandas as pd
import pyarrow.parquet as pq
import pytest

from alround.errors import StorageError
from alround.filesystem.location import Location
from alround.reporting.summary import format_round_summary
from alround.stages.reprocess import detection_files
from alround.workflows.cache import delete_cache_parts, list_cache_parts
from tests.support.surveys import SPEC_FIELDS, Survey, make_survey

TILES_PER_SCENE = 25


@pytest.fixture(scope="module", autouse=True)
def _write_a_file_per_scene():
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr("alround.stages.reprocess.partitions.MEAN_TILES_PER_FILE", 1)
        yield


@pytest.fixture(scope="module")
def published(tmp_path_factory):
    survey = make_survey(tmp_path_factory.mktemp("survey"))
    return survey, survey.run_round("one")


@pytest.fixture(scope="module")
def detections(published):
    return published[0].read_detections("one")


@pytest.fixture
def survey(tmp_path):
    survey = make_survey(tmp_path)
    survey.run_round("one")
    return survey


def test_only_scenes_of_one_date_share_an_object(detections):
    ships = detections[detections["class"] == "ship"].dropna(subset="geometry")
    assert dict(zip(ships.scene, ships.score, strict=True)) == {
        "a.tif": 0.9,
        "later.tif": 0.7,
        "undated.tif": 0.55,
    }


def test_detection_has_its_date_columns_and_area(detections):
    (row,) = detections[detections.score == 0.9].to_dict("records")
    assert row["date"] == pd.Timestamp("2026-05-01T10:00Z")
    assert (row["site"], row["cloud"], row["scene_id"]) == ("007", 3.0, 12)
    # UTM's scale on its central meridian is 0.9996.
    assert (row["area_px"], row["area_m2"]) == (200, pytest.approx(50 / 0.9996**2, rel=1e-5))
    assert detections.id.is_unique
    assert detections.scene_geometry.dropna().tolist() == ["nadir"]


def test_scene_without_georeferencing_has_only_a_pixel_area(detections):
    (row,) = detections[detections.score == 0.95].itertuples()
    assert (row.geometry, pd.isna(row.area_m2), row.area_px) == (None, True, 200)


def test_files_share_one_schema(published):
    first, *others = map(pq.read_schema, published[0].get_detection_directory("one").iterdir())
    assert len(others) == 4
    assert all(schema.equals(first) for schema in others)


def test_manifest_and_summary_count_the_detections(published):
    _, manifest = published
    counts = {name: (c.count, c.confident) for name, c in manifest.detections.by_class.items()}
    assert counts == {"ship": (5, 4), "crane <b>": (2, 1)}
    summary = format_round_summary(manifest, Location("/round"), False)
    assert "7, of which 5 score 0.5 or more; 1 duplicate(s)" in summary


def test_report_has_maps_and_samples_and_escapes_names(published):
    html = (published[0].workspace.project / "rounds/one/report.html").read_text()
    assert (html.count('alt="Map of detections"'), html.count('alt="Detection d')) == (2, 7)
    assert "About 4 detection(s)" in html
    assert "crane &lt;b&gt;" in html
    assert "&lt;i&gt;.tif" in html
    assert "crane <b>" not in html
    assert "<i>.tif" not in html


def test_rotated_box_keeps_its_shape_with_or_without_georeferencing(tmp_path):
    survey, diamond = Survey(tmp_path), (10, 10, 20, 20, 1, 0.9, [20, 10, 30, 20, 20, 30, 10, 20])
    survey.add_scene("a.tif", 0, [diamond])
    survey.add_scene("b.tif", None, [diamond])
    survey.run_round("one", geometry="rotated")
    detections = survey.read_detections("one").sort_values("scene")
    assert detections.area_px.tolist() == [200, 200]
    assert detections.area_m2.iloc[0] == pytest.approx(50, rel=1e-3)
    assert detections.pixel_shape.notna().tolist() == [False, True]


def test_widened_area_filter_processes_the_scene_again(tmp_path):
    survey = Survey(tmp_path)
    survey.add_scene("a.tif", 0, [(5, 5, 9, 9, 1, 0.9), (240, 5, 9, 9, 1, 0.9)])
    archive = SPEC_FIELDS["archive"] | {"filter": {"bbox": [-118, 34, -116.9999, 35]}}
    assert survey.run_round("one", archive=archive).detections.count == 1
    assert survey.run_round("two").detections.count == 2


def test_grown_archive_computes_only_the_new_scene(survey):
    survey.add_scene("0-new.tif", 5000, [(10, 10, 9, 9, 1, 0.9)], date="2026-05-01")
    record = survey.run_round("two").detections
    assert (record.tiles_processed, record.files_reused) == (TILES_PER_SCENE, 5)
    before, after = map(survey.read_detections, ["one", "two"])
    kept = after[after.scene != "0-new.tif"]
    assert len(after) == len(before) + 1
    assert dict(zip(kept.id, kept.score, strict=True)) == dict(
        zip(before.id, before.score, strict=True)
    )


def test_new_overlapping_scene_replaces_an_object_only_in_the_new_round(survey):
    survey.add_scene("c.tif", 40, [(120, 40, 20, 10, 1, 0.99)], date="2026-05-02T08:00")
    assert survey.run_round("two").detections.duplicates == 2
    assert "later.tif" in set(survey.read_detections("one").scene)
    assert "later.tif" not in set(survey.read_detections("two").scene)


def test_changed_predictions_and_columns_are_not_reused(survey):
    survey.boxes_by_scene["undated.tif"] = [(1, 1, 8, 8, 1, 0.25)]
    survey.rows[1]["site"] = "north"
    assert survey.run_round("two").detections.tiles_processed == TILES_PER_SCENE
    detections = survey.read_detections("two").set_index("scene")
    assert (detections.score["undated.tif"], detections.site["b.tif"]) == (0.25, "north")


def test_pruned_cache_leaves_the_round_whole_and_the_ids_equal(survey):
    expected_ids = set(survey.read_detections("one").id)
    context = survey.make_context("one")
    (part,) = (part for part in list_cache_parts(context) if part.name.startswith("merged/"))
    assert part.used
    delete_cache_parts(context, [part.name])
    assert set(survey.read_detections("one").id) == expected_ids
    shutil.rmtree(survey.get_detection_directory("one"))
    assert survey.run_round("two").detections.tiles_reused == 0
    assert set(survey.read_detections("two").id) == expected_ids


def test_corrupt_and_edited_files_are_not_reused(survey):
    expected = survey.read_detections("one")
    corrupt_path, edited_path, *_ = sorted(survey.get_detection_directory("one").iterdir())
    content = bytearray(corrupt_path.read_bytes())
    content[content.index(b"\x28\xb5\x2f\xfd") + 15] ^= 1  # in the first compressed page
    corrupt_path.write_bytes(content)
    pd.read_parquet(edited_path).assign(score=0.0).to_parquet(edited_path)
    for path in survey.workspace.project.glob("cache/merged/*/*"):
        path.write_bytes(path.read_bytes()[:-9])
    assert survey.run_round("two").detections.files_reused == 3
    assert survey.read_detections("two").equals(expected)


def test_interrupted_round_keeps_its_chunks_and_files(tmp_path, monkeypatch):
    survey, encode_file, names = make_survey(tmp_path), detection_files.encode_detection_file, []

    def encode_or_interrupt(name, *arguments):
        names.append(name)
        if len(names) == 3:
            raise KeyboardInterrupt
        return encode_file(name, *arguments)

    monkeypatch.setattr(detection_files, "encode_detection_file", encode_or_interrupt)
    with pytest.raises(KeyboardInterrupt):
        survey.run_round("one")
    record = survey.run_round("one").detections
    assert (record.tiles_processed, record.files_reused, record.count) == (0, 2, 7)


def test_round_runs_on_a_cache_that_refuses_chunks(tmp_path, monkeypatch):
    write = Location.write

    def write_outside_cache(location, content):
        if "/cache/merged/" in location.uri:
            raise StorageError(f"{location}: Permission denied")
        write(location, content)

    monkeypatch.setattr(Location, "write", write_outside_cache)
    assert make_survey(tmp_path).run_round("one").detections.count == 7
    assert not any(map(Path.is_file, tmp_path.glob("project/work/**/*")))
