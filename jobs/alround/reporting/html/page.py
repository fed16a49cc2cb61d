"""Renders report.html: one self-contained file, with no scripts and no network requests."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jinja2
import numpy as np

from alround.core.detector_record import HoldoutScore
from alround.core.log import LogEntry, TileAssignment
from alround.core.manifest import Manifest
from alround.reporting.html.images import MAX_GALLERY_TILES, get_class_colour
from alround.reporting.html.maps import DENSITY_COLOURS, MAP_COLOURS, MapLayer, MapPanel

# By `TileAssignment.reason`.
REASON_CAPTIONS = {
    "coverage": "Least similar to the selected tiles",
    "search": "Similar to the known objects of a rare class",
    "fdsu-ocds": "High detector uncertainty",
    "fdsu": "High detector uncertainty",
    "entropy": "High detector uncertainty",
    "coreset": "Least similar to the selected tiles",
    "geography": "Farthest from the selected tiles",
    "random": "Random sample",
    "holdout": "Evaluation tile, without pre-labels",
    "second-opinion": "Second opinion",
    "relabel": "Assigned again, with its labels",
}
# A smaller gain in AP50 does not justify labelling a batch.
MIN_USEFUL_AP_GAIN = 1


class GalleryItem(NamedTuple):
    assignment: TileAssignment
    thumbnail_uri: str
    prelabel_count: int


class SampleItem(NamedTuple):
    thumbnail_uri: str
    id: str
    scene: str
    class_name: str
    score: float
    area_m2: float | None


class DetectionFigures(NamedTuple):
    """What a reprocessing round shows besides `Manifest.detections`."""

    maps: list[MapPanel]
    samples: list[SampleItem]
    score_counts: list[int]  # in equal bins from 0 to 1


def load_template(name: str) -> jinja2.Template:
    """Return the template in this package's file `name`, with HTML escaping."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("alround.reporting.html", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["format_count"] = "{:,}".format
    return environment.get_template(name)


def render_report(
    manifest: Manifest,
    entry: LogEntry,
    gallery: Sequence[GalleryItem],
    maps: Sequence[MapPanel],
    figures: DetectionFigures | None = None,
) -> bytes:
    """Return report.html for the round that `manifest` and `entry` describe."""
    holdout_score = entry.detector.holdout if entry.detector else None
    classes = entry.classes if entry.detector else []  # without one, pre-labels have no class
    page = load_template("report.html.j2").render(
        manifest=manifest,
        detector=entry.detector,
        holdout=holdout_score,
        ap_gain_description=describe_ap_gain(holdout_score),
        histogram=_build_histogram(entry),
        gallery=gallery[:MAX_GALLERY_TILES],
        omitted_tile_count=max(0, len(gallery) - MAX_GALLERY_TILES),
        maps=maps,
        map_colours=MAP_COLOURS,
        figures=figures,
        density_colours={
            "scenes": MAP_COLOURS[MapLayer.POOL],
            "fewest detections": DENSITY_COLOURS[0],
            "most detections": DENSITY_COLOURS[-1],
        },
        class_colours={name: get_class_colour(index, True) for index, name in enumerate(classes)},
        reason_captions=REASON_CAPTIONS,
    )
    return page.encode()


def describe_ap_gain(holdout: HoldoutScore | None) -> str:
    """Return whether more labels still raise AP50, from the last gain and its standard error."""
    if holdout is None:
        return "Not known yet: this needs a detector, and labels on the evaluation tiles."
    if holdout.gain_error is None:
        return "Not known yet: this needs two detectors, and at least five evaluation tiles."
    _, previous_tile_count, previous_ap50 = holdout.history[-2]
    _, tile_count, ap50 = holdout.history[-1]
    gain = ap50 - previous_ap50
    margin = 2 * holdout.gain_error
    added_tile_count = tile_count - previous_tile_count
    change = f"The last {added_tile_count:,} tiles changed AP50 by {gain:+.1f} ± {margin:.1f}."
    if gain - margin > 0 and gain >= MIN_USEFUL_AP_GAIN:
        return f"Yes. {change}"
    if gain + margin < MIN_USEFUL_AP_GAIN:
        return f"Little, at this batch size. {change}"
    return f"Inconclusive on {holdout.tiles:,} evaluation tiles. {change}"


def _build_histogram(entry: LogEntry) -> dict[str, Any] | None:
    """Return the pool's uncertainty bins, and the batch's positions on that axis, from 0 to 1."""
    if not entry.uncertainty:
        return None
    max_uncertainty = entry.uncertainty.top
    batch_positions = [
        assignment.uncertainty / max_uncertainty
        for assignment in entry.picks
        if assignment.uncertainty is not None
    ]
    return {
        "counts": entry.uncertainty.counts,
        "max_uncertainty": max_uncertainty,
        "batch_positions": np.unique(np.round(batch_positions, 3)).tolist(),
    }
