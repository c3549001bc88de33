import shutil
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentbench.core.digest import digest
from agentbench.envs.retrieval import Corpus, Retriever
from agentbench.envs.retrieval.analysis.english import ENGLISH
from agentbench.envs.retrieval.bm25 import indexing
from agentbench.envs.retrieval.bm25.indexing import Lines
from agentbench.envs.retrieval.bm25.scoring import INTEGER_BM25
from agentbench.envs.retrieval.records import Records, append_records, read_array
from tests.envs.retrieval.support import generated_passages, generated_queries, output, start, write_jsonl

PASSAGES, QUERIES = generated_passages(300), generated_queries(10)

SEARCH = """
import sys
from agentbench.core.digest import digest
from agentbench.envs.retrieval import Retriever, corpus
from agentbench.envs.retrieval.bm25 import indexing
from tests.envs.retrieval.support import generated_queries

def pause_in(module, name, call):
    original, calls = getattr(module, name), []
    def pausing(*arguments):
        calls.append(1)
        if len(calls) == call:
            print("building", flush=True)
            sys.stdin.readline()
        return original(*arguments)
    setattr(module, name, pausing)

indexing.RUN_WORDS = indexing.SLICE_POSTINGS = 500
stages = {
    "store": (corpus, "_pack", 200),
    "runs": (indexing, "append_array", 9),
    "merge": (indexing, "_join_terms", 3),
}
pause_in(*stages[sys.argv[2]])
print("started", flush=True)
print(digest(Retriever(sys.argv[1]).search(generated_queries(10))))
"""


def built(folder, corpus):
    folder.mkdir()
    indexing.build_index(folder, corpus, ENGLISH, INTEGER_BM25)
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize(
    "limits",
    [{"RUN_WORDS": 1}, {"RUN_WORDS": 700, "SLICE_POSTINGS": 1}, {"RUN_WORDS": 100, "SLICE_POSTINGS": 900}],
)
def test_runs_and_slices_change_no_byte(tmp_path, monkeypatch, limits):
    corpus = Corpus.open(["the", *PASSAGES, "of"])
    whole = built(tmp_path / "whole", corpus)
    for name, value in limits.items():
        monkeypatch.setattr(indexing, name, value)
    assert built(tmp_path / "parts", corpus) == whole


def test_memory_does_not_follow_the_number_of_postings(tmp_path, monkeypatch):
    monkeypatch.setattr(indexing, "RUN_WORDS", 20_000)
    monkeypatch.setattr(indexing, "SLICE_POSTINGS", 20_000)
    monkeypatch.setattr(indexing, "SLOT_BITS", 8)
    text, peaks = " ".join(map(str, range(200))), []
    for count in (200, 1500):
        corpus, folder = Corpus.open([text] * count), tmp_path / str(count)
        folder.mkdir()
        tracemalloc.start()
        indexing.build_index(folder, corpus, ENGLISH, INTEGER_BM25)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.5 * peaks[0]


@given(st.lists(st.text(st.sampled_from("a\0é\ud800"), max_size=10)))
def test_lines_are_told_apart_at_every_length(texts):
    different, numbers = Lines.join(texts).distinct()
    assert sorted(different.as_texts()) == sorted(set(texts))
    assert different.take(numbers).as_texts() == texts


def test_the_files_of_an_index_are_frozen(tmp_path):
    corpus = Corpus.open([*PASSAGES, "qqfpbgzr1 bcvxnrmk1"])  # Two words with one CRC.
    assert digest(built(tmp_path / "index", corpus))[:16] == "f384f8d8bfbc1222"


def test_records_hold_any_bytes(tmp_path):
    records = [b"", b"\0\n\xff", *(bytes([number % 256]) * (number % 5) for number in range(9000))]
    for part in ([], records[:5], records[5:]):
        append_records(tmp_path / "list", part)
    stored = Records(tmp_path / "list")
    assert [stored[number] for number in range(len(stored))] == records
    assert list(stored.stream(1, 8500)) == records[1:8500]


def test_offsets_beyond_four_gigabytes(tmp_path):
    far, path = 5 << 30, tmp_path / "sparse"
    with path.open("wb") as file:
        file.seek(far)
        file.truncate()
    np.array([0, far], np.uint64).tofile(tmp_path / "sparse.offsets")
    append_records(path, [b"last"])
    assert [Records(path)[1], *Records(path).stream(1, 2)] == [b"last", b"last"]
    assert read_array(path, np.uint32, np.uint32(far // 4), np.uint32(far // 4 + 1)).tobytes() == b"last"
    path.unlink()


def test_processes_that_start_together_build_once(tmp_path, empty_cache):
    path = write_jsonl(tmp_path / "corpus.jsonl", PASSAGES)
    builder = start(SEARCH, path, "merge")
    assert [builder.stdout.readline(), builder.stdout.readline()] == ["started\n", "building\n"]
    others = [start(SEARCH, path, "merge") for _ in range(2)]
    assert [other.stdout.readline() for other in others] == ["started\n"] * 2
    # One that built too would print "building".
    assert [output(process) for process in (builder, *others)] == [digest(Retriever(PASSAGES).search(QUERIES))] * 3


@pytest.mark.parametrize("stage", ["store", "runs", "merge"])
def test_a_build_that_is_killed_leaves_nothing_in_the_way(tmp_path, empty_cache, stage):
    path = write_jsonl(tmp_path / "corpus.jsonl", PASSAGES)
    with start(SEARCH, path, stage) as builder:
        assert [builder.stdout.readline(), builder.stdout.readline()] == ["started\n", "building\n"]
        builder.kill()
    assert list(empty_cache.glob("*/*.partial"))
    found = Retriever(path).search(QUERIES)
    assert not list(empty_cache.glob("*/*.partial"))
    shutil.rmtree(empty_cache)
    assert found == Retriever(PASSAGES[::-1]).search(QUERIES)


def test_a_damaged_index_is_built_again(tmp_path, empty_cache, monkeypatch):
    expected = Retriever(PASSAGES).search(QUERIES)
    monkeypatch.setenv("AGENTBENCH_CACHE", str(shutil.copytree(empty_cache, tmp_path / "copy")))
    next((tmp_path / "copy").glob("indexes/*/impacts")).write_bytes(b"\0\0")
    assert Retriever(PASSAGES).search(QUERIES) == expected


def test_another_format_gets_another_index(empty_cache, monkeypatch):
    Retriever(PASSAGES)
    monkeypatch.setattr(indexing, "FORMAT", indexing.FORMAT + 1)
    Retriever(PASSAGES)
    assert len(list(empty_cache.glob("indexes/*/index.json"))) == 2
