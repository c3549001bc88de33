import copy
import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest

from agentbench import DataError, ServerError, UsageError
from agentbench.envs.retrieval import Corpus, Hit, Passage, Retriever
from agentbench.envs.retrieval.bm25 import backends
from tests.envs.retrieval.support import SMALL, generated_passages, generated_queries, ids, output, start, write_jsonl

PASSAGES, QUERIES = generated_passages(600), generated_queries(200)


def test_the_fingerprint_follows_content_back_end_seed_and_noise():
    edited = [*SMALL[:-1], SMALL[-1]._replace(text="Other.")]
    options = [{}, {"seed": 1}, {"noise": 0.1}, {"backend": "rank-bm25"}]
    retrievers = [Retriever(edited), Retriever(SMALL * 2), *(Retriever(SMALL, **each) for each in options)]
    assert len({retriever.fingerprint for retriever in retrievers}) == 6
    assert all(retriever.verifiable for retriever in retrievers)
    assert Retriever(SMALL, seed=np.int64(0), noise=-0.0).fingerprint == Retriever(SMALL, noise=0).fingerprint


@pytest.mark.parametrize("noise", [0.25, 1.0])
def test_noise_loses_hits_at_its_rate_to_near_misses(noise):
    clean, noisy = Retriever(PASSAGES).search(QUERIES, 40), Retriever(PASSAGES, noise=noise).search(QUERIES)
    pairs = [(truth, hits) for truth, hits in zip(clean, noisy, strict=True) if len(truth) == 40]
    assert len(pairs) > 150
    for truth, hits in pairs:
        assert len(set(hits)) == 3
        assert all(hit == truth[rank] or hit in truth[10:] for rank, hit in enumerate(hits))
    lost = np.mean([hit not in hits for truth, hits in pairs for hit in truth[:3]])
    assert lost == pytest.approx(noise, abs=0.06)


def test_noise_follows_the_seed_and_invents_no_match():
    first, second = (Retriever(PASSAGES, noise=0.5, seed=seed).search(QUERIES) for seed in (1, 2))
    assert np.mean([one != other for one, other in zip(first, second, strict=True)]) > 0.8
    assert Retriever(SMALL, noise=1).search(["orwell", "zebra"]) == [[], []]


@pytest.mark.parametrize("backend", ["bm25", "rank-bm25"])
def test_threads_that_open_and_search_together_agree(empty_cache, backend):
    def search(_):
        return Retriever(PASSAGES, backend=backend, noise=0.2).search(QUERIES[:30])

    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(search, range(6))) == [search(None)] * 6


def test_a_thousand_retrievers_share_one_set_of_maps(tmp_path):
    path = write_jsonl(tmp_path / "corpus.jsonl", SMALL)
    first = Retriever(path)
    before = psutil.Process().num_fds()
    many = [Retriever(path, seed=seed) for seed in range(500)] + [pickle.loads(pickle.dumps(first)) for _ in range(500)]
    assert psutil.Process().num_fds() <= before
    assert len(many[-1]) == len(SMALL)
    assert copy.deepcopy(first) is first


@pytest.mark.parametrize("backend", ["bm25", "rank-bm25"])
def test_a_pickle_is_small_and_works_in_another_process(tmp_path, backend):
    retriever = Retriever(PASSAGES, backend=backend, seed=3, noise=0.5)
    pickled = pickle.dumps(retriever)
    assert len(pickled) < 1000
    code = "import pickle, sys; r = pickle.loads(bytes.fromhex(sys.argv[1])); print(r.fingerprint, r.search(['bad']))"
    child = start(code, pickled.hex(), AGENTBENCH_CACHE=str(tmp_path), PYTHONUTF8="1")
    assert output(child) == f"{retriever.fingerprint} {retriever.search(['bad'])}"


def test_a_pickle_outlives_the_cache_only_if_its_file_is_unchanged(tmp_path, empty_cache):
    path = write_jsonl(tmp_path / "corpus.jsonl", SMALL)
    from_file, from_memory = pickle.dumps(Retriever(path)), pickle.dumps(Retriever(SMALL))
    shutil.rmtree(empty_cache)
    assert ids(pickle.loads(from_file).search(["orwell"])) == [["d"]]
    with pytest.raises(DataError, match="no longer in the cache"):
        pickle.loads(from_memory)
    shutil.rmtree(empty_cache)
    write_jsonl(path, SMALL[1:])
    with pytest.raises(DataError, match="has changed"):
        pickle.loads(from_file)


def test_bm25_imports_nothing_heavy():
    heavy = "{'torch', 'transformers', 'httpx', 'rank_bm25', 'scipy', 'pyarrow'}"
    code = f"import sys, agentbench; agentbench.Retriever(['a b']).search(['b']); print({heavy} & set(sys.modules))"
    assert output(start(code)) == "set()"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"backend": "bm-25"}, "did you mean 'bm25'"),
        ({"backend": "dense"}, "dense:MODEL"),
        ({"backend": "dense:"}, "needs a model"),
        ({"backend": "localhost:8000"}, "must start with http"),
        ({"backend": "no_such_module:search"}, "cannot import"),
        ({"backend": 3}, r"search\(queries, k\)"),
        ({"backend": Corpus}, "pass an instance"),
        ({"corpus": None}, "needs a corpus"),
        ({"seed": 1.5}, "seed must be an integer"),
        *(({"noise": noise}, "probability") for noise in (-0.1, 2, float("nan"), "0.1", True)),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(UsageError, match=message):
        Retriever(**{"corpus": SMALL, **options})


@pytest.mark.parametrize(
    ("queries", "k", "message"),
    [
        ("paris", 3, "list of queries"),
        (None, 3, "list of"),
        ([None], 3, "a string"),
        ([], 0, "k must"),
        ([], 2.0, "k must"),
    ],
)
def test_bad_searches(queries, k, message):
    with pytest.raises(UsageError, match=message):
        Retriever(SMALL).search(queries, k)


def test_rank_bm25_refuses_a_corpus_that_would_fill_memory(empty_cache, monkeypatch):
    monkeypatch.setattr(backends, "MAX_OKAPI_PASSAGES", 3)
    with pytest.raises(UsageError, match="use bm25"):
        Retriever(SMALL, backend="rank-bm25")


def echo(queries, k):
    return [[{"document": {"id": 1, "contents": f"T\n{query}"}, "score": np.float32(2)}] * 9 for query in queries]


class Engine:
    fingerprint = "engine-1"

    def search(self, queries, k):
        return [[Hit("1", "T", query, 2), Passage("2", "", "x"), {"title": "U", "text": "y"}] for query in queries]


@pytest.mark.parametrize("backend", [echo, f"{__name__}:echo"])
def test_a_function_is_a_back_end_that_cannot_be_verified(backend):
    retriever = pickle.loads(pickle.dumps(Retriever(backend=backend)))
    assert retriever.search(("q",), 2) == [[Hit("1", "T", "q", 2.0)] * 2]
    assert (retriever.verifiable, len(retriever), bool(retriever)) == (False, 0, True)


def test_an_object_with_a_fingerprint_can_be_verified():
    retriever, other = Retriever(backend=Engine()), Engine()
    other.fingerprint = "engine-2"
    assert retriever.search(["q"]) == [[("1", "T", "q", 2.0), ("2", "", "x", 0.0), ("", "U", "y", 0.0)]]
    assert retriever.verifiable
    assert retriever.fingerprint != Retriever(backend=other).fingerprint
    assert not Retriever(backend=Retriever(backend=echo)).verifiable


@pytest.mark.parametrize(
    ("result", "message"),
    [
        (None, "a list of hits for each query"),
        ([Hit("1", "T", "flat", 1.0)], "a Hit or a dict"),
        ([[], []], "as many lists"),
        ([["Error: timed out"]], "a Hit or a dict"),
        ([[{"error": "timed out"}]], "has no text"),
        ([[Hit("1", "T", "x", float("nan"))]], "finite number"),
        ([[Hit("1", "T", b"x", 1.0)]], "must be text"),
    ],
)
def test_what_a_users_retriever_returns_is_checked(result, message):
    with pytest.raises(UsageError, match=message):
        Retriever(backend=lambda queries, k: result).search(["q"])


def test_a_users_failure_is_raised_with_its_cause():
    with pytest.raises(ServerError, match="ZeroDivisionError") as caught:
        Retriever(backend=lambda queries, k: 1 / 0).search(["q"])
    assert isinstance(caught.value.__cause__, ZeroDivisionError)
