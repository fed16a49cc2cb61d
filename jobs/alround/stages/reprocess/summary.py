"""Counts and samples of the published detections, in a size that does not grow with them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from alround.arrays import Array
from alround.core.manifest import ClassCounts
from alround.store.detection_files import BBOX_FIELDS, BOX_COLUMNS, open_detection_file

SCORE_BIN_COUNT = 20
MAX_SAMPLES, MAX_SAMPLES_PER_CLASS = 48, 12
MAX_MAP_POINTS = 100_000
SAMPLE_COLUMNS = ["id", "scene", "class", "score", *BOX_COLUMNS, "area_m2", "geometry"]

SampleRow = dict[str, Any]  # `SAMPLE_COLUMNS`, and any `pixel_shape`


class MapPoints(NamedTuple):
    """A sample of one file's confident detections."""

    scene_names: list[str]
    pixels: Array  # (P, 2) centres in scene pixels
    lonlat: Array  # (P, 2), or NaN
    weight: float  # the detections that each point represents


class FileSummary(NamedTuple):
    class_totals: Array  # (class_count, 3) detections, confident ones, and their square metres
    score_counts: Array  # (SCORE_BIN_COUNT,)
    samples: list[SampleRow]
    points: MapPoints


@dataclass(frozen=True)
class Summariser:
    classes: Sequence[str]
    confidence: float  # the least score of a confident detection
    file_count: int

    def summarise_file(self, content: bytes) -> FileSummary:
        file = open_detection_file(content)
        names = [*SAMPLE_COLUMNS, "bbox", *{"pixel_shape"}.intersection(file.schema_arrow.names)]
        table = file.read(names, use_threads=False)
        class_indices = pc.index_in(table["class"], pa.array(self.classes, pa.string())).to_numpy()
        scores = table["score"].to_numpy()
        confident_mask = scores >= self.confidence
        areas = np.nan_to_num(table["area_m2"].to_numpy()) * confident_mask
        class_totals = [
            np.bincount(class_indices, weights, len(self.classes))
            for weights in (None, confident_mask, areas)
        ]
        score_counts, _ = np.histogram(scores.clip(0, 1), SCORE_BIN_COUNT, (0, 1))

        # An id is a hash, so the first ids are a random sample. The order is `get_sample_rank`'s.
        ranks = pa.table({"score": np.where(confident_mask, -np.inf, -scores), "id": table["id"]})
        order = pc.sort_indices(ranks, [("score", "ascending"), ("id", "ascending")]).to_numpy()
        sample_rows = np.concatenate(
            [order[:0]]
            + [
                order[class_indices[order] == index][:MAX_SAMPLES_PER_CLASS]
                for index in np.unique(class_indices)
            ]
        )
        confident_count = int(confident_mask.sum())
        point_count = min(confident_count, max(1, MAX_MAP_POINTS // self.file_count))
        return FileSummary(
            np.column_stack(class_totals),
            score_counts,
            table.drop_columns("bbox").take(sample_rows).to_pylist(),
            _build_points(table.take(order[:point_count]), confident_count),
        )

    def get_sample_rank(self, row: SampleRow) -> tuple[float, str]:
        """Confident detections come first, at random, and then the others by score."""
        return -np.inf if row["score"] >= self.confidence else -row["score"], row["id"]


@dataclass
class ArchiveSummary:
    """The sum of the files' summaries."""

    summariser: Summariser
    class_totals: Array = field(default_factory=lambda: np.zeros(1))
    score_counts: Array = field(default_factory=lambda: np.zeros(SCORE_BIN_COUNT, int))
    samples_by_class: dict[str, list[SampleRow]] = field(default_factory=dict)
    points: list[MapPoints] = field(default_factory=list)

    def add_file(self, summary: FileSummary) -> None:
        self.class_totals = self.class_totals + summary.class_totals
        self.score_counts += summary.score_counts
        if summary.points.scene_names:
            self.points.append(summary.points)
        for row in summary.samples:
            self.samples_by_class.setdefault(row["class"], []).append(row)
        for rows in self.samples_by_class.values():
            rows.sort(key=self.summariser.get_sample_rank)
            del rows[MAX_SAMPLES_PER_CLASS:]

    def count_classes(self) -> dict[str, ClassCounts]:
        rows = zip(self.summariser.classes, self.class_totals.tolist(), strict=True)
        return {
            name: ClassCounts(count=int(count), confident=int(confident), area_m2=round(area, 2))
            for name, (count, confident, area) in rows
        }

    def list_samples(self) -> list[SampleRow]:
        """Return up to `MAX_SAMPLES` detections, divided equally among the classes."""
        count_per_class = max(1, MAX_SAMPLES // max(1, len(self.samples_by_class)))
        by_class = (self.samples_by_class.get(name, []) for name in self.summariser.classes)
        return [
            row
            for rows in by_class
            for row in sorted(rows[:count_per_class], key=lambda row: -row["score"])
        ][:MAX_SAMPLES]


def _build_points(table: pa.Table, represented_count: int) -> MapPoints:
    xyxy = np.column_stack([table[name].to_numpy() for name in BOX_COLUMNS])
    west, south, east, north = (pc.struct_field(table["bbox"], f).to_numpy() for f in BBOX_FIELDS)
    longitudes = np.where(east - west > 180, 180, (west + east) / 2)  # across the antimeridian
    return MapPoints(
        table["scene"].to_pylist(),
        (xyxy[:, :2] + xyxy[:, 2:]) / 2,
        np.column_stack([longitudes, (south + north) / 2]),
        represented_count / max(1, len(table)),
    )
