"""The identities of the scenes that labels and assignments refer to. Fields are stored keys."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

from alround.core.log import LogEntry
from alround.core.scenes import RasterProfile, Scene, SceneSource
from alround.geometry.raster_header import RasterHeader

# The owner of the scene names in format 1's imports and log entries, which recorded no identity.
FORMAT_1_OWNER = "format-1"


@dataclass(frozen=True)
class StoredScene:
    id: str
    names: list[str]  # every name that it has had in the archive; the last is the latest
    header: RasterHeader
    pixel_digest: str
    # Where it was last seen. These two give its tiles' cache keys once it has left the archive.
    source: SceneSource
    profile: RasterProfile

    def to_scene(self, name: str) -> Scene:
        return Scene(replace(self.source, name=name), self.header)


@dataclass
class SceneRegistry:
    """A binding maps a name, as one label file or round used it, to the id of a scene."""

    scenes: dict[str, StoredScene] = field(default_factory=dict)  # by id
    bindings: dict[str, dict[str, str]] = field(default_factory=dict)  # by owner, and then by name

    def update(self, other: "SceneRegistry") -> None:
        self.scenes |= other.scenes
        for owner, id_by_name in other.bindings.items():
            self.bindings.setdefault(owner, {}).update(id_by_name)


@dataclass(frozen=True)
class SceneMap:
    """Gives each stored scene its current name.

    That is its name in the catalogue. A scene that the catalogue lacks keeps its last name, with a
    suffix if a different image now has that name.
    """

    registry: SceneRegistry = field(default_factory=SceneRegistry)
    name_by_id: Mapping[str, str] = field(default_factory=dict)
    absent: Mapping[str, StoredScene] = field(default_factory=dict)  # by current name
    replaced_names: frozenset[str] = frozenset()  # of absent scenes, that other images now have
    # Unbound names of format 1 that the catalogue's scene of that name contradicts.
    replaced_format_1_names: frozenset[str] = frozenset()

    @cached_property
    def former_names(self) -> set[str]:
        """The names that stored scenes have had, and no longer have."""
        return {
            name
            for scene_id, current_name in self.name_by_id.items()
            for name in self.registry.scenes[scene_id].names
            if name != current_name
        }

    def get_bound_names(self, owner: str) -> dict[str, str]:
        """Return the current name for each name that `owner` has bound."""
        id_by_name = self.registry.bindings.get(owner, {})
        return {name: self.name_by_id[scene_id] for name, scene_id in id_by_name.items()}

    def get_current_name(self, owner: str, name: str) -> str | None:
        """Return the current name of what `owner` calls `name`, or None if that is unbound."""
        scene_id = self.registry.bindings.get(owner, {}).get(name)
        if scene_id is not None:
            return self.name_by_id[scene_id]
        if owner == FORMAT_1_OWNER and name in self.replaced_format_1_names:
            return f"{name}@{FORMAT_1_OWNER}"
        return None

    def get_assigned_name(self, entry: LogEntry, name: str) -> str:
        """Return the current name of a scene of `entry`."""
        return self.get_current_name(get_entry_owner(entry), name) or name

    def rebind_log(self, log: list[LogEntry]) -> list[LogEntry]:
        """Return a stored log with the current name of each assignment's scene."""
        return [self._rebind_entry(entry) for entry in log]

    def _rebind_entry(self, entry: LogEntry) -> LogEntry:
        picks = []
        for assignment in entry.picks:
            name = self.get_assigned_name(entry, assignment.scene)
            is_renamed = name != assignment.scene
            picks.append(
                assignment.model_copy(update={"scene": name}) if is_renamed else assignment
            )
        return entry.model_copy(update={"picks": picks})


def get_entry_owner(entry: LogEntry) -> str:
    return entry.scene_owner or FORMAT_1_OWNER
