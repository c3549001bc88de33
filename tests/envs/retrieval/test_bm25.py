import time
import zlib
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentbench.core.digest import digest
from agentbench.core.rng import Rng
from agentbench.envs.retrieval import Corpus, Passage, Retriever
from agentbench.envs.retrieval.analysis.english import ENGLISH
from agentbench.envs.retrieval.bm25 import index, topk
from agentbench.envs.retrieval.bm25.index import Index
from agentbench.envs.retrieval.bm25.scoring import INTEGER_BM25, Totals, idf
from tests.envs.retrieval.real import rows
from tests.envs.retrieval.support import SMALL, generated_passages, generated_queries, ids, output, reference, start

PASSAGES, QUERIES = generated_passages(600), generated_queries(60)
BACKENDS = pytest.mark.parametrize("backend", ["bm25", "rank-bm25"])
STRATEGIES = {
    "full scan": {},
    "pruned": {"FULL_SCAN_PASSAGES": 0, "_PROBES": 1},
    "pruned in blocks": {"FULL_SCAN_PASSAGES": 0, "BLOCK_PASSAGES": 17, "_PROBES": 0},
    "summed in blocks": {"MAX_PRUNED_TERMS": 0, "BLOCK_PASSAGES": 17},
}


def by_every_strategy(search):
    """What `search` returns, which must not depend on the strategy."""
    results = {}
    for name, settings in STRATEGIES.items():
        with pytest.MonkeyPatch.context() as patch:
            for setting, value in settings.items():
                patch.setattr(topk, setting, value)
            results[name] = search()
        assert results[name] == results["full scan"], name
    return results["full scan"]


def assert_equals_brute_force(passages, queries, k):
    retriever, scores = Retriever(passages), reference(passages)
    for query, hits in zip(queries, by_every_strategy(lambda: retriever.search(queries, k)), strict=True):
        expected = scores(query)
        assert [hit.score for hit in hits] == sorted(expected.values(), reverse=True)[:k]
        assert [hit.score for hit in hits] == [expected[hit.id] for hit in hits]
        assert len({hit.id for hit in hits}) == len(hits)


TEXTS = st.lists(st.sampled_from(["ant", "ant", "ant", "bee", "bee", "cow", "cows", "dog", "eel", "the"]), max_size=7)


@given(st.lists(TEXTS.map(" ".join), min_size=1, max_size=60), st.lists(TEXTS.map(" ".join)), st.integers(1, 12))
def test_pruned_search_equals_brute_force(texts, queries, k):
    assert_equals_brute_force([Passage(str(number), "", text) for number, text in enumerate(texts)], queries, k)


@pytest.mark.parametrize("k", [1, 3, 50])
def test_pruned_search_equals_brute_force_on_skewed_words(k):
    assert_equals_brute_force(PASSAGES, QUERIES[:30], k)


class Spaces:
    name = "test-spaces"
    words = staticmethod(str.split)
    term = staticmethod(str.upper)


class Float32Rule:
    """Unlike the built-in rule, it applies idf when searching, and rounds."""

    name, dtype = "test-float32", "float32"

    def impacts(self, tf, length, idf, totals):
        return tf / length

    def weigh(self, impacts, repeats, df, totals):
        return impacts * np.float32(repeats * idf(df, totals.passages))

    def finish(self, total):
        return float(np.float32(total))


def test_another_analyser_and_rule_use_the_same_engine():
    other = Index.open(Corpus.open(PASSAGES), Spaces(), Float32Rule())
    bags = [Counter(passage.text.upper().split()) for passage in PASSAGES]
    for query in QUERIES[:20]:
        numbers, scores = by_every_strategy(lambda query=query: topk.contenders(other, query, 5))
        weights = [(word, idf(sum(word in bag for bag in bags), len(bags))) for word in query.upper().split()]
        expected = [sum(bag[word] / bag.total() * weight for word, weight in weights) for bag in bags]
        assert scores == pytest.approx([expected[number] for number in numbers], rel=1e-5)
        assert scores[:5] == pytest.approx(sorted(filter(None, expected), reverse=True)[:5], rel=1e-5)


def test_impacts_fit_16_bits_and_are_never_zero_at_the_largest_size():
    totals = Totals(2**32 - 1, 2**38)
    weights = np.array([idf(1, totals.passages), idf(totals.passages, totals.passages)])
    highest, lowest = INTEGER_BM25.impacts(np.array([2**31, 1]), np.array([1, 2**31]), weights, totals)
    assert (lowest, 40_000 < highest < 2**16) == (1, True)


def test_repeats_of_a_word_do_not_overflow():
    (once,), (often,) = Retriever(SMALL).search(["orwell", "orwell " * 100_000])
    assert often.score == 100_000 * once.score


def test_terms_with_one_crc_stay_apart():
    first, second = "bcvxnrmk1", "qqfpbgzr1"
    assert zlib.crc32(first.encode()) == zlib.crc32(second.encode())
    assert ids(Retriever([first, second]).search([first, second])) == [["0"], ["1"]]
    assert Retriever([first]).search([second]) == [[]]


def test_remembered_words_are_bounded(monkeypatch):
    expected = Retriever(PASSAGES).search(QUERIES)
    monkeypatch.setattr(index, "REMEMBERED_WORDS", 5)
    assert Retriever(PASSAGES).search(["unseen", *QUERIES])[1:] == expected
    assert len(Index.open(Corpus.open(PASSAGES), ENGLISH, INTEGER_BM25)._words) <= 5


@BACKENDS
def test_titles_are_indexed_and_passages_come_back_untouched(backend):
    assert [hit[:3] for hit in Retriever(SMALL, backend=backend).search(["leos janacek"])[0]] == [SMALL[0]]


@BACKENDS
def test_flashrag_103_queries_and_passages_share_a_tokeniser_and_no_match_gives_no_hits(backend):
    queries = ["Composers", "NOVELS?", "rhone", "zebra", "the of", "", "?!"]
    assert ids(Retriever(SMALL, backend=backend).search(queries)) == [["a"], ["d"], ["c"], [], [], [], []]


@BACKENDS
def test_rank_bm25_39_a_term_in_half_or_all_of_the_passages_scores_above_zero(backend):
    half, every = Retriever(["windy london", "sunny london"], backend=backend).search(["windy", "london"])
    assert (len(half), len(every)) == (1, 2)
    assert half[0].score > every[0].score > 0


@BACKENDS
def test_bm25s_127_every_matching_passage_scores_above_zero(backend):
    scores = reference(PASSAGES)
    for query, hits in zip(QUERIES, Retriever(PASSAGES, backend=backend).search(QUERIES[:10], 10**9), strict=False):
        assert {hit.id for hit in hits} == set(scores(query))
        assert all(hit.score > 0 for hit in hits)


def test_the_two_bm25_back_ends_agree():
    ours, theirs = (Retriever(PASSAGES, backend=name).search(QUERIES) for name in ("bm25", "rank-bm25"))
    for mine, other in zip(ours, theirs, strict=True):
        assert [hit.score for hit in mine] == pytest.approx([hit.score / 1.9 for hit in other], abs=6 / 4096)


@BACKENDS
def test_a_corpus_without_terms_matches_nothing(backend):
    assert Retriever(["the", "...", ""], backend=backend).search(["the", "cat"]) == [[], []]


@BACKENDS
@pytest.mark.parametrize("noise", [0, 0.4])
def test_row_order_word_order_k_and_batching_change_nothing(backend, noise):
    retriever = Retriever(PASSAGES, backend=backend, noise=noise)
    shuffled = Retriever(Rng("rows").shuffled(PASSAGES), backend=backend, noise=noise)
    expected = retriever.search(QUERIES, 20)
    assert shuffled.search(QUERIES, 20) == expected
    assert shuffled.fingerprint == retriever.fingerprint
    assert retriever.search([" ".join(reversed(query.split())) for query in QUERIES], 20) == expected
    assert [retriever.search([query], 20)[0] for query in reversed(QUERIES)] == expected[::-1]
    for k in (1, 3, 7):
        assert retriever.search(QUERIES, k) == [hits[:k] for hits in expected]


@BACKENDS
def test_seed_and_query_order_ties_and_nothing_else(backend):
    corpus = Corpus.open(["twin twin", *["twin other"] * 40])
    orders = [Retriever(corpus, backend=backend, seed=seed).search(["twin", "twin zebra"], 5) for seed in range(4)]
    rankings = [tuple(found) for order in orders for found in ids(order)]
    assert len(set(rankings)) == 8
    assert {found[0] for found in rankings} == {"0"}


@pytest.mark.parametrize(
    "make",
    [
        lambda size: "city " * (size // 5),
        lambda size: "y" * size,
        lambda size: "e" + "\u0301\u0316" * (size // 4),
        lambda size: " ".join(f"w{number}" for number in range(size // 8)),
        lambda size: "".join(chr(0x4E00 + number % 20_000) for number in range(size // 12)),
    ],
    ids=["repeats", "one word", "accents", "distinct words", "distinct characters"],
)
def test_a_query_of_one_mebibyte_takes_linear_time(make):
    retriever, query = Retriever([f"w{number} city" for number in range(2000)]), make(1 << 20)
    began = time.process_time()
    retriever.search([query])
    # Under a second when linear, and minutes when quadratic.
    assert time.process_time() - began < 10


GOLDEN = "af73f4a90bbd6379b88c682cb7980e016d6651c32db0d9b88dcaf458e2f8d948"


def rankings_digest():
    settings = [(name, seed, noise) for name in ("bm25", "rank-bm25") for seed, noise in ((0, 0), (7, 0.3))]
    retrievers = [Retriever(PASSAGES, backend=name, seed=seed, noise=noise) for name, seed, noise in settings]
    return digest([(retriever.fingerprint, retriever.search(QUERIES, 10)) for retriever in retrievers])


def test_golden_rankings_and_fingerprints():
    assert rankings_digest() == GOLDEN


def test_hash_seed_and_cpu_features_change_nothing(tmp_path):
    dispatched = np.show_config("dicts")["SIMD Extensions"].get("found", [])
    code = "from tests.envs.retrieval.test_bm25 import rankings_digest; print(rankings_digest())"
    settings = [{"PYTHONHASHSEED": "1"}, {"PYTHONHASHSEED": "2", "NPY_DISABLE_CPU_FEATURES": " ".join(dispatched)}]
    children = [start(code, AGENTBENCH_CACHE=str(tmp_path / each["PYTHONHASHSEED"]), **each) for each in settings]
    assert [output(child) for child in children] == [GOLDEN, GOLDEN]


def test_one_search_finds_a_gold_answer_for_nine_in_ten_real_questions(real_data):
    tasks = rows(real_data, "nq-open-oracle.jsonl")
    pool = dict.fromkeys(f"{item['title']}\n{item['text']}" for task in tasks for item in task["ctxs"])
    rankings = Retriever(list(pool)).search([task["question"] for task in tasks])
    found = [
        any(gold.lower() in f"{hit.title} {hit.text}".lower() for gold in task["answers"] for hit in hits)
        for task, hits in zip(tasks, rankings, strict=True)
    ]
    assert len(found) == 1844
    assert np.mean(found) >= 0.9
    assert digest(rankings)[:16] == "74aa27ecfa4e8405"
