"""Everything except the pixels that determines a model's output. Field order is hashed."""

from dataclasses import dataclass
from typing import NamedTuple

from alround.hashing import hash_values
from alround.inference.revisions import ModelRef

# Raise this when `Proposer` output changes beyond rounding, so that no cache serves the old result.
ALGORITHM_VERSION = 1


class EmbeddingConfig(NamedTuple):
    model: ModelRef
    size: int

    @property
    def key(self) -> str:
        return hash_values(self.model.revision, self.size)

    def __str__(self) -> str:
        return f"{self.model.source} at {self.size} px"


# The prompter type whose proposals are exactly a tile's box prompts, each with its box as its mask.
FILLED_BOXES = "filled-boxes"


class PrompterConfig(NamedTuple):
    type: str = "grid"
    model: ModelRef | None = None
    granularity: str = "fine"


@dataclass(frozen=True)
class ProposalConfig:
    sam: ModelRef
    embedding: EmbeddingConfig | None  # None: SAM2's own features are the embeddings
    prompter: PrompterConfig
    grids: tuple[tuple[int, int], ...]  # (points, window)
    keep: int

    @property
    def key(self) -> str:
        kind, model, granularity = self.prompter
        prompts = self.grids if kind == "grid" else (kind, model and model.revision, granularity)
        embedding = self.embedding and self.embedding.key
        return hash_values(ALGORITHM_VERSION, self.sam.revision, embedding, prompts, self.keep)

    def __str__(self) -> str:
        parts = self.sam.source, f"{self.prompter.type} prompts", f"keep {self.keep}"
        return ", ".join([*parts, str(self.embedding or "no embeddings")])


class FineTuningConfig(NamedTuple):
    """How a transformers detector is fine-tuned."""

    model: ModelRef
    backbone: ModelRef | None
    classes: list[str]
    size: int
    epochs: int
    batch_size: int
    learning_rate: float
    seed: int

    def count_steps(self, tile_count: int) -> int:
        """Return the number of optimiser steps for `tile_count` training tiles."""
        return self.epochs * -(-tile_count // self.batch_size)
