"""Notes for the user on labels that are stored, but that do not train or do so only in part."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from alround.core.log import get_assignments
from alround.core.scene_registry import SceneMap
from alround.errors import format_truncated_list
from alround.labels.importer import ImportResult
from alround.labels.ledger import Ledger
from alround.labels.validation import describe_errors


def describe_replaced_scenes(scene_map: SceneMap) -> list[str]:
    """Return a note on the names that now belong to other pixels than the project labelled."""
    if not (names := scene_map.replaced_names | scene_map.replaced_format_1_names):
        return []
    return [
        f"{len(names):,} scene(s) are different images from those that this project labelled or "
        f"assigned under the same names: {format_truncated_list(sorted(names))}. The earlier "
        "labels stay with the earlier images."
    ]


def iter_label_notes(result: ImportResult) -> Iterator[str]:
    """Yield the notes that hold on every run, and not only on the one that imports."""
    yield from describe_replaced_scenes(result.context.scene_map)
    entries, ledger = result.resolution.entries, result.resolution.ledger
    for message in describe_errors(entries):
        yield f"Some stored labels are not used: {message}."
    for entry, resolved in entries.items():
        yield from (f"In {entry.file.path}, {note}." for note in resolved.notes)
    pending_paths = dict.fromkeys(
        region.file
        for region in result.resolution.unreviewed
        if not ledger.find_region(region.scene, region.window) or region.relabel_id
    )
    if pending_paths:
        yield (
            f"Images in {format_truncated_list(pending_paths)} that are empty or have only "
            "unchanged pre-labels, and are not marked as reviewed, stay pending. If they are "
            "finished, set `finished: true` on that source."
        )
    yield from _iter_held_notes(result)
    if ledger.unlisted_classes:
        names = format_truncated_list(ledger.unlisted_classes)
        yield f"Labels of {names} are stored, but spec.classes omits them."
    yield from _iter_unsearched_notes(ledger)


def _iter_held_notes(result: ImportResult) -> Iterator[str]:
    ledger = result.resolution.ledger
    tile_ids = {
        (assignment.scene, assignment.view.window): assignment.tile_id
        for assignment in get_assignments(result.context.log)
    }
    names_by_content = defaultdict(list)
    for region in filter(ledger.is_held, ledger.iter_regions()):
        name = tile_ids.get((region.scene, region.window), region.scene)
        names_by_content[format_truncated_list(sorted(set(region.unread)))].append(name)
    for content, names in list(names_by_content.items())[:5]:
        cause = "Each has a box with no class. Classify or delete those boxes"
        if content:
            cause = f"Each has content that gives no box: {content}. Redraw or delete that"
        yield (
            f"{len(names):,} image(s) are held, and are not used for training: "
            f"{format_truncated_list(names)}. {cause}, and import the labels again."
        )


def _iter_unsearched_notes(ledger: Ledger) -> Iterator[str]:
    regions = [region for region in ledger.iter_regions() if not ledger.is_held(region)]
    examples = {region.searched: region for region in regions}
    counts: Counter[str] = Counter()
    for searched, region_count in Counter(region.searched for region in regions).items():
        searched_mask = ledger.get_searched_mask(examples[searched])
        for name, is_searched in zip(ledger.classes, searched_mask, strict=True):
            counts[name] += 0 if is_searched else region_count
    if classes := format_truncated_list(f"{name} ({count:,})" for name, count in (+counts).items()):
        yield (
            f"Some labelled tiles or scenes were not searched for, and are not negatives for: "
            f"{classes}. Assign them again with spec.relabel, or list the classes that a source "
            "covers in its `classes`."
        )
