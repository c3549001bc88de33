"""Batched generation in which each row has its own random stream and stop strings."""

import inspect
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from agentbench.baselines.models.prompts import Decoding
from agentbench.core.rng import Rng


class Request(NamedTuple):
    """One prompt to be continued."""

    ids: list[int]
    seed: int
    stop: tuple[str, ...]


def generate(model: Any, tokenizer: Any, requests: Sequence[Request], options: Decoding) -> list[tuple[str, int]]:
    """The text that follows each prompt, and how many tokens it took. A batch too large for the GPU is halved."""
    try:
        with torch.inference_mode():
            written = _decode(model, tokenizer, requests, options)
    except torch.OutOfMemoryError:
        if len(requests) == 1:
            raise
    else:
        # Not `skip_special_tokens`: some models register the protocol's own tags as special.
        ends = _end_tokens(model, tokenizer)
        return [(tokenizer.decode(ids[:-1] if ids[-1] in ends else ids), len(ids)) for ids in written]
    half = len(requests) // 2
    return [
        *generate(model, tokenizer, requests[:half], options),
        *generate(model, tokenizer, requests[half:], options),
    ]


def _decode(model: Any, tokenizer: Any, requests: Sequence[Request], options: Decoding) -> list[list[int]]:
    """A plain decoding loop. `model.generate` would apply the checkpoint's own penalties, and keep finished rows."""
    ends = _end_tokens(model, tokenizer)
    streams = [Rng("tokens", request.seed) for request in requests]
    width = max(len(request.ids) for request in requests)
    ids = torch.tensor([[0] * (width - len(r.ids)) + r.ids for r in requests], device=model.device)
    mask = torch.tensor([[0] * (width - len(r.ids)) + [1] * len(r.ids) for r in requests], device=model.device)
    positions = (mask.cumsum(-1) - 1).clamp(min=0)
    accepted = inspect.signature(model.forward).parameters
    cache_name = "cache" if "cache" in accepted else "past_key_values"  # Renamed within transformers 5.
    written: list[list[int]] = [[] for _ in requests]
    rows, cache = list(range(len(requests))), None
    for _ in range(options.max_tokens):
        extras = {"position_ids": positions, "logits_to_keep": 1}
        extras = {name: value for name, value in extras.items() if name in accepted}
        output = model(input_ids=ids, attention_mask=mask, use_cache=True, **extras, **{cache_name: cache})
        tokens = _choose(output.logits[:, -1], [streams[row] for row in rows], options)
        going = []
        for place, (row, token) in enumerate(zip(rows, tokens.tolist(), strict=True)):
            written[row].append(token)
            if token not in ends and not _has_stopped(tokenizer, written[row], requests[row].stop):
                going.append(place)
        if not going:
            break
        cache, positions = output[cache_name], positions[:, -1:] + 1
        if len(going) < len(rows):
            kept = torch.tensor(going, device=model.device)
            cache.reorder_cache(kept)
            rows, tokens, mask, positions = [rows[place] for place in going], tokens[kept], mask[kept], positions[kept]
        ids, mask = tokens[:, None], torch.nn.functional.pad(mask, (0, 1), value=1)
    return written


def _choose(logits: Any, streams: Sequence[Rng], options: Decoding) -> Any:
    """Each row's next token: the likeliest, or that at which its cumulative probability passes a keyed draw."""
    if logits.isnan().any():
        raise FloatingPointError("the model gave NaN logits; try dtype=float32")
    if options.temperature == 0:
        return logits.argmax(-1)
    logits = logits.float()
    chances = ((logits - logits.amax(-1, keepdim=True)) / options.temperature).softmax(-1)
    if options.top_p < 1:
        ranked, order = chances.sort(dim=-1, descending=True, stable=True)
        beyond = ranked.cumsum(-1) - ranked >= options.top_p
        chances = chances.masked_fill(beyond.scatter(-1, order, beyond), 0)
    totals = chances.cumsum(-1)
    # In (0, 1], so that the draw never lands on a token without probability.
    draws = torch.tensor([[1 - stream.random()] for stream in streams], device=logits.device, dtype=totals.dtype)
    return torch.searchsorted(totals, draws * totals[:, -1:]).squeeze(-1)


def _has_stopped(tokenizer: Any, written: list[int], stops: tuple[str, ...]) -> bool:
    longest = max((len(stop.encode()) for stop in stops), default=0)
    tail = tokenizer.decode(written[-longest - 1 :]) if stops else ""
    return any(stop in tail for stop in stops)


def _end_tokens(model: Any, tokenizer: Any) -> set[int]:
    named = model.generation_config.eos_token_id
    return {*(named if isinstance(named, list) else [named]), tokenizer.eos_token_id} - {None}
