"""Agents that learn how their episodes ended, and that store their own prompts and metadata."""

import asyncio
import json
import random
from pathlib import Path

import numpy as np
import pydantic
import pytest

from agentbench import DataError, Episode, Reply, UsageError, evaluate
from agentbench.evaluation.schema import Record
from agentbench.rollout.deltas import from_deltas, to_deltas
from agentbench.rollout.driver import rollout
from agentbench.rollout.replay import replay
from agentbench.rollout.resolve import resolve_agent
from tests.toy import Count, solve


class Listener:
    """Wins t0, loses t1 and fails in t2."""

    def __init__(self, concurrency=1):
        self.concurrency, self.endings = concurrency, []

    def act(self, turns):
        special = {"t1": "stop", "t2": Reply(error=OSError("down"))}
        return [special.get(turn.key[1], solve(turn.observation, turn.info)) for turn in turns]

    def on_episode_end(self, ending):
        self.endings.append(ending)


class AsyncActing(Listener):
    async def act(self, turns):
        return super().act(turns)


class AsyncListening(Listener):
    async def on_episode_end(self, ending):
        await asyncio.sleep(0)
        super().on_episode_end(ending)


class WhollyAsync(AsyncActing, AsyncListening):
    pass


class Noting(Listener):
    def __init__(self, folder):
        super().__init__()
        self.folder = folder

    def on_episode_end(self, ending):
        Path(self.folder, ending.key[1]).write_text(str(ending.success))


@pytest.mark.parametrize("concurrency", [1, 2])
@pytest.mark.parametrize("kind", [Listener, AsyncActing, AsyncListening, WhollyAsync])
def test_an_agent_learns_once_how_each_episode_ended(kind, concurrency):
    agent = kind(concurrency)
    evaluate(Count(), agent, limit=3, seed=7)
    won, lost, failed = sorted(agent.endings, key=lambda ending: ending.key)
    assert (won.key, won.env_id, won.observation, len(won.history)) == ((7, "t0", 0), Count.id, "at 1 of 1", 2)
    assert [(e.reward, e.total_reward, e.score, e.success) for e in (won, lost, failed)] == [
        (1, 1, 1, True),
        (0, 0, 0, False),
        (0, 0, None, None),
    ]
    assert (won.error, str(failed.error)) == (None, "down")


@pytest.mark.slow
def test_an_agent_on_a_worker_learns_it_too(tmp_path):
    evaluate(Count(), Noting, agent_options={"folder": str(tmp_path)}, limit=3, workers=2)
    assert [(tmp_path / task).read_text() for task in ("t0", "t1", "t2")] == ["True", "False", "None"]


@pytest.mark.parametrize("concurrency", [1, 2])
def test_an_episode_that_is_only_paused_has_not_ended(concurrency):
    agent, episodes = Listener(concurrency), [Episode(Count(), task) for task in ("t0", "t1")]
    resolved = resolve_agent(agent, Count(), {})
    rollout(resolved, episodes, until=lambda episode: len(episode.steps) == 1)
    rollout(resolved, episodes)
    assert [ending.key[1] for ending in agent.endings] == ["t1", "t0"]


@pytest.mark.parametrize("concurrency", [1, 2])
def test_an_error_while_learning_it_fails_that_episode_and_hides_no_earlier_one(concurrency):
    class Broken(Listener):
        def on_episode_end(self, ending):
            if not ending.success:
                raise KeyError("memory")

    errors = [record.error for record in evaluate(Count(), Broken(concurrency), limit=3).episodes()]
    assert errors == [None, "KeyError: 'memory'", "OSError: down"]


def test_a_method_that_takes_no_ending_is_refused_at_once():
    class Deaf(Listener):
        def on_episode_end(self):
            pass

    with pytest.raises(UsageError, match=r"on_episode_end cannot be called with \(ending\)"):
        evaluate(Count(), Deaf)


def stored(turns, prompt):
    """An episode whose prompt and metadata grow by 1,000 characters a turn, and its line in a run."""
    env, notes = Count(max_turns=turns), []
    episode = Episode(env, "t0")
    while not episode.done:
        notes.append(f"{len(notes):4}" * 250)
        episode.step(Reply("up", text="Up.", reasoning="Why?", messages=prompt(notes), metadata={"notes": notes}))
    return episode, Record.of("toy", episode).line()


@pytest.mark.parametrize(
    "prompt",
    [
        lambda notes: [{"role": "user", "content": note} for note in notes],
        lambda notes: [{"role": "user", "content": "".join(notes) + " What next?"}],
        lambda notes: [{"role": "user", "content": [{"type": "text", "text": note} for note in notes]}],
    ],
)
def test_growing_prompts_and_metadata_are_stored_once_and_come_back(prompt):
    episode, line = stored(40, prompt)
    assert len(line) < 1.2 * 2 * 40 * 1000
    assert replay(episode.game, Record.parse(line)).steps == episode.steps


def test_any_values_come_back_from_their_deltas():
    rng = random.Random(0)

    def value(depth):
        if not depth or rng.random() < 0.3:
            return rng.choice([None, 0, 1, True, 1.0, "", "a" * 30, "a" * 30 + "b", "a" * 60])
        items = [value(depth - 1) for _ in range(rng.randrange(4))]
        return items if rng.random() < 0.6 else {rng.choice(["a", "b", "$keep", "$add"]): item for item in items}

    values = [value(rng.randrange(4)) for _ in range(5000)]
    text = json.dumps(list(to_deltas(values)))
    assert repr(list(from_deltas(json.loads(text)))) == repr(values)


@pytest.mark.parametrize("messages", [[{"$keep": 3, "$add": []}], ["hello"], [None, None]])
def test_damaged_messages_are_named(messages):
    episode, line = stored(1, lambda notes: [{"role": "user", "content": "?"}])
    with pytest.raises(DataError, match="task 't0'"):
        replay(episode.game, Record.parse(line).model_copy(update={"messages": messages}))


def test_a_reply_holds_what_clients_and_models_give_as_plain_json():
    class Said(pydantic.BaseModel):
        role: str = "assistant"
        refusal: str | None = None

    metadata = {"logprobs": np.array([-0.5, -np.inf]), "nan": float("nan"), "n": np.int64(3), "none": None, 1: "\ud800"}
    reply = Reply("up", messages=(Said(),), metadata=metadata)
    assert reply.messages == [{"role": "assistant"}]
    assert reply.metadata == {"logprobs": [-0.5, None], "nan": None, "n": 3, "none": None, "1": "\ud800"}
    for wrong in ({"messages": "Hi"}, {"messages": [{}]}, {"metadata": [1]}, {"metadata": {"client": object()}}):
        with pytest.raises(TypeError, match=f"a Reply's {next(iter(wrong))}"):
            Reply("up", **wrong)
