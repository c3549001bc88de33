"""Batched generation by keyed Gumbel noise: a reply depends on its prompt and key, and not on the rest of the batch."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch

from agentbench.baselines.models.prompts import Decoding
from agentbench.baselines.samplers.gumbel_torch import gumbel_on
from agentbench.baselines.samplers.prefix_cache import Ids, Reader


class Request(NamedTuple):
    """One prompt to be continued."""

    ids: Ids
    key: tuple[int, int, int]
    """The seed, the episode and the turn."""
    stop: tuple[str, ...]
    known: int = 0
    """How many of the tokens were the prompt of the turn before."""


@dataclass
class Written:
    """A reply's tokens, with the log-probability of each and the entropy that it was drawn at."""

    ids: list[int] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)
    entropies: list[float] = field(default_factory=list)
    line: int = 0
    position: int = 0


class Generator:
    """A plain decoding loop. `model.generate` would apply the checkpoint's own penalties, and keep finished rows."""

    def __init__(self, model: Any, tokenizer: Any, options: Decoding) -> None:
        self._tokenizer, self._options = tokenizer, options
        self._model, self._reader = model, Reader(model)
        self._piece = functools.cache(lambda token: str(tokenizer.decode([token])))
        named = model.generation_config.eos_token_id
        self.ends = {*(named if isinstance(named, list) else [named]), tokenizer.eos_token_id} - {None}
        """The tokens that end a reply."""
        self.forget = self._reader.forget

    def __call__(self, requests: Sequence[Request]) -> list[Written]:
        """What follows each prompt. A batch too large for the GPU is halved."""
        try:
            with torch.no_grad():
                # A prompt that must be read whole goes apart, or all beside it would be read whole too.
                apart = [request for request in requests if not request.known]
                if 0 < len(apart) < len(requests):
                    extending = iter(self._decode([request for request in requests if request.known], self._reader))
                    whole = iter(self._decode(apart, Reader(self._model)))
                    return [next(extending if request.known else whole) for request in requests]
                return self._decode(requests, self._reader)
        except torch.OutOfMemoryError:
            self.forget()
            if len(requests) == 1:
                raise
        half = len(requests) // 2
        return [*self(requests[:half]), *self(requests[half:])]

    def _decode(self, requests: Sequence[Request], reader: Reader) -> list[Written]:
        """Requests share a row of the batch for as long as their tokens agree, as a group's do at first."""
        known = {request.ids: request.known for request in requests}
        rows = reader.start(list(known), list(known.values()))
        places = {ids: row for row, ids in enumerate(known)}
        written = [Written() for _ in requests]
        going = [(request, reply, places[request.ids]) for request, reply in zip(requests, written, strict=True)]
        while True:
            keys = [(*request.key, reply.line, reply.position) for request, reply, _ in going]
            drawn = choose(rows.logits, [row for _, _, row in going], keys, self._options)
            children: dict[tuple[int, int], int] = {}
            going = [
                (request, reply, children.setdefault((row, token), len(children)))
                for (request, reply, row), (token, *figures) in zip(going, drawn, strict=True)
                if self._append(reply, request.stop, token, *figures)
            ]
            if not going:
                return written
            rows.extend(*zip(*children, strict=True))

    def _append(self, reply: Written, stops: tuple[str, ...], token: int, logprob: float, entropy: float) -> bool:
        """Add a token to a reply, and say whether the reply goes on."""
        reply.ids.append(token)
        reply.logprobs.append(logprob)
        reply.entropies.append(entropy)
        piece = self._piece(token)
        # Noise is keyed by line, so a twin whose line is longer or shorter falls back in step at the next.
        reply.line, reply.position = (reply.line + 1, 0) if "\n" in piece else (reply.line, reply.position + 1)
        if token in self.ends or len(reply.ids) == self._options.max_tokens:
            return False
        # A token alone may decode without its space, or as a part of a character.
        near = [stop for stop in stops if stop[-1:] in piece or not "!" <= stop[-1:] <= "~"]
        return not any(stop in self._tokenizer.decode(reply.ids[-len(stop.encode()) - 1 :]) for stop in near)


def choose(logits: Any, rows: Sequence[int], keys: Sequence[Any], options: Decoding) -> list[tuple[int, float, float]]:
    """For each key and its row of the logits: the token, its log-probability, and the row's entropy."""
    logprobs = tempered(logits, options.temperature)
    chances = logprobs.exp()
    allowed = logprobs
    if options.top_p < 1:
        ranked, order = chances.sort(dim=-1, descending=True, stable=True)
        beyond = ranked.cumsum(-1) - ranked >= options.top_p
        allowed = logprobs.masked_fill(beyond.scatter(-1, order, beyond), -math.inf)
    index = torch.tensor(rows, device=logits.device)
    if options.temperature == 0:
        tokens = logits.argmax(-1)[index]
    else:
        tokens = (allowed[index] + gumbel_on(logits.device, keys, logits.shape[-1])).argmax(-1)
    entropies = -(chances * logprobs.clamp(min=-1e30)).sum(-1)
    drawn = torch.stack([tokens.float(), logprobs[index, tokens], entropies[index]], dim=1).tolist()
    if any(math.isnan(entropy) for _, _, entropy in drawn):
        raise FloatingPointError("the model gave NaN logits; try dtype=float32")
    return [(int(token), logprob, entropy) for token, logprob, entropy in drawn]


def tempered(logits: Any, temperature: float) -> Any:
    """Log-probabilities in float32. Greedy decoding reports those at temperature 1."""
    logits = logits.float()
    if temperature not in (0, 1):
        logits = (logits - logits.detach().amax(-1, keepdim=True)) / temperature
    return logits.log_softmax(-1)
