"""Whole episodes of every environment of the base install, with the same digest in every round."""

import gymnasium
import pytest

import agentbench
from agentbench.core.digest import digest


@pytest.mark.parametrize("env", [env for env in agentbench.list_envs() if not env.extra], ids=lambda env: env.name)
def test_episodes(benchmark, report, env):
    records = list(agentbench.evaluate(env.id, "heuristic", limit=100).episodes())
    game = gymnasium.make(env.id, split="test")
    digests = []

    def play():
        episodes = [agentbench.Episode(game, record.task) for record in records]
        for episode, record in zip(episodes, records, strict=True):
            for action in record.actions:
                episode.step(action)
        digests.append(digest([episode.digest for episode in episodes]))

    benchmark.pedantic(play, rounds=15)
    assert set(digests) == {digest([record.digest for record in records])}
    if benchmark.stats:
        steps = sum(len(record.actions) for record in records)
        report(f"{env.name}: steps a second, hashing each turn", f"{steps / benchmark.stats['median']:,.0f}")
