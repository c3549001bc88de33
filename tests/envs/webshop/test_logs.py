"""AgentGym's published episodes of a real model on the small catalogue, replayed."""

import re
from typing import NamedTuple

import pytest

from agentbench.rollout.chats.presets import make_chat
from tests.envs.webshop.support import make_real, recorded

CAP = re.compile(r"(?<=price lower than )[0-9.]+(?= dollars)")


class Demonstration(NamedTuple):
    task: str
    pages: list[str]
    """The page before each action."""
    actions: list[str]


@pytest.fixture(scope="module")
def agentgym(real_data):
    """The actions are those that the `react` preset reads, so the replays check that too."""
    episodes, react = [], make_chat(make_real(real_data), {"chat": "react"})
    for row in recorded(real_data, "agentgym_413_episodes.jsonl"):
        turns = [turn["value"] for turn in row["conversations"][2:]]
        actions = [react.action(reply) for reply in turns[1::2]]
        episodes.append(Demonstration(row["item_id"].replace("webshop_", "synthetic-"), turns[::2], actions))
    return episodes


def replay(env, episode):
    """Play the episode to its purchase. Each page must be the logged one, apart from the price cap."""
    page, _ = env.reset(options={"task": episode.task})
    for logged, action in zip(episode.pages, episode.actions, strict=True):
        assert CAP.sub("", page) == CAP.sub("", logged), episode.task
        page = env.step(action)[0]
    return env.reward_parts()


@pytest.mark.parametrize("tagger", ["lg340", None])
def test_agentgyms_episodes_replay(real_data, agentgym, tagger):
    env = make_real(real_data, nouns=tagger and real_data / "webshop" / f"title_nouns_{tagger}.json.xz")
    assert [episode.task for episode in agentgym if replay(env, episode)["reward"] != 1] == ["synthetic-3963"]
    assert (len(agentgym), sum(len(episode.pages) for episode in agentgym)) == (413, 2089)


def test_the_one_lost_episode_was_played_under_a_higher_price_cap(real_data, agentgym):
    (episode,) = (one for one in agentgym if one.task == "synthetic-3963")
    env, logged_cap = make_real(real_data), float(CAP.search(episode.pages[0])[0])
    parts = replay(env, episode)
    assert [parts[name] for name in ("reward", "r_type", "r_att", "r_option", "r_price")] == [0.8, 1, 1, 1, False]
    bought = env.snapshot().state.product
    assert (env.goal().price_upper, round(env.price(bought), 2), logged_cap) == (40, 41.92, 60)
    assert env.catalogue[bought].pricing == (29.99, 49.99)
    worlds = (make_real(real_data, world_seed=seed) for seed in range(20))
    same_cap = next(world for world in worlds if world.goal(episode.task).price_upper == logged_cap)
    assert replay(same_cap, episode)["reward"] == 1


def test_agentgyms_episodes_include_test_goals(real_data, agentgym):
    assert len({episode.task for episode in agentgym}.intersection(make_real(real_data, split="test").task_ids)) == 30
