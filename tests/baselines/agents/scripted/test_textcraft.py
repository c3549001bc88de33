import re
from types import SimpleNamespace

import gymnasium
import pytest

import agentbench
from agentbench.baselines.agents.scripted.textcraft import Heuristic
from agentbench.core.history import Reply, Step
from agentbench.rollout.agent import Turn


@pytest.mark.parametrize("rules", ["upstream", "strict"])
def test_the_heuristic_wins_the_test_split_and_never_repeats_a_refused_command(rules):
    for record in agentbench.evaluate("textcraft", "heuristic", env_options={"rules": rules}).episodes():
        refused = [action for action, valid in zip(record.actions, record.valid, strict=True) if not valid]
        assert record.success
        assert len(set(refused)) == len(refused)


def test_the_heuristic_plans_from_the_prompt_alone_and_learns_from_refusals():
    observation = (
        "Crafting commands:\ncraft 1 crown using 2 gem\ncraft 2 dull gem using 1 mud\n"
        "craft 1 red gem using 3 ore\n\nGoal: craft crown."
    )
    history = []
    for expected, reply in [
        ("get 2 gem", "Could not find gem"),
        ("get 1 mud", "Got 1 mud"),
        ("craft 2 dull gem using 1 mud", "Crafted 2 minecraft:dull_gem"),
        ("craft 1 crown using 2 dull gem", "Could not find a valid recipe"),
        ("get 6 ore", "Got 6 ore"),
        ("craft 1 red gem using 3 ore", "Crafted 1 minecraft:red_gem"),
        ("craft 1 red gem using 3 ore", "Crafted 1 minecraft:red_gem"),
        ("craft 1 crown using 2 red gem", "Could not find a valid recipe"),
        ("inventory", ""),
    ]:
        assert Heuristic().act([SimpleNamespace(observation=observation, history=history)]) == [expected]
        history.append(Step(observation, {}, Reply(expected), 0.0))
        observation = reply


def test_random_commands_are_well_formed_and_follow_the_seed():
    def actions(seed):
        run = agentbench.evaluate("textcraft", "random", limit=10, seed=seed)
        return [action for record in run.episodes() for action in record.actions]

    drawn = actions(0)
    assert drawn == actions(0) != actions(1)
    assert {action.split()[0] for action in drawn} == {"get", "craft", "inventory"}
    assert all(re.fullmatch(r"inventory|get \d+ [a-z ]+|craft \d+ [a-z ]+ using \d+ [a-z, \d]+", one) for one in drawn)


def test_the_heuristic_takes_over_from_another_agent():
    episode = agentbench.Episode(gymnasium.make("agentbench/TextCraft-v0", split="all"), "chest")
    for action in ("get logs", "craft it", "get 2 oak_logs", "craft oak planks using 1 oak logs"):
        episode.step(action)
    while not episode.done:
        episode.step(*Heuristic().act([Turn(episode, 0)]))
    assert episode.info["success"]
    assert len(episode.steps) == 7
