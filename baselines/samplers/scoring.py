"""Forward passes over replies that were already sampled, with or without gradients."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from agentbench.baselines.samplers.prefix_cache import rope_switch, without_cudnn_attention
from agentbench.baselines.samplers.transformers import log_softmax
from agentbench.rollout.sampler import Ids
from agentbench.rollout.tokens import TokenSequence


def micro_batches(sequences: Sequence[TokenSequence], tokens: int) -> Iterator[list[int]]:
    """The sequences' indices, in batches of at most `tokens` with padding. Equal ones go together and count once."""
    indices: dict[TokenSequence, list[int]] = {}
    for index, sequence in enumerate(sequences):
        indices.setdefault(sequence, []).append(index)
    # The longest come first, so that a lack of memory shows at once.
    waiting = sorted(indices, key=lambda sequence: -len(sequence.ids))
    while waiting:
        size = max(1, tokens // len(waiting[0].ids))
        yield [index for sequence in waiting[:size] for index in indices[sequence]]
        del waiting[:size]


def reply_logprobs(model: PreTrainedModel, sequences: Sequence[TokenSequence], temperature: float = 1.0) -> Tensor:
    """The log-probability of every reply token, sequence after sequence, with the shape (tokens,)."""
    distinct = list(dict.fromkeys(sequences))
    positions = [[position for span in sequence.spans for position in span] for sequence in distinct]
    logits, _ = _forward(model, distinct, positions)
    targets = [sequence.ids[position] for sequence, own in zip(distinct, positions, strict=True) for position in own]
    chosen = log_softmax(logits, temperature).gather(1, torch.tensor(targets, device=logits.device)[:, None])[:, 0]
    parts = dict(zip(distinct, chosen.split(list(map(len, positions))), strict=True))
    return torch.cat([parts[sequence] for sequence in sequences])


def prompt_states(model: PreTrainedModel, sequences: Sequence[TokenSequence]) -> Tensor:
    """The last hidden state at the end of every prompt, sequence after sequence, with the shape (turns, hidden)."""
    distinct = list(dict.fromkeys(sequences))
    _, states = _forward(model, distinct, [[span.start for span in sequence.spans] for sequence in distinct])
    parts = dict(zip(distinct, states.split([len(sequence.spans) for sequence in distinct]), strict=True))
    return torch.cat([parts[sequence] for sequence in sequences])


def _forward(
    model: PreTrainedModel, sequences: Sequence[TokenSequence], positions: Sequence[Sequence[int]]
) -> tuple[Tensor, Tensor]:
    """The logits (tokens, vocabulary) that predict these positions, and their hidden states (tokens, hidden)."""
    rows, switch = [sequence.ids for sequence in sequences], rope_switch(model)
    if switch is None or max(map(len, rows)) <= switch:
        return _one_pass(model, rows, positions)
    # Under LongRoPE, the tokens up to the switch were sampled with other rotations than a longer input gets.
    early = [[position for position in own if position <= switch] for own in positions]
    late = [[position for position in own if position > switch] for own in positions]
    if not any(early):
        return _one_pass(model, rows, positions)
    short = _one_pass(model, [row[:switch] for row in rows], early)
    if not any(late):
        return short
    long = _one_pass(model, rows, late)
    is_late = torch.tensor([position > switch for own in positions for position in own], device=model.device)
    order = is_late.argsort(stable=True).argsort()
    return torch.cat([short[0], long[0]])[order], torch.cat([short[1], long[1]])[order]


def _one_pass(model: PreTrainedModel, rows: Sequence[Ids], positions: Sequence[Sequence[int]]) -> tuple[Tensor, Tensor]:
    width = max(map(len, rows))
    # Padding stands at the right, where a causal model never looks, so no mask is needed.
    ids = torch.tensor([row + (0,) * (width - len(row)) for row in rows], device=model.device)
    flat = [row * width + position - 1 for row, own in enumerate(positions) for position in own]
    wanted = torch.tensor(flat, device=model.device)
    states: list[Tensor] = []

    def select(_: nn.Module, inputs: tuple[Tensor, ...]) -> Tensor:
        states.append(inputs[0].flatten(0, 1)[wanted])
        return states[0][None]

    # Logits for every position would take more memory than the rest of the model's pass.
    with model.get_output_embeddings().register_forward_pre_hook(select), without_cudnn_attention():
        logits = model(input_ids=ids, use_cache=False).logits[0]
    return logits, states[0]
