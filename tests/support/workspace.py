"""A directory with a project, whose rounds a test runs in its own process."""

import json
from dataclasses import dataclass
from pathlib import Path

from alround.executor.interface import Executor
from alround.workflows.context import RoundContext
from alround.workflows.round import run_round
from alround_specs.round import Spec
from testkit.factories import make_document, write_spec_file
from tests.support import rounds

# spec.labels, for the files that `Workspace.label_round` writes. They have no mark of review.
LABELS = [{"uri": "labels", "finished": True}]
STAGES = ["catalogue", "labels", "precompute", "detect", "score", "select", "publish"]


@dataclass(frozen=True)
class Workspace:
    """In each method, `tile_count` is `budget.tiles`, and `fields` replace `default_fields`."""

    directory: Path
    executor: Executor
    default_fields: dict

    @property
    def project(self):
        return self.directory / "project"

    def make_context(self, name, tile_count=4, **fields):
        document = make_document(name, **self._merge_fields(tile_count, fields))
        spec = Spec.model_validate(document["spec"])
        return RoundContext(name, spec, self.directory, self.executor)

    def write_spec_file(self, name, tile_count=4, **fields):
        """Return the path of the round's spec, for the command or `alround.api`."""
        return write_spec_file(self.directory, name, **self._merge_fields(tile_count, fields))

    def run_round(self, name, tile_count=4, **fields):
        """Return the round's `Manifest`."""
        return run_round(self.make_context(name, tile_count, **fields)).manifest

    def read_round_file(self, name, file_name):
        return rounds.read_round_file(self.project, name, file_name)

    def read_picked_ids(self, *round_names):
        """Return the set of tile ids that any of the rounds assigned."""
        return {
            tile_id
            for name in round_names
            for tile_id in rounds.read_picked_ids(self.project, name)
        }

    def label_round(self, name, tile_count=None):
        """Write the ground truth of the round's first `tile_count` tiles, or of all, to labels/."""
        label_directory = self.directory / "labels"
        label_directory.mkdir(exist_ok=True)
        rounds.write_labels(self.project, name, label_directory / f"{name}.json", tile_count)

    def write_json(self, relative_path, content):
        path = self.directory / relative_path
        path.parent.mkdir(exist_ok=True)
        path.write_text(json.dumps(content))

    def _merge_fields(self, tile_count, fields):
        return self.default_fields | {"budget": {"tiles": tile_count}} | fields
