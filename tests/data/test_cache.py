import hashlib
import os
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from agentbench import DataError, ServerError
from agentbench.core import http
from agentbench.data import cache
from agentbench.data.download import Remote, fetch, hub_file
from tests.servers import serve

pytestmark = pytest.mark.usefixtures("empty_cache", "no_waiting")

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


def test_a_large_files_digest_is_remembered_until_it_changes(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "_REMEMBER_FROM_BYTES", 1)
    monkeypatch.setattr(cache, "_SETTLED_SECONDS", -1)
    file = tmp_path / "corpus"
    file.write_bytes(CONTENT)
    assert cache.path_digest(file) == SHA
    with monkeypatch.context() as patch:
        patch.setattr(cache, "sha256_file", None)
        assert cache.path_digest(file) == SHA
    stamp = file.stat()
    time.sleep(0.02)
    file.write_bytes(CONTENT[::-1])
    os.utime(file, ns=(stamp.st_atime_ns, stamp.st_mtime_ns))
    assert cache.path_digest(file) == hashlib.sha256(CONTENT[::-1]).hexdigest()


def test_a_broken_download_resumes_and_is_then_never_repeated():
    ranges = []

    def handle(request):
        ranges.append(request.headers["Range"])
        start = int((request.headers["Range"] or "bytes=0-")[6:-1])
        headers = {"ETag": '"1"', "Content-Length": len(CONTENT) - start, "Content-Range": f"bytes {start}-/*"}
        request.send(CONTENT[start : start + 40_000], 206 if start else 200, headers)

    with serve(handle) as url:
        paths = {fetch(Remote("some/file", url, SHA)) for _ in range(2)}
    assert [path.read_bytes() for path in paths] == [CONTENT]
    assert ranges == [None, "bytes=40000-", "bytes=80000-"]


@pytest.mark.parametrize("status", [200, 416])
def test_a_leftover_that_the_server_will_not_continue_is_dropped(status):
    def handle(request):
        request.send(b"", 416) if status == 416 and request.headers["Range"] else request.send(CONTENT)

    with serve(handle) as url:
        remote = Remote("file", url, SHA)
        remote.path.parent.mkdir(parents=True)
        remote.path.with_name("file.part").write_bytes(b"old bytes")
        assert fetch(remote).read_bytes() == CONTENT


@pytest.mark.parametrize("pinned", [True, False])
def test_a_wrong_hash_keeps_nothing(monkeypatch, pinned):
    def handle(request):
        if request.path == "/datasets/owner/set/resolve/main/a.jsonl":
            request.send(b"", 302, {"Location": "/blob"} | ({} if pinned else {"X-Linked-Etag": f'"{SHA}"'}))
        else:
            request.send(b"<html>quota exceeded</html>")

    with serve(handle) as url:
        monkeypatch.setenv("HF_ENDPOINT", url)
        remote = hub_file("a", "owner/set", "a.jsonl", sha256=SHA if pinned else None)
        with pytest.raises(DataError, match=f"not {SHA}"):
            fetch(remote)
    assert not list(remote.path.parent.glob("a.[pe]*"))
    assert not remote.path.exists()


@pytest.mark.parametrize(("status", "tries"), [(404, 1), (503, 5)])
def test_retries_are_bounded_and_hide_credentials(status, tries):
    seen = []
    with (
        serve(lambda request: seen.append(1) or request.send(b"", status)) as url,
        pytest.raises(ServerError) as caught,
    ):
        fetch(Remote("file", url.replace("//", "//me:hunter2@") + "/x?key=hunter2"))
    assert len(seen) == tries
    assert f"{url}/x answered {status}" in str(caught.value)
    assert "hunter2" not in str(caught.value)


def test_retry_after_is_honoured_up_to_a_bound(monkeypatch):
    waits, answers = [], iter(["7", "Thu, 01 Jan 1970 00:00:00 GMT", "9999"])
    monkeypatch.setattr(http.time, "sleep", waits.append)
    with serve(lambda r: r.send(b"", 429, {"Retry-After": next(answers)})) as url, pytest.raises(ServerError):
        fetch(Remote("file", url))
    assert waits == [7, 0]
