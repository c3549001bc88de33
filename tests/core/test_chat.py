import pytest

from agentbench import Chat, Episode, Reply, UsageError
from tests.toy import Count


def prompt(skill=False, **changes):
    env = Count()
    env.chat = env.chat.replace(**changes)
    episode = Episode(env, "t3")
    episode.step(Reply("up", text="Hm. <do>up</do> at 9 of 9"))
    episode.step("wait")
    episode.step("up")
    return [(message["role"], message["content"]) for message in episode.messages(skill=skill)]


def test_turns():
    assert prompt(system="Be brief.") == [
        ("system", "Be brief."),
        ("user", "Count.\n\nat 0 of 4"),
        ("assistant", "Hm. <do>up</do>"),
        ("user", "at 1 of 4"),
        ("assistant", "<do>wait</do>"),
        ("user", "at 1 of 4"),
        ("assistant", "<do>up</do>"),
        ("user", "at 2 of 4"),
    ]


def test_continue():
    assert prompt(layout="continue") == [
        ("user", "Count.\n\nat 0 of 4"),
        ("assistant", "Hm. <do>up</do>at 1 of 4<do>wait</do>at 1 of 4<do>up</do>at 2 of 4"),
    ]


def test_rebuild():
    history = "Observation 2: at 1 of 4\nAction 2: wait\nObservation 3: at 1 of 4\nAction 3: up"
    expected = f"Count.\n\nat 0 of 4\n\nYour last turns:\n{history}\n\nNow:\nat 2 of 4"
    assert prompt(layout="rebuild", window=2) == [("user", expected)]


def test_a_window_keeps_the_task_and_the_skill():
    assert prompt(skill=True, window=1, template="{turn}. {observation} {json} [{actions}]") == [
        ("user", "Go up.\n\nOdd!\n\nCount.\n\n1. at 0 of 4 {json} [stop\nup]"),
        ("assistant", "<do>up</do>"),
        ("user", "4. at 2 of 4 {json} [stop\nup]"),
    ]


def test_braces_in_an_observation_stay_text():
    info = {"turn": 0, "task_type": ""}
    assert Chat().messages([], "{turn} {observation} \\1 {0}", info)[0]["content"] == "{turn} {observation} \\1 {0}"


@pytest.mark.parametrize(
    ("reply", "action"),
    [("I use <do> tags. <do> up\n</do><do>stop</do>", "up"), ("  up ", "up"), ("<do>up", "<do>up"), ("", "")],
)
def test_actions(reply, action):
    assert Count().chat.action(reply) == action


def test_the_first_listed_stop_counts():
    assert Chat(stop=("</s>", "</a>")).action("x</a>y</s>z") == "x</a>y</s>"


@pytest.mark.parametrize(
    "changes", [{"layout": "turn"}, {"window": 0}, {"window": "2"}, {"template": "no field"}, {"system": 3}]
)
def test_wrong_settings_are_refused(changes):
    with pytest.raises(UsageError, match=next(iter(changes))):
        Chat(**changes)
