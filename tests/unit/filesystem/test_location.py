import errno
from concurrent.futures import ThreadPoolExecutor

import pytest

from alround.errors import NotFoundError, StorageError
from alround.filesystem.location import Location


def test_create_succeeds_for_exactly_one_concurrent_writer(storage_root):
    contents = [bytes([writer_index]) * 1000 for writer_index in range(8)]
    for attempt in range(5):
        target = storage_root / f"log/{attempt}"
        with ThreadPoolExecutor(8) as threads:
            results = list(threads.map(target.create, contents))
        assert results.count(True) == 1
        assert target.read() == contents[results.index(True)]


@pytest.mark.parametrize(
    ("uri", "expected_names"),
    [
        ("in", ["a.tif", "b.png", "sub [1]/c é.tif"]),
        ("in/a.tif", ["a.tif"]),
        ("in/*.tif", ["a.tif"]),
        ("in/**/*.tif", ["a.tif", "sub [1]/c é.tif"]),
        ("in/sub [1]", ["c é.tif"]),
        ("in/sub [1]/*.tif", ["c é.tif"]),
        ("missing", []),
    ],
)
def test_match_files_accepts_file_directory_or_glob(storage_root, uri, expected_names):
    hidden_names = ["in/._a.tif", "in/.git/d.tif"]
    for name in ["in/a.tif", "in/b.png", "in/sub [1]/c é.tif", "inner/e.tif", *hidden_names]:
        (storage_root / name).write(name.encode())
    directory, files, _ = (storage_root / uri).match_files()
    assert [file.name for file in files] == expected_names
    assert all((directory / file.name).read().decode().endswith(file.name) for file in files)


def test_write_changes_file_version(storage_root):
    (storage_root / "a").write(b"one")
    original_files = storage_root.list_files()
    (storage_root / "a").write(b"two")
    assert storage_root.list_files() != original_files


@pytest.mark.parametrize("name", ["a b+c%20é.tif", "a#1?generation=2&b.tif"])
def test_stat_and_listing_agree_on_file_with_special_characters(storage_root, name):
    (storage_root / "in" / name).write(b"12345")
    size, version = (storage_root / "in" / name).stat()
    assert size == 5
    assert storage_root.list_files() == [(f"in/{name}", 5, version)]
    assert (storage_root / "in").list_files(depth=1) == [(name, 5, version)]


def test_read_returns_requested_range(storage_root):
    (storage_root / "a").write(b"0123456789")
    (storage_root / "empty").write(b"")
    ranges = [(0, 1), (2, 5), (8, 100), (3, 3), (7, None)]
    contents = [(storage_root / "a").read(*each) for each in ranges]
    assert contents == [b"0", b"234", b"89", b"", b"789"]
    assert (storage_root / "empty").read() == b""


def test_list_files_stops_at_depth(storage_root):
    names = ["a", "b/a", "b/c/a"]
    for name in names:
        (storage_root / name).write(b"1")
    for depth in 1, 2, 3:
        assert [file.name for file in storage_root.list_files(depth)] == names[:depth]


def test_directory_is_not_file(storage_root):
    (storage_root / "inner/a").write(b"1")
    locations = [storage_root, *(storage_root / name for name in ["inner", "inner/a", "in"])]
    assert [location.is_directory() for location in locations] == [True, True, False, False]
    assert [location.is_file() for location in locations] == [False, False, True, False]


def test_deleted_file_is_not_found(storage_root):
    location = storage_root / "a"
    location.write(b"1")
    location.delete()
    location.delete()
    assert location.stat() is None
    with pytest.raises(NotFoundError):
        location.read()


def test_create_does_not_replace_file_larger_than_one_upload_request(storage_root):
    content = bytes(9 << 20)  # the GCS client's limit is 8 MiB
    assert (storage_root / "a").create(content)
    assert not (storage_root / "a").create(content + b"1")
    assert (storage_root / "a").stat()[0] == len(content)


def test_list_files_follows_symbolic_links_except_cycles(tmp_path):
    (tmp_path / "real").mkdir()
    (tmp_path / "real/a.tif").write_bytes(b"12345")
    (tmp_path / "in").mkdir()
    targets = {"directory": "real", "b.tif": "real/a.tif", "cycle": "in", "broken": "missing"}
    for name, target in targets.items():
        (tmp_path / "in" / name).symlink_to(tmp_path / target)
    sizes = {file.name: file.size for file in Location(str(tmp_path / "in")).list_files()}
    assert sizes == {"b.tif": 5, "directory/a.tif": 5, "broken": 0}


def test_create_on_full_disk_raises_without_leaving_partial_file(tmp_path, monkeypatch):
    def raise_disk_full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("os.fsync", raise_disk_full)
    with pytest.raises(StorageError, match=r"/a: No space left on device$"):
        Location(f"{tmp_path}/a").create(b"1")
    assert not list(tmp_path.iterdir())


def test_write_to_http_url_raises_without_request(server):
    with pytest.raises(StorageError, match=r"/a: an HTTP URL cannot be written$"):
        Location(f"{server.url}/a?sig=secret").write(b"1")
    assert server.requests == []


def test_relative_uri_is_not_read_as_local_path():
    with pytest.raises(StorageError, match="expected an absolute path"):
        Location("a.tif").read()
