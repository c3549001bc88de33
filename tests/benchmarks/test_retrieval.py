"""BM25 against other engines on real and synthetic passages, and a large index's time and memory.

AGENTBENCH_BENCH_PASSAGES lists the synthetic sizes, with commas; rivals run at the first. A passage takes about 4 kB of
disk. AGENTBENCH_BENCH_KEEP names a folder that keeps corpora, indexes and their build figures for the next run.
"""

import contextlib
import json
import os
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from agentbench.core.digest import digest
from agentbench.envs.retrieval import Passage, Retriever
from tests.benchmarks import retrieval_at_scale as scale
from tests.benchmarks.retrieval_rivals import RIVALS
from tests.conftest import ROOT
from tests.envs.retrieval.real import pooled

ROUNDS = 7
SIZES = [int(size) for size in os.environ.get("AGENTBENCH_BENCH_PASSAGES", "1000000").split(",")]


@pytest.fixture(scope="module")
def pool(real_data):
    pairs, questions = pooled(real_data)
    return [Passage(str(number), *pair) for number, pair in enumerate(pairs)], questions


def timed(search, questions, batched):
    """Queries per CPU second from query string to top 3, and what was found."""
    began = time.process_time()
    found = search(questions) if batched else [search([question])[0] for question in questions]
    return len(questions) / (time.process_time() - began), found


def race(versus, what, retriever, name, rival, questions):
    """Rounds alternate between the engines. Ours starts each with no word looked up; rivals keep what they have."""
    # Tokenisers and ties differ a little. Wide disagreement would mean that the rival is set up wrongly.
    pairs = zip(retriever.search(questions), rival(questions), strict=True)
    assert np.mean([any(hit.id == str(theirs[0]) for hit in mine) for mine, theirs in pairs if theirs]) > 0.75
    index = retriever._backend._index
    for batched in (False, True):
        ours, theirs = [], []
        for _ in range(ROUNDS):
            index._words.clear()
            ours.append(timed(retriever.search, questions, batched)[0])
            theirs.append(timed(rival, questions, batched)[0])
        seconds = (1 / statistics.median(rates) for rates in (ours, theirs))
        versus(f"{what}, {'batched' if batched else 'singly'}", name, *seconds)


@pytest.mark.parametrize(
    ("numba", "rival", "stride"),
    [
        ("1", "bm25s-numba", 1),
        ("1", "tantivy", 1),
        ("0", "bm25s-numpy", 1),
        ("0", "rank-bm25", 40),
    ],
)
def test_real_passages(pool, tmp_path, monkeypatch, versus, numba, rival, stride):
    monkeypatch.setenv("AGENTBENCH_NUMBA", numba)
    passages, questions = pool
    RIVALS[rival].build(tmp_path, [f"{title}\n{text}" for _, title, text in passages])
    what = f"BM25 ({'fast' if numba == '1' else 'NumPy'}): a query, {len(passages):,} real passages"
    race(versus, what, Retriever(passages), rival, RIVALS[rival].load(tmp_path), questions[::stride])


def test_building_from_real_passages(pool, empty_cache, report):
    began = time.process_time()
    assert len(Retriever(pool[0])) == len(pool[0])
    report(f"BM25 build, {len(pool[0]):,} real passages", f"{time.process_time() - began:.1f} CPU s")


def test_one_batch_of_real_questions(pool, benchmark):
    retriever, questions = Retriever(pool[0]), pool[1][:256]
    rounds = []
    benchmark.pedantic(lambda: rounds.append(retriever.search(questions)), rounds=10)
    assert len({digest(hits) for hits in rounds}) == 1


@contextlib.contextmanager
def step(*arguments, numba="0"):
    command = [sys.executable, "-m", scale.__name__, *map(str, arguments)]
    options = {"cwd": ROOT, "env": os.environ | {"AGENTBENCH_NUMBA": numba}}
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, **options) as process:
        yield process.pid, json.loads(process.stdout.readline())
    assert process.returncode == 0


@pytest.fixture(scope="module")
def room(tmp_path_factory):
    kept = os.environ.get("AGENTBENCH_BENCH_KEEP")
    folder = Path(kept).absolute() if kept else tmp_path_factory.mktemp("large")
    yield folder
    if not kept:
        shutil.rmtree(folder)


@pytest.fixture
def built(room, monkeypatch):
    """`built(size, engine)` builds an index unless it is there, and gives its folder and what building it took."""
    earlier = set(room.glob("*/*.json")) if os.environ.get("AGENTBENCH_BENCH_KEEP") else set()

    def build(size, engine):
        folder = room / str(size)
        monkeypatch.setenv("AGENTBENCH_CACHE", str(folder / "cache"))
        if not (note := folder / f"{engine}.json").exists():
            if engine == "ours":
                shutil.rmtree(folder / "cache", ignore_errors=True)
                folder.mkdir(parents=True, exist_ok=True)
                scale.write(folder / "corpus.jsonl", size)
                time.sleep(2.5)  # The hash of a file is remembered only once the file has settled.
            with step("build", folder, engine) as (_, figures):
                note.write_text(json.dumps(figures))
        figures = json.loads(note.read_text())
        assert figures["passages"] == size
        cost = f"{figures['peak'] / 1e6:,.0f} MB peak, {figures['seconds']:.0f} CPU s"
        return folder, cost + (" (a kept build)" if note in earlier else "")

    return build


@pytest.mark.parametrize("size", SIZES)
def test_a_large_index(built, report, size):
    folder, cost = built(size, "ours")
    (index,) = (each for each in (folder / "cache" / "indexes").iterdir() if each.is_dir())
    terms, postings = ((index / name).stat().st_size // 4 for name in ("hashes", "passages"))
    disk = sum(file.stat().st_size for file in index.iterdir())
    what = f"{size:,} synthetic passages"
    report(f"{what}: index", f"{postings / 1e6:,.0f}M postings, {terms / 1e6:.1f}M terms, {disk / 1e6:,.0f} MB")
    report(f"{what}: build from JSONL", cost, "< 2 GB")

    digests = set()
    for numba, name, targets in (("0", "NumPy", ("< 1 s", "< 100 MB")), ("1", "fast", ("", ""))):
        arguments = "search", folder, 2000
        with step(*arguments, numba=numba) as (_, first), step(*arguments, numba=numba) as (pid, second):
            private = scale.private_bytes(pid)
        digests |= {first["digest"], second["digest"]}
        report(f"{what}, {name}: open in a new process", f"{second['open'] * 1000:.0f} ms", targets[0])
        report(f"{what}, {name}: private memory of an extra process", f"{private / 1e6:.0f} MB", targets[1])
        report(f"{what}, {name}: its first 2,000 queries", f"{second['rate']:,.0f} q/s")
    assert len(digests) == 1


@pytest.mark.slow
@pytest.mark.parametrize("rival", ["tantivy", "bm25s-numba"])
def test_synthetic_passages(built, monkeypatch, versus, report, rival):
    size = SIZES[0]
    built(size, "ours")
    folder, cost = built(size, rival)
    report(f"{size:,} synthetic passages: build of {rival}", cost)
    monkeypatch.setenv("AGENTBENCH_NUMBA", "1")
    retriever, what = Retriever(folder / "corpus.jsonl"), f"BM25 (fast): a query, {size:,} synthetic passages"
    race(versus, what, retriever, rival, RIVALS[rival].load(folder / rival), scale.queries(500))
