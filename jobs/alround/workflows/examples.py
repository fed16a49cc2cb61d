"""Reads `spec.examples` for a workflow."""

from dataclasses import replace
from functools import cache

from alround.compute.models import TileModels
from alround.compute.tile_set import TileSet
from alround.core.catalogue import Catalogue
from alround.core.log import LogEntry
from alround.filesystem.location import Location
from alround.stages.catalogue import get_tiling
from alround.stages.examples.scenes import ExampleLocator
from alround.stages.examples.tiles import assign_tiles, embed_examples
from alround.stages.labels import ProjectLabels
from alround.workflows.context import RoundContext
from alround.workflows.project_state import load_catalogue
from alround_specs.archive import Filter
from alround_specs.round import Selection


def locate_examples(
    context: RoundContext, tiles: TileSet, labels: ProjectLabels, log: list[LogEntry]
) -> ProjectLabels:
    """Return `labels` with the spec's examples and their classes. Runs no model, writes nothing."""
    spec = context.spec
    if not spec.examples:
        return labels

    @cache
    def load_images(location: Location) -> Catalogue:
        archive = spec.archive.model_copy(update={"uri": location.uri, "filter": Filter()})
        images_spec = spec.model_copy(update={"archive": archive, "selection": Selection()})
        return load_catalogue(replace(context, spec=images_spec), [], cache_headers=False)

    locator = ExampleLocator(
        tiles.catalogue,
        context.cache.archive,
        log,
        labels.class_names,
        context.base_directory,
        load_images,
    )
    examples = [example for source in spec.examples for example in locator.read_examples(source)]
    ledger = labels.ledger.with_added_classes({example.class_name for example in examples})
    located = assign_tiles(examples, ledger.classes, get_tiling(spec.archive), tiles)
    return labels._replace(ledger=ledger, examples=[located])


def precompute_examples(
    context: RoundContext, labels: ProjectLabels, models: TileModels
) -> ProjectLabels:
    """Return the result of `locate_examples`, with a proposal for each example."""
    if not labels.examples:
        return labels
    (located,) = labels.examples
    with context.progress.track_stage("precompute"):
        examples = embed_examples(located, models.proposal, context.cache, context.runner)
    return labels._replace(examples=examples)
