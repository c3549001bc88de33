"""BM25 against rank-bm25 and bm25s on real passages, and a large index's time and memory."""

import contextlib
import json
import os
import shutil
import statistics
import subprocess
import sys
import time

import numpy as np
import pytest

from agentbench.core.digest import digest
from agentbench.envs.retrieval import Corpus, Passage, Retriever
from agentbench.envs.retrieval.analysis import ENGLISH
from agentbench.envs.retrieval.index import Index
from agentbench.envs.retrieval.scoring import INTEGER_BM25, K1, B
from tests.benchmarks import retrieval_at_scale as scale
from tests.envs.retrieval.real import pooled

ROUNDS = 7
RANK_BM25_STRIDE = 40


@pytest.fixture(scope="module")
def pool(real_data):
    pairs, questions = pooled(real_data)
    return [Passage(str(number), *pair) for number, pair in enumerate(pairs)], questions


def ours(passages):
    corpus = Corpus.open(passages)
    retriever, index = Retriever(corpus), Index.open(corpus, ENGLISH, INTEGER_BM25)

    def start():
        index._words.clear()
        return retriever.search

    return start


def bm25s_numpy(passages):
    """bm25s with its C stemmer, its reusable tokenizer, no progress bars and no thread pool."""
    import bm25s
    import Stemmer

    tokenizer = bm25s.tokenization.Tokenizer(stopwords="en", stemmer=Stemmer.Stemmer("porter"))
    texts = [f"{title}\n{text}" for _, title, text in passages]
    model = bm25s.BM25(k1=K1, b=B, method="lucene", backend="numpy")
    model.index(tokenizer.tokenize(texts, return_as="tuple", show_progress=False), show_progress=False)

    def search(queries):
        terms = tokenizer.tokenize(queries, update_vocab=False, show_progress=False)
        numbers, _ = model.retrieve(terms, k=3, show_progress=False, n_threads=0, backend_selection="numpy")
        return [[passages[number] for number in row] for row in numbers.tolist()]

    return lambda: search


def rank_bm25_okapi(passages):
    import bm25s
    import Stemmer
    from rank_bm25 import BM25Okapi

    options = {"stopwords": "en", "stemmer": Stemmer.Stemmer("porter"), "return_ids": False, "show_progress": False}
    model = BM25Okapi(bm25s.tokenize([f"{title}\n{text}" for _, title, text in passages], **options), k1=K1, b=B)
    return lambda: lambda queries: [model.get_top_n(terms, passages, 3) for terms in bm25s.tokenize(queries, **options)]


def timed(start, questions, batched):
    """Queries per CPU second, from query string to passages, and the passages' ids."""
    search = start()
    began = time.process_time()
    found = search(questions) if batched else [search([question])[0] for question in questions]
    return len(questions) / (time.process_time() - began), [[hit.id for hit in hits] for hits in found]


@pytest.mark.parametrize(
    ("name", "rival", "stride", "target"),
    [("bm25s (NumPy)", bm25s_numpy, 1, ">= 2x"), ("rank-bm25", rank_bm25_okapi, RANK_BM25_STRIDE, ">= 100x")],
)
def test_queries_per_second(pool, report, name, rival, stride, target):
    """Rounds alternate between the engines. Ours starts each with no word looked up; rivals keep what they have."""
    passages, questions = pool[0], pool[1][::stride]
    engines = ours(passages), rival(passages)
    for batched in (False, True):
        rounds = [[timed(engine, questions, batched) for engine in engines] for _ in range(ROUNDS)]
        (_, our_ids), (_, their_ids) = rounds[0]
        assert all(mine[1] == our_ids for mine, _ in rounds)
        # Tokenisers differ a little. Wide disagreement would mean that the rival is set up wrongly.
        assert np.mean([mine[:1] == theirs[:1] for mine, theirs in zip(our_ids, their_ids, strict=True)]) > 0.85
        our_rate, their_rate = (statistics.median(pair[side][0] for pair in rounds) for side in (0, 1))
        ratio = statistics.median(mine[0] / theirs[0] for mine, theirs in rounds)
        what = f"BM25 vs {name}, {len(passages):,} passages, {len(questions):,} queries"
        measured = f"{our_rate:,.0f} vs {their_rate:,.0f} q/s: {ratio:.1f}x"
        report(f"{what}, {'batched' if batched else 'singly'}", measured, target)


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
def step(name, path):
    command = [sys.executable, scale.__file__, name, str(path)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        yield process.pid, json.loads(process.stdout.readline())
    assert process.returncode == 0


def test_a_large_index(tmp_path, empty_cache, report, request):
    """AGENTBENCH_BENCH_PASSAGES sets another size. A passage takes about 2.6 kB of disk at the peak."""
    request.addfinalizer(lambda: shutil.rmtree(tmp_path))
    passages, path = int(os.environ.get("AGENTBENCH_BENCH_PASSAGES", 1_000_000)), tmp_path / "corpus.jsonl"
    scale.write(path, passages)
    time.sleep(2.5)  # The hash of a file is remembered only once the file has settled.
    with step("build", path) as (_, built):
        assert built["passages"] == passages
    with step("search", path) as (_, first), step("search", path) as (pid, second):
        private = scale.private_bytes(pid)
    assert first["digest"] == second["digest"]

    (index,) = (folder for folder in (empty_cache / "indexes").iterdir() if folder.is_dir())
    terms, postings = ((index / name).stat().st_size // 4 for name in ("hashes", "passages"))
    disk = sum(file.stat().st_size for file in index.iterdir())
    what = f"{passages:,} synthetic passages"
    report(f"{what}: index", f"{postings / 1e6:,.0f}M postings, {terms / 1e6:.1f}M terms, {disk / 1e6:,.0f} MB")
    report(f"{what}: build from JSONL", f"{built['peak'] / 1e6:,.0f} MB peak, {built['seconds']:.0f} CPU s", "< 2 GB")
    report(f"{what}: open in a new process", f"{max(first['open'], second['open']) * 1000:.0f} ms", "< 1 s")
    report(f"{what}: private memory of an extra process", f"{private / 1e6:.0f} MB after 2,000 queries", "< 100 MB")
    report(f"{what}: 6-word queries", f"{second['rate']:,.0f} q/s")
