"""One policy gets one score, in whatever form a model or its server gives the replies."""

import functools
import json
import re

import pytest

from agentbench import evaluate
from tests.servers import serve

QUOTES = (
    "I could write <answer>no</answer>, <search>x</search> or <action>look</action>.\nAction: wait\nObservation: no"
)
CALLS = {
    r"<search>(?P<query>.*)</search>": "search",
    r"<answer>(?P<answer>.*)</answer>": "answer",
    r"get (?P<count>\d+) (?P<item>.*)": "get",
    r"craft (?P<output>.*) using (?P<inputs>.*)": "craft",
    r"search\[(?P<keywords>.*)\]": "search",
    r"click\[(?P<label>.*)\]": "click",
    r"(?P<command>.*)": "act",
}


def tagged(action):
    return action if action.startswith("<") else f"<action>{action}</action>"


def react(action):
    return "Thought: This is the way.\nAction: " + re.sub(r"<(\w+)>(.*)</\1>", r"\1[\2]", action)


def calls(action):
    name, found = next((name, found) for form, name in CALLS.items() if (found := re.fullmatch(form, action)))
    return [{"id": "1", "type": "function", "function": {"name": name, "arguments": json.dumps(found.groupdict())}}]


DRESSES = {
    "plain": (None, lambda action: {"content": tagged(action)}),
    "inline": (None, lambda action: {"content": f"<think>{QUOTES}</think>\n{tagged(action)}"}),
    "opened by the template": (None, lambda action: {"content": f"{QUOTES}\n</think>\n\n{tagged(action)}"}),
    "reasoning_content": (None, lambda action: {"content": tagged(action), "reasoning_content": QUOTES}),
    "reasoning": (None, lambda action: {"content": tagged(action), "reasoning": QUOTES}),
    "parts": (
        None,
        lambda action: {"content": [{"type": "text", "text": text} for text in re.split("(?<=>)", tagged(action))]},
    ),
    "thinking part": (
        None,
        lambda action: {
            "content": [
                {"type": "thinking", "thinking": [{"type": "text", "text": QUOTES}]},
                {"type": "text", "text": tagged(action)},
            ]
        },
    ),
    "react": ("react", lambda action: {"content": react(action) + "\nObservation: made up\nAction: look"}),
    "react after reasoning": ("react", lambda action: {"content": f"<think>{QUOTES}</think>{react(action)}"}),
    "tools": ("tools", lambda action: {"content": None, "tool_calls": calls(action)}),
    "tools after reasoning": (
        "tools",
        lambda action: {"content": "", "reasoning_content": QUOTES, "tool_calls": calls(action)},
    ),
}


@functools.cache
def policy(env):
    """The heuristic's episodes, and its actions without any thought."""
    episodes = list(evaluate(env, "heuristic", limit=2).episodes())
    actions = [re.sub(r"<think>.*</think>\s*", "", action) for episode in episodes for action in episode.actions]
    return episodes, actions


def play(env, dress, **arguments):
    preset, message = DRESSES[dress]
    actions, requests = iter(policy(env)[1]), []

    def handle(request):
        requests.append(request.json)
        said = {"role": "assistant", **message(next(actions, "look"))}
        ending = "tool_calls" if "tool_calls" in said else "stop"
        request.send({"choices": [{"index": 0, "message": said, "finish_reason": ending}]})

    with serve(handle) as url:
        options = {"base_url": url, "concurrency": 1} | ({"chat": preset} if preset else {})
        return evaluate(env, "openai:model", agent_options=options, limit=2, **arguments), requests


@pytest.mark.parametrize("dress", DRESSES)
@pytest.mark.parametrize("env", ["searchqa", "textcraft", "alfworld", "webshop"])
def test_a_policy_scores_the_same_in_every_dress(env, dress):
    expected = [(episode.score, episode.valid) for episode in policy(env)[0]]
    assert any(score for score, _ in expected)
    run, requests = play(env, dress)
    assert [(episode.score, episode.valid) for episode in run.episodes()] == expected
    assert {"tools" in request for request in requests} == {DRESSES[dress][0] == "tools"}
    if DRESSES[dress][0]:
        shown = [message["content"] for message in requests[-1]["messages"] if message["role"] != "assistant"]
        assert not re.search("<action>|<answer>|<search>", "".join(shown))


@pytest.mark.parametrize("dress", DRESSES)
def test_the_format_reward_sees_reasoning_in_every_form(dress):
    run, _ = play("searchqa", dress, env_options={"grader": "format"})
    right = [record for record, plain in zip(run.episodes(), policy("searchqa")[0], strict=True) if plain.success]
    assert {record.rewards[-1] for record in right} == {0.8 if dress in ("plain", "parts", "tools") else 1.0}
