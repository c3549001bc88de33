"""Real models' published episodes, replayed: AgentGym's demonstrations and ADaPT's runs of GPT-3.5."""

import json
import lzma
import re
from collections import Counter
from typing import NamedTuple

import pytest

from agentbench.envs.textcraft import rules
from agentbench.envs.textcraft.tasks import load_tasks
from tests.envs.textcraft.support import aim, contained, listed, make, package

BOOK, _ = load_tasks("builtin", "all", None)


class Demonstration(NamedTuple):
    task: str
    prompt: str
    actions: list[str]
    observations: list[str]
    """The reply to each action but the last."""


@pytest.fixture(scope="module")
def agentgym(real_data):
    episodes = {}
    with lzma.open(real_data / "textcraft" / "agentgym_train_374_episodes.jsonl.xz") as file:
        for row in map(json.loads, file):
            prompt, *turns = (turn["value"].removeprefix("Instruction:\n") for turn in row["conversations"][2:])
            task = re.search(r"Goal: craft (.*)\.", prompt)[1].replace(" ", "_")
            actions = [reply.rpartition("Action:")[2].strip() for reply in turns[::2]]
            episodes[row["item_id"]] = Demonstration(task, prompt, actions, turns[1::2])
    return episodes


@pytest.fixture(scope="module")
def env():
    return make(split="agentgym_train")


def as_sent(action):
    """What reached the game through AgentGym's client of June 2024 (commit f434743)."""
    kept = "".join(one for one in action if one in ", " or (one.isascii() and one.isalnum()))
    return " ".join(kept.split())


def differences(env, episode, actions):
    """Our reply and the logged one wherever they differ. The last action must win."""
    env.reset(options={"task": episode.task})
    *replies, _ = (env.step(action)[0].rstrip(" ") for action in actions)
    assert env.snapshot().success
    return [(ours, logged) for ours, logged in zip(replies, episode.observations, strict=True) if ours != logged]


def test_agentgyms_splits_are_the_goals_with_and_without_a_demonstration(agentgym, env):
    shown = {episode.task for episode in agentgym.values()}
    assert len(shown) == len(agentgym) == 374
    assert set(env.task_ids) == shown
    assert set(make(split="agentgym_heldout").task_ids) == set(make().task_ids) - shown
    assert len(shown.intersection(make(split="test").task_ids)) == 72


def test_agentgyms_episodes_win_with_the_actions_as_written(agentgym, env):
    found = {name: differences(env, episode, episode.actions) for name, episode in agentgym.items()}
    assert sum(len(episode.observations) for episode in agentgym.values()) == 2618
    counts = {name: len(pairs) for name, pairs in found.items() if pairs}
    assert counts == {"textcraft_205": 4, "textcraft_210": 2, "textcraft_257": 1, "textcraft_306": 4}
    for ours, logged in found["textcraft_205"] + found["textcraft_257"]:
        assert ours.startswith("Could not execute ")
        assert as_sent(ours) == logged


def test_agentgyms_client_explains_all_episodes_but_one(agentgym, env):
    differing = [name for name, one in agentgym.items() if differences(env, one, map(as_sent, one.actions))]
    assert differing == ["textcraft_210"]


def test_two_commands_on_two_lines_differ_only_because_the_client_joins_them(agentgym, env):
    episode = agentgym["textcraft_306"]
    assert sum("\n" in action for action in episode.actions) == 2
    assert differences(env, episode, [action.replace("\n", "") for action in episode.actions]) == []


def test_one_logged_action_is_not_the_one_that_was_played(agentgym, env):
    episode, upstream = agentgym["textcraft_210"], package()
    assert episode.actions[2] == "craft 4 birch stairs using 1 birch logs"
    assert episode.observations[2] == "Crafted 4 minecraft:birch_planks"
    aim(upstream, episode.task)
    with contained():
        replies = [upstream.step(action)[0] for action in episode.actions]
    expected = [(replies[turn], episode.observations[turn]) for turn in (2, 4)]
    assert differences(env, episode, episode.actions) == expected
    played = [*episode.actions[:2], "craft 4 birch planks using 1 birch logs", *episode.actions[3:]]
    assert differences(env, episode, played) == []


def test_agentgyms_prompts_hold_our_recipes(agentgym):
    for episode in agentgym.values():
        needed = {recipe.command() for recipe in BOOK.reachable(episode.task.replace("_", " "))}
        assert needed <= set(listed(episode.prompt)) <= set(BOOK.lines.values()), episode.task


@pytest.fixture(scope="module")
def adapt(real_data):
    episodes = json.loads(lzma.decompress((real_data / "textcraft" / "adapt_gpt35_200_episodes.json.xz").read_bytes()))
    return [episode for name, episode in episodes.items() if name != "overall"]


def test_adapts_prompts_hold_our_recipes(adapt):
    """Its listing order made gold ingot a base item, so prompts that involve gold differ."""
    compared = [episode for episode in adapt if not re.search("gold (ingot|nugget)|honey", episode["commands"])]
    for episode in compared:
        lines = set(listed(episode["commands"]))
        needed = {recipe.command() for recipe in BOOK.reachable(episode["problem"][6:-1])}
        assert needed
        assert needed <= lines <= set(BOOK.lines.values())
        assert len(lines - needed) <= 10
    assert len(compared) > 130


def test_adapts_traces_replay(adapt):
    """A trace leaves out failed attempts, so each of its parts is replayed from the first inventory that it shows."""
    compared = Counter()
    parts = [(number, one, part) for number, one in enumerate(adapt) for part in one["trace"].split("\n>\n")]
    for number, episode, part in parts:
        inventory = None
        for action, reply in re.findall(r"^>? (?!think)(.*)\n(.+)", part, re.MULTILINE):
            if re.search("gold (ingot|nugget)", action):
                inventory = None
            elif inventory is not None and reply != "OK.":
                outcome = rules.apply(BOOK, episode["problem"][6:-1], inventory, action)
                assert outcome.state.observation == reply
                assert episode["reward"] or not outcome.success
                inventory = outcome.state.inventory
                compared[number] += 1
            elif reply.startswith("Inventory"):
                inventory = tuple((name, int(count)) for name, count in re.findall(r"\[(.+?)\] \((\d+)\)", reply))
    assert (len(compared), compared.total()) == (149, 1277)
