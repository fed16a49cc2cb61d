"""matches.html: a crop around each example, and around each of the best matches."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from PIL import Image

from alround.arrays import Array
from alround.compute.runner import Runner
from alround.core.matches import Match
from alround.core.scenes import Tile
from alround.detectors.interface import TrainingData
from alround.geometry.instances import Instances
from alround.geometry.windows import TileView, Window
from alround.iteration import batched
from alround.reporting.html.images import render_sample
from alround.reporting.html.page import load_template

MAX_SHOWN_MATCHES, MAX_SHOWN_EXAMPLES = 600, 7  # in total, and for each class
CROP_SIDE_PX = 192
# A crop's side in its scene: this multiple of the object's, and at least the second value.
CONTEXT_FACTOR, MIN_CONTEXT_PX = 2, 64
CROPS_PER_TASK = 16

_Crop = tuple[Tile, Array]  # an object's tile, and its xyxy in scene pixels


def render_contact_sheet(
    matches: Sequence[tuple[Match, Tile]], data: TrainingData, notes: Sequence[str], runner: Runner
) -> bytes:
    """Return one self-contained page, with a section for each class of `matches`."""
    class_names = list(dict.fromkeys(match.class_name for match, _ in matches))
    max_rank = MAX_SHOWN_MATCHES // max(len(class_names), 1)
    shown = [(match, tile) for match, tile in matches if match.rank <= max_rank]
    examples = _list_example_crops(data)
    crops = [(tile, np.array(match.xyxy)) for match, tile in shown]
    crops += [crop for name in class_names for crop in examples[name]]
    groups = list(batched(crops, CROPS_PER_TASK))
    results = runner.map_inputs("crops", _render_crops, groups, list(map(len, groups)))
    uris = iter([uri for group_uris in results for uri in group_uris])
    match_figures = defaultdict(list)
    for match, _ in shown:
        match_figures[match.class_name].append((match, next(uris)))
    example_figures = {
        name: [(tile.scene.name, next(uris)) for tile, _ in examples[name]] for name in class_names
    }
    page = load_template("matches.html.j2").render(
        matches=match_figures,
        examples=example_figures,
        omitted_count=len(matches) - len(shown),
        notes=notes,
    )
    return page.encode()


def _list_example_crops(data: TrainingData) -> dict[str, list[_Crop]]:
    crops: dict[str, list[_Crop]] = defaultdict(list)
    for tiles, objects in data.examples:
        for index, instances in objects.items():
            tile = tiles.get_tile(index)
            scene_xyxy = tile.view.to_scene(instances.xyxy)
            for class_index, xyxy in zip(instances.classes.tolist(), scene_xyxy, strict=True):
                if len(class_crops := crops[data.classes[class_index]]) < MAX_SHOWN_EXAMPLES:
                    class_crops.append((tile, xyxy))
    return crops


def _render_crops(crops: Sequence[_Crop]) -> list[str]:
    from alround.raster.tile_reader import read_tile_image

    uris = []
    for tile, xyxy in crops:
        view = _build_crop_view(tile, xyxy)
        image = Image.fromarray(read_tile_image(replace(tile, view=view)).rgb)
        uris.append(render_sample(image, Instances.from_xyxy(view.from_scene(xyxy[None]))))
    return uris


def _build_crop_view(tile: Tile, xyxy: Array) -> TileView:
    scene_size = np.array(tile.scene.window[2:])
    side_px = max(CONTEXT_FACTOR * (xyxy[2:] - xyxy[:2]).max(), MIN_CONTEXT_PX)
    size = np.minimum(int(side_px), scene_size)
    offset = ((xyxy[:2] + xyxy[2:] - size) / 2).clip(0, scene_size - size).astype(int)
    width, height = np.ceil(size * CROP_SIDE_PX / size.max()).astype(int).tolist()
    return TileView(Window(*offset.tolist(), *size.tolist()), width, height, tile.view.flipped)
