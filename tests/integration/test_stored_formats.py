"""A project and cache that a released version wrote still open. Never edit tests/formats.

scripts/freeze_format.py writes each fixture. These tests use only the `alround` command and the
stored files.
"""

import json
import posixpath
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
import shapely
import yaml

from scripts.freeze_format import (
    BUCKET_URI,
    PROJECT_URI,
    export_annotations,
    get_filesystem,
    load_picks,
    replace_bucket,
    run_alround,
)

FORMATS_DIRECTORY = Path(__file__).parents[1] / "formats"


class RoundOutput(NamedTuple):
    manifest: dict
    picks: list[dict]
    coco: dict


class RunOutput(NamedTuple):
    round_three: RoundOutput
    repeated_round_one: RoundOutput
    cache_etags_before: dict[str, str]
    cache_etags_after: dict[str, str]


def load_etags(prefix_uri):
    files = get_filesystem().find(prefix_uri, detail=True)
    return {key: metadata["ETag"] for key, metadata in files.items()}


def load_round_json(round_uri, file_name):
    return json.loads(get_filesystem().cat(f"{round_uri}/{file_name}"))


def load_fixture_json(fixture_directory, round_name, file_name):
    path = fixture_directory / "bucket/project/rounds" / round_name / file_name
    return json.loads(path.read_bytes())


@pytest.fixture(
    scope="module", params=sorted(FORMATS_DIRECTORY.glob("v*")), ids=lambda path: path.name
)
def fixture_directory(request, minio):
    return request.param


@pytest.fixture
def restored_bucket(fixture_directory):
    replace_bucket(fixture_directory / "bucket")


@pytest.fixture(scope="module")
def expected(fixture_directory):
    return json.loads((fixture_directory / "expected.json").read_bytes())


@pytest.fixture(scope="module")
def run_output(fixture_directory, tmp_path_factory):
    """Run round three, then repeat round one in a new project that shares the frozen cache.

    Only a round without a detector reads the cached masks. One command runs both rounds, so that
    Ray starts once.
    """
    replace_bucket(fixture_directory / "bucket")
    cache_uri, new_project_uri = f"{PROJECT_URI}/cache", f"{BUCKET_URI}/new-project"
    get_filesystem().copy(f"{PROJECT_URI}/models/", f"{new_project_uri}/models/", recursive=True)
    round_three, round_one = (
        yaml.safe_load((fixture_directory / f"{round_name}.yaml").read_bytes())
        for round_name in ("three", "one")
    )
    round_one["spec"] |= {"project": new_project_uri, "cache": cache_uri}
    spec_path = tmp_path_factory.mktemp("specs") / "rounds.yaml"
    spec_path.write_text(yaml.safe_dump_all([round_three, round_one]))

    cache_etags_before = load_etags(cache_uri)
    run_alround("run", spec_path)
    round_outputs = (
        RoundOutput(
            load_round_json(round_uri, "manifest.json"),
            load_picks(round_uri),
            load_round_json(round_uri, coco_file_name),
        )
        for round_uri, coco_file_name in [
            (f"{PROJECT_URI}/rounds/three", "coco.json"),
            (f"{new_project_uri}/rounds/one", "coco-polygons.json"),
        ]
    )
    return RunOutput(*round_outputs, cache_etags_before, load_etags(cache_uri))


def test_round_three_computes_no_tiles_and_opens_no_scenes(run_output):
    manifest = run_output.round_three.manifest
    assert (manifest["tiles_computed"], manifest["scenes_opened"]) == (0, 0)
    assert manifest["tiles_cached"] == manifest["counts"]["tiles"]
    assert manifest["scenes_cached"] == manifest["counts"]["scenes"]


def test_rounds_write_nothing_to_the_frozen_cache_directories(run_output):
    """`scenes_opened` counts renderings only. A cache miss on a raster header writes a file."""
    before, after = run_output.cache_etags_before, run_output.cache_etags_after
    new_directories = {posixpath.dirname(key) for key in after.keys() - before.keys()}
    assert before.items() <= after.items()
    assert new_directories.isdisjoint(map(posixpath.dirname, before))
    assert len(new_directories) <= 1  # pixel digests, which format 1 lacks


def test_round_three_selects_the_recorded_picks(run_output, expected):
    assert run_output.round_three.picks == expected["round_three_picks"]


def test_round_three_has_prelabels_for_every_pick(run_output):
    _, picks, coco = run_output.round_three
    image_ids = [annotation["image_id"] for annotation in coco["annotations"]]
    assert len(coco["images"]) == len(picks)
    assert all(image_ids.count(image["id"]) >= 2 for image in coco["images"])


def test_round_three_keeps_the_holdout(run_output, fixture_directory):
    manifest = run_output.round_three.manifest
    frozen_manifest = load_fixture_json(fixture_directory, "two", "manifest.json")
    assert manifest["holdout"] == frozen_manifest["holdout"]
    for key in "version", "tiles":
        assert manifest["detector"]["holdout"][key] == frozen_manifest["detector"]["holdout"][key]


def test_cached_masks_give_the_published_polygons(run_output, fixture_directory):
    coco = run_output.repeated_round_one.coco
    frozen_coco = load_fixture_json(fixture_directory, "one", "coco-polygons.json")
    assert coco["images"] == frozen_coco["images"]
    # The release traced the corners of a mask's cells, and not the middles of their sides.
    for annotation, frozen in zip(coco["annotations"], frozen_coco["annotations"], strict=True):
        assert all(annotation[key] == frozen[key] for key in ("image_id", "bbox", "score"))
        outline, frozen_outline = (
            shapely.Polygon(np.reshape(entry["segmentation"][0], (-1, 2)))
            for entry in (annotation, frozen)
        )
        assert outline.intersection(frozen_outline).area > 0.8 * outline.union(frozen_outline).area


def test_every_earlier_format_version_has_a_fixture(run_output):
    for version in range(1, run_output.round_three.manifest["format_version"]):
        assert (FORMATS_DIRECTORY / f"v{version}").is_dir()


@pytest.mark.usefixtures("restored_bucket")
def test_stored_probe_gives_the_recorded_detections(fixture_directory, expected):
    detections = export_annotations(fixture_directory / "two.yaml", "detections")
    assert detections == {
        scene_name: [
            {
                "bbox": pytest.approx(box["bbox"], abs=0.03),  # the export rounds to 0.01 pixels
                "category_id": box["category_id"],
                "score": pytest.approx(box["score"], abs=0.001),
            }
            for box in boxes
        ]
        for scene_name, boxes in expected["round_two_detections"].items()
    }


@pytest.mark.usefixtures("restored_bucket")
def test_status_reports_the_recorded_tile_states(fixture_directory, expected):
    status = json.loads(run_alround("status", fixture_directory / "two.yaml", "--json"))
    assert {key: status[key] for key in expected["status"]} == expected["status"]


@pytest.mark.usefixtures("restored_bucket")
def test_export_returns_the_recorded_labels(fixture_directory, expected):
    assert export_annotations(fixture_directory / "two.yaml", "labels") == expected["labels"]


@pytest.mark.usefixtures("restored_bucket")
@pytest.mark.parametrize("round_name", ["one", "two"])
def test_published_round_stays_published(fixture_directory, round_name):
    etags_before = load_etags(BUCKET_URI)
    assert "already published" in run_alround("run", fixture_directory / f"{round_name}.yaml")
    assert load_etags(BUCKET_URI) == etags_before
