"""The compiled kernel against NumPy, and the rules for loading it."""

import itertools
import sys
import threading
import time
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agentbench import UsageError
from agentbench.core.digest import digest
from agentbench.envs.retrieval import Corpus, Passage, Retriever, corpus, ranking
from agentbench.envs.retrieval.analysis import porter
from agentbench.envs.retrieval.analysis.english import STOPWORDS
from agentbench.envs.retrieval.bm25 import acceleration, backends
from tests.envs.retrieval.real import pooled
from tests.envs.retrieval.support import SMALL, generated_passages, generated_queries, output, start
from tests.envs.retrieval.test_bm25 import GOLDEN, TEXTS, rankings_digest

PASSAGES, QUERIES = generated_passages(600), generated_queries(60)


def by(path, passages, **options):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(acceleration.VARIABLE, {"numpy": "0", "numba": "1"}[path])
        return Retriever(passages, **options)


def assert_same(passages, queries, k, window=1 << 14, **options):
    stored = Corpus.open(passages)
    expected = by("numpy", stored, **options).search(queries, k)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(backends, "WINDOW_PASSAGES", window)
        patch.setattr(backends, "contenders", None)
        found = by("numba", stored, **options).search(queries, k)
    assert found == expected
    assert digest(found) == digest(expected)
    return found


@pytest.fixture
def new_loader(monkeypatch):
    """Stands for a process that has not searched, and in which numba cannot be imported."""
    monkeypatch.delenv(acceleration.VARIABLE, raising=False)
    monkeypatch.setitem(sys.modules, "numba", None)
    return lambda *arguments: monkeypatch.setattr(acceleration, "LOADER", acceleration.KernelLoader(*arguments))


def test_the_kernel_is_sought_once_and_only_when_it_pays(new_loader):
    attempts = []
    new_loader(lambda: attempts.append(1) or acceleration.compile_kernel(), 0.01)
    retriever = Retriever(PASSAGES)
    expected = retriever.search(QUERIES)
    assert by("numpy", PASSAGES).search(QUERIES) == expected
    assert not attempts
    assert [retriever.search(QUERIES) for _ in range(2)] == [expected] * 2
    assert len(attempts) == 1


def test_a_broken_numba_is_a_warning_unless_it_is_demanded(new_loader, monkeypatch):
    new_loader(acceleration.compile_kernel)
    with pytest.raises(UsageError, match=r'pip install ".\[fast\]"'):
        by("numba", SMALL)
    new_loader(lambda: 1 / 0)
    with pytest.raises(UsageError, match="ZeroDivisionError"):
        by("numba", SMALL)
    with pytest.warns(UserWarning, match="goes on with NumPy"):
        acceleration.LOADER.expect_many_searches()
    assert Retriever(SMALL).search(["orwell"])[0][0].id == "d"
    monkeypatch.setenv(acceleration.VARIABLE, "yes")
    with pytest.raises(UsageError, match="set it to 1"):
        Retriever(SMALL)


def test_ties_fall_alike_among_few_and_many_candidates():
    """Short lists are ordered in Python and long ones by NumPy."""
    stored, scores = Corpus.open(PASSAGES), [3.0] * 4 + [2.0] * 4 + [1.0] * 92
    for query in QUERIES:
        few, many = (ranking.top_hits(stored, [*range(n)], scores[:n], k=6, seed=0, query=query) for n in (8, 100))
        assert few == many


def test_only_a_small_corpus_is_held_and_its_hits_stay_the_same(monkeypatch):
    passages = [*SMALL, Passage("e", "\ud800", "")]
    folder, expected = Corpus.open(passages).folder, [(*passage, 1.0) for passage in passages]
    for limit, held in ((1000, 0), (2000, 5)):
        monkeypatch.setattr(corpus, "HELD_BYTES", limit)
        (stored := Corpus(folder)).hold_if_small()
        assert (len(stored._held), stored.hits(range(5), [1.0] * 5)) == (held, expected)


@pytest.mark.slow
@settings(max_examples=150)
@given(
    st.lists(TEXTS.map(" ".join), min_size=1, max_size=80),
    st.lists(TEXTS.map(" ".join), min_size=1),
    st.integers(1, 12),
    st.sampled_from([1, 7, 32, 1 << 14]),
    st.fixed_dictionaries({"seed": st.integers(0, 3), "noise": st.sampled_from([0, 0.5])}),
)
def test_hits_equal_numpys(texts, queries, k, window, options):
    assert_same(texts, queries, k, window, **options)


@pytest.mark.slow
@pytest.mark.parametrize(("k", "window"), list(itertools.product([1, 3, 50, 10**30], [40, 1 << 14])))
def test_hits_equal_numpys_on_skewed_words(k, window):
    assert_same(PASSAGES, [*QUERIES, " ".join(QUERIES), "", "\t\n", QUERIES[0] * 50], k, window)


@pytest.mark.slow
def test_a_retriever_changes_to_the_kernel_and_keeps_its_hits(monkeypatch):
    monkeypatch.delenv(acceleration.VARIABLE, raising=False)
    monkeypatch.setattr(acceleration, "LOADER", acceleration.KernelLoader(acceleration.LOADER.load, 0.01))
    retriever = Retriever(PASSAGES)
    expected = retriever.search(QUERIES)
    assert retriever.search(QUERIES) == expected
    monkeypatch.setattr(backends, "contenders", None)
    assert retriever.search(QUERIES) == expected


@pytest.mark.slow
def test_every_rule_of_the_stemmer_gives_the_same_term():
    suffixes = [suffix for _, step, _ in porter.STEPS for suffix in step]
    endings = ["", "s", "ss", "sses", "ies", "ed", "eed", "ing", "y", "e", "l", "ll", "'s", "s'", "'s'"]
    roots = ["", "a", "y", "'b", "ab", "hop", "hopp", "fizz", "ayy", "saw", "bee", "adopt", "o'cabal", "ab" * 30]
    words = {"".join(parts) for parts in itertools.product(roots, [*suffixes, *endings, "at", "bl", "iz"], endings)}
    words |= {"gener" + first + second for first in suffixes for second in suffixes} | STOPWORDS
    words |= {"bcvxnrmk1", "qqfpbgzr1", "the's", "xthe", "é" * 70, "жings"}  # The first two have one CRC.
    ordered = sorted(words)
    assert sum(map(bool, assert_same(ordered, ordered, 1))) > 0.98 * len(words)


@pytest.mark.slow
@given(st.lists(st.text(st.sampled_from("abeisyngd'’ \t\n\0É北ж\u0301\xa0\x85\ud800-1"), max_size=12), min_size=1))
def test_any_text_gives_the_same_terms(texts):
    assert_same(texts, [*texts, " ".join(texts)], 3)


@pytest.mark.slow
def test_many_windows_ties_and_repeats():
    texts = [f"x {'y ' * (number % 3)} w{number % 5000}" for number in range(70_000)]
    most = "y " * (backends.KERNEL_BYTES // 2)
    assert_same(texts, ["x", "w7 y", "x y w4999 w0", "x", most], 3)
    queries = ["orwell " * 300_000, "paris", "orwell " * 9000, "orwell " * 10_000]
    assert by("numba", SMALL).search(queries) == by("numpy", SMALL).search(queries)
    assert_same(["the", ""], ["the", "cat"], 3)


@pytest.mark.slow
def test_real_questions_and_golden_rankings(real_data, monkeypatch):
    pairs, questions = pooled(real_data)
    passages = Corpus.open([Passage(str(number), *pair) for number, pair in enumerate(pairs)])
    assert_same(passages, questions, 3)
    assert_same(passages, questions[::5], 3, window=1000, noise=0.3)
    monkeypatch.setenv(acceleration.VARIABLE, "1")
    assert rankings_digest() == GOLDEN


@pytest.mark.slow
def test_other_threads_run_during_a_search():
    backend, ticks = by("numba", PASSAGES)._backend, []
    arguments = (b"bad badin\n" * 20_000, 1, len(PASSAGES), 16, *backend._arrays)
    search = threading.Thread(
        target=lambda: ticks.extend([len(ticks), acceleration.LOADER.load()(*arguments), len(ticks)])
    )
    usual = sys.getswitchinterval()
    sys.setswitchinterval(1000)  # So the searching thread gives way only if the kernel does.
    try:
        search.start()
        while search.is_alive():
            ticks.append(None)
            time.sleep(0.0005)
    finally:
        sys.setswitchinterval(usual)
    before, _, after = [tick for tick in ticks if tick is not None]
    assert after > before


LOAD = """
from agentbench.envs.retrieval import Retriever
from agentbench.envs.retrieval.bm25 import acceleration
retriever = Retriever(["a cat", "a dog"])
print(retriever.search(["dogs"])[0][0].id, len(acceleration.LOADER.load().stats.cache_misses))
"""


@pytest.mark.slow
def test_processes_that_start_together_compile_once_and_write_only_to_the_cache(empty_cache, tmp_path):
    variables = {"AGENTBENCH_NUMBA": "1", "XDG_CACHE_HOME": str(tmp_path / "home")}
    assert sorted(map(output, [start(LOAD, **variables) for _ in range(3)])) == ["1 0", "1 0", "1 1"]
    assert len(list(empty_cache.glob("kernels/*/*/*.nbc"))) == 1
    assert not list(Path(acceleration.__file__).parent.rglob("*.nb[ci]"))
    assert not (tmp_path / "home").exists()


@pytest.mark.slow
def test_a_cache_that_cannot_be_written_is_done_without(tmp_path, monkeypatch):
    acceleration.LOADER.load()
    asked = []
    monkeypatch.setenv("AGENTBENCH_CACHE", str(tmp_path / "file"))
    (tmp_path / "file").touch()
    monkeypatch.setattr("numba.njit", lambda *_, cache, **__: lambda function: asked.append(cache) or max)
    assert (acceleration.compile_kernel(), asked) == (max, [False])


@pytest.mark.slow
def test_a_short_run_does_not_import_numba():
    code = (
        "import sys, agentbench; agentbench.evaluate('searchqa', 'heuristic', limit=50); print('numba' in sys.modules)"
    )
    assert output(start(code, AGENTBENCH_NUMBA="")) == "False"
