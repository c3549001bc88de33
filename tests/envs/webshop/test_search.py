"""WebShop's search against upstream's Lucene: its recordings, and the rules that they seldom reach."""

import decimal
import math
import time

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentbench.envs.retrieval.analysis import lucene
from agentbench.envs.retrieval.analysis.english import analyse
from agentbench.envs.retrieval.analysis.lucene import LUCENE_ENGLISH, classify
from agentbench.envs.retrieval.bm25 import topk
from agentbench.envs.retrieval.bm25.scoring import lucene_length, lucene_weight
from agentbench.envs.webshop.catalogue import Catalogue, indexed_text
from agentbench.envs.webshop.product import Product
from tests.envs.webshop.shops import recorded, titled


@pytest.fixture(scope="module")
def real(real_data):
    return Catalogue.open(str(real_data / "webshop"))


@pytest.fixture(scope="module")
def searches(real_data):
    return recorded(real_data, "search.jsonl")


def found(catalogue, query):
    return [catalogue[number].asin for number in catalogue.search(query)]


def test_every_recorded_ranking(real, searches):
    assert len(searches) == 1201
    for row in searches:
        assert analyse(LUCENE_ENGLISH, row["query"]) == row["tokens"]
        assert found(real, row["query"]) == row["asins"], row["query"]
        assert np.allclose(real.scores(row["query"]), row["scores"], rtol=0, atol=1e-3)


@pytest.mark.parametrize("prune", [False, True])
def test_the_search_of_large_catalogues_gives_the_same_bits(real, searches, monkeypatch, prune):
    scores = [real.scores(row["query"]) for row in searches[::8]]
    monkeypatch.setattr(topk, "FULL_SCAN_PASSAGES", 0)
    monkeypatch.setattr(topk, "BLOCK_PASSAGES", 600)
    monkeypatch.setattr(topk, "MAX_PRUNED_WORK" if prune else "MAX_PRUNED_TERMS", 10**9 if prune else 0)
    for row, expected in zip(searches[::8], scores, strict=True):
        assert (found(real, row["query"]), real.scores(row["query"])) == (row["asins"], expected)


def test_the_tokens_of_every_product(real, real_data):
    rows = recorded(real_data, "products_loaded.jsonl")
    assert len(rows) == 1000
    for product, row in zip(real, rows, strict=True):
        assert indexed_text(product).lower() == row["search_text"]
        assert analyse(LUCENE_ENGLISH, indexed_text(product)) == row["search_tokens"]


CASES = [
    ("The Women's RUNNING shoes", "women run shoe"),
    ("men\u2019s x-large", "men x larg"),
    ("3.5mm 1,000 1;2 5'11 1:2 c,b 4.k", "3.5mm 1,000 1;2 5'11 1 2 c b 4 k"),
    ("u.s.b. color:red c..b", "u.s.b color:r c b"),
    ("a_b __ _1_", "a_b _1_"),
    ("nike® ★★ ✓ ☞ 6½", "nike ® ★ ★ ☞ 6"),
    ("中文 ひら カタカナ 한국어 ไทย", "中 文 ひ ら カタカナ 한국어 ไทย"),
    ("👍🏽👨\u200d👩\u200d👧❤\ufe0f🇺🇸🇫🇷#\ufe0f\u20e3", "👍🏽 👨\u200d👩\u200d👧 ❤\ufe0f 🇺🇸 🇫🇷 #\ufe0f\u20e3"),
    ("cafe\u0301 soft\xadhyphen a\xa0b c\u200bd", "cafe\u0301 soft\xadhyphen b c d"),
    ("\u05d0\"\u05d1 \u05d0'\u05d1'", "\u05d0\"\u05d1 \u05d0'\u05d1'"),
    ("\U0001060as", "\U0001060a"),
    # Letters of Unicode 11, 15 and 16, the last of which newer Pythons lower-case into an old letter.
    ("x\u1c90y x\U0001e4d0y x\ua7dcy", "x\u10d0y x y x y"),
    ("x" * 600, " ".join(["x" * 255, "x" * 255, "x" * 90])),
    ("\U0001060a" * 130, "\U0001060a" * 127 + " " + "\U0001060a" * 3),
    ("_" * 300 + "x", "_" * 254 + "x"),
    ("x\ud800y\0z", "x y z"),
]


@pytest.mark.parametrize(("text", "terms"), CASES, ids=range(len(CASES)))
def test_terms(text, terms):
    assert analyse(LUCENE_ENGLISH, text) == terms.split(" ")


@given(st.lists(st.text("aZ19_.,:;'\"#- \n\u0301é中★", max_size=12), max_size=30).map(" ".join))
def test_the_ascii_shortcut_changes_no_token(text):
    assert lucene.tokens(text) == list(lucene.scan(text))


def test_the_table_of_classes_ends_at_the_last_code_point():
    assert classify("\U000e01ef\U000e01f0\U0010ffff") == "X.."


def test_lengths_are_as_coarse_as_lucenes():
    lengths = np.array([0, 23, 24, 39, 40, 41, 57, 1000, 2**31 - 1], np.uint32)
    assert lucene_length(lengths).tolist() == [0, 23, 24, 39, 40, 40, 56, 984, 24 + (15 << 27)]


def test_a_weight_does_not_follow_the_last_bits_of_libm(monkeypatch):
    exact = np.float32(float((decimal.Decimal(2002) / 15).ln()))
    halfway = (float(exact) + float(np.nextafter(exact, np.float32(9)))) / 2
    assert lucene_weight.__wrapped__(1, 7, 1000) == exact
    for nudged in (math.nextafter(halfway, 0), math.nextafter(halfway, 9)):
        monkeypatch.setattr(math, "log1p", lambda _, nudged=nudged: nudged)
        assert lucene_weight.__wrapped__(1, 7, 1000) == exact


def test_ties_go_to_the_lower_asin_even_at_the_cut():
    asins = [f"B{number * 37 % 80:02}" for number in range(80)]
    catalogue = titled(dict.fromkeys(asins, "red mug") | {"Z": "mug mug", "A": "plate"})
    assert found(catalogue, "mugs") == ["Z", *sorted(asins)[:49]]


def test_a_repeated_word_counts_again():
    catalogue = titled({"A": "red", "B": "blue"})
    assert (found(catalogue, "blue red"), found(catalogue, "blue red blue")) == (["A", "B"], ["B", "A"])


def test_a_product_without_terms_changes_no_score():
    titles = {"A": "red mug", "B": "blue mug, large"}
    scores = titled(titles).scores("red mug")
    assert len(scores) == 2
    assert titled(titles | {"C": "the -"}).scores("red mug") == scores
    assert found(titled({"C": "the -"}), "the mug") == []


def test_what_is_indexed():
    options = (("size", ("tiny", "huge")), ("color", ("red",)))
    product = Product("A1", "title", "story", ("first", "second"), (1.0,), options, ("vegan",), "food", "snack", "path")
    catalogue = Catalogue.cached(product, lambda: [product])
    words = ["title", "story", "first", "second", "size", "huge", "red", "vegan", "food", "snack", "path", "a1"]
    assert [word for word in words if catalogue.search(word)] == ["title", "story", "first", "size", "huge", "red"]


@pytest.mark.parametrize("query", ["", " ", "the of", "?!", "\ud800", "unheard"], ids=ascii)
def test_a_query_without_a_known_term_finds_nothing(query):
    assert found(titled({"A": "the mug"}), query) == []


def test_more_terms_than_lucene_allows():
    words = " ".join(f"w{number}" for number in range(1500))
    assert found(titled({"A": "w1 mug", "B": words, "C": "plate"}), words) == ["B", "A"]


@pytest.mark.parametrize("unit", ["a", "_", "a.", "é_", "\u200d", "\u0301", "★\u200d", "_\u0301", "1,", "🇺"], ids=ascii)
def test_long_queries_take_linear_time(unit):
    """A quadratic scan of this length would take minutes."""
    catalogue, began = titled({"A": "the mug"}), time.process_time()
    assert found(catalogue, "é" + "-" + unit * 50_000 + " mug") == ["A"]
    assert time.process_time() - began < 5
