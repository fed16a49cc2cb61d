"""A project's files: the log, label imports, pre-labels, manifests and pinned model revisions."""

from alround.core.label_imports import LabelImport
from alround.core.labels import LabelledRegion
from alround.core.log import LogEntry
from alround.core.manifest import Manifest
from alround.filesystem.location import Location
from alround.geometry.windows import Window
from alround.hashing import hash_values
from alround.store.formats import read_json, read_parquet, to_json
from alround.store.label_imports import encode_label_import
from alround.store.regions import decode_regions, encode_regions
from alround.store.sequence import FileSequence


class Project:
    def __init__(self, root: Location) -> None:
        self.root = root
        self.rounds = root / "rounds"
        self.label_imports = FileSequence(root / "readings", ".parquet")
        self.scene_registry = FileSequence(root / "scenes", ".parquet")
        self.detectors = root / "detectors"
        self.work = root / "work"
        self._log = FileSequence(root / "log", ".json")

    @property
    def title(self) -> str:
        """The name for annotation tools. `alround init` names every directory `project`."""
        return (self.root.name == "project" and self.root.parent.name) or self.root.name

    def read_log(self) -> list[LogEntry]:
        """Return the committed rounds, oldest first."""
        locations = self._log.list_locations()
        return [LogEntry.model_validate(read_json(location)) for location in locations]

    def commit_entry(self, entry: LogEntry, log: list[LogEntry]) -> bool:
        """Append `entry` to `log`. Return False if another round has appended since it was read."""
        return self._log.append(to_json(entry.model_dump(mode="json")), len(log))

    def commit_label_import(self, label_import: LabelImport, import_index: int) -> bool:
        """Store `label_import`. Return False if another run has taken `import_index`."""
        content = encode_label_import(label_import)
        return self.label_imports.append(content, import_index)

    def is_published(self, round_name: str) -> bool:
        return self._get_manifest_location(round_name).is_file()

    def read_manifest(self, round_name: str) -> Manifest | None:
        """Return the round's manifest, or None if it is not published."""
        if not self.is_published(round_name):
            return None
        return Manifest.model_validate(read_json(self._get_manifest_location(round_name)))

    def commit_manifest(self, manifest: Manifest) -> Manifest:
        """Publish the round. Return the stored manifest, which may be a concurrent run's."""
        content = to_json(manifest.model_dump(mode="json"))
        self._get_manifest_location(manifest.round).create(content)
        return self.read_manifest(manifest.round) or manifest

    def write_prelabels(self, round_name: str, regions: list[LabelledRegion]) -> None:
        """Store a copy of a round's pre-labels, to detect what annotators change."""
        self._get_prelabel_location(round_name).write(encode_regions(regions))

    def read_prelabels(self, round_name: str) -> dict[tuple[str, Window], LabelledRegion]:
        """Return a round's pre-labels by scene name and window."""
        location = self._get_prelabel_location(round_name)
        regions = decode_regions(read_parquet(location)) if location.is_file() else []
        return {(region.scene, region.window): region for region in regions}

    def read_footprints(self, round_name: str) -> dict[str, bytes | None]:
        """Return the WKB footprint of each of a published round's tiles, by tile id."""
        location = self.rounds / round_name / "selection.parquet"
        if not location.is_file():
            return {}
        columns = read_parquet(location, ["tile_id", "geometry"]).to_pydict()
        return dict(zip(columns["tile_id"], columns["geometry"], strict=True))

    def read_pinned_revision(self, model: str) -> str | None:
        """Return the revision of a hub model that this project first used."""
        location = self._get_pin_location(model)
        return str(read_json(location)["revision"]) if location.is_file() else None

    def pin_revision(self, model: str, revision: str) -> str:
        """Return the pinned revision: `revision`, unless a concurrent round pinned another."""
        self._get_pin_location(model).create(to_json({"model": model, "revision": revision}))
        return self.read_pinned_revision(model) or revision

    def _get_manifest_location(self, round_name: str) -> Location:
        return self.rounds / round_name / "manifest.json"

    def _get_prelabel_location(self, round_name: str) -> Location:
        return self.root / "prelabels" / f"{round_name}.parquet"

    def _get_pin_location(self, model: str) -> Location:
        return self.root / "models" / f"{hash_values(model)}.json"
