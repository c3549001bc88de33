"""Reading prompts into a key-value cache. What the last turn's prompts held is not read again."""

import copy
import inspect
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any, cast

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from transformers.cache_utils import DynamicLayer

Ids = tuple[int, ...]


def changing_shapes() -> AbstractContextManager[Any]:
    """A block without cuDNN's attention, which plans anew for every shape. Here no two passes have the same."""
    kernels = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
    return cast("AbstractContextManager[Any]", sdpa_kernel(kernels))


class Rows:
    """Left-padded sequences that a model has read, with the `logits` of each one's next token."""

    logits: Any

    def __init__(self, reader: "Reader", mask: Any, cache: Any) -> None:
        self._reader, self._mask, self.cache = reader, mask, cache

    def read(self, ids: Any) -> None:
        """Run the model on the last columns of the mask."""
        positions = (self._mask.cumsum(-1)[:, -ids.shape[1] :] - 1).clamp(min=0)
        self.logits, self.cache = self._reader.forward(ids, self._mask, positions, self.cache)

    def extend(self, parents: Sequence[int], tokens: Sequence[int]) -> None:
        """Make each new row from a parent and one more token. A row may have no child, or several."""
        if list(parents) != list(range(len(self._mask))):
            chosen = torch.tensor(parents, device=self._mask.device)
            self.cache.reorder_cache(chosen)
            self._mask = self._mask[chosen]
        self._mask = torch.nn.functional.pad(self._mask, (0, 1), value=1)
        self.read(torch.tensor(tokens, device=self._mask.device)[:, None])


class Reader:
    """Starts `Rows` from prompts, and keeps their cache for prompts that go on from them."""

    def __init__(self, model: Any) -> None:
        self._model = model
        inner = model.get_base_model() if hasattr(model, "get_base_model") else model
        self._accepted = inspect.signature(inner.forward).parameters
        self._cache_name = "cache" if "cache" in self._accepted else "past_key_values"  # Renamed within transformers 5.
        self.forget()

    def forget(self) -> None:
        """Drop the kept cache, as is needed once the weights change."""
        self._kept_rows: dict[Ids, int] = {}
        self._kept: Any = None

    def forward(self, ids: Any, mask: Any, positions: Any, cache: Any) -> tuple[Any, Any]:
        """The last position's logits, and the longer cache."""
        extras = {"position_ids": positions, "logits_to_keep": 1}
        extras = {name: value for name, value in extras.items() if name in self._accepted}
        with changing_shapes():
            output = self._model(
                input_ids=ids, attention_mask=mask, use_cache=True, **extras, **{self._cache_name: cache}
            )
        return output.logits[:, -1], output[self._cache_name]

    def start(self, prompts: Sequence[Ids], known: Sequence[int]) -> Rows:
        """Read distinct prompts. The first `known` tokens of each may have been a prompt of the last call."""
        device, width = self._model.device, max(map(len, prompts))
        lengths = torch.tensor([len(prompt) for prompt in prompts], device=device)
        mask = (torch.arange(width, device=device) >= width - lengths[:, None]).long()
        parents = [self._kept_rows.get(prompt[:count], -1) for prompt, count in zip(prompts, known, strict=True)]
        added = [len(prompt) - count for prompt, count in zip(prompts, known, strict=True)]
        # Every row reads as many tokens as the one with most to add, so that padding stays at the left alone.
        reused = min(parents) >= 0 and 0 < max(added) < width
        fresh = max(added) if reused else width
        rows = Rows(self, mask, self._realigned(parents, added, width, fresh) if reused else None)
        self.forget()
        rows.read(torch.tensor([((0,) * fresh + prompt[-fresh:])[-fresh:] for prompt in prompts], device=device))
        # Sliding windows and recurrent layers cannot be cut to another length.
        if all(type(layer) is DynamicLayer and layer.keys is not None for layer in rows.cache.layers):
            self._kept_rows = {prompt: row for row, prompt in enumerate(prompts)}
            # Decoding replaces a layer's tensors and never writes into them, so these copies take no time.
            self._kept = copy.copy(rows.cache)
            self._kept.layers = [copy.copy(layer) for layer in rows.cache.layers]
        return rows

    def _realigned(self, parents: Sequence[int], added: Sequence[int], width: int, fresh: int) -> Any:
        """The kept cache as the first `width - fresh` columns of the new rows."""
        device, cache = self._model.device, self._kept
        shifts = cache.get_seq_length() - width + torch.tensor(added, device=device)
        columns = (torch.arange(width - fresh, device=device) + shifts[:, None]).clamp(min=0)
        rows = torch.tensor(parents, device=device)[:, None]
        for layer in cache.layers:
            layer.keys = layer.keys[rows, :, columns].transpose(1, 2)
            layer.values = layer.values[rows, :, columns].transpose(1, 2)
        return cache
