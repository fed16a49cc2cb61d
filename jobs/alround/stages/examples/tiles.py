"""Gives each example a tile, and a proposal in it."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from alround.arrays import Array
from alround.catalogue.strata import build_strata
from alround.catalogue.tiling import build_tile_grid
from alround.compute.runner import LoadedTile, Runner
from alround.compute.tile_set import TileSet
from alround.core.catalogue import Catalogue
from alround.core.holdout import Holdout
from alround.core.shard_index import ShardIndex
from alround.core.tile_grid import TileGrid
from alround.core.tile_table import Tiling
from alround.detectors.interface import ExampleTiles
from alround.errors import SpecFieldError
from alround.geometry.boxes import compute_iou
from alround.geometry.instances import Instances
from alround.geometry.windows import Window
from alround.inference.config import FILLED_BOXES, PrompterConfig, ProposalConfig
from alround.labels.classes import build_class_index
from alround.labels.example_matching import Example
from alround.labels.external_predictions import ExternalPredictions
from alround.selection.holdout import assign_holdout
from alround.selection.matcher_training import MATCH_IOU
from alround.selection.points import find_point_box
from alround.stages.precompute import precompute_tiles
from alround.store.cache import Cache
from alround_specs.fields import normalise_class_name

# The side of the box around a point that is on no proposal, if no other example gives a size.
DEFAULT_POINT_BOX_PX = 24


def assign_tiles(
    examples: Sequence[Example], classes: Sequence[str], tiling: Tiling, archive_tiles: TileSet
) -> ExampleTiles:
    """Return each example in the tile whose centre is nearest. Reads no pixels."""
    scene_by_name = {example.scene.name: example.scene for example in examples}
    grid = build_tile_grid([scene_by_name[name] for name in sorted(scene_by_name)], tiling)
    class_index = build_class_index(classes)
    parts_by_number = defaultdict(list)
    for scene, instance, class_name in examples:
        class_indices = np.array([class_index[normalise_class_name(class_name)]])
        number = _find_nearest_tile(grid, scene.name, instance.xyxy[0])
        parts_by_number[number].append(instance._replace(classes=class_indices))
    tiles = TileSet.from_catalogue(
        Catalogue(grid, build_strata(grid, []), [], []),
        archive_tiles.prompts,
        suppress_fragments=archive_tiles.suppress_fragments,
    ).load_tiles(np.array(sorted(parts_by_number)))
    objects = {}
    for index, number in enumerate(tiles.table.numbers.tolist()):
        view = tiles.table.get_view(index)
        instances = Instances.concatenate(parts_by_number[number]).transform(view.from_scene)
        objects[index] = instances.clip(view.xyxy)
    return ExampleTiles(tiles, objects)


def embed_examples(
    examples: ExampleTiles, config: ProposalConfig, cache: Cache, runner: Runner
) -> list[ExampleTiles]:
    """Return the examples that match a proposal and then, if any, those with their own boxes.

    Each point becomes a box. Computes the tiles that `cache` lacks.
    """
    tiles = _compute_tiles(examples.tiles, list(examples.objects), config, cache, runner)
    results = dict(sorted(runner.map_tiles("examples", _match_proposals, tiles, examples.objects)))
    matched = {
        index: objects.take(mask) for index, (objects, mask) in results.items() if mask.any()
    }
    unmatched = {
        index: objects.take(~mask) for index, (objects, mask) in results.items() if not mask.all()
    }
    groups = [ExampleTiles(tiles, matched)]
    if unmatched:
        all_objects = Instances.concatenate([objects for objects, _ in results.values()])
        unmatched = {index: _expand_points(unmatched[index], all_objects) for index in unmatched}
        unmatched = {
            index: objects.clip(tiles.table.get_view(index).xyxy)
            for index, objects in unmatched.items()
        }
        box_config = replace(config, prompter=PrompterConfig(FILLED_BOXES))
        prompts = _build_prompts(tiles, unmatched)
        no_shards = ShardIndex.create_empty(len(tiles.table))
        box_tiles = replace(tiles, prompts=prompts, shards=no_shards)
        box_tiles = _compute_tiles(box_tiles, list(unmatched), box_config, cache, runner)
        groups.append(ExampleTiles(box_tiles, unmatched))
    return [group for group in groups if group.objects]


def exclude_holdout_examples(
    examples: Sequence[ExampleTiles], holdout: Holdout | None
) -> list[ExampleTiles]:
    """Return the examples whose tiles may train."""
    groups = []
    for tiles, objects in examples:
        excluded_mask = assign_holdout(tiles.table, holdout).excluded_mask
        kept = {index: objects[index] for index in objects if not excluded_mask[index]}
        groups += [ExampleTiles(tiles, kept)] if kept else []
    return groups


def _find_nearest_tile(grid: TileGrid, scene_name: str, xyxy: Array) -> int:
    scene_index = grid.scene_index_by_name[scene_name]
    scene_size, side_px = grid.scenes[scene_index].window[2:], grid.window_sizes[scene_index] + 1
    centre = ((xyxy[:2] + xyxy[2:]) / 2).clip(0, scene_size)
    around = Window(*(centre.astype(int) - side_px).tolist(), *(2 * side_px).tolist())
    table = grid.build_table(grid.find_within(scene_name, around))
    offsets = np.abs(table.windows[:, :2] + table.windows[:, 2:] / 2 - centre)
    return int(table.numbers[offsets.sum(axis=1).argmin()])


def _compute_tiles(
    tiles: TileSet, tile_indices: list[int], config: ProposalConfig, cache: Cache, runner: Runner
) -> TileSet:
    try:
        tiles = precompute_tiles(tiles, np.array(tile_indices), config, cache, runner)
    except SpecFieldError as error:  # most scenes are unreadable
        raise SpecFieldError(str(error).replace("spec.archive:", "spec.examples:")) from None
    for index in sorted(set(tile_indices) - set(tiles.usable_indices)):
        name = tiles.table.get_scene(index).name
        reason = tiles.rejects[name].reason if name in tiles.rejects else "its tile is nodata"
        raise SpecFieldError(f"spec.examples: cannot use the example on {name}: {reason}.")
    return tiles


def _match_proposals(batch: Sequence[LoadedTile[Instances]]) -> list[tuple[Instances, Array]]:
    """Return each tile's examples, with boxes for points, and a mask of those with a proposal."""
    results = []
    for item in batch:
        xyxy = item.payload.xyxy.astype(float)
        for index in np.flatnonzero((xyxy[:, :2] == xyxy[:, 2:]).all(axis=1)):
            xyxy[index] = find_point_box(xyxy[index, :2], item.proposals)
        ious = compute_iou(xyxy, item.proposals.xyxy).max(axis=1, initial=0)
        results.append((item.payload._replace(xyxy=xyxy), ious >= MATCH_IOU))
    return results


def _expand_points(objects: Instances, all_objects: Instances) -> Instances:
    """Return `objects`, in which each point is a square of its class's median size."""
    sides_px = np.sqrt((all_objects.xyxy[:, 2:] - all_objects.xyxy[:, :2]).prod(axis=1))
    xyxy = objects.xyxy.copy()
    for index in np.flatnonzero((xyxy[:, :2] == xyxy[:, 2:]).all(axis=1)):
        class_sides_px = sides_px[(all_objects.classes == objects.classes[index]) & (sides_px > 0)]
        side_px = np.median(class_sides_px) if len(class_sides_px) else DEFAULT_POINT_BOX_PX
        xyxy[index] += side_px / 2 * np.array([-1, -1, 1, 1])
    return objects._replace(xyxy=xyxy)


def _build_prompts(tiles: TileSet, objects: dict[int, Instances]) -> ExternalPredictions:
    rows_by_scene: dict[str, list[tuple[float, ...]]] = defaultdict(list)
    for index, instances in objects.items():
        view = tiles.table.get_view(index)
        rows_by_scene[tiles.table.get_scene(index).name] += [
            (*box, 1, 0, *view.window.xyxy) for box in view.to_scene(instances.xyxy).tolist()
        ]
    return ExternalPredictions({name: np.array(rows) for name, rows in rows_by_scene.items()})
