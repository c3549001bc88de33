import json

import pytest

from agentbench import UsageError, graders
from agentbench.graders import qa_em, qa_f1, qa_normalize, qa_sub_em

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
