"""Rejects a new import that is invalid, or that is suspicious and has not been accepted."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from alround.core.labels import LabelledRegion
from alround.errors import InputError, format_truncated_list
from alround.geometry.polygons import encode_shapes
from alround.hashing import hash_values
from alround.labels.changes import WindowChange
from alround.labels.classes import ClassNames, describe_unknown_classes
from alround.labels.entry_resolver import ResolvedEntry
from alround.labels.history import Entry
from alround.labels.ledger import Ledger
from alround.labels.matching import ImageProblem

# A smaller net loss is an ordinary correction, whatever fraction it is.
MIN_SUSPICIOUS_REMOVALS = 10
MAX_REMOVED_FRACTION = 0.5
# Data sets have a few slivers and repeats. A wrong unit or a doubled file affects most boxes.
MAX_DEFECTIVE_FRACTION = 0.05


class Suspicion(NamedTuple):
    code: str  # a value for `spec.labels[].accept`, specific to this finding
    description: str
    is_blocking: bool = True


def describe_errors(entries: Mapping[Entry, ResolvedEntry]) -> list[str]:
    """Return a message for each kind of error among `entries`, with no final full stop."""
    images_by_problem: dict[ImageProblem, list[str]] = defaultdict(list)
    paths_by_error = defaultdict(list)
    for entry, resolved in entries.items():
        for error in resolved.image_errors:
            images_by_problem[error.problem].append(error.image_description)
        if resolved.file_error:
            paths_by_error[resolved.file_error].append(entry.file.path)
    return [
        *(problem.format_message(names) for problem, names in images_by_problem.items()),
        *(
            f"{format_truncated_list(paths)} cannot be used: {error}"
            for error, paths in list(paths_by_error.items())[:5]
        ),
    ]


def validate_entries(
    source_name: str, entries: Mapping[Entry, ResolvedEntry], class_names: ClassNames
) -> None:
    """Raise an `InputError` with a line for each kind of error, or for unknown classes."""
    messages = describe_errors(entries)
    box_counts: Counter[str] = Counter()
    for resolved in entries.values():
        for region, _ in resolved.regions:
            box_counts.update(region.classes)
    if unknown := {name: box_counts[name] for name in box_counts if class_names.is_unknown(name)}:
        messages.append(describe_unknown_classes(unknown))
    if messages:
        raise InputError("\n".join(f"{source_name}: {message}." for message in messages))


def validate_no_conflict(
    source_name: str, regions: Sequence[LabelledRegion], ledger: Ledger
) -> None:
    """Raise if two reviewed `regions` of one import disagree, and nothing says which is later."""
    regions_by_window: dict[object, list[LabelledRegion]] = defaultdict(list)
    for region in regions:
        if region.skipped:
            continue
        others = regions_by_window[
            region.scene, region.window, region.second_opinion, region.relabel_id
        ]
        for other in others:
            has_ids = bool(region.annotation and other.annotation)
            is_same_version = (region.annotation, region.updated) == (
                other.annotation,
                other.updated,
            )
            if (is_same_version or not has_ids) and not _is_consistent(region, other, ledger):
                paths = " and ".join(sorted({other.file, region.file}))
                raise InputError(
                    f"{source_name}: in {paths}, {region.scene} at {region.window[:2]} is labelled "
                    "twice, with conflicting labels. Remove one, or list the files separately in "
                    "spec.labels, where the last takes precedence."
                )
        others.append(region)


def find_mass_removal(changes: Sequence[WindowChange], replaced_count: int) -> Iterator[Suspicion]:
    """`replaced_count` is the number of boxes that the import replaces, changed or not."""
    losses = [change for change in changes if change.removed_count]
    removed_count = sum(change.removed_count for change in losses)
    if removed_count >= MIN_SUSPICIOUS_REMOVALS and (
        removed_count > MAX_REMOVED_FRACTION * replaced_count
    ):
        values = [(change.scene, change.window, change.removed_count) for change in losses]
        yield Suspicion(
            f"removed-{hash_values(values)[:8]}",
            f"would remove {removed_count:,} of the {replaced_count:,} boxes that it replaces, on "
            f"{len(losses):,} tile(s) or scene(s)",
        )


def find_defective_boxes(entries: Mapping[Entry, ResolvedEntry]) -> Iterator[Suspicion]:
    """Yield a suspicion for sub-pixel boxes, and one for duplicates, if there are any."""
    box_count = 0
    sub_pixel_counts: Counter[str] = Counter()
    duplicate_counts: Counter[str] = Counter()
    for resolved in entries.values():
        for region, _ in resolved.regions:
            box_count += len(region.xyxy)
            sides = region.xyxy[:, 2:] - region.xyxy[:, :2]
            sub_pixel_counts[region.scene] += int((sides < 1).any(axis=1).sum())
            if len(set(region.xyxy.sum(axis=1).tolist())) < len(region.xyxy):
                shapes = encode_shapes(region.shapes) or [None] * len(region.xyxy)
                boxes = set(zip(region.classes, map(bytes, region.xyxy), shapes, strict=True))
                duplicate_counts[region.scene] += len(region.xyxy) - len(boxes)
    for kind, counts, description in (
        ("subpixel", +sub_pixel_counts, "are under one pixel wide or high"),
        ("duplicated", +duplicate_counts, "repeat another box exactly"),
    ):
        if counts:
            yield Suspicion(
                f"{kind}-{hash_values(sorted(counts.items()))[:8]}",
                f"has {box_count:,} new boxes, of which {counts.total():,} {description}",
                is_blocking=counts.total() > MAX_DEFECTIVE_FRACTION * box_count,
            )


def require_acceptance(
    source_name: str, suspicions: Sequence[Suspicion], accepted_codes: Collection[str]
) -> list[str]:
    """Raise for a blocking suspicion whose code is not accepted. Return notes on the others."""
    blocking = [s for s in suspicions if s.is_blocking and s.code not in accepted_codes]
    if blocking:
        descriptions = "; ".join(suspicion.description for suspicion in blocking)
        codes = ", ".join(suspicion.code for suspicion in blocking)
        raise InputError(
            f"{source_name}: {descriptions}. Nothing was imported. Correct the files or, if this "
            f"is intended, add `accept: [{codes}]` to that entry of spec.labels."
        )
    return [f"{source_name} {s.description}." for s in suspicions if not s.is_blocking]


def _is_consistent(first: LabelledRegion, second: LabelledRegion, ledger: Ledger) -> bool:
    """Compare only the classes that both were searched for."""

    def keep_searched(region: LabelledRegion, other: LabelledRegion) -> LabelledRegion:
        keys = list(map(ledger.get_class_key, region.classes))
        mask = np.array([ledger.is_searched(other, key) for key in keys], bool)
        return replace(region, classes=keys).take(np.flatnonzero(mask))

    return keep_searched(first, second).has_same_boxes(keep_searched(second, first))
