import re
import time

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from agentbench.graders import qa_format_reward
from agentbench.graders.qa_replies import parse_reply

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
