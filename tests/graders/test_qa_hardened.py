import csv
import json
import lzma
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentbench.graders import qa_em, qa_hardened_em, qa_sub_em

SAME = [
    ("the beatles.", "Beatles"),
    ("a spirit", "Spirit"),
    ("Alexander Great", "Alexander the Great"),
    ("Rontgen", "Röntgen"),
    ("Ro\u0308ntgen", "Röntgen"),
    ("Malgorzata", "Małgorzata"),
    ("STRASSE", "Straße"),
    ("İstanbul", "Istanbul"),
    ("Ｐａｒｉｓ", "Paris"),
    ("Par\u200bis", "Paris"),
    ("1914-1918", "1914–1918"),
    ("1914 - 1918", "1914-1918"),
    ("1914 -1918", "1914-1918"),
    ("Jean Paul Sartre", "Jean-Paul Sartre"),
    ("B52", "B-52"),
    ("O’Brien", "O'Brien"),
    ("“Imagine”", "Imagine"),
    ("**Paris**", "Paris"),
    ("U S A", "U.S.A."),
    ("A A Milne", "A. A. Milne"),
    ("Simon and Garfunkel", "Simon & Garfunkel"),
    ("1000", "1,000"),
    ("2.0", "2"),
    (".5", "0.5"),
    ("two", "2"),
    ("−5", "-5"),
    ("-$5", "-5"),
    ("5", "$5"),
    ("50 percent", "50%"),
    ("1½", "1 1/2"),
    ("1st February 2018", "February\xa01,\xa02018"),
    ("a+", "A+"),
    ("A-.", "A−"),
    ("the the", "The The"),
    ("!!!", "!!!"),
    ("北京。", "北京"),
]
DIFFERENT = [
    ("", "Paris"),
    ("", "A+"),
    ("", ""),
    (" ", "The The"),
    ("the", "The The"),
    ("the", "a"),
    ("?", "!!!"),
    ("A", "A+"),
    ("A-", "A+"),
    ("A", "A-"),
    ("Vitamin", "Vitamin A"),
    ("314", "3.14"),
    ("3 14", "3.14"),
    ("3.1", "3.10"),
    ("5", "-5"),
    ("5", ".5"),
    ("12", "1/2"),
    ("1-2", "1/2"),
    ("12", "1,2"),
    ("102", "10²"),
    ("11/2", "1½"),
    ("£5", "$5"),
    ("<5", ">5"),
    ("C#", "C++"),
    ("C", "C++"),
    ("B", "B♭"),
    ("I do not know", "no"),
    ("police", "pol"),
    ("not Paris", "Paris"),
    ("2018", "May 18, 2018"),
    ("कील", "काल"),
    ("がき", "かき"),
]


@pytest.mark.parametrize(("answer", "gold"), SAME)
def test_spelling_is_free(answer, gold):
    assert qa_hardened_em(answer, ["other", gold]) == qa_hardened_em(gold, answer) == 1.0


@pytest.mark.parametrize(("answer", "gold"), DIFFERENT)
def test_meaning_is_not(answer, gold):
    assert qa_hardened_em(answer, gold) == qa_hardened_em(gold, answer) == 0.0


@pytest.mark.parametrize("hedge", ["yes no", "yes/no", "no or yes", "no, yes", "no\nyes", "London Paris Rome no"])
def test_listing_candidates_earns_nothing(hedge):
    """Visual-RFT issue 79."""
    assert qa_sub_em(hedge, "no") == 1.0
    assert qa_hardened_em(hedge, "no") == 0.0


@given(st.text(), st.text(alphabet="abc1.-", min_size=1))
def test_an_answer_matches_itself(any_text, visible):
    assert qa_hardened_em(any_text + visible, any_text + visible) == 1.0


@pytest.mark.parametrize("unit", ["1,", "1.", "a- ", "+", "\u0301\u0316", "1 ", ",000"])
def test_long_answers_take_linear_time(unit):
    start = time.process_time()
    assert qa_hardened_em("1" + unit * 60_000, "x") == 0.0
    assert time.process_time() - start < 2


def test_agreement_with_people_on_nq301(real_data):
    """The figures in docs/graders.md."""
    with lzma.open(real_data / "searchqa" / "nq-open-dev.jsonl.xz", "rt", encoding="utf-8") as file:
        golds = {row["question"]: row["answer"] for row in map(json.loads, file)}
    with lzma.open(real_data / "searchqa" / "nq301-human-judgements.tsv.xz", "rt", encoding="utf-8") as file:
        rows = [row for row in csv.DictReader(file, delimiter="\t") if row["Question"] in golds]

    def accepted(score, verdict):
        judged = [row for row in rows if row["Acceptable?"] == verdict]
        return sum(score(row["Model answer"], golds[row["Question"]]) for row in judged), len(judged)

    found = [(accepted(score, "Yes"), accepted(score, "No")) for score in (qa_em, qa_sub_em, qa_hardened_em)]
    assert found == [((230, 553), (9, 441)), ((330, 553), (19, 441)), ((234, 553), (10, 441))]
