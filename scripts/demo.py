"""Downloads the demo's imagery, and simulates its annotators.

The scenes are from the National Ecological Observatory Network (NEON). Their tree crowns were drawn
by the Weecology lab, University of Florida, and ship with DeepForest under the MIT licence.
"""

import json
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import pyarrow.parquet as pq

DEMO = Path(__file__).parent.parent / "demo"
SCENES = [
    "2019_YELL_2_528000_4978000_image_crop2.png",
    "2019_YELL_2_541000_4977000_image_crop.png",
    "OSBS_029.tif",
    "SOAP_061.png",
]


def fetch_imagery() -> None:
    """Extract `SCENES` and their labels from DeepForest's wheel into demo/imagery."""
    DEMO.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=DEMO) as scratch:
        download = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps"]
        subprocess.run([*download, "deepforest==2.1.0", "--dest", scratch], check=True)
        imagery = Path(scratch, "imagery")
        imagery.mkdir()
        with zipfile.ZipFile(next(Path(scratch).glob("*.whl"))) as wheel:
            for name in [*SCENES, *(Path(scene).with_suffix(".xml") for scene in SCENES)]:
                (imagery / name).write_bytes(wheel.read(f"deepforest/data/{name}"))
            licence = wheel.read("deepforest-2.1.0.dist-info/licenses/LICENSE").decode()
        credit = __doc__.partition("\n\n")[2]
        (imagery / "CREDIT.txt").write_text(f"{credit}\n{licence}")
        imagery.rename(DEMO / "imagery")


def load_crown_boxes(scene: str) -> np.ndarray:
    """Return a scene's tree crowns as (N, 4) xyxy, in its pixels."""
    voc = ElementTree.parse(DEMO / "imagery" / Path(scene).with_suffix(".xml").name)
    edges = "xmin", "ymin", "xmax", "ymax"
    return np.array([[float(box.findtext(edge)) for edge in edges] for box in voc.iter("bndbox")])


def build_label_studio_export(tiles: list[dict[str, Any]]) -> dict[str, Any]:
    """Return the COCO file that an annotation tool would export for rows of selection.parquet."""
    images, annotations = [], []
    for image_id, tile in enumerate(tiles, 1):
        size = {"width": tile["width"], "height": tile["height"]}
        images.append({"id": image_id, "file_name": f"{tile['tile_id']}.png", **size})
        tile_xyxy = load_crown_boxes(tile["scene"]) - [tile["col_off"], tile["row_off"]] * 2
        for left, top, right, bottom in tile_xyxy.clip(0, [*size.values()] * 2).tolist():
            if right - left >= 4 and bottom - top >= 4:
                ids = {"id": len(annotations) + 1, "image_id": image_id, "category_id": 1}
                annotations.append(ids | {"bbox": [left, top, right - left, bottom - top]})
    return {"images": images, "annotations": annotations, "categories": [{"id": 1, "name": "tree"}]}


def label_round(name: str) -> None:
    """Write the published tree crowns on round `name`'s tiles to demo/labels."""
    tiles = pq.read_table(DEMO / "project/rounds" / name / "selection.parquet").to_pylist()
    export = build_label_studio_export(tiles)
    (DEMO / "labels").mkdir(exist_ok=True)
    (DEMO / "labels" / f"{name}.json").write_text(json.dumps(export))
    print(f"Labelled {len(tiles)} tiles with {len(export['annotations'])} published tree crowns.")


if __name__ == "__main__":
    commands = {"fetch": fetch_imagery, "label": label_round}
    commands[sys.argv[1]](*sys.argv[2:])
