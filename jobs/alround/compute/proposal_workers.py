"""The actors that compute proposals, and that embed them on demand."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
from pycocotools import mask as rle

from alround.arrays import Array
from alround.compute.inference_worker import InferenceWorker, ShardInputs, WorkerSetup
from alround.core.proposals import Masks
from alround.core.scenes import Tile
from alround.filesystem.location import Location
from alround.inference.config import EmbeddingConfig, ProposalConfig
from alround.inference.shapes import CELLS_PER_TOKEN
from alround.store import shards

if TYPE_CHECKING:
    from alround.inference.batching import BatchOutput
    from alround.inference.compilation import CompiledForward
    from alround.inference.embedder import Embedder
    from alround.inference.hardware import Hardware
    from alround.inference.proposer import Proposer


class ProposalWorker(InferenceWorker):
    schema = shards.PROPOSAL_SCHEMA

    def __init__(self, setup: WorkerSetup, config: ProposalConfig) -> None:
        super().__init__(setup)
        self._config = config

    def load_model(self, hardware: "Hardware") -> "Proposer":
        from alround.inference.proposer import Proposer

        return Proposer(self._config, hardware)

    def load_inputs(self, tiles: Sequence[Tile]) -> ShardInputs:
        boxes = {
            tile.key: np.frombuffer(tile.prompts, np.float32).reshape(-1, 5)
            for tile in tiles
            if tile.prompts is not None
        }
        return ShardInputs(boxes)

    def encode_batch(self, output: "BatchOutput", inputs: ShardInputs) -> pa.Table:
        from alround.inference.proposer import convert_to_columns

        return shards.build_proposal_table(output.keys, convert_to_columns(output))

    def get_metadata(self) -> dict[str, str]:
        return super().get_metadata() | {"about": str(self._config)}

    def get_compiled_forward(self, model: "Proposer") -> "CompiledForward":
        return model.compiled_forward


class EmbeddingWorker(InferenceWorker):
    """Copies each tile's row from its proposal shard, with new embeddings."""

    schema = shards.PROPOSAL_SCHEMA

    def __init__(
        self,
        setup: WorkerSetup,
        config: EmbeddingConfig,
        proposal_shards: Mapping[str, Location],
    ) -> None:
        super().__init__(setup)
        self._config, self._proposal_shards = config, proposal_shards

    def load_model(self, hardware: "Hardware") -> "Embedder":
        from alround.inference.embedder import Embedder

        return Embedder(self._config, hardware)

    def load_inputs(self, tiles: Sequence[Tile]) -> ShardInputs:
        keys_by_shard: dict[Location, list[str]] = defaultdict(list)
        for tile in tiles:
            keys_by_shard[self._proposal_shards[tile.key]].append(tile.key)
        cell_counts, stored_rows = {}, {}
        for shard, keys in keys_by_shard.items():
            table = shards.read_rows(shard, self.schema.names[1:], keys)
            for index, key in enumerate(table["key"].to_pylist()):
                stored_rows[key] = table.slice(index, 1)
                cell_counts[key] = count_cells_per_token(Masks(**table["masks"][index].as_py()))
        return ShardInputs(cell_counts, stored_rows)

    def encode_batch(self, output: "BatchOutput", inputs: ShardInputs) -> pa.Table:
        table = pa.concat_tables(inputs.stored_rows[key] for key in output.keys)
        embeddings, tile_embeddings = output.arrays
        counts = np.array([len(scores) for scores in table["scores"]])
        present_mask = np.arange(embeddings.shape[1]) < counts[:, None]
        arrays = shards.build_embedding_arrays(embeddings[present_mask], tile_embeddings, counts)
        return pa.table({name: table[name] for name in self.schema.names} | arrays, self.schema)

    def get_metadata(self) -> dict[str, str]:
        return super().get_metadata() | {"about": f"on demand: {self._config}"}


def count_cells_per_token(masks: Masks) -> Array:
    """Return (N, token rows, token cols) uint8: how many of each token's cells each mask covers."""
    rows, cols = masks.rows // CELLS_PER_TOKEN, masks.cols // CELLS_PER_TOKEN
    cell_counts = np.zeros((len(masks.counts), rows, cols), np.uint8)
    for target, code in zip(cell_counts, masks.counts, strict=True):
        cells = rle.decode({"size": [masks.rows, masks.cols], "counts": code}).T
        # A token's four cells in one column are adjacent bytes of 0 or 1.
        column_counts = np.bitwise_count(cells.view(np.uint32))
        target.T[:] = column_counts.reshape(cols, CELLS_PER_TOKEN, rows).sum(1, dtype=np.uint8)
    return cell_counts
