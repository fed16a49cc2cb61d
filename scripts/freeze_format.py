"""Write the fixture that tests/integration/test_stored_formats.py opens.

Run this once per format version, and never edit the fixture of an older version:

    python scripts/freeze_format.py tests/formats/v<version>

Set AWS_ENDPOINT_URL, AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY for a local MinIO server. The
bucket `BUCKET_URI` on it is overwritten. The script uses only the `alround` command and the stored
files, so PYTHONPATH can select any release. Commit 5370bff wrote tests/formats/v1.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import fsspec
import numpy as np
import pyarrow.parquet as pq
import yaml
from PIL import Image, ImageDraw

# The scene cache hashes the archive's URI and ETags. With a fixed bucket name, and ETags that are
# the MD5 of the content, its paths and keys are the same on every machine.
BUCKET_URI = "s3://alround-stored-formats"
PROJECT_URI = f"{BUCKET_URI}/project"
SCENE_SIZE_PIXELS, SCENE_COUNT = 96, 24
CLASS_COLOURS = {"red roof": (200, 40, 40), "blå": (40, 90, 220)}
BASE_SPEC = {
    "project": PROJECT_URI,
    "archive": {"uri": f"{BUCKET_URI}/archive", "crs": "EPSG:32611"},
    "classes": list(CLASS_COLOURS),
    "saSource": {"grids": [{"points": 32, "window": 8}], "keep": 8},
    "embedding": {"size": 448},
    "prelabels": {"confidence": 0.2},
}
# Published files that no later round reads.
EXCLUDED_PATTERNS = ["label-studio", "cvat", "tiles", "report.html"]


def get_filesystem():
    return fsspec.filesystem("s3", use_listings_cache=False)


def replace_bucket(source_directory):
    """Make the bucket hold exactly the files under `source_directory`."""
    filesystem = get_filesystem()
    if not filesystem.exists(BUCKET_URI):
        filesystem.mkdir(BUCKET_URI)
    if keys := filesystem.find(BUCKET_URI):
        filesystem.rm(keys)
    filesystem.put(f"{source_directory}/", f"{BUCKET_URI}/", recursive=True)


def run_alround(*arguments):
    """Run the `alround` command, and return its standard output."""
    command = [sys.executable, "-m", "alround", *map(str, arguments)]
    return subprocess.run(
        command, stdout=subprocess.PIPE, text=True, check=True, timeout=1800
    ).stdout


def load_picks(round_uri):
    """Return the round's selected tiles, in selection order."""
    with get_filesystem().open(f"{round_uri}/selection.parquet") as file:
        return pq.read_table(file, columns=["tile_id", "scene", "role", "reason"]).to_pylist()


def export_annotations(spec_path, export_kind):
    """Return the COCO annotations of `alround export`, by scene name."""
    with tempfile.TemporaryDirectory() as output_directory:
        output_path = Path(output_directory, "coco.json")
        run_alround("export", spec_path, export_kind, "--out", output_path)
        coco = json.loads(output_path.read_bytes())
    return {
        image["file_name"]: [
            {key: box[key] for key in ("bbox", "category_id", "score", "split") if key in box}
            for box in coco["annotations"]
            if box["image_id"] == image["id"]
        ]
        for image in coco["images"]
    }


def generate_objects(scene_index):
    """Return `(left, top, width, height, class_index)` for one object of each class."""
    return [
        (6 + scene_index, 8, 14 + 3 * (scene_index % 5), 10 + 4 * (scene_index % 4), 0),
        (58, 42 + scene_index, 12 + 5 * (scene_index % 4), 14 + 4 * (scene_index % 3), 1),
    ]


def write_archive(archive_directory):
    """Write scenes that differ clearly, so that rounding cannot reorder the picks."""
    archive_directory.mkdir(parents=True)
    random = np.random.default_rng(0)
    for scene_index in range(SCENE_COUNT):
        background_colour = tuple(random.integers((30, 70, 20), (130, 170, 100)).tolist())
        image = Image.new("RGB", (SCENE_SIZE_PIXELS,) * 2, background_colour)
        canvas = ImageDraw.Draw(image)
        for left, top, width, height, class_index in generate_objects(scene_index):
            corners = left, top, left + width - 1, top + height - 1
            canvas.rectangle(corners, list(CLASS_COLOURS.values())[class_index])
        # Unlabelled distractors, which vary in count, shape, size and colour.
        for centre in [(14, 50), (38, 62), (16, 80)][: scene_index % 4]:
            radius, side_count = random.integers((6, 3), (12, 9)).tolist()
            colour = tuple(random.integers(0, 256, 3).tolist())
            canvas.regular_polygon((*centre, radius), side_count, fill=colour)
        image.save(archive_directory / f"{scene_index}.png")
        world_file = f"1\n0\n0\n-1\n{500_000 + 1000 * scene_index}\n3800000\n"
        (archive_directory / f"{scene_index}.pgw").write_bytes(world_file.encode())


def write_spec(spec_directory, round_name, **spec_fields):
    document = {
        "apiVersion": "alround.io/v1alpha1",
        "kind": "ALRound",
        "metadata": {"name": round_name},
        "spec": BASE_SPEC | spec_fields,
    }
    spec_path = spec_directory / f"{round_name}.yaml"
    spec_path.write_text(yaml.safe_dump(document, allow_unicode=True), "utf-8")
    return spec_path


def build_label_studio_task(pick, tile_state):
    """Return an annotated task that puts the tile of `pick` in `tile_state`."""
    objects = [] if tile_state == "empty" else generate_objects(int(Path(pick["scene"]).stem))
    results = []
    for *xywh, class_index in objects:
        percentages = [100 * value / SCENE_SIZE_PIXELS for value in xywh]
        class_name = "unclassified" if tile_state == "held" else list(CLASS_COLOURS)[class_index]
        rectangle = dict(zip(("x", "y", "width", "height"), percentages, strict=True))
        results.append({"value": rectangle | {"rectanglelabels": [class_name]}})
    is_skipped = tile_state == "skipped"
    annotation = {"id": 1, "result": results, "was_cancelled": is_skipped, "lead_time": 9.5}
    return {"data": {"tile_id": pick["tile_id"]}, "annotations": [annotation]}


def write_fixture(output_directory):
    """Write the bucket as it is after round two, three specs and expected.json."""
    filesystem, bucket_directory = get_filesystem(), output_directory / "bucket"
    write_archive(bucket_directory / "archive")
    replace_bucket(bucket_directory)
    run_alround("run", write_spec(output_directory, "one", budget={"tiles": 8}))

    _pending_pick, *picks = load_picks(f"{PROJECT_URI}/rounds/one")
    tile_states = ["empty", "skipped", "held", *["labelled"] * (len(picks) - 3)]
    tasks = list(map(build_label_studio_task, picks, tile_states))
    labels_uri = f"{BUCKET_URI}/labels.json"
    filesystem.pipe(labels_uri, json.dumps(tasks).encode())
    label_sources = [{"uri": labels_uri}]
    spec_two = write_spec(output_directory, "two", budget={"tiles": 2}, labels=label_sources)
    run_alround("run", spec_two)

    # labels.json is not downloaded, so the labels can only come from the project's readings/.
    filesystem.get(PROJECT_URI, str(bucket_directory / "project"), recursive=True)
    for pattern in EXCLUDED_PATTERNS:
        for path in list(bucket_directory.glob(f"project/rounds/*/{pattern}")):
            shutil.rmtree(path) if path.is_dir() else path.unlink()

    replace_bucket(bucket_directory)
    status = json.loads(run_alround("status", spec_two, "--json"))
    expected = {
        "status": {key: status[key] for key in ("tiles", "boxes", "classes", "budget", "holdout")},
        "labels": export_annotations(spec_two, "labels"),
        "round_two_detections": export_annotations(spec_two, "detections"),
    }
    replace_bucket(bucket_directory)
    spec_three = write_spec(output_directory, "three", budget={"tiles": 4}, labels=label_sources)
    run_alround("run", spec_three)
    expected["round_three_picks"] = load_picks(f"{PROJECT_URI}/rounds/three")
    expected_text = json.dumps(expected, indent=1, ensure_ascii=False)
    (output_directory / "expected.json").write_text(f"{expected_text}\n", "utf-8")


def main():
    parser = argparse.ArgumentParser(description="Write a stored-format fixture.")
    parser.add_argument("output_directory", type=Path)
    output_directory = parser.parse_args().output_directory
    if output_directory.exists():
        parser.error(f"output_directory {output_directory} already exists")
    if "AWS_ENDPOINT_URL" not in os.environ:
        parser.error("AWS_ENDPOINT_URL must be set to a local MinIO server")
    write_fixture(output_directory)


if __name__ == "__main__":
    main()
