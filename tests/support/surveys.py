"""An archive of blank scenes in a table, with a full cache and a file of predictions."""

import csv
import json
from dataclasses import dataclass, field
from pathlib import Path

import geopandas
import rasterio

from alround.core.proposals import Masks
from alround.executor.local_executor import LocalExecutor
from testkit.factories import make_coco, make_proposals, open_tile_set, store_proposals
from tests.support.workspace import Workspace

CLASSES = ["ship", "crane <b>"]
SCENE_SIDE_PX = 256  # five tiles a side
SPEC_FIELDS = {
    "archive": {"uri": "scenes.csv", "tileSize": 64, "overlap": 16},
    "classes": CLASSES,
    "detector": {"type": "predictions", "uri": "predictions.json"},
    "holdout": {"share": 0},
    "budget": {"tiles": 0},
}


@dataclass
class Survey:
    directory: Path
    rows: list = field(default_factory=list)
    boxes_by_scene: dict = field(default_factory=dict)

    @property
    def workspace(self):
        return Workspace(self.directory, LocalExecutor(), {})

    def add_scene(self, name, offset_m, boxes, **columns):
        """The scene has pixels of 0.5 m, and lies `offset_m` east of the origin, or nowhere.

        Each of `boxes` is (left, top, width, height, class id, score), and then any outline.
        """
        profile = {"width": SCENE_SIDE_PX, "height": SCENE_SIDE_PX, "count": 3, "dtype": "uint8"}
        if offset_m is not None:
            transform = rasterio.Affine(0.5, 0, 500_000 + offset_m, 0, -0.5, 3_800_000)
            profile |= {"crs": "EPSG:32611", "transform": transform}
        rasterio.open(self.directory / name, "w", "GTiff", sparse_ok=True, **profile).close()
        self.rows.append({"href": name, **columns})
        self.boxes_by_scene[name] = boxes

    def write_inputs(self, **fields):
        """Write the table and the predictions, and cache a proposal for every tile."""
        with (self.directory / "scenes.csv").open("w", newline="") as file:
            writer = csv.DictWriter(file, list({key: 0 for row in self.rows for key in row}))
            writer.writeheader()
            writer.writerows(self.rows)
        document = make_coco(self.boxes_by_scene, CLASSES)
        boxes = (box for boxes in self.boxes_by_scene.values() for box in boxes)
        for annotation, box in zip(document["annotations"], boxes, strict=True):
            annotation |= {"score": box[5], "segmentation": list(box[6:])}
        (self.directory / "predictions.json").write_text(json.dumps(document))
        context = self.make_context("one", **fields)
        tiles = open_tile_set(context)
        record = make_proposals([[20, 20, 30, 30]], [0.7]), Masks(4, 4, [b"0"])
        store_proposals(
            context.cache.get_tile_directory(context.pin_models().proposal.key),
            {tiles.get_tile(index).key: record for index in tiles.usable_indices},
        )

    def make_context(self, name, **fields):
        return self.workspace.make_context(name, **SPEC_FIELDS | fields)

    def run_round(self, name, **fields):
        self.write_inputs(**fields)
        return self.workspace.run_round(name, **SPEC_FIELDS | fields)

    def get_detection_directory(self, round_name):
        return self.workspace.project / "rounds" / round_name / "detections"

    def read_detections(self, round_name):
        return geopandas.read_parquet(self.get_detection_directory(round_name))


def make_survey(directory):
    """Return five scenes with eight predictions. Scenes a and b show one ship on one date."""
    survey = Survey(directory)
    ship = 200, 40, 20, 10, 1
    survey.add_scene(
        "a.tif",
        0,
        [(*ship, 0.9), (40, 100, 30, 8, 2, 0.3)],
        date="2026-05-01T10:00",
        site="007",
        id="12",
        cloud="3",
    )
    survey.add_scene(
        "b.tif",
        80,
        [(40, 40, 20, 10, 1, 0.8), (200, 200, 10, 10, 2, 0.6)],
        date="2026-05-01T10:20",
        site="8",
        cloud="4.5",
    )
    survey.add_scene("later.tif", 0, [(*ship, 0.7)], date="2026-05-02", geometry="nadir")
    survey.add_scene("undated.tif", 0, [(*ship, 0.55)])
    survey.add_scene("<i>.tif", None, [(*ship, 0.95), (5, 5, 9, 9, 1, 0.1)], date="2026-05-01")
    return survey
