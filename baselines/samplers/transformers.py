"""A `Sampler` over a transformers model. A reply depends on its prompt and seed, and not on the rest of the batch."""

import contextlib
import functools
import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field

import torch
from torch import Tensor
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from agentbench.baselines.samplers.gumbel import NoiseKey
from agentbench.baselines.samplers.gumbel_cuda import gumbel_on
from agentbench.baselines.samplers.prefix_cache import PrefixCache
from agentbench.rollout.sampler import Completion, Decoding, FinishReason, SampleRequest

Scope = Callable[[], AbstractContextManager[object]]
"""Gives the block that a model must run in, such as autocast."""


@dataclass
class _Draft:
    """A reply while it is being sampled."""

    request: SampleRequest
    ids: list[int] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)
    entropies: list[float] = field(default_factory=list)
    finish_reason: FinishReason = "length"
    line: int = 0
    position: int = 0
    """The next token's place within its line."""


class TransformersSampler:
    """A plain decoding loop. `model.generate` would apply the checkpoint's own penalties, and keep finished rows.

    The model is loaded at first use, so a process that only plans a run never loads it.
    """

    def __init__(
        self,
        load_model: Callable[[], PreTrainedModel],
        tokenizer: PreTrainedTokenizerBase,
        decoding: Decoding,
        scope: Scope = contextlib.nullcontext,
    ) -> None:
        self._load_model, self._tokenizer, self._decoding, self.scope = load_model, tokenizer, decoding, scope
        self._piece = functools.cache(lambda token: str(tokenizer.decode([token])))
        self._cache: PrefixCache | None = None

    @functools.cached_property
    def model(self) -> PreTrainedModel:
        """The model, which must run inside `scope`."""
        return self._load_model()

    def reset_cache(self) -> None:
        """Drop the key-value cache of the last turn, which must not outlive a change of the weights."""
        self._cache = None

    def sample(self, requests: Sequence[SampleRequest]) -> list[Completion]:
        """One completion for each request. A batch too large for the GPU is halved."""
        try:
            with self.scope(), torch.no_grad():
                self._cache = self._cache or PrefixCache(self.model)
                # A prompt that must be read whole goes apart, or all beside it would be read whole too.
                uncached = [request for request in requests if not request.cached]
                if not 0 < len(uncached) < len(requests):
                    return self._decode(requests, self._cache)
                extending = iter(self._decode([request for request in requests if request.cached], self._cache))
                whole = iter(self._decode(uncached, PrefixCache(self.model)))
                return [next(extending if request.cached else whole) for request in requests]
        except torch.OutOfMemoryError:
            self.reset_cache()
            if len(requests) == 1:
                raise
        half = len(requests) // 2
        return [*self.sample(requests[:half]), *self.sample(requests[half:])]

    def _decode(self, requests: Sequence[SampleRequest], cache: PrefixCache) -> list[Completion]:
        """Requests share a row of the batch for as long as their tokens agree, as a group's do at first."""
        cached = {request.prompt: request.cached for request in requests}
        batch = cache.prefill(list(cached), list(cached.values()))
        rows = {prompt: row for row, prompt in enumerate(cached)}
        drafts = [_Draft(request) for request in requests]
        active = [(draft, rows[draft.request.prompt]) for draft in drafts]
        while True:
            keys = [(*draft.request.seed, draft.line, draft.position) for draft, _ in active]
            drawn = sample_tokens(batch.logits, [row for _, row in active], keys, self._decoding)
            next_rows: dict[tuple[int, int], int] = {}
            active = [
                (draft, next_rows.setdefault((row, token), len(next_rows)))
                for (draft, row), (token, logprob, entropy) in zip(active, drawn, strict=True)
                if self._append(draft, token, logprob, entropy)
            ]
            if not active:
                return [Completion(tuple(d.ids), d.logprobs, d.finish_reason, d.entropies) for d in drafts]
            batch.extend([row for row, _ in next_rows], [token for _, token in next_rows])

    def _append(self, draft: _Draft, token: int, logprob: float, entropy: float) -> bool:
        """Add a token to a reply, and say whether the reply goes on."""
        draft.ids.append(token)
        draft.logprobs.append(logprob)
        draft.entropies.append(entropy)
        piece = self._piece(token)
        # Noise is keyed by line, so a twin whose line is longer or shorter falls back in step at the next.
        draft.line, draft.position = (draft.line + 1, 0) if "\n" in piece else (draft.line, draft.position + 1)
        # Decoding is slow, so look only for the stop strings that this token can end. A token by itself may decode
        # without its space, or as a part of a character.
        possible = [stop for stop in draft.request.stop if stop[-1:] in piece or not "!" <= stop[-1:] <= "~"]
        if token in self._end_tokens:
            draft.finish_reason = "end"
        elif any(stop in self._tokenizer.decode(draft.ids[-len(stop.encode()) - 1 :]) for stop in possible):
            draft.finish_reason = "stop"
        return draft.finish_reason == "length" and len(draft.ids) < draft.request.max_tokens

    @functools.cached_property
    def _end_tokens(self) -> set[object]:
        named = getattr(self.model.generation_config, "eos_token_id", None)
        return {*(named if isinstance(named, list) else [named]), self._tokenizer.eos_token_id} - {None}


def sample_tokens(
    logits: Tensor, rows: Sequence[int], keys: Sequence[NoiseKey], decoding: Decoding
) -> list[tuple[int, float, float]]:
    """Draw a token for each key by the Gumbel-max trick, from its row of `logits` (rows, vocabulary).

    Returns each token with its log-probability and the entropy of its row.
    """
    logprobs = log_softmax(logits, decoding.temperature)
    probabilities = logprobs.exp()
    allowed = logprobs
    if decoding.top_p < 1:
        ranked, order = probabilities.sort(dim=-1, descending=True, stable=True)
        beyond = ranked.cumsum(-1) - ranked >= decoding.top_p
        allowed = logprobs.masked_fill(beyond.scatter(-1, order, beyond), -math.inf)
    index = torch.tensor(rows, device=logits.device)
    if decoding.temperature == 0:
        tokens = logits.argmax(-1)[index]
    else:
        tokens = (allowed[index] + gumbel_on(logits.device, keys, logits.shape[-1])).argmax(-1)
    entropies = -(probabilities * logprobs.clamp(min=-1e30)).sum(-1)
    # One tensor, so that a GPU is read from once a step.
    drawn = torch.stack([tokens.float(), logprobs[index, tokens], entropies[index]], dim=1).tolist()
    if any(math.isnan(entropy) for _, _, entropy in drawn):
        raise FloatingPointError("the model gave NaN logits; try dtype=float32")
    return [(int(token), logprob, entropy) for token, logprob, entropy in drawn]


def log_softmax(logits: Tensor, temperature: float) -> Tensor:
    """Log-probabilities over the last axis at a temperature, in float32. Greedy decoding reports those at 1."""
    logits = logits.float()
    if temperature not in (0, 1):
        logits = (logits - logits.detach().amax(-1, keepdim=True)) / temperature
    return logits.log_softmax(-1)
