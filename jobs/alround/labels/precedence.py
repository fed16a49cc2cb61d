"""Sorts regions by precedence. The order of `spec.labels` decides only where its sources overlap.

Elsewhere a region keeps the rank of its own import. Otherwise, new labels in the first listed
source would lift all of the later ones above every correction that was pulled in between.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from alround.core.labels import LabelledRegion
from alround.geometry.windows import Window
from alround.labels.history import ImportHistory

_RegionsBySize = dict[tuple[int, int], dict[Window, list[LabelledRegion]]]


def sort_by_precedence(
    regions: Iterable[LabelledRegion], history: ImportHistory
) -> list[LabelledRegion]:
    """Return `regions`, lowest precedence first."""
    ranks = {r: history.get_rank((r.source, r.file), r.import_index) for r in regions}
    effective_indices: dict[LabelledRegion, int] = {}
    regions_by_scene: dict[str, _RegionsBySize] = defaultdict(lambda: defaultdict(dict))
    for region in sorted(ranks, key=ranks.__getitem__):
        window, regions_by_size = region.window, regions_by_scene[region.scene]
        index = history.get_delivery_index(region)
        if index != ranks[region][0]:  # a source that is listed before it has a later import
            for other in _iter_nested_regions(window, regions_by_size):
                if history.are_co_listed(region.source, other.source):
                    index = max(index, effective_indices[other])
        effective_indices[region] = index
        regions_by_size[window.width, window.height].setdefault(window, []).append(region)
    return sorted(effective_indices, key=effective_indices.__getitem__)


def _iter_nested_regions(
    window: Window, regions_by_size: _RegionsBySize
) -> Iterator[LabelledRegion]:
    """Yield the regions that contain `window`, or that it contains."""
    for size, regions_by_window in regions_by_size.items():
        if size == (window.width, window.height):
            yield from regions_by_window.get(window, ())
            continue
        for other_window, regions in regions_by_window.items():
            if window.contains(other_window) or other_window.contains(window):
                yield from regions
