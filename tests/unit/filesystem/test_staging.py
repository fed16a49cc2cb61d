from alround.filesystem.staging import stage_file


def test_staged_file_replaces_its_target_only_when_complete(storage_root):
    target = storage_root / "out/a.json"
    target.write(b"old")
    with stage_file(target) as path:
        path.write_bytes(b"new content")
        assert target.read() == b"old"
    assert target.read() == b"new content"
    assert not path.parent.exists()
