"""Inspect's parts of a task: the samples, the solver that plays an episode, and the scorer."""

from collections.abc import Sequence
from typing import Any

import anyio.to_thread
from inspect_ai import Task
from inspect_ai.dataset import MemoryDataset, Sample
from inspect_ai.model import (
    ChatMessageAssistant,
    ChatMessageSystem,
    ChatMessageUser,
    ContentReasoning,
    GenerateConfig,
    ModelOutput,
    get_model,
)
from inspect_ai.scorer import Score, Scorer, Target, grouped, mean, scorer, stderr
from inspect_ai.solver import Generate, Solver, TaskState, solver

from agentbench.baselines.models.prompts import ContextOverflowError, Decoding, shrinking_chats
from agentbench.core import registry
from agentbench.core.chat import CHAT_OPTIONS, Message
from agentbench.core.digest import digest
from agentbench.core.env import AnyEnv
from agentbench.core.episode import Episode
from agentbench.core.errors import ServerError, UsageError
from agentbench.core.history import Reply
from agentbench.rollout.tasks import tasks_digest

EPISODE = "agentbench:episode"
"""The key in a sample's store."""

_ROLES = {"system": ChatMessageSystem, "user": ChatMessageUser, "assistant": ChatMessageAssistant}


def build_task(game: AnyEnv, tasks: Sequence[str]) -> Task:
    """It decodes as `agentbench eval` does, unless Inspect is told otherwise."""
    samples = [
        Sample(_messages(episode.messages()), id=episode.task, metadata={"task_type": episode.info["task_type"]})
        for episode in (Episode(game, task) for task in tasks)
    ]
    entry, decoding = registry.lookup(game.id), Decoding()
    name, chat = entry.name if entry else game.id, {option: getattr(game.chat, option) for option in CHAT_OPTIONS}
    return Task(
        # `eval_set` takes tasks of one name for one task, and reuses or deletes their logs.
        name=f"{name}-{digest(game.fingerprint, chat, tasks_digest(tasks))[:8]}",
        dataset=MemoryDataset(samples, name=game.id),
        solver=play(game),
        scorer=outcome(),
        config=GenerateConfig(temperature=decoding.temperature, max_tokens=decoding.max_tokens),
        display_name=name,
        metadata={"env": game.id, "fingerprint": game.fingerprint},
    )


@solver
def play(game: AnyEnv) -> Solver:
    """Samples share the environment: an episode holds its own snapshots."""

    async def solve(state: TaskState, generate: Generate) -> TaskState:
        episode = Episode(game, str(state.sample_id), state.epoch - 1)
        # Stored at every turn, since one of Inspect's limits may end the solver at any.
        state.store.set(EPISODE, _stored(episode))
        while not (episode.done or state.completed):
            reply = await _reply(episode, state, generate)
            # A step may wait for a remote retriever, which must not hold up the other samples.
            await anyio.to_thread.run_sync(episode.step, reply)
            state.store.set(EPISODE, _stored(episode))
        return state

    return solve


@scorer(metrics={name: [mean(), stderr(), grouped(mean(), "task_type", all=False)] for name in ("success", "score")})
def outcome() -> Scorer:
    """The environment's own success and score, overall and by task type."""

    async def score(state: TaskState, target: Target) -> Score:
        if (episode := state.store.get(EPISODE)) is None:
            raise UsageError("no episode was played for this sample; keep the task's own solver")
        return Score(
            value={"success": float(episode["success"]), "score": episode["score"]},
            answer=episode["actions"][-1] if episode["actions"] else None,
            explanation=episode["observation"],
            metadata={"turns": len(episode["actions"]), "finished": episode["finished"]},
        )

    return score


async def _reply(episode: Episode, state: TaskState, generate: Generate) -> Reply:
    """No stop strings are sent: providers leave them out without saying which they met. The reply is cut here."""
    assert episode.game.chat is not None
    for chat in shrinking_chats(episode.game.chat, len(episode.steps)):
        messages = chat.messages(episode.steps, episode.observation, episode.info)
        state.messages = _messages(messages)
        output = (await generate(state, tool_calls="none", **_continuation(state, messages))).output
        if output.stop_reason == "content_filter":
            raise ServerError(f"{state.model} ended the reply with 'content_filter'")
        if output.stop_reason != "model_length":
            text = _text(output)
            return Reply(chat.action(text), text=text)
    raise ContextOverflowError("the task and the latest turn do not fit the context; enlarge it, or lower max_tokens")


def _continuation(state: TaskState, messages: Sequence[Message]) -> dict[str, Any]:
    """Providers that can continue a message do so unasked. The generic one needs vLLM's fields."""
    if messages[-1]["role"] != "assistant" or state.model.api != "openai-api":
        return {}
    fields = {"continue_final_message": True, "add_generation_prompt": False}
    return {"extra_body": fields | (get_model().config.extra_body or {})}


def _text(output: ModelOutput) -> str:
    """What the model wrote. Inspect lifts a `<think>` block out of it, which SearchQA's protocol asks for."""
    parts = output.message.content
    thoughts = [part.reasoning for part in parts if isinstance(part, ContentReasoning) and part.internal == "think"]
    return "".join(f"<think>{thought}</think>" for thought in thoughts) + str(output.message.text)


def _messages(messages: Sequence[Message]) -> list[Any]:
    return [_ROLES[message["role"]](content=message["content"]) for message in messages]


def _stored(episode: Episode) -> dict[str, Any]:
    return {
        "env": episode.game.id,
        "task": episode.task,
        "repeat": episode.repeat,
        "actions": [step.reply.action for step in episode.steps],
        "rewards": [step.reward for step in episode.steps],
        "observation": episode.observation,
        "score": episode.info["score"],
        "success": episode.info["success"],
        "finished": episode.done,
        "digest": episode.digest,
    }
