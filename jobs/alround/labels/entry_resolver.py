"""Converts one stored entry to regions, given the current spec and catalogue."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

import numpy as np
import shapely

from alround.core.catalogue import Catalogue
from alround.core.label_imports import FORMAT_1, LabelledImage, SourceSettings
from alround.core.labels import LabelledRegion
from alround.core.log import LogEntry
from alround.core.scene_registry import FORMAT_1_OWNER, SceneMap
from alround.core.tile_grid import TileGrid
from alround.errors import format_truncated_list
from alround.geometry.instances import Instances
from alround.geometry.windows import Window, iter_window_instances
from alround.hashing import hash_values
from alround.labels.classes import ClassNames
from alround.labels.edited_prelabels import AssignedRounds, is_tile_list, match_edited_prelabels
from alround.labels.formats.readers import get_format
from alround.labels.history import Entry, ImportHistory, get_file_owner
from alround.labels.matching import EntryMatcher, ImageError, convert_to_scene
from alround.labels.name_resolver import ImageMatch
from alround.labels.review import Evidence, PrelabelReader, ReviewChecker
from alround.labels.vector_matching import match_vector_file
from alround_specs.fields import normalise_class_name

# The scenes' current names, by owner and by the name that the owner uses.
Bindings = Mapping[tuple[str, str], str]


class ResolutionContext(NamedTuple):
    """Everything besides the imports that the ledger depends on."""

    catalogue: Catalogue | None  # None suffices for labels that name assigned tiles
    scene_map: SceneMap
    log: list[LogEntry]  # with current scene names
    read_prelabels: PrelabelReader  # with current scene names
    class_names: ClassNames
    build_grid: Callable[[], TileGrid]  # the catalogue's tiles, and those of absent scenes


@dataclass
class ResolvedEntry:
    regions: list[tuple[LabelledRegion, Evidence]] = field(default_factory=list)
    windows: list[tuple[str, Window]] = field(default_factory=list)  # all that the entry mentions
    bindings: dict[tuple[str, str], str] = field(default_factory=dict)  # new ones
    image_errors: list[ImageError] = field(default_factory=list)
    file_error: str = ""
    notes: list[str] = field(default_factory=list)


class EntryResolver:
    def __init__(self, context: ResolutionContext, history: ImportHistory) -> None:
        self._context = context
        self._get_grid = cache(context.build_grid)
        self._matcher = EntryMatcher(
            context.catalogue, context.scene_map, context.log, history, self._get_grid
        )
        self._checker = ReviewChecker(context.log, context.read_prelabels, context.class_names)
        self._classes_by_round = {entry.round: entry.classes for entry in context.log}
        self._polygon_rounds = {entry.round for entry in context.log if entry.geometry == "polygon"}
        self._classes_by_window = {
            (assignment.scene, assignment.view.window): entry.classes
            for entry in reversed(context.log)
            for assignment in entry.picks
        }
        self._format_1_classes = {
            name
            for entry in history.iter_entries()
            if entry.file.format == FORMAT_1
            for image in entry.images
            for name in image.classes
        }

    def resolve_entry(self, entry: Entry, settings: SourceSettings) -> ResolvedEntry:
        """Return the entry's regions, or why it has none. Never raises for the entry's content."""
        resolved = ResolvedEntry()
        try:
            if entry.file.format == FORMAT_1:
                self._resolve_format_1(entry, settings, resolved)
            elif entry.file.features:
                self._resolve_vectors(entry, settings, resolved)
            else:
                self._resolve_images(entry, settings, resolved)
        except ImageError as error:
            return ResolvedEntry(image_errors=[error])
        except ValueError as error:
            return ResolvedEntry(file_error=str(error))
        return resolved

    def _resolve_images(
        self, entry: Entry, settings: SourceSettings, resolved: ResolvedEntry
    ) -> None:
        match, owner = self._matcher.match_entry(entry), get_file_owner(entry.file)
        if not (match.assignment or self._context.scene_map.get_current_name(owner, entry.key)):
            resolved.bindings[owner, entry.key] = match.scene
        label_format = get_format(entry.file.format)
        origin_px = settings.voc_origin if label_format.uses_voc_origin else 0
        is_polygon_task = match.assignment and match.assignment.round in self._polygon_rounds
        for image in entry.images:
            view, instances = convert_to_scene(image, _shift_origin(image, origin_px), match.view)
            windows = image.windows or [view.window]
            resolved.windows += [(match.scene, window) for window in windows]
            if image.is_unannotated:
                continue
            classes = _get_class_names(entry, image, settings)
            offered = self._classes_by_round[match.assignment.round] if match.assignment else []
            searched = _get_searched_classes(entry, image, classes, settings, offered)
            for region in _iter_regions(entry, image, match, windows, instances, classes, searched):
                region.has_supplementary_outlines = (
                    label_format.always_has_box and not is_polygon_task
                )
                evidence = self._checker.find_evidence(region, image, origin_px)
                resolved.regions.append(
                    (region, Evidence.REVIEWED if settings.finished else evidence)
                )

    def _resolve_vectors(
        self, entry: Entry, settings: SourceSettings, resolved: ResolvedEntry
    ) -> None:
        file, scene_map = entry.file, self._context.scene_map
        assert file.features
        if not file.area or (settings.finished and is_tile_list(file.area, self._context.log)):
            self._resolve_edited_prelabels(entry, settings, resolved)
            return
        # Neither an edit nor a copy of the file moves its labels to other imagery.
        owners = [hash_values(file.digest), hash_values(file.source, file.path)]
        bound_names = scene_map.get_bound_names(owners[0]) | scene_map.get_bound_names(owners[1])
        grid = self._get_grid()
        if not bound_names and self._context.catalogue:  # a new file is of the present imagery
            grid = self._context.catalogue.grid
        result = match_vector_file(file.features, file.area, grid, settings, bound_names)
        original_names = {current: original for original, current in bound_names.items()}
        file_classes = {name for image in result.images for name in image.classes}
        for image in result.images:
            name, windows = original_names.get(image.name, image.name), image.windows or []
            for owner in owners:
                if not scene_map.get_current_name(owner, name):
                    resolved.bindings[owner, name] = image.name
            searched = _get_searched_classes(entry, image, list(file_classes), settings, [])
            match = ImageMatch(image.name, None)
            regions = _iter_regions(
                entry, image, match, windows, image.instances, image.classes, searched
            )
            resolved.regions += [(region, Evidence.REVIEWED) for region in regions]
            resolved.windows += [(image.name, window) for window in windows]
        if result.unused_shape_count:
            resolved.notes.append(
                f"{result.unused_shape_count:,} shape(s) are not used, because they are on no tile "
                "that is entirely inside the labelled area"
            )
        if result.skipped_scenes:
            resolved.notes.append(
                f"the labels are not applied to {format_truncated_list(result.skipped_scenes)}, "
                "because they were drawn on other imagery"
            )

    def _resolve_edited_prelabels(
        self, entry: Entry, settings: SourceSettings, resolved: ResolvedEntry
    ) -> None:
        file, context = entry.file, self._context
        assert file.features
        rounds = AssignedRounds(
            context.log, context.read_prelabels, context.scene_map, self._get_grid()
        )
        tiles, resolved.notes = match_edited_prelabels(
            file.features, file.area, settings, rounds, entry.import_index
        )
        for assignment, image in tiles:
            offered, windows = self._classes_by_round[assignment.round], [assignment.view.window]
            searched = _get_searched_classes(entry, image, image.classes, settings, offered)
            match = ImageMatch(assignment.scene, assignment.view, assignment)
            regions = _iter_regions(
                entry, image, match, windows, image.instances, image.classes, searched
            )
            resolved.regions += [(region, Evidence.REVIEWED) for region in regions]
            resolved.windows.append((assignment.scene, assignment.view.window))

    def _resolve_format_1(
        self, entry: Entry, settings: SourceSettings, resolved: ResolvedEntry
    ) -> None:
        for image in entry.images:
            scene = self._context.scene_map.get_current_name(FORMAT_1_OWNER, image.name)
            if scene is None:
                scene = resolved.bindings[FORMAT_1_OWNER, image.name] = image.name
            windows = image.windows or []
            offered = self._classes_by_window.get((scene, windows[0]))
            offered = offered or self._get_format_1_classes(entry.import_index)
            searched = _get_searched_classes(entry, image, image.classes, settings, offered)
            match = ImageMatch(scene, None)
            regions = _iter_regions(
                entry, image, match, windows, image.instances, image.classes, searched
            )
            resolved.regions += [(region, Evidence.REVIEWED) for region in regions]

    def _get_format_1_classes(self, import_index: int) -> list[str]:
        """Format 1 stored no classes with an import. The first round that used it has them."""
        for entry in self._context.log:
            if entry.counts["readings"] > import_index and entry.classes:
                return entry.classes
        return sorted(self._format_1_classes)


def _shift_origin(image: LabelledImage, origin_px: int) -> Instances:
    """Only upright boxes count pixels. A rotated box or a polygon has coordinates."""
    instances = image.instances
    if not origin_px:
        return instances
    upright_mask = shapely.is_missing(instances.get_shapes())[:, None]
    return instances._replace(xyxy=instances.xyxy - upright_mask * [origin_px, origin_px, 0, 0])


def _get_class_names(entry: Entry, image: LabelledImage, settings: SourceSettings) -> list[str]:
    if not get_format(entry.file.format).has_class_indices:
        return image.classes
    names = entry.file.classes or settings.spec_classes or settings.classes
    index_by_text = {text: int(text) for text in set(image.classes)}
    if (max_index := max(index_by_text.values(), default=-1)) >= len(names):
        raise ValueError(
            f"it has class {max_index}, and there are {len(names)} class names. "
            "Put a classes.txt or data.yaml beside the labels"
        )
    classes = [names[index_by_text[text]] for text in image.classes]
    if settings.classes and not entry.file.classes:
        listed_keys = set(map(normalise_class_name, settings.classes))
        if others := [
            name for name in set(classes) if normalise_class_name(name) not in listed_keys
        ]:
            raise ValueError(
                f"by the order of spec.classes it has boxes of '{min(others)}', which its source's "
                "`classes` omits. Put a classes.txt or data.yaml beside the labels"
            )
    return classes


def _get_searched_classes(
    entry: Entry,
    image: LabelledImage,
    box_classes: list[str],
    settings: SourceSettings,
    offered_classes: list[str],
) -> frozenset[str]:
    """Return the classes that `image` is complete for, by the most specific evidence."""
    if settings.classes:
        return frozenset(settings.classes)
    declared_classes, default_classes = entry.file.classes, entry.default_classes
    if get_format(entry.file.format).has_class_indices:
        # By position, so that a corrected name stays searched for.
        declared_classes = _exclude_added_names(declared_classes, default_classes)
        default_classes = list(settings.spec_classes[: len(default_classes)])
    classes = offered_classes or declared_classes or default_classes
    return frozenset([*classes, *box_classes]).difference(image.unsearched)


def _exclude_added_names(names: list[str], first_names: list[str]) -> list[str]:
    """One file has the YOLO names of all images, including those labelled before it had grown."""
    if not first_names or names == first_names:
        return names
    corrected_names = [
        new for old, new in zip(first_names, names, strict=False) if old not in names
    ]
    return [name for name in names if name in first_names] + corrected_names


def _iter_regions(
    entry: Entry,
    image: LabelledImage,
    match: ImageMatch,
    windows: list[Window],
    scene_instances: Instances,
    classes: list[str],
    searched: frozenset[str],
) -> Iterator[LabelledRegion]:
    role = match.assignment.role if match.assignment else None
    crowd_mask = np.array(image.crowds, bool)
    for window, indices, instances in iter_window_instances(scene_instances, windows):
        yield LabelledRegion(
            scene=match.scene,
            window=window,
            xyxy=instances.xyxy,
            shapes=instances.shapes,
            classes=classes if len(indices) == len(classes) else [classes[i] for i in indices],
            crowds=crowd_mask[indices],
            searched=searched,
            unread=tuple(image.unread),
            skipped=image.skipped,
            second_opinion=image.second_opinion or role == "review",
            relabel_id=match.assignment.tile_id if match.assignment and role == "relabel" else "",
            annotation=image.annotation,
            updated=image.updated,
            definitive=image.definitive,
            seconds=image.seconds,
            source=entry.file.source,
            file=entry.file.path,
            import_index=entry.import_index,
        )
