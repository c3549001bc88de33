"""Whole episodes of every environment of the base install, with the same digest in every round."""

import statistics
import time

import gymnasium
import pytest

import agentbench
from agentbench.core.digest import digest

BASE = [env for env in agentbench.list_envs() if not env.extra]


@pytest.mark.parametrize("env", BASE, ids=lambda env: env.name)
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


@pytest.mark.parametrize("env", BASE, ids=lambda env: env.name)
def test_evaluate(report, env):
    """All that `evaluate` spends, by the turn: resets, the agent, the rules, digests, records and the summary."""
    game, figures = gymnasium.make(env.id, split="test"), []
    for agent in ("random", "heuristic"):
        seconds, digests = [], set()
        for _ in range(6):
            began = time.process_time()
            run = agentbench.evaluate(game, agent, limit=40)
            seconds.append((time.process_time() - began) / run.summary.turns)
            digests.add(digest([record.digest for record in run.episodes()]))
        assert len(digests) == 1
        figures.append(f"{agent} {statistics.median(seconds[1:]) * 1e6:,.0f}")
    report(f"{env.name}: CPU µs a turn of `evaluate`", ", ".join(figures))
