"""Compares two ledgers, to report what an import added, changed and removed."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from alround.core.label_imports import ImportChanges
from alround.core.labels import LabelledRegion
from alround.core.log import TileAssignment
from alround.geometry.polygons import encode_shapes
from alround.geometry.windows import Window
from alround.labels.ledger import Ledger


class WindowChange(NamedTuple):
    scene: str
    window: Window
    before: LabelledRegion | None
    after: LabelledRegion | None
    before_count: int  # boxes
    after_count: int
    same_count: int

    @property
    def removed_count(self) -> int:
        return max(0, self.before_count - self.after_count)


def compare_ledgers(before: Ledger, after: Ledger) -> list[WindowChange]:
    """Return a change for each labelled window that is new, gone, or has other boxes."""
    changes: list[WindowChange] = []
    for scene in sorted({*before.list_scenes(), *after.list_scenes()}):
        changes += _iter_scene_changes(scene, before, after)
    return changes


def summarise_changes(
    changes: Sequence[WindowChange], evaluation_assignments: Collection[TileAssignment]
) -> ImportChanges:
    evaluation_windows: dict[str, list[Window]] = {}
    for assignment in evaluation_assignments:
        evaluation_windows.setdefault(assignment.scene, []).append(assignment.view.window)
    summary = ImportChanges()
    for change in changes:
        summary.tiles_added += change.before is None
        summary.tiles_removed += change.after is None
        summary.tiles_changed += change.before is not None and change.after is not None
        summary.boxes_added += max(0, change.after_count - change.before_count)
        summary.boxes_changed += min(change.before_count, change.after_count) - change.same_count
        summary.boxes_removed += change.removed_count
        summary.corrects_holdout |= change.before is not None and any(
            map(change.window.contains, evaluation_windows.get(change.scene, ()))
        )
    return summary


def _iter_scene_changes(scene: str, before: Ledger, after: Ledger) -> Iterator[WindowChange]:
    before_windows = [region.window for region in before.iter_regions(scene)]
    after_windows = [region.window for region in after.iter_regions(scene)]
    # A window that a larger one has superseded is compared itself, and is not counted again there.
    superseded_windows = set(before_windows).difference(after_windows)
    for window in dict.fromkeys(before_windows + after_windows):
        old, new = before.find_region(scene, window), after.find_region(scene, window)
        if old is new:
            continue
        if old is None and new:
            inner_windows = filter(window.contains, superseded_windows)
            new_mask = np.ones(len(new.xyxy), bool)
            for inner_window in inner_windows:
                new_mask[new.instances.crop(inner_window.xyxy)[1]] = False
            yield WindowChange(scene, window, None, new, 0, int(new_mask.sum()), 0)
            continue
        old_boxes, new_boxes = _count_boxes(old, window, after), _count_boxes(new, window, after)
        if old_boxes != new_boxes or new is None:
            counts = old_boxes.total(), new_boxes.total(), (old_boxes & new_boxes).total()
            yield WindowChange(scene, window, old, new, *counts)


def _count_boxes(
    region: LabelledRegion | None, window: Window, ledger: Ledger
) -> Counter[tuple[object, ...]]:
    if region is None:
        return Counter()
    region = region.crop(window)
    keys = map(ledger.get_class_key, region.classes)
    shapes = encode_shapes(region.shapes) or [None] * len(region.xyxy)
    return Counter(zip(keys, shapes, *region.xyxy.round(2).T.tolist(), strict=True))
