"""`alround search`: the objects that most resemble the examples. It commits no round."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from pydantic import ValidationError

from alround.core.log import get_frozen_holdout
from alround.core.matches import Match
from alround.detectors.interface import TrainingData, list_example_classes
from alround.detectors.matcher import BACKGROUND_TILE_COUNT, train_matcher
from alround.errors import InputError, SpecFieldError, format_truncated_list
from alround.filesystem.location import Location
from alround.labels.classes import find_class_indices
from alround.labels.formats.coco import MODEL_MARK
from alround.selection.tile_state import StateRules, find_labelled_numbers
from alround.stages.detect.examples import describe_unused_examples
from alround.stages.search.contact_sheet import render_contact_sheet
from alround.stages.search.objects import SearchLimits, find_objects
from alround.store.matches import encode_matches
from alround.store.work_files import open_temporary_directory
from alround.workflows.context import RoundContext
from alround.workflows.detection import load_training_inputs
from alround.workflows.examples import locate_examples, precompute_examples
from alround.workflows.labels import collect_label_notes
from alround.workflows.project_state import (
    create_tile_set,
    load_project_state,
    run_archive_precompute,
)
from alround.workflows.restart import retry_on_stale_input
from alround_specs.round import ExampleSource

MAX_TOP_COUNT, MAX_MATCHES_PER_TILE = 2000, 100
# Many of an archive's tiles may be nodata or reserved, so the sample is this many times larger.
SAMPLE_FACTOR = 16


class SearchRequest(NamedTuple):
    limits: SearchLimits
    classes: Sequence[str] = ()  # by default those with examples or, without any, all
    examples: Location | None = None  # instead of `spec.examples`
    output_directory: Location | None = None


class SearchOutcome(NamedTuple):
    matches: list[Match]
    notes: list[str]


def search_archive(context: RoundContext, request: SearchRequest) -> SearchOutcome:
    """Return the best matches, and write them if asked. Computes the tiles that the cache lacks."""
    top_count, matches_per_tile = request.limits
    if not (0 < top_count <= MAX_TOP_COUNT and 0 < matches_per_tile <= MAX_MATCHES_PER_TILE):
        raise InputError(
            f"top must be from 1 to {MAX_TOP_COUNT:,} and per-tile from 1 to "
            f"{MAX_MATCHES_PER_TILE}, got {top_count} and {matches_per_tile}."
        )
    if not context.spec.embeds_archive:
        raise SpecFieldError(
            "search needs all embeddings. Omit spec.selection.metadataOnly and embedding.onDemand."
        )
    if request.examples:
        try:
            source = ExampleSource(uri=request.examples.uri)
        except ValidationError as error:
            raise InputError(f"examples: {error.errors()[0]['msg']}.") from None
        context = replace(context, spec=context.spec.model_copy(update={"examples": [source]}))
    with open_temporary_directory(context.project.work, "search") as work_directory:
        return retry_on_stale_input(lambda: _run_search(context, request, work_directory))


def _run_search(
    context: RoundContext, request: SearchRequest, work_directory: Location
) -> SearchOutcome:
    log, catalogue, labels = load_project_state(
        context, context.project.read_log(), cache_headers=True
    )
    notes, runner = collect_label_notes(context, labels), context.runner
    tiles, models = create_tile_set(context, catalogue, log), context.resolve_models()
    labels = locate_examples(context, tiles, labels, log)
    if not (labels.examples or labels.ledger.list_scenes()):
        raise SpecFieldError("has no examples and no labels to search for. Set spec.examples.")
    requested_indices = find_class_indices(request.classes, labels.ledger.classes)
    tiles = run_archive_precompute(context, tiles, models, work_directory)
    labels = precompute_examples(context, labels, models)

    labelled_numbers = find_labelled_numbers(tiles.grid, labels.ledger.iter_regions())
    sampled_numbers = tiles.grid.sample_numbers(SAMPLE_FACTOR * BACKGROUND_TILE_COUNT)
    tiles = tiles.load_tiles(np.append(labelled_numbers, sampled_numbers))
    rules = StateRules(labelled_numbers, np.arange(0), get_frozen_holdout(log))
    training_tiles, _, data = load_training_inputs(context, tiles, models, rules, labels, log)
    notes += describe_unused_examples(labels.examples, data.examples, [])
    class_indices = requested_indices or _list_default_classes(data)
    fitted = train_matcher(training_tiles, data, class_indices, runner)
    fitted_indices = fitted.matcher.classes.tolist() if fitted else []
    if lacking := [data.classes[index] for index in class_indices if index not in fitted_indices]:
        notes.append(
            "No example or label outside the holdout area has a proposal of "
            f"{format_truncated_list(lacking)}. Add some to spec.examples."
        )
    if fitted is None:
        raise SpecFieldError(" ".join(["has no object to search for.", *notes]))

    results = find_objects(fitted.matcher, tiles, rules, data, request.limits, runner)
    matches = [match for match, _ in results]
    if directory := request.output_directory:
        (directory / "matches.html").write(render_contact_sheet(results, data, notes, runner))
        (directory / "matches.parquet").write(encode_matches(matches, MODEL_MARK))
    return SearchOutcome(matches, notes)


def _list_default_classes(data: TrainingData) -> list[int]:
    labelled_classes = np.flatnonzero(data.compute_presence_mask().any(axis=0)).tolist()
    return list_example_classes(data.examples) or labelled_classes
