import csv
import json
import lzma
import re
import time

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from agentbench import UsageError, graders
from agentbench.graders import qa_em, qa_f1, qa_format_reward, qa_hardened_em, qa_normalize, qa_sub_em
from agentbench.graders.qa import parse_reply

SCORES = {"em": qa_em, "sub_em": qa_sub_em, "f1": qa_f1}
SCORERS = {"squad_v1": "squad", "wiki2": "2wiki"}


def test_every_vector_matches_every_official_scorer(real_data):
    lines = (real_data / "searchqa" / "grader-vectors.jsonl").read_text("utf-8").strip().split("\n")
    assert len(lines) == 69
    for case in map(json.loads, lines):
        answer, golds = case["prediction"], case["golds"]
        assert qa_normalize(answer) == case["normalized"]
        for name, score in SCORES.items():
            assert score(answer, golds) == pytest.approx(case[name], abs=1e-6), (name, case)
        assert len(case["scorers"]) == 7
        for scorer, values in case["scorers"].items():
            for name, value in values.items():
                found = SCORES[name](answer, golds, scorer=SCORERS.get(scorer, scorer))
                assert found == pytest.approx(value, abs=1e-6), (scorer, name, case)


def test_the_scores_on_plain_cases():
    assert qa_em("The  Beatles!", ["Stones", "beatles"]) == 1.0
    assert qa_em("Beatle", ["beatles"]) == 0.0
    assert qa_sub_em("it is Paris", ["Paris"]) == 1.0
    assert qa_f1("Bob Dylan", ["Ann", "Bob Russell"]) == 0.5
    assert qa_f1("yes it is", "yes") == 0.5
    assert qa_f1("yes it is", "yes", scorer="hotpotqa") == 0.0


def test_a_bare_string_is_one_gold():
    assert qa_em("p", "Paris") == 0.0
    assert qa_em("paris", "Paris") == 1.0


def test_an_empty_answer_is_not_a_substring_match():
    """Visual-RFT issue 176."""
    assert qa_sub_em("", ["Paris"]) == 0.0


def test_letters_newer_than_unicode_14_are_left_alone():
    """Python 3.12 takes U+1E030 for a letter, and 3.14 has a lower case for U+A7CB."""
    assert qa_normalize("the\U0001e030 \ua7cb") == "\U0001e030 \ua7cb"


@pytest.mark.parametrize("score", [qa_em, qa_f1, qa_sub_em, graders.qa_hardened_em, graders.qa_format_reward])
def test_wrong_arguments_are_named(score):
    with pytest.raises(UsageError, match="golds is empty"):
        score("x", [])
    with pytest.raises(TypeError, match="not int"):
        score("1", [1])
    with pytest.raises(TypeError, match="not dict"):
        score("target", {"target": ["x"]})


def test_an_unknown_scorer_is_refused():
    with pytest.raises(UsageError, match="did you mean 'hotpotqa'"):
        qa_em("x", "x", scorer="hotpot")


SEARCH = "<think>t</think>\n<search>q</search>"
TAGS = [f"<{slash}{name}>" for name in ("think", "search", "answer", "information") for slash in ("", "/")]


@pytest.mark.parametrize(
    ("reply", "move"),
    [
        (" <think>a\nb</think>\n<search> x\ny </search>", ("search", "x\ny", True)),
        ("<think></think><answer>x</answer> and more", ("answer", "x", True)),
        ("<answer>x</answer>", ("answer", "x", False)),
        ("so <think>t</think><answer>x</answer>", ("answer", "x", False)),
        ("<think>t</think> so <answer>x</answer>", ("answer", "x", False)),
        ("<think>t</think><answer>x</answer><search>q</search>", ("answer", "x", False)),
        ("<think>t</think><information>i</information><answer>x</answer>", ("answer", "x", False)),
        ("<think>t</think><answer>x<think></answer>", ("answer", "x<think>", False)),
        ("<search>unclosed <answer>x</answer>", ("answer", "x", False)),
        ("</search><answer>x</answer>", (None, "", False)),
        ("<ANSWER>x</ANSWER>", (None, "", False)),
    ],
)
def test_the_move_in_a_reply(reply, move):
    assert parse_reply(reply) == move


@settings(max_examples=500)
@given(st.lists(st.sampled_from([*TAGS, " x ", "\n"]), max_size=9).map("".join))
@example("<answer><search></answer></search>")
def test_it_agrees_with_the_quadratic_definition(reply):
    stop = next((stop for stop in ("</search>", "</answer>") if stop in reply), None)
    pair = stop and re.search(r"<(search|answer)>(.*?)</\1>", reply.split(stop)[0] + stop, re.DOTALL)
    assert parse_reply(reply)[:2] == ((pair[1], pair[2].strip()) if pair else (None, ""))


@pytest.mark.parametrize("tag", TAGS)
def test_unclosed_tags_take_linear_time(tag):
    start = time.process_time()
    parse_reply(tag * 100_000)
    parse_reply(tag * 100_000 + "</answer>")
    assert time.process_time() - start < 1


@pytest.mark.parametrize(
    ("replies", "reward"),
    [
        ([SEARCH, "<think>t</think><answer>Paris</answer>"], 1.0),
        ("<think>t</think><answer>Paris</answer>", 1.0),
        (["<search>q</search>", "<think>t</think><answer>Paris</answer>"], 0.8),
        ([SEARCH, "<think>t</think><answer>Rome</answer>"], 0.2),
        (["<answer>Rome</answer>", "<answer>Paris</answer>"], 0.1),
        ([SEARCH, SEARCH], 0.0),
        ([], 0.0),
    ],
)
def test_the_format_reward(replies, reward):
    assert qa_format_reward(replies, ["Paris"]) == reward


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
