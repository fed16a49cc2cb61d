"""A project's scene identities. Each file adds to the registry, and overrides earlier files."""

import pyarrow as pa
from pydantic import TypeAdapter

from alround.core.scene_registry import SceneRegistry
from alround.store.formats import read_parquet, to_parquet
from alround.store.sequence import FileSequence

_ADAPTER = TypeAdapter(SceneRegistry)


def read_scene_registry(sequence: FileSequence) -> SceneRegistry:
    registry = SceneRegistry()
    for location in sequence.list_locations():
        registry.update(_ADAPTER.validate_json(read_parquet(location)["json"][0].as_py()))
    return registry


def append_scene_registry(sequence: FileSequence, additions: SceneRegistry) -> None:
    content = to_parquet(pa.table({"json": [_ADAPTER.dump_json(additions).decode()]}))
    index = len(sequence.list_locations())
    # Each failure is another writer's file, so this ends at the first free index.
    while not sequence.append(content, index):
        index += 1
