"""What each stored import changed, and the holdout version that follows from that."""

from collections.abc import Collection

import numpy as np

from alround.core.label_imports import FORMAT_1, ImportChanges, LabelImport
from alround.core.labels import LabelledRegion
from alround.core.log import LogEntry, get_assignments
from alround.labels.changes import compare_ledgers, summarise_changes
from alround.labels.classes import ClassNames
from alround.labels.ledger import Ledger


def list_import_changes(
    imports: list[LabelImport], stored_log: list[LogEntry], scenes: Collection[str] | None = None
) -> list[ImportChanges]:
    """Return each import's changes. Format 1 stored none, so those are replayed on `scenes`."""
    evaluation_assignments = get_assignments(stored_log, "evaluation")
    changes, regions = [], []
    ledger = Ledger([], ClassNames([]))
    for label_import in imports:
        if label_import.header.changes:
            changes.append(label_import.header.changes)
            continue
        regions += _list_format_1_regions(label_import, scenes)
        previous, ledger = ledger, Ledger(regions, ClassNames([]))
        changes.append(summarise_changes(compare_ledgers(previous, ledger), evaluation_assignments))
    return changes


def compute_holdout_version(
    imports: list[LabelImport], withdrawn_indices: Collection[int], stored_log: list[LogEntry]
) -> str:
    """Return "v1", plus one for each correction of the holdout, and for each withdrawal of one."""
    scenes = {assignment.scene for assignment in get_assignments(stored_log, "evaluation")}
    correction_count = sum(
        1 + (index in withdrawn_indices)
        for index, changes in enumerate(list_import_changes(imports, stored_log, scenes))
        if changes.corrects_holdout
    )
    return f"v{correction_count + 1}"


def _list_format_1_regions(
    label_import: LabelImport, scenes: Collection[str] | None
) -> list[LabelledRegion]:
    return [
        LabelledRegion(
            image.name,
            window,
            image.xyxy,
            image.classes,
            np.array(image.crowds, bool),
            skipped=image.skipped,
            second_opinion=image.second_opinion,
            annotation=image.annotation,
            updated=image.updated,
            definitive=image.definitive,
        )
        for file in label_import.files
        if file.format == FORMAT_1
        for image in file.images
        if scenes is None or image.name in scenes
        for window in image.windows or ()
    ]
