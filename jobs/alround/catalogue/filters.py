"""Applies spec.archive.filter, and finds duplicate acquisitions.

Exclusions are counted by their reason, so a reason contains no value that varies by scene.
"""

import operator
import re
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any, NamedTuple

import numpy as np
import shapely

from alround.arrays import Array
from alround.catalogue.numbers import COMMA_GROUPED_PATTERN, parse_number
from alround.core.scenes import RejectedScene, Scene, normalise_property_key
from alround.errors import InputError, SpecFieldError
from alround.geometry.sphere import duplicate_across_antimeridian
from alround_specs.archive import Filter
from alround_specs.fields import CONDITION_PATTERN

CLOUD_KEYS = ("eo:cloud_cover", "cloud_cover", "cloud cover", "cloud")
SENSOR_KEYS = ("sensor", "constellation", "instruments", "platform")
ORDERING_OPERATORS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
# Reprocessing shifts an acquisition's timestamp slightly.
DUPLICATE_TIME_TOLERANCE = timedelta(minutes=1)


class Condition(NamedTuple):
    """One entry of spec.archive.filter.where."""

    key: str
    operator: str  # "=", "!=" or one of ORDERING_OPERATORS
    values: list[str]


def parse_conditions(filter_spec: Filter) -> list[Condition]:
    """Return the conditions in `filter_spec.where`."""
    conditions = []
    for text in filter_spec.where:
        if match := re.match(CONDITION_PATTERN, text):
            key = normalise_property_key(match[1])
            values = _split_values(text, match[2], match[3])
            conditions.append(Condition(key, match[2].replace("==", "="), values))
    return conditions


def get_property_exclusion(
    properties: Mapping[str, Any], filter_spec: Filter, conditions: list[Condition]
) -> str | None:
    """Return the reason that `maxCloud` or `conditions` exclude a scene, or None."""
    if filter_spec.max_cloud is not None:
        cloud_cover = _parse_property("cloud cover", get_first_property(properties, CLOUD_KEYS))
        if cloud_cover is None or cloud_cover < 0:  # Landsat uses -1 for unknown
            return "missing cloud cover"
        if cloud_cover > filter_spec.max_cloud:
            return "cloud cover above filter.maxCloud"
    for condition in conditions:
        if condition.key not in properties:
            return f"missing property '{condition.key}'"
        if not _is_satisfied(condition, properties[condition.key]):
            expression = f"{condition.key} {condition.operator} {', '.join(condition.values)}"
            return f"not matching filter.where '{expression}'"
    return None


def get_date_exclusion(date: datetime | None, filter_spec: Filter) -> str | None:
    """Return the reason that `since` or `until` exclude a scene, or None."""
    if not (filter_spec.since or filter_spec.until):
        return None
    if date is None:
        return "missing acquisition date"
    day = date.date().isoformat()
    if (filter_spec.since or day) <= day <= (filter_spec.until or day):
        return None
    return "outside the date range"


def build_bbox_shapes(bbox: Sequence[float]) -> Array:
    """Return polygons that cover `bbox`, which is in degrees and may cross the antimeridian."""
    west, south, east, north = bbox
    bounds = np.array([[west, south, east + 360 * (east < west), north]])
    wrapped_bounds, _ = duplicate_across_antimeridian(bounds)
    return np.asarray(shapely.box(*wrapped_bounds.T))


def find_duplicates(
    scenes: Sequence[Scene], preferred_names: Collection[str]
) -> Iterator[RejectedScene]:
    """Yield the scenes with the same footprint, time and sensor as a scene that is kept.

    Scenes in `preferred_names` are always kept, so a newer copy cannot displace one in use.
    """

    def get_priority(scene: Scene) -> tuple[bool, int, str]:
        return scene.name not in preferred_names, -scene.header.width, scene.name

    groups: dict[Hashable, list[tuple[Scene, datetime]]] = defaultdict(list)
    for scene in scenes:
        if date := scene.source.date:
            sensor = str(get_first_property(scene.source.properties, SENSOR_KEYS)).casefold()
            groups[_get_footprint_key(scene), sensor].append((scene, date))
    for group in groups.values():
        kept_dates: list[datetime] = []
        for scene, date in sorted(group, key=lambda pair: get_priority(pair[0])):
            is_duplicate = any(abs(kept - date) < DUPLICATE_TIME_TOLERANCE for kept in kept_dates)
            if is_duplicate and scene.name not in preferred_names:
                yield RejectedScene(scene.name, "duplicate of another scene")
            else:
                kept_dates.append(date)


def get_first_property(properties: Mapping[str, Any], keys: Sequence[str]) -> Any:
    """Return the value of the first of `keys` that is present, or None."""
    return next((properties[key] for key in keys if key in properties), None)


def _get_footprint_key(scene: Scene) -> Hashable:
    header = scene.header
    if not (header.crs and header.transform):
        return header.content
    a, b, origin_x, d, e, origin_y = header.transform
    end_x = a * header.width + b * header.height + origin_x
    end_y = d * header.width + e * header.height + origin_y
    return header.crs, *(f"{edge:.8g}" for edge in (origin_x, origin_y, end_x, end_y))


def _split_values(condition_text: str, operator_name: str, values_text: str) -> list[str]:
    """Return a condition's values. Raises SpecFieldError if a comma's meaning is unclear."""
    prefix = f"spec.archive.filter.where: '{condition_text}'"
    if operator_name not in ORDERING_OPERATORS:
        words = (word.strip(",'\"") for word in values_text.split())
        if number := next(filter(COMMA_GROUPED_PATTERN.fullmatch, words), None):
            raise SpecFieldError(
                f"{prefix}: '{number}' may be one number or a list. "
                f"Write {number.replace(',', '')} or {number.replace(',', ', ')}."
            )
        return [value.strip(" '\"") for value in values_text.split(",")]
    value = values_text.strip(" '\"")
    try:
        number_value = parse_number(value)
    except ValueError as error:
        raise SpecFieldError(f"{prefix}: {error}.") from None
    if number_value is None and "," in value:
        raise SpecFieldError(f"{prefix}: {operator_name} takes one value, with no comma.")
    return [value]


def _is_satisfied(condition: Condition, property_value: Any) -> bool:
    actual_values = property_value if isinstance(property_value, list) else [property_value]
    compare = ORDERING_OPERATORS.get(condition.operator, operator.eq)
    has_match = any(
        compare(*_to_comparable(condition, actual, expected))
        for actual in actual_values
        for expected in condition.values
    )
    return not has_match if condition.operator == "!=" else has_match


def _to_comparable(condition: Condition, actual: Any, expected: str) -> tuple[Any, Any]:
    """Return both as floats if both are numeric, and otherwise as case-folded strings."""
    if (expected_number := parse_number(expected)) is not None:
        if (actual_number := _parse_property(condition.key, actual)) is not None:
            return actual_number, expected_number
        if condition.operator in ORDERING_OPERATORS and re.search(r"\d,\d", str(actual)):
            raise InputError(
                f"spec.archive.uri: a scene's '{condition.key}': '{actual}' is not a number. "
                "Write it with no unit or thousands separator."
            )
    return str(actual).strip().casefold(), expected.casefold()


def _parse_property(key: str, value: Any) -> float | None:
    try:
        return parse_number(value)
    except ValueError as error:
        raise InputError(f"spec.archive.uri: a scene's '{key}': {error}.") from None
