"""Errors from reading a project's files, on each writable backend."""

import pytest

from alround.errors import InputError, StorageError
from alround.store.formats import FORMAT_VERSION, read_json
from alround.store.sequence import FileSequence


def test_file_sequence_with_gap_raises_storage_error(storage_root):
    sequence = FileSequence(storage_root / "log", ".json")
    assert sequence.append(b"{}", 1)
    with pytest.raises(StorageError, match=r"000000\.json"):
        [location.read() for location in sequence.list_locations()]


def test_read_json_rejects_newer_format_version(storage_root):
    (storage_root / "a.json").write(b'{"format_version": %d}' % (FORMAT_VERSION + 1))
    with pytest.raises(InputError, match="Upgrade alround"):
        read_json(storage_root / "a.json")
