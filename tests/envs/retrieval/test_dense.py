import shutil
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from agentbench import DataError, UsageError
from agentbench.core.digest import digest
from agentbench.core.rng import Rng
from agentbench.envs.retrieval import Retriever, dense
from agentbench.envs.retrieval.dense import Encoder, QueryRecording
from tests.envs.retrieval.real import rows
from tests.envs.retrieval.support import SMALL, generated_passages, generated_queries, ids, output, start

PASSAGES, QUERIES = generated_passages(150), generated_queries(12)
E5 = "intfloat/e5-small-v2"

REPLAY = """
import sys
sys.modules["torch"] = sys.modules["transformers"] = None
from agentbench.core.digest import digest
from agentbench.envs.retrieval import Retriever
from tests.envs.retrieval.support import *
print(digest(Retriever(generated_passages(150), backend=sys.argv[1]).search(generated_queries(12), 5)))
"""


class Hashing:
    """An encoder that adds up a fixed vector for each word. Like E5's, its vectors share a large mean."""

    width, version = 48, 1

    def __init__(self, model=""):
        self.model = model

    def query(self, text):
        words = [Rng(self.version, word).bits_array(self.width) / 2**64 - 0.5 for word in text.split()]
        vector = np.sum(words, axis=0) / len(words) ** 0.5 + 0.5
        return (vector / np.linalg.norm(vector)).astype(np.float32)

    def passages(self, passages):
        return np.stack([self.query(passage.text) for passage in passages])


@pytest.fixture
def hashing(empty_cache, monkeypatch):
    monkeypatch.setattr(dense, "Encoder", Hashing)
    for name, size in {"SHARD_PASSAGES": 64, "SAMPLE_PASSAGES": 50, "ENCODED_AT_ONCE": 20, "SCORED_AT_ONCE": 9}.items():
        monkeypatch.setattr(dense, name, size)
    return "dense:test/hashing"


def carry(cache, monkeypatch):
    """Go on with a copy of the dense folder alone, as another machine would."""
    other = cache.with_name("other")
    shutil.copytree(cache / "dense", other / "dense")
    monkeypatch.setenv("AGENTBENCH_CACHE", str(other))
    return other


@pytest.mark.parametrize("width", [48, 1100])
def test_scores_are_exact_in_int8_and_close_to_the_cosine(hashing, empty_cache, monkeypatch, width):
    monkeypatch.setattr(Hashing, "width", width)
    retriever = Retriever(PASSAGES, backend=hashing)
    shards = [np.fromfile(next(empty_cache.glob(f"dense/*/from-{first}/vectors")), np.int8) for first in (0, 64, 128)]
    stored, vectors = np.concatenate(shards).reshape(-1, width).astype(np.int64), Hashing().passages(PASSAGES)
    for query, hits in zip(QUERIES, retriever.search(QUERIES, 10), strict=True):
        vector, numbers = Hashing().query(query).astype(float), [int(hit.id[1:]) for hit in hits]
        products = stored @ np.rint(vector * (127 / abs(vector).max())).astype(np.int64)
        assert products[numbers].tolist() == sorted(products, reverse=True)[:10]
        assert [hit.score for hit in hits] == pytest.approx(vectors[numbers] @ vector, abs=0.02)
    assert not retriever.verifiable


def test_row_order_k_and_batching_change_nothing(hashing):
    twins = PASSAGES + [passage._replace(id=f"twin {passage.id}") for passage in PASSAGES]
    retriever = Retriever(twins, backend=hashing)
    expected = retriever.search(QUERIES, 7)
    assert Retriever(twins[::-1], backend=hashing).search(QUERIES, 7) == expected
    assert [retriever.search([query])[0] for query in QUERIES] == [hits[:3] for hits in expected]
    assert retriever.search([" ", QUERIES[0], QUERIES[0]], 7) == [[], expected[0], expected[0]]
    assert len(retriever.search(["word"], 1000)[0]) == len(twins)


def test_recorded_queries_replay_elsewhere_without_torch(hashing, empty_cache, monkeypatch):
    expected = Retriever(PASSAGES, backend=hashing).search(QUERIES, 5)
    carry(empty_cache, monkeypatch)
    code = REPLAY.replace("print", "sys.modules['agentbench.envs.retrieval.dense'].SHARD_PASSAGES = 64\nprint")
    assert output(start(code, hashing)) == digest(expected)


def test_a_new_query_without_torch_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(UsageError, match="train extra"):
        Encoder(E5)


def test_a_changed_model_replays_but_may_not_add(hashing, empty_cache, monkeypatch):
    expected = Retriever(PASSAGES, backend=hashing).search(QUERIES)
    carry(empty_cache, monkeypatch)
    monkeypatch.setattr(Hashing, "version", 2)
    retriever = Retriever(PASSAGES, backend=hashing)
    assert retriever.search(QUERIES) == expected
    with pytest.raises(DataError, match="has changed"):
        retriever.search(["a new query"])


def test_a_stopped_build_goes_on_after_its_last_whole_shard(hashing, monkeypatch):
    encode, encoded, stops = Hashing.passages, [], [KeyboardInterrupt]

    def stopping(self, passages):
        if len(encoded) > 100 and stops:
            raise stops.pop()
        encoded.extend(passages)
        return encode(self, passages)

    monkeypatch.setattr(Hashing, "passages", stopping)
    with pytest.raises(KeyboardInterrupt):
        Retriever(PASSAGES, backend=hashing)
    encoded.clear()
    Retriever(PASSAGES, backend=hashing)
    assert encoded == PASSAGES[64:]


def test_processes_and_threads_that_encode_differently_get_the_same_vectors(tmp_path):
    code = """
import sys, pathlib
from agentbench.envs.retrieval.dense import QueryRecording
recording = QueryRecording(pathlib.Path(sys.argv[1]))
print("ready", flush=True)
sys.stdin.read()
print([recording.replay([str(number)], lambda query: sys.argv[2].encode())[0] for number in range(40)])
"""
    recording = QueryRecording(tmp_path / "queries.sqlite")
    children = [start(code, tmp_path / "queries.sqlite", name) for name in "ab"]
    assert [child.stdout.readline() for child in children] == ["ready\n"] * 2

    def here(name):
        return str([recording.replay([str(number)], lambda query: name)[0] for number in range(40)])

    with ThreadPoolExecutor(4) as pool:
        elsewhere, in_threads = pool.map(output, children), pool.map(here, [b"c", b"d"])
        assert len({*elsewhere, *in_threads}) == 1


def test_the_first_vector_recorded_wins_a_race(tmp_path):
    recording = QueryRecording(tmp_path / "queries.sqlite")

    def overtaken(query):
        recording.replay([query], lambda query: b"first")
        return b"second"

    assert recording.replay(["q"], overtaken) == [b"first"]


def test_a_damaged_recording_is_named(tmp_path):
    (path := tmp_path / "queries.sqlite").write_bytes(b"not a database" * 100)
    with pytest.raises(DataError, match=r"queries\.sqlite.*delete it"):
        QueryRecording(path).replay(["q"], str.encode)


@pytest.mark.slow
def test_e5_follows_its_model_card():
    import torch
    from transformers import AutoModel, AutoTokenizer

    tokenizer, model, encoder = AutoTokenizer.from_pretrained(E5), AutoModel.from_pretrained(E5), Encoder(E5)

    def by_the_card(text):
        with torch.no_grad():
            mean = model(**tokenizer(text, max_length=256, truncation=True, return_tensors="pt"))[0][0].mean(dim=0)
        return (mean / mean.norm()).numpy()

    passages = [SMALL[0]._replace(text="long " * 400), *SMALL]
    expected = np.stack([by_the_card(f"passage: {title}\n{text}") for _, title, text in passages])
    assert encoder.passages(passages) == pytest.approx(expected, abs=1e-5)
    assert encoder.query("who?") == pytest.approx(by_the_card("query: who?"), abs=1e-5)


@pytest.mark.slow
def test_e5_matches_by_meaning_and_takes_any_query():
    retriever = Retriever(SMALL, backend=f"dense:{E5}")
    assert ids(retriever.search(["dystopian book", "opera musician"], 1)) == [["d"], ["a"]]
    assert [len(hits) for hits in retriever.search(["\ud800\0", "x " * (1 << 19)])] == [3, 3]


@pytest.mark.slow
def test_e5_replays_elsewhere_without_torch(empty_cache, monkeypatch):
    expected = Retriever(PASSAGES, backend=f"dense:{E5}").search(QUERIES, 5)
    carry(empty_cache, monkeypatch)
    assert output(start(REPLAY, f"dense:{E5}")) == digest(expected)


@pytest.mark.slow
def test_e5_finds_the_gold_passages_of_real_questions(real_data):
    tasks = rows(real_data, "nq-open-oracle.jsonl")[:100]
    retriever = Retriever([task["ctxs"][0] for task in tasks], backend=f"dense:{E5}")
    rankings = ids(retriever.search([task["question"] for task in tasks]))
    assert sum(str(number) in found for number, found in enumerate(rankings)) >= 95


@pytest.mark.slow
def test_a_folder_without_a_model_is_refused(tmp_path):
    (tmp_path / "notes.txt").write_text("no model here")
    with pytest.raises(DataError, match="cannot load the encoder"):
        Retriever(SMALL, backend=f"dense:{tmp_path}")
