"""A directory of files numbered from 0, to which concurrent writers can append safely."""

import re
from dataclasses import dataclass

from alround.filesystem.location import Location


@dataclass(frozen=True)
class FileSequence:
    directory: Location
    suffix: str

    def list_locations(self) -> list[Location]:
        """Return the location of every file, in order."""
        name_pattern = re.compile(rf"\d{{6}}{re.escape(self.suffix)}")
        files = self.directory.list_files(depth=1)
        file_count = sum(bool(name_pattern.fullmatch(file.name)) for file in files)
        # By count and not by name, so that a missing file is an error and not a shorter history.
        return [self._get_location(index) for index in range(file_count)]

    def append(self, content: bytes, expected_length: int) -> bool:
        """Create the next file. Return False if the sequence has grown past `expected_length`."""
        return self._get_location(expected_length).create(content)

    def _get_location(self, index: int) -> Location:
        return self.directory / f"{index:06d}{self.suffix}"
