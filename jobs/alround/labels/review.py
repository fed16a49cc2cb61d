"""Decides, for every format, whether there is evidence that an annotator reviewed a region."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from enum import Enum, auto
from functools import cache

import numpy as np
import shapely

from alround.core.label_imports import LabelledImage
from alround.core.labels import LabelledRegion
from alround.core.log import LogEntry, TileAssignment
from alround.geometry.polygons import Geometry, is_quadrilateral
from alround.geometry.windows import Window
from alround.labels.classes import ClassNames
from alround_specs.fields import PLACEHOLDER_CLASS

# Tools round coordinates, or truncate them to integers, so a box this close is not an edit.
UNEDITED_TOLERANCE_PX = 1.01

# Takes a round's name, and returns its pre-labels by scene and window.
PrelabelReader = Callable[[str], Mapping[tuple[str, Window], LabelledRegion]]


class Evidence(Enum):
    REVIEWED = auto()
    LISTED = auto()  # an empty image of a data set, which lists only the images that it covers
    UNEDITED = auto()  # it has exactly the pre-labels that it was published with
    NONE = auto()


class ReviewChecker:
    def __init__(
        self, log: list[LogEntry], read_prelabels: PrelabelReader, class_names: ClassNames
    ) -> None:
        self._assignments: dict[tuple[str, Window], list[TileAssignment]] = defaultdict(list)
        for entry in log:
            for assignment in entry.picks:
                self._assignments[assignment.scene, assignment.view.window].append(assignment)
        self._geometry_by_round = {entry.round: entry.geometry for entry in log}
        self._read_prelabels = cache(read_prelabels)
        self._class_names = class_names

    def find_evidence(
        self, region: LabelledRegion, image: LabelledImage, offset_px: int
    ) -> Evidence:
        """`offset_px` is how far the format's pixel origin may have moved an unedited box."""
        if image.is_reviewed:
            return Evidence.REVIEWED
        # Labels that were imported before a tile's assignment cannot be its pre-labels.
        assignments = [
            assignment
            for assignment in self._assignments.get((region.scene, region.window), ())
            if assignment.readings <= region.import_index
        ]
        if not (region.classes or region.unread):
            return Evidence.NONE if assignments or image.is_reviewed is False else Evidence.LISTED
        for assignment in assignments:
            is_review = assignment.role == "review"
            is_other_task = assignment.role == "relabel" and region.relabel_id != assignment.tile_id
            if is_review or is_other_task or region.second_opinion or region.unread:
                continue
            prelabels = self._read_prelabels(assignment.round).get((region.scene, region.window))
            scale = region.window.width / assignment.view.width
            tolerance_px = (UNEDITED_TOLERANCE_PX + offset_px) * scale
            if not prelabels:
                continue
            returned = self._resolve_aliases(region)
            forms = _iter_unedited_forms(
                self._resolve_aliases(prelabels), region.shapes is not None
            )
            if any(form.has_same_boxes(returned, tolerance_px) for form in forms) or (
                _has_only_outlines(region, prelabels, self._geometry_by_round[assignment.round])
            ):
                return Evidence.UNEDITED
        return Evidence.REVIEWED

    def _resolve_aliases(self, region: LabelledRegion) -> LabelledRegion:
        return replace(region, classes=list(map(self._class_names.resolve_alias, region.classes)))


def _iter_unedited_forms(prelabels: LabelledRegion, has_shapes: bool) -> Iterator[LabelledRegion]:
    """Yield what a tool can make of `prelabels`. `has_shapes` is whether it returned any shape."""
    if has_shapes:
        # An upright box would match any shape with its bounds, such as itself with a vertex moved.
        polygons = prelabels.instances.to_polygons()
        yield replace(prelabels, shapes=polygons)
        parts, indices = shapely.get_parts(polygons, return_index=True)
        if len(parts) > len(polygons):  # CVAT imports each part of a COCO object as a polygon
            yield replace(prelabels.take(indices), xyxy=shapely.bounds(parts), shapes=parts)
        return
    yield prelabels
    if prelabels.shapes is not None:  # bounds that include the parts beyond the tile
        xyxy = shapely.bounds(prelabels.instances.to_polygons()).reshape(-1, 4)
        yield replace(prelabels, xyxy=xyxy, shapes=None)


def _has_only_outlines(
    region: LabelledRegion, prelabels: LabelledRegion, geometry: Geometry
) -> bool:
    """Return whether `region` has coco-polygons.json's outlines, with none classified or deleted.

    Those have more detail than the pre-labels of a round of `geometry`, and are not stored.
    """
    if region.shapes is None or geometry == "polygon" or region.classes != prelabels.classes:
        return False
    shapes = region.shapes[~shapely.is_missing(region.shapes)]
    return set(region.classes) == {PLACEHOLDER_CLASS} and not np.all(is_quadrilateral(shapes))
