"""Labels in the pixels of a scene."""

from dataclasses import dataclass, replace

import numpy as np
import shapely

from alround.arrays import Array
from alround.geometry.boxes import clip_boxes
from alround.geometry.instances import Instances
from alround.geometry.windows import Window
from alround_specs.fields import normalise_class_name


@dataclass(slots=True, eq=False)
class LabelledRegion:
    """One annotation of a window of a scene, with every object of the searched classes in it."""

    scene: str
    window: Window
    xyxy: Array  # (N, 4), in scene pixels
    classes: list[str]  # as the label file spells them
    crowds: Array  # (N,) bool: the box encloses many objects
    searched: frozenset[str] | None = None  # the classes that it is complete for; None: all
    unread: tuple[str, ...] = ()  # content of the file that gave no box
    skipped: bool = False
    second_opinion: bool = False
    relabel_id: str = ""  # the tile id, if it answers an assignment for relabelling
    annotation: str = ""  # the tool's annotation id, where a tile can have several
    updated: str = ""  # the tool's timestamp
    definitive: bool = False  # the tool marks it as ground truth
    seconds: float | None = None  # annotation time
    source: str = ""  # as written in the spec
    file: str = ""  # the path under `source`
    import_index: int = 0
    shapes: Array | None = None  # as in `Instances`. They are whole, and may pass `window`
    has_supplementary_outlines: bool = False  # so they are no evidence of a polygon project

    @property
    def instances(self) -> Instances:
        return Instances.from_xyxy(self.xyxy, self.shapes)

    def take(self, indices: Array) -> "LabelledRegion":
        """Return the region with only the objects at `indices`."""
        return self._select(self.instances.take(indices), indices)

    def crop(self, window: Window) -> "LabelledRegion":
        """Return the part of the region in `window`."""
        cropped = self._select(*self.instances.crop(window.xyxy, whole_shapes=True))
        cropped.window = window
        return cropped

    def has_same_boxes(self, other: "LabelledRegion", tolerance_px: float = 0.01) -> bool:
        """Return whether the objects match one to one, in any order, where the windows intersect.

        A shape matches its own bounds, since that is what some formats keep of it.
        """
        intersection_xyxy = clip_boxes(np.array(self.window.xyxy), other.window.xyxy)
        first, second = self._crop_keyed(intersection_xyxy), other._crop_keyed(intersection_xyxy)
        count = len(first.xyxy)
        if count != len(second.xyxy):
            return False
        if _compare_rows(first, second, tolerance_px).all():
            return True

        from scipy.sparse import csr_array
        from scipy.sparse.csgraph import maximum_bipartite_matching
        from scipy.spatial import KDTree

        pairs = KDTree(first.xyxy).sparse_distance_matrix(
            KDTree(second.xyxy), tolerance_px, p=np.inf, output_type="ndarray"
        )
        pairs = pairs[_compare_rows(first.take(pairs["i"]), second.take(pairs["j"]), tolerance_px)]
        graph = csr_array((np.ones(len(pairs)), (pairs["i"], pairs["j"])), (count, count))
        return bool((maximum_bipartite_matching(graph) >= 0).all())

    def _select(self, instances: Instances, indices: Array) -> "LabelledRegion":
        return replace(
            self,
            xyxy=instances.xyxy,
            shapes=instances.shapes,
            classes=[self.classes[index] for index in indices.tolist()],
            crowds=self.crowds[indices],
        )

    def _crop_keyed(self, bounds_xyxy: Array) -> Instances:
        """Return the objects inside `bounds_xyxy`, with normalised names as their classes."""
        instances, indices = self.instances.crop(bounds_xyxy)
        keys = [normalise_class_name(self.classes[index]) for index in indices]
        return instances._replace(classes=np.array(keys, str))


def _compare_rows(first: Instances, second: Instances, tolerance_px: float) -> Array:
    """Return an (N,) mask of the rows that have the same class, bounds and shape."""
    same_mask = (np.abs(first.xyxy - second.xyxy) <= tolerance_px).all(axis=1)
    if first.shapes is not None and second.shapes is not None:
        # A vertex can be off by the tolerance on both axes. The distance to None is NaN.
        distances = shapely.hausdorff_distance(first.shapes, second.shapes)
        same_mask &= ~(distances > tolerance_px * np.sqrt(2))
    return np.asarray(same_mask & (first.classes == second.classes))
