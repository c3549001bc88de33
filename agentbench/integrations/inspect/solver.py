"""Inspect's parts of a task: the samples, the solver that plays an episode, and the scorer."""

from collections.abc import Sequence
from typing import Any

from inspect_ai import Task
from inspect_ai.dataset import MemoryDataset, Sample
from inspect_ai.model import (
    ChatMessage,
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

from agentbench.core import registry
from agentbench.core.chat import Chat, Message
from agentbench.core.digest import digest
from agentbench.core.env import AnyEnv
from agentbench.core.episode import Episode
from agentbench.core.errors import ServerError, UsageError
from agentbench.rollout.driver import play_episode
from agentbench.rollout.llm_agent import ChatAgent, ChatCompletion, ContextOverflowError
from agentbench.rollout.resolve import resolve_agent
from agentbench.rollout.sampler import Decoding
from agentbench.rollout.tasks import tasks_digest

EPISODE = "agentbench:episode"
"""The key in a sample's store."""

_ROLES = {"system": ChatMessageSystem, "user": ChatMessageUser, "assistant": ChatMessageAssistant}


def build_task(env: AnyEnv, chat: Chat, tasks: Sequence[str]) -> Task:
    """The Inspect task of an environment. It decodes as `agentbench eval` does, unless Inspect is told otherwise."""
    samples = [
        Sample(_messages(episode.messages()), id=episode.task, metadata={"task_type": episode.info["task_type"]})
        for episode in (Episode(env, task, chat=chat) for task in tasks)
    ]
    entry, decoding = registry.lookup(env.id), Decoding()
    name, fields = entry.name if entry else env.id, chat.record()
    return Task(
        # `eval_set` takes tasks of one name for one task, and reuses or deletes their logs.
        name=f"{name}-{digest(env.fingerprint, fields, tasks_digest(tasks))[:8]}",
        dataset=MemoryDataset(samples, name=env.id),
        solver=play(env, chat),
        scorer=outcome(),
        config=GenerateConfig(temperature=decoding.temperature, max_tokens=decoding.max_tokens),
        display_name=name,
        metadata={"env": env.id, "fingerprint": env.fingerprint},
    )


@solver
def play(env: AnyEnv, chat: Chat) -> Solver:
    """The solver that plays a sample's episode. Samples share the environment; each has its own snapshots."""

    async def solve(state: TaskState, generate: Generate) -> TaskState:
        episode = Episode(env, str(state.sample_id), state.epoch - 1, chat=chat)
        agent = resolve_agent(_InspectAgent(state, generate), env, {})
        try:
            await play_episode(agent, episode, until=lambda _: state.completed, raise_errors=True)
        finally:
            # One of Inspect's limits may end the solver at any turn.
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


class _InspectAgent(ChatAgent):
    """Asks the model of one Inspect sample."""

    def __init__(self, state: TaskState, generate: Generate) -> None:
        self._state, self._generate = state, generate

    async def complete(self, messages: list[Message], tools: list[dict[str, Any]], seed: int) -> ChatCompletion:
        state = self._state
        state.messages = _messages(messages)
        output = (await self._generate(state, tool_calls="none", **_continuation(state, messages))).output
        if output.stop_reason == "content_filter":
            raise ServerError(f"{state.model} ended the reply with 'content_filter'")
        if output.stop_reason == "model_length":
            raise ContextOverflowError
        return ChatCompletion(_text(output))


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


def _messages(messages: Sequence[Message]) -> list[ChatMessage]:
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
