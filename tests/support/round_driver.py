"""Runs a small round with `alround run` on a `RayCluster`, and tracks its current stage."""

import io
import json
import re
import subprocess

from PIL import Image

from scripts.demo import load_crown_boxes
from testkit.command import ALROUND
from testkit.factories import make_coco, write_spec_file
from testkit.models import LIGHT, load_forest_image
from testkit.servers import create_bucket, get_s3_filesystem
from tests.support.rounds import read_round_file

SCENE_COUNT = 12
SCENES_PER_ROW = 4
SCENE_SIZE_PX = 96
MIN_LABEL_SIZE_PX = 9
RUN_TIMEOUT_SECONDS = 900  # over ten times what a run takes on an idle machine

# The stages that log a "finished" line, in order.
LOGGED_STAGES = ["catalogue", "labels", "precompute", "detect", "score", "select", "publish"]
# Those that run on Ray workers. `inspect` is the start of `precompute`, and `evaluate` is the end
# of `detect`.
WORKER_STAGES = [
    "catalogue",
    "inspect",
    "precompute",
    "detect",
    "evaluate",
    "score",
    "select",
    "publish",
]


def create_input_bucket():
    """Return a new bucket that holds scenes of one tile each, and labels for every third scene."""
    bucket = create_bucket()
    filesystem = get_s3_filesystem()
    forest_rgb = load_forest_image().rgb
    crown_xyxy = load_crown_boxes("OSBS_029.tif")
    xywh_by_scene = {}
    for index in range(SCENE_COUNT):
        top = index // SCENES_PER_ROW * SCENE_SIZE_PX
        left = index % SCENES_PER_ROW * SCENE_SIZE_PX
        png = io.BytesIO()
        rgb = forest_rgb[top : top + SCENE_SIZE_PX, left : left + SCENE_SIZE_PX]
        Image.fromarray(rgb).save(png, "PNG")
        filesystem.pipe(f"{bucket}/archive/{index}.png", png.getvalue())
        if index % 3 == 0:
            boxes = (crown_xyxy - [left, top, left, top]).clip(0, SCENE_SIZE_PX)
            boxes[:, 2:] -= boxes[:, :2]
            large_mask = boxes[:, 2:].min(axis=1) >= MIN_LABEL_SIZE_PX
            xywh_by_scene[f"{index}.png"] = boxes[large_mask].tolist()
    filesystem.pipe(f"{bucket}/labels.json", json.dumps(make_coco(xywh_by_scene)).encode())
    return bucket


def is_worker_read(method, path):
    """Return whether a storage request reads a scene or a shard."""
    return method == "GET" and ("/archive/" in path or "/cache/tiles/" in path)


class RoundDriver:
    """One round, which can be run repeatedly. Each run replaces the log."""

    def __init__(self, directory, address, environment, proxy, name="one", bucket=None, **fields):
        """`bucket` defaults to a new input bucket. `fields` are those of the spec."""
        self.name = name
        self.bucket = bucket or create_input_bucket()
        fields = {
            "project": f"{self.bucket}/project",
            "cache": f"{self.bucket}/cache",
            "archive": {"uri": f"{self.bucket}/archive"},
            "labels": [{"uri": f"{self.bucket}/labels.json"}],
            "holdout": {"share": 0},
            "prelabels": {"confidence": 0.1},
            **LIGHT,
            **fields,
        }
        self.project = fields["project"]
        self.process = None
        spec_path = write_spec_file(directory, name, **fields)
        self._command = [ALROUND, "run", spec_path, "--address", address]
        self._log_path = directory / f"{name}.log"
        self._environment = environment
        self._proxy = proxy
        self._first_request_index = 0

    def start_process(self):
        self._first_request_index = len(self._proxy.requests)
        with self._log_path.open("w") as log:
            self.process = subprocess.Popen(
                self._command, stdout=log, stderr=log, env=self._environment
            )

    def wait_for_exit(self, exit_code=0):
        try:
            assert self.process.wait(RUN_TIMEOUT_SECONDS) == exit_code, self.read_log()
        finally:
            self.kill_process()
        assert "Traceback" not in self.read_log()

    def kill_process(self):
        self.process.kill()
        self.process.wait()

    def run_process(self, exit_code=0):
        self.start_process()
        self.wait_for_exit(exit_code)

    def get_stage(self):
        """Return the stage that the current run has reached, or None after the last one."""
        finished_stages = re.findall(r"(\w+): finished in", self.read_log())
        stage = next((name for name in LOGGED_STAGES if name not in finished_stages), None)
        # The driver lists the shards once every scene is inspected, and stores the detector before
        # it evaluates the folds.
        if stage == "precompute" and not self._has_requested("prefix=cache/tiles/"):
            return "inspect"
        if stage == "detect" and self._has_requested("/detectors/"):
            return "evaluate"
        return stage

    def read_log(self):
        return self._log_path.read_text()

    def read_manifest(self):
        return read_round_file(self.project, self.name, "manifest.json")

    def read_result(self):
        """Return the selected tiles and their pre-labels, by file name."""
        return {
            file_name: read_round_file(self.project, self.name, file_name)
            for file_name in ("selection.parquet", "coco.json")
        }

    def count_project_files(self, directory):
        return len(get_s3_filesystem().ls(f"{self.project}/{directory}"))

    def _has_requested(self, substring):
        requests = self._proxy.requests[self._first_request_index :]
        return any(substring in path for _, path in requests)
