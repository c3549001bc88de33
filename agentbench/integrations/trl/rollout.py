"""Episodes as TRL wants them: one sequence of token ids each, with a mask of those that the model sampled."""

import statistics
import sys
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from agentbench.baselines.models.encoding import Encoder, rendered
from agentbench.core.chat import Message
from agentbench.core.env import AnyEnv
from agentbench.core.episode import Episode, step_episodes
from agentbench.core.errors import UsageError, brief
from agentbench.core.history import Reply
from agentbench.integrations.trl.sampling import Request, Sampler, Written

_REPLY = "REPLYGOESHERE"


class _Writer:
    """The ids of all that the model does not write."""

    def __init__(self, tokenizer: Any, template_options: Mapping[str, Any]) -> None:
        self._tokenizer, self._options, self._plain = tokenizer, template_options, tokenizer.chat_template is None
        self.encode = Encoder(tokenizer, context=sys.maxsize, room=0, plain=self._plain).encode

    def opening(self, episode: Episode) -> list[int]:
        return list(self.encode(self._render(episode.messages()), opening=True))

    def following(self, episode: Episode) -> list[int]:
        """What stands between the latest reply and the next."""
        chat = episode.game.chat
        assert chat is not None
        if chat.layout == "continue":
            return list(self.encode(chat.show(episode.observation, episode.info)))
        # Rendered apart from the history, since some templates rewrite earlier replies, whose ids must stay.
        before = [{"role": "user", "content": "?"}, {"role": "assistant", "content": _REPLY}]
        _, found, after = self._render([*before, episode.messages()[-1]]).partition(_REPLY)
        if not found:
            raise UsageError("the model's chat template drops earlier replies; use the continue layout, or another")
        return list(self.encode(after))

    def _render(self, messages: list[Message]) -> str:
        return rendered(self._tokenizer, messages, plain=self._plain, **self._options)


class _Sequence:
    """An episode's tokens. They leave one of the `budget` free, for `close`."""

    def __init__(self, episode: Episode, prompt: list[int], *, budget: int, context: int, max_tokens: int) -> None:
        assert episode.game.chat is not None
        self.episode, self.prompt, self._chat = episode, prompt, episode.game.chat
        self.ids: list[int] = []
        self.mask: list[int] = []
        self.logprobs: list[float] = []
        self._budget, self._max_tokens = budget - 1, min(max_tokens, budget - 1)
        # A whole reply must fit the context, since a batch is generated to the length of its longest.
        self._latest_start = min(self._budget - 1, context - 1 - len(prompt) - self._max_tokens)
        if self._latest_start < 0:
            raise UsageError(
                f"the task {episode.task!r} takes {len(prompt)} tokens, which with a reply of {self._max_tokens} do "
                f"not fit the context of {context}; lower max_tokens, or take a larger context"
            )

    def request(self) -> Request:
        return Request(self.prompt + self.ids, self._chat, min(self._max_tokens, self._budget - len(self.ids)))

    def write(self, written: Written, ends: Sequence[int]) -> Reply:
        ids, text, logprobs = written
        reply = Reply(
            self._chat.action(text),
            text=text,
            prompt_tokens=len(self.prompt) + len(self.ids),
            completion_tokens=len(ids),
            cut_off=not (ids and ids[-1] in ends) and not self._chat.has_stop(text),
        )
        self._add(ids, sampled=True, logprobs=logprobs)
        return reply

    def read(self, ids: list[int], ends: Sequence[int]) -> bool:
        """Add an observation, if a reply still fits behind it."""
        if ids and ids[0] in ends and ids[:1] == self.ids[-1:]:
            ids = ids[1:]  # The model has closed its message itself.
        if fits := len(self.ids) + len(ids) <= self._latest_start:
            self._add(ids, sampled=False)
        return fits

    def close(self, ends: Sequence[int], filler: int) -> None:
        """TRL reads from the last token whether a completion was truncated. Make it tell the truth."""
        if not self.ids or (self.ids[-1] in ends) != self.episode.done:
            self._add([ends[0] if self.episode.done else filler], sampled=False)

    def _add(self, ids: list[int], *, sampled: bool, logprobs: list[float] | None = None) -> None:
        self.ids += ids
        self.mask += [int(sampled)] * len(ids)
        self.logprobs += logprobs or [0.0] * len(ids)


class Rollouts:
    """A `rollout_func`. TRL has already repeated each prompt for its group, so each gets one episode."""

    def __init__(self, games: Mapping[str, AnyEnv], max_tokens: int) -> None:
        self._games, self._max_tokens = games, max_tokens

    def __call__(self, prompts: Sequence[Any], trainer: Any) -> dict[str, Any]:
        if trainer.tools:
            raise UsageError("TRL ignores a rollout's mask when it has tools; leave out tools and environment_factory")
        sampler = Sampler(trainer)
        writer = _Writer(sampler.tokenizer, trainer.args.chat_template_kwargs or {})
        limits = {**_limits(trainer), "max_tokens": self._max_tokens}
        sequences = [_Sequence(episode, writer.opening(episode), **limits) for episode in self._episodes(prompts)]
        active, idle = sequences, sequences[0].request()._replace(room=1)
        while (written := sampler([each.request() for each in active], idle)) is not None:
            replies = {each.episode: each.write(said, sampler.ends) for each, said in zip(active, written, strict=True)}
            for game in self._games.values():
                if own := [episode for episode in replies if episode.game is game]:
                    step_episodes(game, own, [replies[episode] for episode in own])
            waiting = (each for each in active if not each.episode.done)
            active = [each for each in waiting if each.read(writer.following(each.episode), sampler.ends)]
        for each in sequences:
            each.close(sampler.ends, filler=writer.encode(".")[-1])
        return {
            "prompt_ids": [each.prompt for each in sequences],
            "completion_ids": [each.ids for each in sequences],
            "env_mask": [each.mask for each in sequences],
            "logprobs": [each.logprobs for each in sequences] if trainer.use_vllm else None,
            "episode": [each.episode for each in sequences],
        }

    def _episodes(self, prompts: Sequence[Any]) -> list[Episode]:
        episodes = []
        seen: Counter[str] = Counter()
        for prompt in prompts:
            use, _, task = str(prompt).partition("/")
            if use not in self._games:
                raise UsageError(f"the prompt {brief(prompt)} names no task; use the data sets of grpo_arguments")
            episodes.append(Episode(self._games[use], task, seen[prompt]))
            seen[prompt] += 1
        return episodes


def _limits(trainer: Any) -> dict[str, int]:
    budget = trainer.args.max_completion_length
    if budget is not None and budget < 2:
        raise UsageError(f"max_completion_length={budget} leaves no room for an episode; raise it")
    own = getattr(trainer.model.config.get_text_config(), "max_position_embeddings", None)
    served = trainer.args.vllm_max_model_length if trainer.use_vllm else None
    return {"budget": budget or sys.maxsize, "context": min(own or sys.maxsize, served or sys.maxsize)}


def episode_return(episode: Sequence[Episode], log_metric: Callable[[str, float], None], **_: Any) -> list[float]:
    """The reward function: the sum of the environment's rewards. It also adds the episodes' figures to TRL's log."""
    figures = {
        "success": [each.info["success"] for each in episode],
        "score": [each.info["score"] for each in episode],
        "turns": [len(each.steps) for each in episode],
        "invalid_turns": [sum(bool(now.reason) for now in each.snapshots) for each in episode],
        "out_of_tokens": [not each.done for each in episode],
    }
    for name, values in figures.items():
        log_metric(f"agentbench/{name}", statistics.fmean(values))
    return [each.total_reward for each in episode]
