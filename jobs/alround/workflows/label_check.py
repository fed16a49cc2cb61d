"""The part of a round that decides whether it must wait. It loads no model and needs no cluster."""

from alround.core.log import find_round_entry
from alround.stages.labels import require_returned_labels
from alround.workflows.context import RoundContext
from alround.workflows.labels import import_labels
from alround.workflows.preconditions import read_validated_log, require_predecessor
from alround.workflows.project_state import build_catalogue_loader


def check_labels(context: RoundContext) -> None:
    """Store the new labels, and raise `WaitingError` if `run_round` would."""
    log = read_validated_log(context)
    if find_round_entry(log, context.name):
        return
    require_predecessor(context)
    labels = import_labels(context, log, build_catalogue_loader(context, log, is_cached=True))
    require_returned_labels(context.spec, labels, labels.scene_map.rebind_log(log))
