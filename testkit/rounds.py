"""Runs rounds up to their commit, for tests and benchmarks of selection at scale."""

from alround.workflows.examples import locate_examples, precompute_examples
from alround.workflows.project_state import (
    create_tile_set,
    run_archive_precompute,
    update_project_state,
)
from alround.workflows.round import commit_batch


def run_until_commit(context):
    """Run a round without publishing it. Return its log entry and its tiles."""
    log, catalogue, labels = update_project_state(context, context.project.read_log())
    tiles = create_tile_set(context, catalogue, log)
    labels = locate_examples(context, tiles, labels, log)
    models = context.pin_models()
    if not context.spec.selection.metadata_only:
        tiles = run_archive_precompute(context, tiles, models, context.work_directory)
    labels = precompute_examples(context, labels, models)
    return commit_batch(context, tiles, models, labels)


def list_selected_numbers(entry, grid):
    """Return the tile number of each of the entry's training tiles, in order."""
    return [
        int(grid.find_within(assignment.scene, assignment.view.window)[0])
        for assignment in entry.picks
        if assignment.role == "train"
    ]
