"""Distributed OCDS against the exact greedy, and on rare tiles, with objects from NWPU."""

import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

from alround.core.proposals import Proposals
from alround.executor.ray_executor import RayExecutor
from alround.selection.tile_summary import select_top_proposals
from benchmarks import nwpu
from benchmarks.targets import report_targets, require_at_least
from testkit import generated
from testkit.coverage import compare_with_exact_greedy
from testkit.factories import make_context
from testkit.rounds import list_selected_numbers, run_until_commit

# The exact solution holds every tile's similarity to every object: 3.5 GB.
EXACT_TILE_COUNT, EXACT_OBJECT_COUNT, EXACT_BATCH_SIZES = 12_000, 5, (50, 150, 1000)
RARE_TILE_COUNT, COMMON_COUNT, PLANTED_COUNT, RARE_BATCH_SIZE = 200_000, 100, 20, 150


def mix_tiles(real_tiles: list[Proposals], tile_count):
    """Return distinct tiles: some of a real tile's objects, on terrain blended with another's."""
    rng = np.random.default_rng(0)
    frequencies = 1 / np.arange(1, len(real_tiles) + 1)  # Zipf's law, so that some are rare
    tiles = []
    for pair in rng.choice(len(real_tiles), (tile_count, 2), p=frequencies / frequencies.sum()):
        tile, other_tile = (real_tiles[index] for index in pair)
        offset = other_tile.tile_embedding - tile.tile_embedding
        indices = np.sort(rng.permutation(len(tile.xyxy[:100]))[:EXACT_OBJECT_COUNT])
        blended = tile.tile_embedding + np.float32(rng.uniform(0, 0.5)) * offset
        tiles.append(replace(tile.take(indices), tile_embedding=blended))
    return tiles


def select_from_records(executor, directory, records, record_indices, batch_sizes, **selection):
    """Return the tile numbers of a cold start's batch, for each of `batch_sizes`."""
    fields = {"cache": "cache", "holdout": {"share": 0}, "selection": selection}
    contexts = [
        make_context(directory, project=f"project-{size}", budget={"tiles": size}, **fields)
        for size in batch_sizes
    ]
    contexts = [replace(context, executor=executor) for context in contexts]
    scene_count = len(record_indices) // generated.TILES_PER_SCENE
    generated.add_scenes(contexts[0].resolve_uri("archive"), range(scene_count))
    generated.fill_cache(contexts[0], records, 0, record_indices=record_indices)
    return [
        list_selected_numbers(entry, tiles.grid) for entry, tiles in map(run_until_commit, contexts)
    ]


def iter_exact_results(executor, directory, real_tiles):
    records = generated.build_records(directory, mix_tiles(real_tiles, EXACT_TILE_COUNT))
    selections = select_from_records(
        executor, directory, records, np.arange(EXACT_TILE_COUNT), EXACT_BATCH_SIZES, strata=[]
    )
    rng = np.random.default_rng(0)
    samples = [rng.permutation(EXACT_TILE_COUNT)[:size] for size in EXACT_BATCH_SIZES]
    ratios = compare_with_exact_greedy(generated.decode_records(records), selections + samples)
    for size, ratio, random_ratio in zip(
        EXACT_BATCH_SIZES, ratios, ratios[len(samples) :], strict=False
    ):
        name = f"coverage of {size} tiles, relative to exact greedy (random: {random_ratio:.3f})"
        yield require_at_least(name, ratio, 0.98)


def count_planted_tiles(executor, directory, real_tiles):
    """A record keeps only the objects that OCDS reads, so that the cache is small."""
    top_tiles = [
        tile.take(np.sort(select_top_proposals(tile)[0]))
        for tile in real_tiles[: COMMON_COUNT + PLANTED_COUNT]
    ]
    record_indices = generated.plant_records(RARE_TILE_COUNT, COMMON_COUNT, PLANTED_COUNT)
    records = generated.build_records(directory, top_tiles)
    (numbers,) = select_from_records(
        executor, directory, records, record_indices, [RARE_BATCH_SIZE]
    )
    return int((record_indices[numbers] >= COMMON_COUNT).sum())


def main():
    options = nwpu.parse_options(__doc__)
    with tempfile.TemporaryDirectory() as scratch, RayExecutor() as executor:
        directory = Path(scratch)
        real_tiles = generated.decode_records(
            generated.load_real_records(executor, options, directory)
        )
        planted_count = count_planted_tiles(executor, directory / "rare", real_tiles)
        report_targets(
            require_at_least(f"of {PLANTED_COUNT} planted tiles, selected", planted_count, 18),
            *iter_exact_results(executor, directory / "exact", real_tiles),
        )


if __name__ == "__main__":
    main()
