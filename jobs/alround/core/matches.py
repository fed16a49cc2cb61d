"""The result of `alround search`."""

from typing import Any, NamedTuple


class Match(NamedTuple):
    """An object that resembles a class's examples and labels. It is model-labelled."""

    class_name: str
    rank: int  # from 1, within its class
    score: float  # from 0 to 1. It orders matches, and is not a probability
    scene: str
    tile_id: str
    xyxy: tuple[float, float, float, float]  # in scene pixels
    holdout: bool  # in the holdout area or its buffer, so it cannot be an example
    geometry: Any  # a shapely polygon in EPSG:4326, or None if the scene is not georeferenced
