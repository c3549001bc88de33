"""Replies from the trainer's own generation back end, ended at stop strings."""

import bisect
import contextlib
import copy
import functools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from transformers import StoppingCriteriaList

from agentbench.core.chat import Chat


class Request(NamedTuple):
    ids: list[int]
    chat: Chat
    room: int
    """The most tokens of the reply."""


class Written(NamedTuple):
    ids: list[int]
    text: str
    """Without the end token."""
    logprobs: list[float] | None
    """Only vLLM gives them. TRL needs them only there, to correct for vLLM's differences from the trained model."""


class Sampler:
    """Sampling settings, padding, sharded weights and vLLM all stay the trainer's affair."""

    def __init__(self, trainer: Any) -> None:
        self._trainer = trainer
        self.tokenizer = getattr(trainer.processing_class, "tokenizer", trainer.processing_class)
        self.ends: list[int] = list(trainer.eos_token_ids)

    def __call__(self, requests: Sequence[Request], idle: Request) -> list[Written] | None:
        """A reply to each request, or `None` once no process has any.

        Generating can be a collective operation, so a process with nothing left to ask joins in with `idle`.
        """
        accelerator = self._trainer.accelerator
        own = torch.tensor([max((request.room for request in requests), default=0)], device=accelerator.device)
        if not (room := int(accelerator.gather(own).max())):
            return None
        asked = requests or [idle]
        with self._limited(asked, room):
            prompts = [request.ids for request in asked]
            rows, logprobs, _ = self._trainer._generate_single_turn(prompts, None, {}, num_generations=1)
        return list(map(self._cut, requests, rows, logprobs or [None] * len(rows)))

    def _cut(self, request: Request, row: Sequence[int], logprobs: list[float] | None) -> Written:
        """Up to the token that completes a stop string. A back end may run on, or pad."""
        ids = list(row[: request.room])
        last = bisect.bisect_left(range(len(ids)), True, key=lambda at: self._stops(request, ids[: at + 1]))
        ids = ids[: last + 1]
        # Not `skip_special_tokens`: some models register the protocol's own tags as special.
        text = self.tokenizer.decode(ids[:-1] if ids and ids[-1] in self.ends else ids)
        return Written(ids, text, None if logprobs is None else logprobs[: len(ids)])

    def _stops(self, request: Request, ids: Sequence[int]) -> bool:
        return request.chat.has_stop(self.tokenizer.decode(ids))

    @contextlib.contextmanager
    def _limited(self, requests: Sequence[Request], room: int) -> Iterator[None]:
        """TRL has no arguments for one call's length and stop strings, so its settings are changed meanwhile."""
        trainer = self._trainer
        stops = list(dict.fromkeys(stop for request in requests for stop in request.chat.stop))
        if trainer.use_vllm:
            settings = {**trainer.vllm_generation.generation_kwargs, "max_tokens": room}
            settings |= {"stop": stops, "include_stop_str_in_output": True} if stops else {}
            with _swapped(trainer.vllm_generation, "generation_kwargs", settings):
                yield
            return
        config = copy.copy(trainer.generation_config)
        config.max_new_tokens = room
        reach = max((len(stop.encode()) + 1 for stop in stops), default=1)
        steps = 0

        def finished(ids: Any, _scores: Any, **_: Any) -> Any:
            nonlocal steps
            steps += 1
            tails = zip(requests, ids[:, -min(steps, reach) :].tolist(), strict=True)
            return torch.tensor([steps >= each.room or self._stops(each, tail) for each, tail in tails]).to(ids.device)

        model = trainer.accelerator.unwrap_model(trainer.model_wrapped)
        generate = functools.partial(model.generate, stopping_criteria=StoppingCriteriaList([finished]))
        with _swapped(trainer, "generation_config", config), _swapped(model, "generate", generate):
            yield


@contextlib.contextmanager
def _swapped(owner: Any, name: str, value: Any) -> Iterator[None]:
    own = vars(owner)
    before = {name: own[name]} if name in own else {}
    own[name] = value
    try:
        yield
    finally:
        del own[name]
        own.update(before)
