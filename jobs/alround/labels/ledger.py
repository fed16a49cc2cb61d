"""A project's current labels, and the state that they give each tile."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from copy import copy
from dataclasses import replace
from enum import StrEnum
from functools import cached_property
from itertools import count
from operator import attrgetter
from typing import Literal, NamedTuple

import numpy as np

from alround.arrays import Array
from alround.core.labels import LabelledRegion
from alround.core.log import TileAssignment
from alround.geometry.boxes import clip_boxes, compute_areas
from alround.geometry.instances import Instances
from alround.geometry.polygons import Geometry, infer_geometry
from alround.geometry.windows import TileView, Window
from alround.labels.classes import ClassNames, build_class_index
from alround_specs.fields import PLACEHOLDER_CLASS, normalise_class_name

# An object with less than this fraction inside a tile is neither a positive nor background.
MIN_VISIBLE_FRACTION = 0.4
MAX_GEOMETRY_SAMPLES = 20_000


class LabelState(StrEnum):
    PENDING = "pending"
    LABELLED = "labelled"
    EMPTY = "confirmed_empty"
    SKIPPED = "skipped"
    HELD = "held"  # its labels include an unclassified box, or content that was not understood


class _IndexedRegion(NamedTuple):
    history_index: int
    region: LabelledRegion


# Grouped by (width, height), because only a larger window can contain another.
_RegionsBySize = dict[tuple[int, int], dict[Window, _IndexedRegion]]
_get_history_index = attrgetter("history_index")


class Ledger:
    """The regions of `history`, lowest precedence first, that are not superseded."""

    def __init__(
        self,
        history: Iterable[LabelledRegion],
        names: ClassNames,
        is_ordered: Callable[[LabelledRegion, LabelledRegion], bool] = lambda earlier, later: False,
    ) -> None:
        """Where `is_ordered`, order takes precedence over two annotations' timestamps."""
        self._names = names
        self._is_ordered = is_ordered
        self._key_by_name: dict[str, str] = {}
        self._keys_by_searched: dict[frozenset[str], frozenset[str]] = {}
        self._regions_by_scene: dict[str, _RegionsBySize] = {}
        self._skip_import_indices: dict[tuple[str, Window], int] = {}
        self.second_opinions: dict[tuple[str, Window], LabelledRegion] = {}
        self.returned_relabel_ids: set[str] = set()
        self._history_indices = count()
        for region in history:
            self._add_region(region)
        self._index_classes()

    def _index_classes(self, added_names: Collection[str] = ()) -> None:
        names, current_names = self._names, _collect_class_names(self.iter_regions())
        spelling_by_key = {
            normalise_class_name(name): name
            for name in sorted(map(names.resolve_alias, [*current_names, *added_names]))
        }
        spelling_by_key.pop(PLACEHOLDER_CLASS, None)
        self.classes = names.listed or [spelling_by_key[key] for key in sorted(spelling_by_key)]
        class_index = build_class_index(self.classes)
        # Classes that have labels and are not in `classes`.
        self.unlisted_classes = [
            name for key, name in spelling_by_key.items() if key not in class_index
        ]

        all_names = current_names | _collect_class_names(self.second_opinions.values())
        key_by_name = {name: self.get_class_key(name) for name in all_names}
        self._class_keys = list(class_index)
        self._index_by_name = {name: class_index.get(key, -1) for name, key in key_by_name.items()}
        self._placeholder_names = {
            name for name, key in key_by_name.items() if key == PLACEHOLDER_CLASS
        }

    def resolve_geometry(self, setting: Geometry | Literal["auto"]) -> Geometry:
        """Return the geometry that a value of `spec.geometry` stands for."""
        return (self.geometry or "box") if setting == "auto" else setting

    @cached_property
    def geometry(self) -> Geometry | None:
        """The geometry in which the labels were drawn, or None if there is no label."""
        regions = [region for scene in self.list_scenes() for region in self.iter_regions(scene)]
        shapes = Instances.concatenate([region.instances for region in regions]).get_shapes()
        stride = 1 + len(shapes) // MAX_GEOMETRY_SAMPLES
        if not len(shapes):
            return None
        supplementary_mask = np.repeat(
            [region.has_supplementary_outlines for region in regions],
            [len(region.xyxy) for region in regions],
        )
        return infer_geometry(shapes[::stride], supplementary_mask[::stride])

    def with_classes(self, classes: Sequence[str]) -> "Ledger":
        """Return the current labels in a ledger that lists `classes`."""
        return Ledger(self.iter_regions(), self._names.with_classes(classes))

    def with_added_classes(self, names: Collection[str]) -> "Ledger":
        """Return a copy that, unless classes are listed, also has the classes `names`."""
        ledger = copy(self)
        ledger._index_classes(names)
        return ledger

    def list_scenes(self) -> list[str]:
        """Return the sorted names of the scenes that have labels."""
        return sorted(self._regions_by_scene)

    def iter_regions(self, scene: str | None = None) -> Iterator[LabelledRegion]:
        """Yield the current regions of `scene` or of all scenes, oldest first in each scene."""
        for scene_name in self._regions_by_scene if scene is None else [scene]:
            size_groups = self._regions_by_scene.get(scene_name, {}).values()
            entries = [entry for size_group in size_groups for entry in size_group.values()]
            for entry in sorted(entries, key=_get_history_index):
                yield entry.region

    def find_region(self, scene: str, window: Window) -> LabelledRegion | None:
        """Return the newest region that contains all of `window`, if there is one."""
        containing_entries = []
        for (width, height), size_group in self._regions_by_scene.get(scene, {}).items():
            if width == window.width and height == window.height:
                if window in size_group:
                    containing_entries.append(size_group[window])
            elif width >= window.width and height >= window.height:
                containing_entries += [
                    entry for larger, entry in size_group.items() if larger.contains(window)
                ]
        if not containing_entries:
            return None
        return max(containing_entries, key=_get_history_index).region

    def is_held(self, region: LabelledRegion) -> bool:
        """Return whether `region` has an unclassified box, or content that was not understood."""
        return bool(region.unread) or not self._placeholder_names.isdisjoint(region.classes)

    def get_class_key(self, name: str) -> str:
        """Return the normalised name of the class that `name` spells, or is an alias of."""
        if name not in self._key_by_name:
            self._key_by_name[name] = normalise_class_name(self._names.resolve_alias(name))
        return self._key_by_name[name]

    def is_searched(self, region: LabelledRegion, class_key: str) -> bool:
        """Return whether `region` has every object of a class, and so is a negative elsewhere."""
        return region.searched is None or class_key in self._get_searched_keys(region.searched)

    def get_searched_mask(self, region: LabelledRegion) -> Array:
        """Return `is_searched` for each of `classes`."""
        return np.array([self.is_searched(region, key) for key in self._class_keys], bool)

    def get_state(self, assignment: TileAssignment) -> LabelState:
        """Return the state of an assigned tile."""
        window = assignment.view.window
        region = self.find_region(assignment.scene, window)
        if region is None:
            # A skip from before the tile's latest assignment was cleared when it was released.
            skip_import_index = self._skip_import_indices.get((assignment.scene, window), -1)
            is_skipped = skip_import_index >= assignment.readings
            return LabelState.SKIPPED if is_skipped else LabelState.PENDING
        if self.is_held(region):
            return LabelState.HELD
        has_boxes = compute_areas(region.instances.clip(window.xyxy).xyxy).any()
        return LabelState.LABELLED if has_boxes else LabelState.EMPTY

    def count_states(self, assignments: Iterable[TileAssignment]) -> dict[str, int]:
        """Return the tile count of every `LabelState` value, zeros included."""
        counts = Counter(map(self.get_state, assignments))
        return {state.value: counts[state] for state in LabelState}

    def get_boxes(self, region: LabelledRegion) -> Instances:
        """Return the region's boxes in scene pixels. A class not in `classes` has index -1."""
        class_indices = np.array([self._index_by_name[name] for name in region.classes], int)
        return Instances(region.xyxy, np.ones(len(class_indices)), class_indices, region.shapes)

    def get_training_boxes(
        self, region: LabelledRegion, view: TileView, geometry: Geometry = "box"
    ) -> tuple[Instances, Array]:
        """Return the objects in `view` and the (N, 4) boxes to ignore, in the view's pixels."""
        near_indices = np.flatnonzero(compute_areas(clip_boxes(region.xyxy, view.window.xyxy)))
        region = region.take(near_indices)
        whole = self.get_boxes(region).reduce_to(geometry).transform(view.from_scene)
        visible = whole.clip(view.xyxy)
        visible_areas = visible.compute_areas()
        present_mask = (visible_areas > 0) & (whole.classes >= 0)
        visible_mask = visible_areas >= MIN_VISIBLE_FRACTION * whole.compute_areas()
        trainable_mask = visible_mask & ~region.crowds
        objects = visible.take(present_mask & trainable_mask)
        return objects, visible.xyxy[present_mask & ~trainable_mask]

    def _add_region(self, region: LabelledRegion) -> None:
        region_key = region.scene, region.window
        if region.relabel_id:
            self.returned_relabel_ids.add(region.relabel_id)
        if region.skipped:  # a skip never removes labels
            if not region.second_opinion:
                self._skip_import_indices[region_key] = region.import_index
            return
        if region.second_opinion:
            self.second_opinions[region_key] = region
            return
        previous = self.find_region(*region_key)
        if previous and not self._resolve_precedence(region, previous):
            return
        contained_regions = self._remove_contained_regions(region)
        self._insert_region(self._inherit_labels(region, previous) if previous else region)
        for contained in contained_regions:
            cropped = region.crop(contained.window)
            if (merged := self._inherit_labels(cropped, contained)) is not cropped:
                self._insert_region(merged)

    def _insert_region(self, region: LabelledRegion) -> None:
        regions_by_size = self._regions_by_scene.setdefault(region.scene, defaultdict(dict))
        size = region.window.width, region.window.height
        regions_by_size[size][region.window] = _IndexedRegion(next(self._history_indices), region)

    def _resolve_precedence(self, region: LabelledRegion, previous: LabelledRegion) -> bool:
        """Return whether `region` supersedes `previous`, and record any second opinion."""
        is_same_task = (previous.window, previous.relabel_id) == (region.window, region.relabel_id)
        if not (is_same_task and previous.annotation and region.annotation):
            return True
        is_later = region.updated >= previous.updated or self._is_ordered(previous, region)
        if previous.annotation == region.annotation:
            return is_later
        supersedes = is_later if region.definitive == previous.definitive else region.definitive
        self.second_opinions[region.scene, region.window] = previous if supersedes else region
        return supersedes

    def _remove_contained_regions(self, region: LabelledRegion) -> list[LabelledRegion]:
        removed_regions = []
        size = region.window.width, region.window.height
        for (width, height), size_group in self._regions_by_scene.get(region.scene, {}).items():
            if (width, height) != size and width <= region.window.width:
                for window in list(filter(region.window.contains, size_group)):
                    removed_regions.append(size_group.pop(window).region)
        return removed_regions

    def _inherit_labels(self, region: LabelledRegion, previous: LabelledRegion) -> LabelledRegion:
        """Return `region` with `previous`'s labels of the classes that only that one covers."""
        if region.searched is None or previous.searched is None:
            return region
        new_keys = self._get_searched_keys(region.searched)
        inherited_keys = self._get_searched_keys(previous.searched) - new_keys
        inherited_keys -= {PLACEHOLDER_CLASS, *map(self.get_class_key, set(region.classes))}
        # Crowd boxes are not sent out for relabelling, so they cannot come back.
        inherits_crowds = region.relabel_id != previous.relabel_id and bool(region.relabel_id)
        if not (inherited_keys or (inherits_crowds and previous.crowds.any())):
            return region
        previous = previous.crop(region.window)
        keys = list(map(self.get_class_key, previous.classes))
        if previous.unread or PLACEHOLDER_CLASS in keys:
            return region
        mask = np.isin(keys, list(inherited_keys)) | (previous.crowds & inherits_crowds)
        inherited = previous.take(np.flatnonzero(mask))
        combined = Instances.concatenate([region.instances, inherited.instances])
        return replace(
            region,
            xyxy=combined.xyxy,
            shapes=combined.shapes,
            classes=region.classes + inherited.classes,
            crowds=np.concatenate([region.crowds, inherited.crowds]),
            searched=region.searched | inherited_keys,
        )

    def _get_searched_keys(self, searched: frozenset[str]) -> frozenset[str]:
        if searched not in self._keys_by_searched:
            self._keys_by_searched[searched] = frozenset(map(self.get_class_key, searched))
        return self._keys_by_searched[searched]


def _collect_class_names(regions: Iterable[LabelledRegion]) -> set[str]:
    return {name for region in regions for name in set(region.classes)}
