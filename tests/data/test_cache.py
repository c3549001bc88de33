import hashlib
import os
import shutil
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from agentbench import DataError, Retriever
from agentbench.data import cache
from agentbench.envs.retrieval.records import map_array, open_mapped

pytestmark = pytest.mark.usefixtures("empty_cache")

CONTENT = bytes(range(256)) * 400
SHA = hashlib.sha256(CONTENT).hexdigest()


def test_a_folder_is_built_once_and_again_when_damaged():
    builds = []

    def build(folder):
        builds.append(time.sleep(0.05))
        (folder / "data").write_bytes(CONTENT)

    with ThreadPoolExecutor(4) as threads:
        (folder,) = set(threads.map(lambda _: cache.cached_folder("kind", "key", build), range(4)))
    assert len(builds) == 1
    (folder / "data").write_bytes(CONTENT[:10])
    assert (cache.cached_folder("kind", "key", build) / "data").read_bytes() == CONTENT


def test_a_failed_build_leaves_nothing(empty_cache):
    def build(folder):
        (folder / "half").write_text("x")
        raise KeyError

    with pytest.raises(KeyError):
        cache.cached_folder("kind", "key", build)
    assert not [path for path in (empty_cache / "kind").iterdir() if path.is_dir()]


def test_an_unusable_cache_is_named(empty_cache):
    empty_cache.write_text("a file")
    with pytest.raises(DataError, match="AGENTBENCH_CACHE"):
        cache.cached_folder("kind", "key", print)


def overwrite(path, content=None):
    """Change bytes in place, keeping the size, the inode and the modification time."""
    before = path.stat()
    with path.open("rb+") as file:
        file.write(content or bytes(before.st_size))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.fixture
def hashed(monkeypatch):
    """The files that get hashed. `CONTENT` counts as large, and every call is as if from a new process."""
    files, real = [], cache.sha256_file

    class Forgetful(dict):
        def __setitem__(self, key, value):
            pass

    monkeypatch.setattr(cache, "_REMEMBER_FROM_BYTES", len(CONTENT))
    monkeypatch.setattr(cache, "_LARGE_BYTES", len(CONTENT))
    monkeypatch.setattr(cache, "_notes", Forgetful())
    monkeypatch.setattr(cache, "sha256_file", lambda path: (files.append(path.name), real(path))[1])
    return files


def fill(folder):
    (folder / "large").write_bytes(CONTENT)
    (folder / "inner").mkdir()
    (folder / "inner" / "small").write_text("small")


def never(folder):
    pytest.fail("it builds")


def test_a_large_files_digest_is_remembered_until_it_changes(tmp_path, hashed):
    file = tmp_path / "corpus"
    file.write_bytes(CONTENT)
    assert [cache.path_digest(file), cache.path_digest(file), hashed] == [SHA, SHA, ["corpus"]]
    overwrite(file, CONTENT[::-1])
    assert cache.path_digest(file) == hashlib.sha256(CONTENT[::-1]).hexdigest()


CHANGES = {
    "large overwritten": lambda folder: overwrite(folder / "large", b"x"),
    "small overwritten": lambda folder: overwrite(folder / "inner" / "small"),
    "removed": lambda folder: (folder / "large").unlink(),
    "added": lambda folder: (folder / "more").touch(),
    "manifest zeroed": lambda folder: overwrite(folder / "manifest.json"),
    "manifest emptied": lambda folder: (folder / "manifest.json").write_text("{}"),
    "sizes only": lambda folder: (folder / "manifest.json").write_text('{"large": 102400, "inner/small": 5}'),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_changed_folder_is_built_again(change, hashed, caplog):
    folder = cache.cached_folder("kind", "key", fill)
    built = cache.path_digest(folder)
    CHANGES[change](folder)
    assert not cache.is_whole(folder)
    assert cache.path_digest(cache.cached_folder("kind", "key", fill)) == built
    assert "building it again" in caplog.text


def test_an_unchanged_large_file_is_hashed_only_at_its_build(hashed):
    folder = cache.cached_folder("kind", "key", fill)
    (folder / ".DS_Store").touch()
    cache.cached_folder("kind", "key", never)
    assert hashed.count("large") == 1


def test_a_damaged_note_costs_a_hash_and_no_build(hashed, empty_cache):
    cache.cached_folder("kind", "key", fill)
    (note,) = (empty_cache / "notes").iterdir()
    overwrite(note, b"0" * 64)
    cache.cached_folder("kind", "key", never)
    assert hashed.count("large") == 2


@pytest.mark.parametrize("writable", [True, False])
def test_a_copied_cache_is_hashed_once_and_not_built(writable, hashed, empty_cache, tmp_path, monkeypatch):
    cache.cached_folder("kind", "key", fill)
    copy = shutil.copytree(empty_cache, tmp_path / "copy")
    monkeypatch.setenv("AGENTBENCH_CACHE", str(copy))
    monkeypatch.setattr(cache.platformdirs, "user_cache_path", lambda name: tmp_path / "own")
    if not writable:
        # Permissions do not stop root, but a file in a folder's place does.
        shutil.rmtree(copy / "notes")
        (copy / "notes").touch()
        monkeypatch.setattr(cache, "writing", never)
    for _ in range(2):
        cache.cached_folder("kind", "key", never)
    assert (hashed.count("large"), (tmp_path / "own").exists()) == (2, not writable)


def test_nothing_is_noted_while_a_change_could_keep_the_stamp(tmp_path, hashed, monkeypatch):
    monkeypatch.setattr(cache, "_LARGE_BYTES", 1 << 30)
    monkeypatch.setattr(cache, "_TICK_SECONDS", 60)
    monkeypatch.setattr(cache, "_stamp", lambda stat: (0, 0, 0, 0))
    (file := tmp_path / "file").write_bytes(CONTENT)
    assert cache.file_digest(file) == SHA
    overwrite(file)
    assert cache.file_digest(file) != SHA


def test_an_object_that_maps_changed_shards_is_made_anew(empty_cache):
    def open_shards():
        return map_array(cache.cached_folder("dense", "shard", fill) / "large", "uint8")

    first = open_mapped(empty_cache / "dense", open_shards)
    (empty_cache / "dense" / "queries.sqlite").touch()
    assert open_mapped(empty_cache / "dense", never) is first
    time.sleep(cache._TICK_SECONDS)
    overwrite(empty_cache / "dense" / "shard" / "large")
    assert open_mapped(empty_cache / "dense", open_shards).tobytes() == CONTENT


def test_no_zeroed_file_of_a_corpus_or_index_changes_a_search(empty_cache):
    def search():
        return Retriever(["Pears\nPears are green.", "Apples\nApples are red."]).search(["red apples"], 1)

    expected = search()
    files = [file for kind in ("corpora", "indexes") for file in empty_cache.glob(f"{kind}/*/*")]
    assert expected[0][0].title == "Apples"
    assert len(files) > 8
    for file in files:
        overwrite(file)
        assert search() == expected, file
