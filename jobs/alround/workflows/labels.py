"""Reads a project's labels for a workflow, and stores the new ones."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

from alround.catalogue.tiling import build_tile_grid
from alround.core.catalogue import Catalogue
from alround.core.label_imports import LabelImport
from alround.core.log import LogEntry, find_round_entry
from alround.core.scene_registry import SceneMap
from alround.core.tile_grid import TileGrid
from alround.errors import AlroundError
from alround.labels.entry_resolver import Bindings, ResolutionContext
from alround.labels.importer import ImportRequest, import_sources
from alround.labels.scene_identity import build_scene_map
from alround.stages.catalogue import get_tiling
from alround.stages.labels import (
    ProjectLabels,
    build_class_names,
    find_withdrawn_imports,
    read_current_prelabels,
    validate_sources,
)
from alround.stages.scene_binding import build_registry_additions, find_replaced_format_1_scenes
from alround.stages.scene_inspection import read_pixel_digests
from alround.store.label_imports import read_label_imports
from alround.store.scene_registry import append_scene_registry, read_scene_registry
from alround.workflows.context import RoundContext
from alround_specs.round import LabelSource

# Each attempt but the last fails only because a concurrent run has committed.
MAX_COMMIT_ATTEMPTS = 20

# Takes whether a label needs the catalogue, and may return None if none does.
CatalogueLoader = Callable[[bool], Catalogue | None]


def load_labels(
    context: RoundContext,
    stored_log: list[LogEntry],
    load_catalogue: CatalogueLoader,
    *,
    cache_metadata: bool = False,
    is_pull: bool = False,
) -> ProjectLabels:
    """Return the stored labels, with what is new in `spec.labels`. Does not change the project.

    With `is_pull`, `spec.labels` is one source of several, and sets no order of precedence.
    """
    spec, project = context.spec, context.project
    imports = read_label_imports(project.label_imports)
    entry = find_round_entry(stored_log, context.name)
    # A committed round's spec cannot express a new intent, and later rounds may have replaced it.
    is_historic = entry is not None and _get_label_settings(entry.spec) == _get_label_settings(
        spec.model_dump()
    )

    def build_context(needs_catalogue: bool) -> ResolutionContext:
        catalogue = load_catalogue(needs_catalogue)
        return _build_resolution_context(context, stored_log, imports, catalogue, cache_metadata)

    request = ImportRequest(
        sources=spec.labels,
        base_directory=context.base_directory,
        project_title=project.title,
        spec_classes=spec.classes,
        log=stored_log,
        previous_imports=imports,
        withdrawn_indices=find_withdrawn_imports(spec, stored_log, len(imports)),
        build_context=build_context,
        sets_order=not (is_historic or is_pull),
        sets_settings=not is_historic,
    )
    return ProjectLabels.from_result(request, import_sources(request))


def import_labels(
    context: RoundContext,
    stored_log: list[LogEntry],
    load_catalogue: CatalogueLoader,
    *,
    is_pull: bool = False,
) -> ProjectLabels:
    """Return what `load_labels` does, after storing the new imports and scene identities."""
    for _ in range(MAX_COMMIT_ATTEMPTS):
        labels = load_labels(
            context, stored_log, load_catalogue, cache_metadata=True, is_pull=is_pull
        )
        # First, so that no stored import is ever unbound while its imagery can change.
        if catalogue := load_catalogue(False):
            store_bindings(context, labels.new_bindings, labels.scene_map, catalogue)
        first_index = len(labels.imports) - labels.new_import_count
        new_imports = enumerate(labels.imports[first_index:], first_index)
        if all(context.project.commit_label_import(item, index) for index, item in new_imports):
            return labels
    raise AlroundError(
        f"could not store new labels in {MAX_COMMIT_ATTEMPTS} attempts, because other runs kept "
        f"importing into {context.project.root}. Run again when they have finished."
    )


def store_bindings(
    context: RoundContext, bindings: Bindings, scene_map: SceneMap, catalogue: Catalogue
) -> None:
    """Record the identity of the scenes of `bindings`, and where stored scenes have moved to."""
    additions = build_registry_additions(
        bindings, scene_map, catalogue, context.cache, context.runner
    )
    if additions.scenes or additions.bindings:
        append_scene_registry(context.project.scene_registry, additions)


def collect_label_notes(context: RoundContext, labels: ProjectLabels) -> list[str]:
    """Return the notes on `labels`. Raises for a missing path, unless labels may arrive later."""
    allow_missing = bool(context.spec.after or context.spec.campaign)
    return [*labels.notes, *validate_sources(labels, allow_missing=allow_missing)]


def _build_resolution_context(
    context: RoundContext,
    stored_log: list[LogEntry],
    imports: list[LabelImport],
    catalogue: Catalogue | None,
    cache_metadata: bool,
) -> ResolutionContext:
    project = context.project
    registry = read_scene_registry(project.scene_registry)
    replaced_names: set[str] = set()
    if catalogue:
        replaced_names = find_replaced_format_1_scenes(
            registry, catalogue, imports, stored_log, project.read_footprints
        )
    read_digests = partial(
        read_pixel_digests, cache=context.cache, runner=context.runner, save=cache_metadata
    )
    scene_map = build_scene_map(registry, catalogue, read_digests, replaced_names)

    def build_grid() -> TileGrid:
        scenes = [stored.to_scene(name) for name, stored in scene_map.absent.items()]
        absent_grid = build_tile_grid(scenes, get_tiling(context.spec.archive))
        return catalogue.grid.concatenate(absent_grid) if catalogue else absent_grid

    return ResolutionContext(
        catalogue,
        scene_map,
        scene_map.rebind_log(stored_log),
        partial(read_current_prelabels, project, scene_map, stored_log),
        build_class_names(context.spec, stored_log),
        cache(build_grid),
    )


def _get_label_settings(fields: dict[str, Any]) -> tuple[list[LabelSource], list[str]]:
    return list(map(LabelSource.model_validate, fields["labels"])), fields["classes"]
