"""Scoring replies that were already sampled, with or without gradients. Prompts and observations are only read."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import torch

from agentbench.baselines.samplers.prefix_cache import Ids, changing_shapes
from agentbench.baselines.samplers.transformers import tempered


class Trace(NamedTuple):
    """Consecutive turns that one forward pass covers."""

    ids: Ids
    spans: tuple[range, ...]
    """Where each turn's reply stands."""


def pack(turns: Iterable[tuple[Ids, Ids]]) -> list[Trace]:
    """An episode's prompts and replies as few traces: one, if each prompt extends the last prompt and reply."""
    traces: list[Trace] = []
    for prompt, reply in turns:
        earlier = traces.pop().spans if traces and prompt[: len(traces[-1].ids)] == traces[-1].ids else ()
        traces.append(Trace(prompt + reply, (*earlier, range(len(prompt), len(prompt) + len(reply)))))
    return traces


def micro_batches(traces: Sequence[Trace], tokens: int) -> Iterator[list[int]]:
    """The traces' numbers, in batches of at most `tokens` with padding. Equal traces go together and count once."""
    numbers: dict[Trace, list[int]] = {}
    for number, trace in enumerate(traces):
        numbers.setdefault(trace, []).append(number)
    # The longest first: if memory will not do, it shows at once.
    waiting = sorted(numbers, key=lambda trace: -len(trace.ids))
    while waiting:
        size = max(1, tokens // len(waiting[0].ids))
        yield [number for trace in waiting[:size] for number in numbers[trace]]
        del waiting[:size]


def reply_logprobs(model: Any, traces: Sequence[Trace], temperature: float = 1.0) -> Any:
    """The log-probability of every reply token, trace after trace."""
    distinct = list(dict.fromkeys(traces))
    places = [[place for span in trace.spans for place in span] for trace in distinct]
    logits, _ = _read(model, distinct, places)
    targets = [trace.ids[place] for trace, own in zip(distinct, places, strict=True) for place in own]
    chosen = tempered(logits, temperature).gather(1, torch.tensor(targets, device=logits.device)[:, None])[:, 0]
    parts = dict(zip(distinct, chosen.split(list(map(len, places))), strict=True))
    return torch.cat([parts[trace] for trace in traces])


def prompt_states(model: Any, traces: Sequence[Trace]) -> Any:
    """The last hidden state at the end of every prompt, trace after trace."""
    distinct = list(dict.fromkeys(traces))
    _, states = _read(model, distinct, [[span.start for span in trace.spans] for trace in distinct])
    parts = dict(zip(distinct, states.split([len(trace.spans) for trace in distinct]), strict=True))
    return torch.cat([parts[trace] for trace in traces])


def _read(model: Any, traces: Sequence[Trace], places: Sequence[Sequence[int]]) -> tuple[Any, Any]:
    """The logits for the tokens at these places, and the hidden states that they come from."""
    width = max(len(trace.ids) for trace in traces)
    # Padding stands at the right, where a causal model never looks, so no mask is needed.
    ids = torch.tensor([trace.ids + (0,) * (width - len(trace.ids)) for trace in traces], device=model.device)
    flat = [row * width + place - 1 for row, own in enumerate(places) for place in own]
    wanted, states = torch.tensor(flat, device=model.device), []

    def select(_: Any, inputs: tuple[Any, ...]) -> Any:
        states.append(inputs[0].flatten(0, 1)[wanted])
        return states[0][None]

    # Logits for every position would take more memory than the rest of the model's pass.
    with model.get_output_embeddings().register_forward_pre_hook(select), changing_shapes():
        logits = model(input_ids=ids, use_cache=False).logits[0]
    return logits, states[0]
