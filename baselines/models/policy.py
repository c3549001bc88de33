"""A causal model as an agent: it writes replies, and scores those that were written."""

import contextlib
import functools
import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
import torch

from agentbench.baselines.credit.arrays import Floats
from agentbench.baselines.models.encoding import Encoder, Prompt, Sampled, last_prompt
from agentbench.baselines.models.prompts import ContextOverflowError, Decoding
from agentbench.baselines.samplers.scoring import Trace, micro_batches, pack, prompt_states, reply_logprobs
from agentbench.baselines.samplers.transformers import Generator, Request, Written
from agentbench.core.episode import Episode
from agentbench.core.history import Reply
from agentbench.core.options import option
from agentbench.core.rng import keyed
from agentbench.rollout.agent import Turn


class PolicyOptions(Decoding):
    """The options of a model that runs in this process."""

    batch_size: int = option(8, ge=1)
    """Episodes generated at once."""
    micro_batch_tokens: int = option(4096, ge=1)
    """The most tokens that are scored, or trained on, in one pass. A longer episode goes alone."""
    context: int | None = option(None, ge=2)
    """The most tokens of prompt and reply together. By default the model's own limit."""
    patience: int | None = option(None, ge=1)
    """Give an episode up after this many invalid turns in a row: its remaining turns pass with empty replies."""
    plain: bool = False
    """Join the messages as plain text, for a base model without a chat template."""


class Policy:
    """The weights load at the first turn, so a process that only plans needs none. They run inside `scope`."""

    def __init__(
        self,
        load: Callable[[], Any],
        encoder: Encoder,
        options: PolicyOptions,
        scope: Callable[[], AbstractContextManager[Any]] = contextlib.nullcontext,
    ) -> None:
        self._load, self._encoder, self._options, self._scope = load, encoder, options, scope
        self.batch_size = options.batch_size
        self.settings: dict[str, Any] = {"temperature": options.temperature}
        self.chat_fields: dict[str, Any] = {}

    def act(self, turns: Sequence[Turn]) -> list[Reply]:
        replies: dict[Turn, Reply] = {}
        prompts: dict[Turn, Prompt] = {}
        for turn in turns:
            if self._has_given_up(turn):
                replies[turn] = Reply("", text="")
                continue
            try:
                before = last_prompt(turn.history)
                prompts[turn] = self._encoder.prompt(turn.chat, turn.history, turn.observation, turn.info, before)
            except ContextOverflowError as error:
                replies[turn] = Reply(error=error, overflow=True)
        requests = [
            Request(prompt.ids, _noise_key(turn), turn.chat.stop, prompt.known) for turn, prompt in prompts.items()
        ]
        with self._scope():
            written = self._generator(requests) if requests else []
        replies.update(zip(prompts, map(self._reply, prompts, prompts.values(), written), strict=True))
        return [replies[turn] for turn in turns]

    def forget(self) -> None:
        """Drop the cache of the last turn, which other weights must not use."""
        if "_generator" in vars(self):
            self._generator.forget()

    def rescore(self, episodes: Sequence[Episode], *, skill: bool = False) -> tuple[list[Floats], int]:
        """The log-probability of each turn's sampled ids, and how many tokens that took to read."""

        def totals(traces: Sequence[Trace]) -> Any:
            logprobs = reply_logprobs(self._model, traces, self._options.temperature).double().cpu().numpy()
            lengths = [len(span) for trace in traces for span in trace.spans]
            return np.add.reduceat(logprobs, np.cumsum(lengths) - lengths)

        return self._per_turn(totals, episodes, skill)

    def features(self, episodes: Sequence[Episode]) -> tuple[list[Floats], int]:
        """The last hidden state before each reply, and how many tokens that took to read."""
        return self._per_turn(lambda traces: prompt_states(self._model, traces).cpu().double().numpy(), episodes, False)

    def _has_given_up(self, turn: Turn) -> bool:
        if (patience := self._options.patience) is None or len(turn.history) < patience:
            return False
        gave_up = not isinstance(turn.history[-1].reply, Sampled) and turn.history[-1].reply.text == ""
        latest = [*(step.info for step in turn.history), turn.info][-patience:]
        return gave_up or not any(info["valid"] for info in latest)

    def _per_turn(
        self, measure: Callable[[Sequence[Trace]], Any], episodes: Sequence[Episode], skill: bool
    ) -> tuple[list[Floats], int]:
        packed = [self._traces(episode, skill) for episode in episodes]
        traces = list(dict.fromkeys(trace for own in packed for trace in own))
        measured: dict[Trace, Any] = {}
        with torch.no_grad(), self._scope():
            for numbers in micro_batches(traces, self._options.micro_batch_tokens):
                part = [traces[number] for number in numbers]
                ends = np.cumsum([len(trace.spans) for trace in part])
                measured.update(zip(part, np.split(measure(part), ends[:-1]), strict=True))
        return [np.concatenate([measured[trace] for trace in own]) for own in packed], sum(len(t.ids) for t in traces)

    def _traces(self, episode: Episode, skill: bool) -> list[Trace]:
        """The episode's replies, under the prompts that this model would have been given."""
        turns, prompt = [], None
        for turn, (step, reply) in enumerate(zip(episode.steps, sampled(episode), strict=True)):
            seen = (episode.steps[:turn], step.observation, step.info)
            prompt = self._encoder.prompt(episode.chat, *seen, prompt, skill=skill)
            turns.append((prompt.ids, reply.ids))
        return pack(turns)

    def _reply(self, turn: Turn, prompt: Prompt, written: Written) -> Sampled:
        ids, ended = tuple(written.ids), written.ids[-1] in self._generator.ends
        # Not `skip_special_tokens`: some models register the protocol's own tags as special.
        text = self._encoder.tokenizer.decode(written.ids[:-1] if ended else written.ids)
        return Sampled(
            turn.chat.action(text),
            text=text,
            overflow=prompt.overflow,
            cut_off=not ended and not turn.chat.has_stop(text),
            prompt_tokens=len(prompt.ids),
            completion_tokens=len(ids),
            prompt=prompt,
            ids=ids,
            ended=ended,
            logprobs=written.logprobs,
            entropy=math.fsum(written.entropies) / len(ids),
        )

    @functools.cached_property
    def _model(self) -> Any:
        return self._load()

    @functools.cached_property
    def _generator(self) -> Generator:
        return Generator(self._model, self._encoder.tokenizer, self._options)


def sampled(episode: Episode) -> list[Sampled]:
    """The replies of an episode that a `Policy` played."""
    return [step.reply for step in episode.steps if isinstance(step.reply, Sampled)]


def _noise_key(turn: Turn) -> tuple[int, int, int]:
    seed, task, repeat = turn.key
    return seed % 2**64, keyed(task, repeat), len(turn.history)
