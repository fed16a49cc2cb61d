"""Loads a project's log, catalogue, labels and tiles, for every workflow."""

from functools import partial
from typing import NamedTuple

from alround.arrays import Array
from alround.compute.models import TileModels
from alround.compute.tile_set import TileSet
from alround.core.catalogue import Catalogue
from alround.core.log import LogEntry
from alround.detectors.predictions import read_prediction_file
from alround.filesystem.location import Location
from alround.stages.catalogue import CatalogueRequest, build_catalogue
from alround.stages.labels import ProjectLabels
from alround.stages.precompute import precompute_archive, precompute_tiles
from alround.stages.scene_inspection import read_headers
from alround.workflows.context import RoundContext
from alround.workflows.labels import CatalogueLoader, import_labels, load_labels


class ProjectState(NamedTuple):
    log: list[LogEntry]  # with current scene names
    catalogue: Catalogue
    labels: ProjectLabels


def load_project_state(
    context: RoundContext, log: list[LogEntry], *, cache_headers: bool, keeps_rows: bool = False
) -> ProjectState:
    """Return the catalogue, and the labels with any new ones. Writes nothing to the project."""
    catalogue = load_catalogue(context, log, cache_headers=cache_headers, keeps_rows=keeps_rows)
    labels = load_labels(context, log, lambda _: catalogue, cache_metadata=cache_headers)
    return ProjectState(labels.scene_map.rebind_log(log), catalogue, labels)


def update_project_state(context: RoundContext, log: list[LogEntry]) -> ProjectState:
    """Run the catalogue and labels stages: as `load_project_state`, but store what is new."""
    with context.progress.track_stage("catalogue"):
        keeps_rows = not context.spec.budget.tiles
        catalogue = load_catalogue(context, log, cache_headers=True, keeps_rows=keeps_rows)
    with context.progress.track_stage("labels"):
        labels = import_labels(context, log, lambda _: catalogue)
    return ProjectState(labels.scene_map.rebind_log(log), catalogue, labels)


def load_catalogue(
    context: RoundContext, log: list[LogEntry], *, cache_headers: bool, keeps_rows: bool = False
) -> Catalogue:
    """Return the archive's tiles. With `cache_headers`, new raster headers are cached."""
    request = CatalogueRequest(
        context.spec.archive,
        context.spec.selection.strata,
        context.base_directory,
        context.project.rounds,
        [assignment for entry in log for assignment in entry.picks],
        keeps_rows,
    )
    reader = partial(read_headers, cache=context.cache, runner=context.runner, save=cache_headers)
    return build_catalogue(request, reader)


def build_catalogue_loader(
    context: RoundContext, log: list[LogEntry], *, is_cached: bool
) -> CatalogueLoader:
    """Listing an archive is slow, and labels that name assigned tiles do not need it."""
    catalogues: list[Catalogue] = []

    def load_if_needed(is_needed: bool) -> Catalogue | None:
        if is_needed and not catalogues:
            catalogues.append(load_catalogue(context, log, cache_headers=is_cached))
        return catalogues[0] if catalogues else None

    return load_if_needed


def create_tile_set(context: RoundContext, catalogue: Catalogue, log: list[LogEntry]) -> TileSet:
    """Return the catalogue's tiles, with the spec's box prompts and none loaded."""
    sa_source, prompts = context.spec.sa_source, None
    if uri := sa_source.proposer.uri:
        ids_uri = context.spec.detector.ids
        prompts = read_prediction_file(uri, ids_uri, context.base_directory, catalogue, log)
    suppress_fragments = sa_source.suppress_fragments
    return TileSet.from_catalogue(catalogue, prompts, suppress_fragments=suppress_fragments)


def run_archive_precompute(
    context: RoundContext, tiles: TileSet, models: TileModels, work_directory: Location
) -> TileSet:
    """Run the precompute stage, and return a set from which any tile loads as computed."""
    with context.progress.track_stage("precompute"):
        return precompute_archive(
            tiles, models.proposal, context.cache, work_directory, context.runner
        )


def run_precompute(
    context: RoundContext, tiles: TileSet, numbers: Array, models: TileModels
) -> TileSet:
    """Return `tiles` with those of `numbers` loaded and computed."""
    with context.progress.track_stage("precompute"):
        tiles = tiles.load_tiles(numbers)
        tile_indices = tiles.table.find_numbers(numbers)
        return precompute_tiles(tiles, tile_indices, models.proposal, context.cache, context.runner)
