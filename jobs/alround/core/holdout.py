"""The holdout, as stored in the project log. Field names are stored keys."""

from typing import Any

from pydantic import BaseModel

from alround.geometry.windows import Bounds


class HoldoutImage(BaseModel):
    """An image with no georeferencing. A scene that matches any one field is excluded."""

    name: str
    image: str  # a hash of its pixels
    extent: Bounds | None  # in its world file's coordinates


class Holdout(BaseModel):
    settings: dict[str, Any]  # spec.holdout, when the holdout was sampled
    block_m: float = 0
    buffer_m: float = 0
    ground: list[Bounds] = []  # each block's bounds, in degrees
    images: list[HoldoutImage] = []

    def summarise(self) -> dict[str, Any]:
        """Return the block and scene counts, and the sizes in metres if there are blocks."""
        sizes = {"block_m": self.block_m, "buffer_m": self.buffer_m} if self.ground else {}
        return {"blocks": len(self.ground), "scenes": len(self.images), **sizes}
