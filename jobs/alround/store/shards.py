"""The tile cache: immutable Parquet shards with a row per tile, in a directory per config."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from alround.arrays import Array
from alround.core.proposals import (
    TRAIT_COUNT,
    Masks,
    ProposalColumns,
    Proposals,
    QuantisedProposals,
)
from alround.errors import CorruptFileError, NotFoundError, StaleInputError
from alround.filesystem.location import Location
from alround.hashing import hash_bytes
from alround.store.formats import read_parquet, to_parquet

_FLOATS = pa.list_(pa.float32())
_PROPOSAL_COLUMNS = {
    "xyxy": _FLOATS,
    "scores": _FLOATS,
    "weights": _FLOATS,
    "traits": _FLOATS,
    "tile_embedding": _FLOATS,
    "embedding_scales": _FLOATS,
    "embeddings": pa.binary(),
}
_MASKS = pa.struct({"rows": pa.int32(), "cols": pa.int32(), "counts": pa.list_(pa.binary())})
PROPOSAL_SCHEMA = pa.schema({"key": pa.string(), **_PROPOSAL_COLUMNS, "masks": _MASKS})

# Embeddings are quantised to seven of int8's eight bits. The cosine similarity to the original
# stays over 0.99, and zstd compresses the unused bit away.
EMBEDDING_LEVELS = 63
# A reader that needs one tile of a large shard fetches only this many rows.
TILES_PER_ROW_GROUP = 64


class ShardRef(NamedTuple):
    shard: Location
    empty: bool  # mostly nodata, so it has no proposals and is never selected


def build_proposal_table(keys: Sequence[str], columns: ProposalColumns) -> pa.Table:
    """Return a row in `PROPOSAL_SCHEMA` for each tile of `columns`."""
    counts = columns.counts
    mask_codes = _build_binary_array(columns.mask_codes, columns.mask_code_lengths)
    mask_fields = [*columns.mask_shapes.T.astype(np.int32), _group_values(mask_codes, counts)]
    arrays = {
        "key": pa.array(keys, pa.string()),
        "xyxy": build_list_array(columns.xyxy, counts),
        "scores": build_list_array(columns.scores, counts),
        "weights": build_list_array(columns.weights, counts),
        "traits": build_list_array(columns.traits, counts),
        **build_embedding_arrays(columns.embeddings, columns.tile_embeddings, counts),
        "masks": pa.StructArray.from_arrays(mask_fields, fields=list(_MASKS)),
    }
    return pa.table(arrays, PROPOSAL_SCHEMA)


def build_embedding_arrays(
    embeddings: Array, tile_embeddings: Array, counts: Array
) -> dict[str, pa.Array]:
    """Return the three embedding columns of B tiles, from (M, D) and (B, D) floats."""
    scales = np.abs(embeddings).max(axis=1).clip(min=1e-9) / EMBEDDING_LEVELS
    levels = embeddings / scales[:, None]
    levels = np.rint(levels, out=levels).astype(np.int8)
    return {
        "tile_embedding": build_list_array(tile_embeddings, np.ones_like(counts)),
        "embedding_scales": build_list_array(scales, counts),
        "embeddings": _build_binary_array(levels, counts * levels.shape[1]),
    }


def build_list_array(rows: Array, counts: Array) -> pa.Array:
    """Return a list for each of `counts`, holding that many of `rows`, flattened."""
    return _group_values(pa.array(rows.ravel()), counts * int(np.prod(rows.shape[1:])))


def _group_values(values: pa.Array, lengths: Array) -> pa.Array:
    return pa.ListArray.from_arrays(_compute_offsets(lengths), values)


def _build_binary_array(content: Array, lengths: Array) -> pa.Array:
    buffers = [None, pa.py_buffer(_compute_offsets(lengths)), pa.py_buffer(content.ravel())]
    return pa.Array.from_buffers(pa.binary(), len(lengths), buffers)


def _compute_offsets(lengths: Array) -> Array:
    return np.concatenate([[0], np.cumsum(lengths)]).astype(np.int32)


def write_shard(
    directory: Location,
    schema: pa.Schema,
    tables: Sequence[pa.Table],
    empty_keys: Sequence[str] = (),
    **metadata: str,
) -> dict[str, ShardRef]:
    """Store `tables`, and a null row for each of `empty_keys`. Return each key's location."""
    empty_rows = pa.Table.from_pylist([{"key": key} for key in empty_keys], schema)
    table = pa.concat_tables([*tables, empty_rows]).combine_chunks()
    empty_mask = np.arange(len(table)) >= len(table) - len(empty_keys)
    table = table.add_column(1, "empty", pa.array(empty_mask))
    content = to_parquet(table, rows_per_group=TILES_PER_ROW_GROUP, **metadata)
    shard = directory / f"{hash_bytes(content)}.parquet"
    shard.write(content)  # over a corrupt one, if any: the name is a digest of the content
    rows = zip(table["key"].to_pylist(), empty_mask.tolist(), strict=True)
    return {key: ShardRef(shard, is_empty) for key, is_empty in rows}


def read_rows(shard: Location, columns: list[str], keys: Collection[str] | None = None) -> pa.Table:
    """Return the rows of `keys`, or all. A corrupt shard is deleted, so that it is recomputed."""
    try:
        return read_parquet(shard, ["key", *columns], keys=keys)
    except (CorruptFileError, NotFoundError) as error:
        with suppress(NotFoundError):
            if not shard.name.startswith(hash_bytes(shard.read())):
                shard.delete()
        raise StaleInputError(str(error)) from error


def read_proposals(
    shard: Location, keys: Collection[str] | None = None, *, with_masks: bool = False
) -> pa.Table:
    """Return the table for `decode_proposals` and, `with_masks`, for `decode_masks`."""
    return read_rows(shard, [*_PROPOSAL_COLUMNS, *["masks"] * with_masks], keys)


def decode_proposals(table: pa.Table, keys: Iterable[str]) -> Iterator[Proposals]:
    """Yield the proposals of `keys` lazily, so that each is still in the CPU cache when used."""
    row_by_key = {key: row for row, key in enumerate(table["key"].to_pylist())}
    columns = [table[name].to_numpy() for name in _PROPOSAL_COLUMNS]
    for key in keys:
        values = (column[row_by_key[key]] for column in columns)
        xyxy, scores, weights, traits, tile_embedding, scales, level_bytes = values
        levels = np.frombuffer(level_bytes, np.int8).reshape(-1, len(tile_embedding))
        embeddings = levels.astype(np.float32)
        embeddings *= scales[:, None]
        traits = traits.reshape(-1, TRAIT_COUNT)
        yield Proposals(xyxy.reshape(-1, 4), scores, weights, embeddings, tile_embedding, traits)


def decode_quantised(table: pa.Table) -> Iterator[tuple[list[str], QuantisedProposals]]:
    """Yield the keys and proposals of each row group of `table`. Copies no embedding."""
    for batch in filter(len, table.to_batches()):
        columns = {
            name: batch[name].flatten().to_numpy()
            for name, column_type in _PROPOSAL_COLUMNS.items()
            if column_type == _FLOATS
        }
        tile_embeddings = columns["tile_embedding"].reshape(len(batch), -1)
        _, offset_buffer, data_buffer = batch["embeddings"].buffers()
        offsets = np.frombuffer(offset_buffer, np.int32)[batch["embeddings"].offset :]
        levels = np.frombuffer(data_buffer or b"", np.int8)[offsets[0] : offsets[len(batch)]]
        proposals = QuantisedProposals(
            np.diff(batch["scores"].offsets),
            columns["xyxy"].reshape(-1, 4),
            columns["scores"],
            columns["weights"],
            columns["traits"].reshape(-1, TRAIT_COUNT),
            levels.reshape(-1, tile_embeddings.shape[1]),
            columns["embedding_scales"],
            tile_embeddings,
        )
        yield batch["key"].to_pylist(), proposals


def decode_masks(table: pa.Table, keys: Iterable[str]) -> Iterator[Masks]:
    """Yield the run-length coded masks of `keys`."""
    row_by_key = {key: row for row, key in enumerate(table["key"].to_pylist())}
    return (Masks(**table["masks"][row_by_key[key]].as_py()) for key in keys)
