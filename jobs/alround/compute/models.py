"""Resolves the model names in a spec to exact revisions."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from alround.core.log import LogEntry
from alround.filesystem.location import Location
from alround.hashing import hash_values
from alround.inference import revisions
from alround.inference.config import EmbeddingConfig, PrompterConfig, ProposalConfig
from alround.inference.revisions import ModelRef
from alround.store.project import Project
from alround_specs.models import Detector, Embedding, SaSource

# The keys are those of `Manifest.models`. None: the spec has no model in that role.
ModelsByRole = Mapping[str, ModelRef | None]


class TileModels(NamedTuple):
    """The models that compute a tile's proposals and embeddings."""

    proposal: ProposalConfig
    embedding: EmbeddingConfig

    @property
    def on_demand_key(self) -> str:
        """The cache key of the shards that `embedding.onDemand` writes."""
        return hash_values(self.proposal.key, self.embedding.key)

    @property
    def by_role(self) -> ModelsByRole:
        return {
            "saSource": self.proposal.sam,
            "proposer": self.proposal.prompter.model,
            "embedding": self.embedding.model,
        }


class PretrainedModels(NamedTuple):
    """The models from which fine-tuning first starts."""

    detector: ModelRef
    backbone: ModelRef | None

    @property
    def by_role(self) -> ModelsByRole:
        return self._asdict()


@dataclass(frozen=True)
class ModelResolver:
    """Uses the project's pinned revision of a hub model if there is one. Writes nothing."""

    project: Project
    base_directory: Path

    def resolve_tile_models(self, sa_source: SaSource, embedding: Embedding) -> TileModels:
        sam = self._resolve_model(sa_source.model, "spec.saSource.model", "sam2")
        dinov2 = self._resolve_model(embedding.model, "spec.embedding.model", "dinov2")
        embedding_config = EmbeddingConfig(dinov2, embedding.size)
        proposer, prompter_model = sa_source.proposer, None
        if proposer.model:
            prompter_model = self._resolve_model(proposer.model, "spec.saSource.proposer.model")
        proposal_config = ProposalConfig(
            sam=sam,
            embedding=None if embedding.on_demand else embedding_config,
            prompter=PrompterConfig(proposer.type, prompter_model, proposer.granularity),
            grids=tuple((grid.points, grid.window) for grid in sa_source.grids),
            keep=sa_source.keep,
        )
        return TileModels(proposal_config, embedding_config)

    def resolve_pretrained_models(self, settings: Detector) -> PretrainedModels:
        detector = self._resolve_model(
            settings.model, "spec.detector.model", require_weights=not settings.backbone
        )
        if not settings.backbone:
            return PretrainedModels(detector, None)
        backbone = self._resolve_model(settings.backbone, "spec.detector.backbone")
        return PretrainedModels(detector, backbone)

    def _resolve_model(
        self, name: str, field: str, model_type: str = "", *, require_weights: bool = True
    ) -> ModelRef:
        if revisions.is_path(name):
            path = Location.parse(name, self.base_directory).uri
            revision = revisions.compute_local_revision(Path(path), field, weights=require_weights)
            return ModelRef(path, revision)
        pinned_revision = self.project.read_pinned_revision(name)
        return ModelRef(name, pinned_revision or self._resolve_unpinned(name, field, model_type))

    def _resolve_unpinned(self, name: str, field: str, model_type: str) -> str:
        return revisions.resolve_hub_revision(name, field, model_type)


class PinningModelResolver(ModelResolver):
    """Also pins each new hub model in the project, so that later rounds use the same weights."""

    def _resolve_unpinned(self, name: str, field: str, model_type: str) -> str:
        return self.project.pin_revision(name, super()._resolve_unpinned(name, field, model_type))


def find_changed_models(project: Project, entry: LogEntry, models: ModelsByRole) -> list[str]:
    """Return the sources of those `models` whose revision differs from the one a round used.

    A local path can get new weights with no change to the spec.
    """
    recorded = dict(entry.model_revisions)
    # Only the manifest has a pretrained detector's revisions, or any in format 1.
    if models.keys() - recorded.keys() and (manifest := project.read_manifest(entry.round)):
        recorded = {role: model.revision for role, model in manifest.models.items()} | recorded
    return [
        model.source
        for role, model in models.items()
        if model and recorded.get(role, model.revision) != model.revision
    ]
