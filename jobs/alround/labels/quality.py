"""Statistics of returned labels: tile states, pre-label edits and annotator agreement."""

import statistics
from collections import Counter, defaultdict

import numpy as np

from alround.core.label_statistics import Agreement, RoundStatistics
from alround.core.labels import LabelledRegion
from alround.core.log import LogEntry, TileAssignment, get_assignments
from alround.geometry.boxes import match_pairs
from alround.geometry.instances import compute_iou
from alround.labels.ledger import Ledger
from alround.labels.review import PrelabelReader
from alround_specs.fields import PLACEHOLDER_CLASS, normalise_class_name

SAME_OBJECT_IOU, UNCHANGED_IOU = 0.5, 0.95
# Above this fraction of unchanged pre-labels, annotators are probably not checking them.
SUSPICIOUS_ACCEPTANCE = 0.9
MIN_PRELABELS_FOR_SUSPICION = 20


def summarise_rounds(
    ledger: Ledger, log: list[LogEntry], read_prelabels: PrelabelReader
) -> list[RoundStatistics]:
    """Return each round's tile states, pre-label edit counts and median annotation time."""
    assignments_by_round = defaultdict(list)
    for assignment in get_assignments(log):
        assignments_by_round[assignment.round].append(assignment)
    return [
        _summarise_round(entry, assignments_by_round[entry.round], ledger, read_prelabels)
        for entry in log
    ]


def measure_agreement(ledger: Ledger, log: list[LogEntry]) -> Agreement:
    """Return the agreement between the current labels and second opinions of the same tiles."""
    tile_count = box_count = matched_count = same_class_count = 0
    for (scene, window), second_opinion in ledger.second_opinions.items():
        if region := ledger.find_region(scene, window):
            first, _ = ledger.get_boxes(region).crop(window.xyxy)
            second, _ = ledger.get_boxes(second_opinion).crop(window.xyxy)
            ious = compute_iou(first, second, SAME_OBJECT_IOU)
            rows, columns = match_pairs(ious, SAME_OBJECT_IOU)
            tile_count += 1
            box_count += len(first.xyxy) + len(second.xyxy)
            matched_count += 2 * len(rows)
            same_class_count += 2 * int((first.classes[rows] == second.classes[columns]).sum())

    def compute_fraction(count: int) -> float | None:
        if not tile_count:
            return None
        return round(count / box_count, 3) if box_count else 1.0

    return Agreement(
        tiles=tile_count,
        pending=sum(
            (assignment.scene, assignment.view.window) not in ledger.second_opinions
            for assignment in get_assignments(log, "review")
        ),
        on_objects=compute_fraction(matched_count),
        on_objects_and_classes=compute_fraction(same_class_count),
    )


def _summarise_round(
    entry: LogEntry,
    assignments: list[TileAssignment],
    ledger: Ledger,
    read_prelabels: PrelabelReader,
) -> RoundStatistics:
    returned_regions = {}
    for assignment in assignments:
        region_key = assignment.scene, assignment.view.window
        if (region := ledger.find_region(*region_key)) and not ledger.is_held(region):
            returned_regions[region_key] = region
    prelabels = read_prelabels(entry.round) if returned_regions else {}
    edit_counts = Counter(accepted=0, edited=0, deleted=0, added=0)
    for region_key, region in returned_regions.items():
        if region_key in prelabels:
            edit_counts.update(_count_edits(prelabels[region_key], region, ledger))
    prelabel_count = edit_counts.total() - edit_counts["added"]
    seconds = [region.seconds for region in returned_regions.values() if region.seconds]
    committed_count = sum(assignment.role in ("train", "evaluation") for assignment in entry.picks)
    return RoundStatistics(
        round=entry.round,
        handed_out=len(assignments),
        **ledger.count_states(assignments),
        released=committed_count - len(assignments),
        prelabels=dict(edit_counts),
        suspicious=prelabel_count >= MIN_PRELABELS_FOR_SUSPICION
        and edit_counts["accepted"] > SUSPICIOUS_ACCEPTANCE * prelabel_count,
        seconds_a_tile=round(statistics.median(seconds), 1) if seconds else None,
    )


def _count_edits(
    prelabels: LabelledRegion, labels: LabelledRegion, ledger: Ledger
) -> dict[str, int]:
    """Assigning a class to an unclassified pre-label counts as accepting it."""
    bounds = prelabels.window.xyxy
    returned, _ = ledger.get_boxes(labels).crop(bounds)
    iou = compute_iou(prelabels.instances.clip(bounds), returned, SAME_OBJECT_IOU)
    rows, columns = match_pairs(iou, SAME_OBJECT_IOU)
    class_keys = np.array([*map(normalise_class_name, ledger.classes), ""])  # -1 is unlisted
    label_classes = class_keys[returned.classes[columns]]
    prelabel_classes = np.array([normalise_class_name(prelabels.classes[row]) for row in rows], str)
    same_class_mask = (prelabel_classes == label_classes) | (prelabel_classes == PLACEHOLDER_CLASS)
    accepted_mask = (iou[rows, columns] >= UNCHANGED_IOU) & same_class_mask
    return {
        "accepted": int(accepted_mask.sum()),
        "edited": int((~accepted_mask).sum()),
        "deleted": len(prelabels.xyxy) - len(rows),
        "added": len(returned.xyxy) - len(rows),
    }
