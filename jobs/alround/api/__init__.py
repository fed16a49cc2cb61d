"""The Python API. Only these names are public. docs/python.md has examples."""

from alround.api.boxes import Boxes
from alround.api.matches import search
from alround.api.rounds import Tile, run, tiles
from alround.api.selection import dsbs, fdsu, ocds
from alround.core.matches import Match
from alround.core.proposals import Proposals
from alround.errors import AlroundError, InputError, WaitingError
from alround.geometry.windows import Window

__all__ = [
    "AlroundError",
    "Boxes",
    "InputError",
    "Match",
    "Proposals",
    "Tile",
    "WaitingError",
    "Window",
    "dsbs",
    "fdsu",
    "ocds",
    "run",
    "search",
    "tiles",
]
