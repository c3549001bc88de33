"""Inspect's parts of a task: the samples, the solver that plays an episode, and the scorer."""

from collections.abc import Mapping, Sequence
from typing import Any

from inspect_ai import Task
from inspect_ai.dataset import MemoryDataset, Sample
from inspect_ai.model import (
    ChatMessage,
    ChatMessageAssistant,
    ChatMessageSystem,
    ChatMessageTool,
    ChatMessageUser,
    ContentReasoning,
    GenerateConfig,
    ModelOutput,
    ModelUsage,
    get_model,
)
from inspect_ai.model._generate_config import active_generate_config
from inspect_ai.scorer import Score, Scorer, Target, grouped, mean, scorer, stderr
from inspect_ai.solver import Generate, Solver, TaskState, solver
from inspect_ai.tool import Tool, ToolCall, ToolDef, ToolParams

from agentbench.core import registry
from agentbench.core.chat import Chat, Message
from agentbench.core.digest import digest
from agentbench.core.env import AnyEnv
from agentbench.core.episode import Episode
from agentbench.core.errors import AgentBenchError, ServerError, UsageError
from agentbench.rollout.chats.tools import call_text, text_with_calls
from agentbench.rollout.driver import play_episode
from agentbench.rollout.llm_agent import ChatAgent, ChatCompletion, ContextOverflowError
from agentbench.rollout.resolve import resolve_agent
from agentbench.rollout.sampler import Decoding
from agentbench.rollout.tasks import tasks_digest

EPISODE = "agentbench:episode"
"""The key in a sample's store."""

_ROLES = {"system": ChatMessageSystem, "user": ChatMessageUser}
_CHAT_SERVERS = ("openai", "openai-api", "openrouter", "vllm", "sglang", "ollama")
"""Providers that pass on a server's `finish_reason`. Some others, such as `hf`, never say why a reply ended."""


def build_task(env: AnyEnv, chat: Chat, tasks: Sequence[str]) -> Task:
    """The Inspect task of an environment. It decodes as `agentbench eval` does, unless Inspect is told otherwise."""
    samples = [
        Sample(_messages(episode.messages()), id=episode.task, metadata={"task_type": episode.info["task_type"]})
        for episode in (Episode(env, task, chat=chat) for task in tasks)
    ]
    entry = registry.lookup(env.id)
    name, fields = entry.name if entry else env.id, chat.record()
    return Task(
        # `eval_set` takes tasks of one name for one task, and reuses or deletes their logs.
        name=f"{name}-{digest(env.fingerprint, fields, tasks_digest(tasks))[:8]}",
        dataset=MemoryDataset(samples, name=env.id),
        solver=play(env, chat),
        scorer=outcome(),
        config=GenerateConfig(temperature=Decoding().temperature),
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
        if not episode["finished"]:
            # Limits fall on long episodes, so neither a loss nor a mean without them would be right.
            raise AgentBenchError(
                f"one of Inspect's limits ended the episode after {len(episode['actions'])} turns, so it has no score; "
                "raise the limit, or bound episodes with max_turns"
            )
        return Score(
            value={"success": float(episode["success"]), "score": episode["score"]},
            answer=episode["actions"][-1] if episode["actions"] else None,
            explanation=episode["observation"],
            metadata={"turns": len(episode["actions"]), "finished": True},
        )

    return score


class _InspectAgent(ChatAgent):
    """Asks the model of one Inspect sample."""

    def __init__(self, state: TaskState, generate: Generate) -> None:
        self._state, self._generate = state, generate
        # The default limit is not in the task's configuration, where it could not be told from a chosen one.
        if get_model().config.merge(active_generate_config()).max_tokens is None:
            self.default_limit = Decoding().max_tokens

    async def complete(self, messages: list[Message], tools: list[dict[str, Any]], seed: int) -> ChatCompletion:
        state = self._state
        state.messages, state.tools = _messages(messages), [_tool(**tool["function"]) for tool in tools]
        config = _continuation(state, messages)
        if self.default_limit is not None:
            config["max_tokens"] = self.default_limit
        output = (await self._generate(state, tool_calls="none", **config)).output
        if output.error or output.empty:
            raise ServerError(f"{state.model} gave no reply: {output.error or 'it sent no choice'}")
        if output.stop_reason == "model_length":
            raise ContextOverflowError
        if output.stop_reason == "content_filter" or (
            output.stop_reason == "unknown" and state.model.api in _CHAT_SERVERS
        ):
            raise ServerError(f"{state.model} ended the reply with {output.stop_reason!r}")
        if output.message.tool_calls and not tools:
            raise ServerError(f"{state.model} called a tool, though it was offered none; set chat=tools")
        answer = _answer(output)
        if answer.reached_limit and not (answer.text or answer.reasoning or answer.completion_tokens):
            raise ServerError(f"{state.model} reached its token limit before it wrote a token")
        return answer

    async def ask_aside(self, question: str, max_tokens: int) -> str:
        return _answer(await get_model().generate(question, config=GenerateConfig(max_tokens=max_tokens))).text


def _continuation(state: TaskState, messages: Sequence[Message]) -> dict[str, Any]:
    """Providers that can continue a message do so unasked. The generic one needs vLLM's fields."""
    if messages[-1]["role"] != "assistant" or state.model.api != "openai-api":
        return {}
    fields = {"continue_final_message": True, "add_generation_prompt": False}
    return {"extra_body": fields | (get_model().config.extra_body or {})}


def _answer(output: ModelOutput) -> ChatCompletion:
    """What the model wrote. Inspect lifts a `<think>` block out of the text, and it is put back at the front."""
    thoughts = [part for part in output.message.content if isinstance(part, ContentReasoning)]
    inline = "".join(f"<think>{part.reasoning}</think>" for part in thoughts if part.internal == "think")
    apart = [part.summary if part.redacted else part.reasoning for part in thoughts if part.internal != "think"]
    calls = [call_text(call.function, call.arguments) for call in output.message.tool_calls or ()]
    usage = output.usage or ModelUsage()
    return ChatCompletion(
        text_with_calls(inline + output.message.text, calls),
        reached_limit=output.stop_reason == "max_tokens",
        prompt_tokens=usage.input_tokens,
        completion_tokens=usage.output_tokens,
        reasoning="\n\n".join(filter(None, apart)) or None,
        hidden_reasoning=2 * (usage.reasoning_tokens or 0) > usage.output_tokens,
    )


def _tool(name: str, description: str, parameters: Mapping[str, Any]) -> Tool:
    """A tool for Inspect to offer. Inspect never runs it, since the environment answers each call."""

    async def never_run(**kwargs: Any) -> str:
        raise UsageError(f"the environment answers calls of {name}; keep the task's own solver")

    return ToolDef(never_run, name, description, ToolParams(**parameters)).as_tool()


def _messages(messages: Sequence[Message]) -> list[ChatMessage]:
    converted: list[ChatMessage] = []
    calls: list[ToolCall] = []
    for message in messages:
        role, content = message["role"], message["content"]
        if role == "assistant":
            calls = [
                ToolCall(call["id"], call["function"]["name"], call["function"]["arguments"])
                for call in message.get("tool_calls", ())
            ]
            converted.append(ChatMessageAssistant(content=content, tool_calls=calls or None))
        elif role == "tool":
            name = calls[0].function if calls else None
            converted.append(ChatMessageTool(content=content, tool_call_id=message.get("tool_call_id"), function=name))
        else:
            converted.append(_ROLES[role](content=content))
    return converted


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
