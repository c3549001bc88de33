"""What checking the cache costs: its share of a build, and the time to open a folder that has not changed."""

import time

from agentbench.data import cache
from agentbench.envs.retrieval import Passage, Retriever
from tests.envs.retrieval.real import pooled


def test_checksums_in_a_build(real_data, empty_cache, monkeypatch, report):
    passages = [Passage(str(number), *pair) for number, pair in enumerate(pooled(real_data)[0])]
    Retriever(passages[:1])
    spent, sha256_file = [], cache.sha256_file

    def timed(path):
        began = time.process_time()
        found = sha256_file(path)
        spent.append(time.process_time() - began)
        return found

    monkeypatch.setattr(cache, "sha256_file", timed)
    began = time.process_time()
    assert len(Retriever(passages)) == len(passages)
    report(
        f"Checksums' share of indexing {len(passages):,} passages", f"{sum(spent) / (time.process_time() - began):.1%}"
    )


def test_opening_an_unchanged_folder(empty_cache, report):
    def build(folder):
        for name in "abcd":
            with (folder / name).open("wb") as file:
                file.truncate(256 << 20)

    folder = cache.cached_folder("kind", "key", build)
    cache._notes.clear()
    began = time.process_time()
    assert cache.is_whole(folder)
    report("Checking an unchanged cached folder of 1 GiB", f"{(time.process_time() - began) * 1e3:.1f} ms")
