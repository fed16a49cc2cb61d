"""CPU precompute against an earlier revision's, through `alround run`, on the same NWPU images."""

import json
import os
import random
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from alround.filesystem.location import Location
from alround.geometry.boxes import compute_iou
from alround.store.shards import decode_proposals, read_proposals
from benchmarks import nwpu
from benchmarks.targets import report_targets, require_at_least
from testkit.factories import write_spec_file

REPOSITORY_ROOT = Path(__file__).parents[1]
RELEASE_REVISION = "5370bff"


def time_precompute(source_directory, directory, project):
    """Return the seconds per tile of the code in `source_directory`, run in a subprocess."""
    archive = {"uri": "archive", "tileSize": 2048}
    spec_path = write_spec_file(directory, project=project, archive=archive, budget={"tiles": 0})
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join(str(source_directory / name) for name in ("jobs", "specs")),
        "CUDA_VISIBLE_DEVICES": "",
    }
    command = [sys.executable, "-m", "alround", "run", spec_path]
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    if result.returncode:
        sys.exit(f"alround run failed in {source_directory}:\n{result.stderr}")
    manifest = json.loads((directory / project / "rounds/one/manifest.json").read_text())
    return manifest["seconds"]["precompute"] / manifest["tiles_computed"]


def load_top_boxes(project_directory):
    """Return each tile's 200 highest-scoring boxes, by key."""
    boxes = {}
    for path in project_directory.glob("cache/tiles/*/*.parquet"):
        table = read_proposals(Location(str(path)))
        keys = table["key"].to_pylist()
        for key, proposals in zip(keys, decode_proposals(table, keys), strict=True):
            boxes[key] = proposals.xyxy[:200]
    return boxes


def extract_revision(revision, output_directory):
    tarball = subprocess.check_output(["git", "archive", revision], cwd=REPOSITORY_ROOT)
    output_directory.mkdir()
    subprocess.run(["tar", "x"], input=tarball, cwd=output_directory, check=True)


def main():
    options = nwpu.parse_options(__doc__, tiles=16, revision=RELEASE_REVISION)
    names = random.Random(0).sample(nwpu.load_image_names(options.data), options.tiles)
    with tempfile.TemporaryDirectory() as scratch:
        directory = Path(scratch)
        nwpu.link_images(options.data, names, directory / "archive")
        sources = {"earlier": directory / "earlier", "current": REPOSITORY_ROOT}
        extract_revision(options.revision, sources["earlier"])
        seconds = dict.fromkeys(sources, 0.0)
        # This order cancels a steady drift in the machine's speed.
        for index, name in enumerate(["earlier", "current", "current", "earlier"]):
            seconds[name] += time_precompute(sources[name], directory, f"project-{index}") / 2
        earlier_boxes = load_top_boxes(directory / "project-0")
        current_boxes = load_top_boxes(directory / "project-1")
    best_iou = np.concatenate(
        [compute_iou(xyxy, current_boxes[key]).max(axis=1) for key, xyxy in earlier_boxes.items()]
    )
    print(f"{(best_iou > 0.999).sum()} of {len(best_iou)} earlier boxes match at IoU 0.999")
    print(", ".join(f"{name}: {value:.3f} s per tile" for name, value in seconds.items()))
    speedup = seconds["earlier"] / seconds["current"]
    report_targets(require_at_least(f"speed-up over {options.revision}", speedup, 1.3))


if __name__ == "__main__":
    main()
