"""A `Sampler` over a transformers model. A reply depends on its prompt and seed, and not on the rest of the batch."""

import contextlib
import functools
import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any, cast

import torch
from torch import Tensor
from transformers import GenerationConfig, PreTrainedModel, PreTrainedTokenizerBase, StoppingCriteriaList

from agentbench.baselines.samplers.gumbel import NoiseKey
from agentbench.baselines.samplers.gumbel_cuda import gumbel_on
from agentbench.baselines.samplers.prefix_cache import (
    PrefixCache,
    UnbatchableModelError,
    rope_switch,
    without_adapter_wrapper,
    without_cudnn_attention,
)
from agentbench.rollout.sampler import Completion, Decoding, FinishReason, Ids, SampleRequest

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

    @property
    def goes_on(self) -> bool:
        return self.finish_reason == "length" and len(self.ids) < self.request.max_tokens

    @property
    def length(self) -> int:
        """How many tokens the model reads to give the next."""
        return len(self.request.prompt) + len(self.ids)

    @property
    def noise_key(self) -> NoiseKey:
        return (*self.request.seed, self.line, self.position)


class TransformersSampler:
    """A plain decoding loop. `model.generate` would apply the checkpoint's own penalties, and keep finished rows.

    A model whose state cannot be padded and reordered, such as RWKV, goes through `generate`, one reply at a time.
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
        self._caches: dict[bool, PrefixCache] = {}
        """The caches of short and of long prompts. Only LongRoPE has any long ones."""
        self._batchable = True
        self._end_tokens: set[object] = set()

    @functools.cached_property
    def model(self) -> PreTrainedModel:
        """The model, which must run inside `scope`."""
        model = self._load_model()
        named = getattr(model.generation_config, "eos_token_id", None)
        self._end_tokens = {*(named if isinstance(named, list) else [named]), self._tokenizer.eos_token_id} - {None}
        return model

    def reset_cache(self) -> None:
        """Drop the key-value cache of the last turn, which must not outlive a change of the weights."""
        self._caches = {}

    def sample(self, requests: Sequence[SampleRequest]) -> list[Completion]:
        """One completion for each request. A batch too large for the GPU is halved."""
        try:
            with self.scope(), torch.no_grad():
                drafts = [_Draft(request) for request in requests]
                if self._batchable:
                    try:
                        self._decode_in_batches(drafts)
                    except UnbatchableModelError:
                        self._batchable = False
                for draft in drafts if not self._batchable else ():
                    self._generate(draft)
                return [Completion(tuple(d.ids), d.logprobs, d.finish_reason, d.entropies) for d in drafts]
        except torch.OutOfMemoryError:
            self.reset_cache()
            if len(requests) == 1:
                raise
        half = len(requests) // 2
        return [*self.sample(requests[:half]), *self.sample(requests[half:])]

    def _decode_in_batches(self, drafts: Sequence[_Draft]) -> None:
        """Under LongRoPE, short and long inputs go apart, and a reply that crosses the switch is read again."""
        switch = rope_switch(self.model) or math.inf
        for is_long, limit in ((False, switch), (True, math.inf)):
            waiting = [draft for draft in drafts if draft.goes_on and draft.length <= limit]
            # A prompt that must be read whole goes apart, or all beside it would be read whole too.
            extending = [draft for draft in waiting if draft.request.cached and not draft.ids]
            whole = [draft for draft in waiting if not draft.request.cached or draft.ids]
            kept = self._caches.setdefault(is_long, PrefixCache(self.model))
            if extending:
                self._decode(extending, kept, limit)
            if whole:
                self._decode(whole, PrefixCache(self.model) if extending else kept, limit)

    def _decode(self, drafts: Sequence[_Draft], cache: PrefixCache, limit: float) -> None:
        """Sample until each draft ends or outgrows `limit`. Drafts share a row for as long as their tokens agree."""
        prompts: list[Ids] = [draft.request.prompt + tuple(draft.ids) for draft in drafts]
        cached = {prompt: draft.request.cached for prompt, draft in zip(prompts, drafts, strict=True)}
        batch = cache.prefill(list(cached), list(cached.values()))
        rows = {prompt: row for row, prompt in enumerate(cached)}
        active = [(draft, rows[prompt]) for prompt, draft in zip(prompts, drafts, strict=True)]
        while True:
            keys = [draft.noise_key for draft, _ in active]
            drawn = sample_tokens(batch.logits, [row for _, row in active], keys, self._decoding)
            next_rows: dict[tuple[int, int], int] = {}
            active = [
                (draft, next_rows.setdefault((row, token), len(next_rows)))
                for (draft, row), (token, logprob, entropy) in zip(active, drawn, strict=True)
                if self._append(draft, token, logprob, entropy) and draft.length <= limit
            ]
            if not active:
                return
            batch.extend([row for row, _ in next_rows], [token for _, token in next_rows])

    def _generate(self, draft: _Draft) -> None:
        """Sample one reply through `generate`, which knows every model's state. The tokens are still drawn here."""
        model = without_adapter_wrapper(self.model)

        def draw(_ids: Tensor, logits: Tensor) -> Tensor:
            ((token, logprob, entropy),) = sample_tokens(logits, [0], [draft.noise_key], self._decoding)
            self._append(draft, token, logprob, entropy)
            forced = torch.full_like(logits, -math.inf)
            forced[0, token] = 0
            return forced

        def is_over(ids: Tensor, _scores: object, **_: object) -> Tensor:
            return torch.tensor([not draft.goes_on], device=ids.device)

        ids = torch.tensor([draft.request.prompt], device=model.device)
        # `generate` takes the checkpoint's own penalties for all that it is not told.
        own, model.generation_config = model.generation_config, GenerationConfig()
        try:
            with without_cudnn_attention():
                cast("Any", model).generate(
                    ids,
                    attention_mask=torch.ones_like(ids),
                    max_new_tokens=draft.request.max_tokens,
                    logits_processor=[draw],
                    stopping_criteria=StoppingCriteriaList([is_over]),
                )
        finally:
            model.generation_config = own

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
        return draft.goes_on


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
