import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentbench import Chat
from agentbench.core.reasoning import blank_reasoning, split_reasoning
from agentbench.envs.searchqa.prompts import CHAT as SEARCH_CHAT
from agentbench.graders.qa import parse_reply

CHAT = Chat(tag="do", stop=("</do>",))


@pytest.mark.parametrize(
    ("reply", "action"),
    [
        ("<think><do>no</do></think><do>up</do>", "up"),
        ("<do>no</do>?\n</think>\n<do>up</do>", "up"),
        ("<think>I end with </think>, then <do>no</do>.</think><do>up</do>", "up"),
        ("<think>Use <think> and </think>, then <do>no</do>.</think><do>up</do>", "up"),
        ("I need no <think> tag. <do>up</do>", "up"),
        ("<think>a</think>\n<think><do>no</do></think>up", "up"),
        ("<think>Never closed: <do>no</do>", ""),
        ("<think>a</think><do>up</do>\nat 1 of 4\n<think>b</think><do>no</do>", "up"),
        ("<think>a</think><do>up</do> at 1 of 4 <think>b</think><do>no</do>", "up"),
        ("<do>up</do> Done. <think>hmm</think>", "up"),
        ("<do>up</do> Done. <think>hmm</think><do>no</do>", "up"),
        ("<think>a</think><do>up</do></think>", "up"),
        ("Not <do>no</do>, and I think in <think> tags.</think><do>up</do>", "up"),
        ("Well. <think>Not <do>no</do>.</think> <do>up</do>", "up"),
    ],
)
def test_an_action_is_read_outside_reasoning(reply, action):
    assert CHAT.action(reply) == action


def test_a_stop_string_counts_outside_reasoning():
    assert not CHAT.has_stop("<think><do>no</do>")
    assert CHAT.cut("<think></do></think><do>up</do> more") == "<think></do></think><do>up</do>"


def test_the_tag_can_be_changed_or_switched_off():
    assert CHAT.replace(think_tag="plan").action("<plan><do>no</do></plan><do>up</do>") == "up"
    assert CHAT.replace(think_tag=None).action("<think><do>no</do></think><do>up</do>") == "no"


PIECES = ["<answer>", "</answer>", "<search>", "</search>", "<information>", "\n", " ", "word", "<", ">", "&lt;"]
THOUGHTS = st.lists(st.sampled_from(PIECES)).map(lambda pieces: "Hm " + "".join(pieces))


@given(THOUGHTS, st.sampled_from(["inline", "opened", "apart"]))
def test_no_thought_changes_the_answer_or_its_form(thought, form):
    answer = "<answer>Paris</answer>"
    reply = {"inline": f"<think>{thought}</think>{answer}", "opened": f"{thought}</think>{answer}", "apart": answer}
    action = SEARCH_CHAT.action(reply[form], thought if form == "apart" else None)
    assert parse_reply(action) == ("answer", "Paris", True)


@given(st.lists(st.sampled_from([*PIECES, "<think>", "</think>"])).map("".join))
def test_blanking_and_splitting_agree(text):
    blanked = blank_reasoning(text, "think")
    assert len(blanked) == len(text)
    assert blanked.replace("\0", "") == split_reasoning(text)[1]
