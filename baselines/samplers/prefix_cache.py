"""Running a model over a batch of prompts with a key-value cache that lasts from one turn to the next."""

import copy
import inspect
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import cast

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from transformers import Cache, DynamicCache, PreTrainedModel
from transformers.cache_utils import CacheLayerMixin, DynamicLayer

from agentbench.rollout.sampler import Ids


def without_cudnn_attention() -> AbstractContextManager[object]:
    """A block that avoids cuDNN's attention, which plans anew for every shape. Here no two passes have the same."""
    kernels = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
    return cast("AbstractContextManager[object]", sdpa_kernel(kernels))


def without_adapter_wrapper(model: PreTrainedModel) -> PreTrainedModel:
    """The model inside a LoRA wrapper, adapters included, or else the model itself."""
    return cast("PreTrainedModel", getattr(model, "get_base_model", lambda: model)())


def rope_switch(model: PreTrainedModel) -> int | None:
    """For LongRoPE, the longest input that gets the short factors. One longer row changes them for a whole batch."""
    rope = getattr(model.config.get_text_config(), "rope_parameters", None) or {}
    for own in (rope, *rope.values()):  # Some models have parameters for each type of layer.
        if isinstance(own, dict) and own.get("rope_type") == "longrope":
            return int(own["original_max_position_embeddings"])
    return None


class UnbatchableModelError(Exception):
    """A model keeps a state of its own kind, or cannot be told where the tokens of a padded row stand."""


class DecodeBatch:
    """Left-padded sequences that a model has read, ready for their next tokens.

    Args:
        model: The causal model.
        mask: The attention mask of the whole sequences, of shape (rows, width).
        cache: The keys and values of their first columns, if those were read before.
        unread: The ids of the remaining columns, of shape (rows, columns).
    """

    logits: Tensor
    """The logits of each row's next token, of shape (rows, vocabulary)."""
    cache: Cache

    def __init__(self, model: PreTrainedModel, mask: Tensor, cache: Cache | None, unread: Tensor) -> None:
        self._model, self._mask = model, mask
        # A LoRA wrapper takes any argument, so ask the model inside it.
        self._parameters = inspect.signature(without_adapter_wrapper(model).forward).parameters
        self._forward(unread, cache)

    def extend(self, parents: Sequence[int], tokens: Sequence[int]) -> None:
        """Make each new row from a parent row and one more token. A row may have no child, or several."""
        if list(parents) != list(range(len(self._mask))):
            chosen = torch.tensor(parents, device=self._mask.device)
            self.cache.reorder_cache(cast("torch.LongTensor", chosen))
            self._mask = self._mask[chosen]
        self._mask = torch.nn.functional.pad(self._mask, (0, 1), value=1)
        self._forward(torch.tensor(tokens, device=self._mask.device)[:, None], self.cache)

    def _forward(self, ids: Tensor, cache: Cache | None) -> None:
        # The argument was renamed within transformers 5.
        cache_name = next((name for name in ("cache", "cache_params") if name in self._parameters), "past_key_values")
        optional = {"position_ids": (self._mask.cumsum(-1)[:, -ids.shape[1] :] - 1).clamp(min=0), "logits_to_keep": 1}
        accepted = {name: value for name, value in optional.items() if name in self._parameters}
        # A model without attention, such as Mamba, multiplies its input by the mask.
        mask = self._mask if cache is None or _has_attention(cache) else self._mask[:, -ids.shape[1] :]
        with without_cudnn_attention():
            output = self._model(input_ids=ids, attention_mask=mask, use_cache=True, **accepted, **{cache_name: cache})
        self.logits, self.cache = output.logits[:, -1], output.get(cache_name)
        if type(self.cache) is not DynamicCache or ("position_ids" not in accepted and _has_attention(self.cache)):
            raise UnbatchableModelError


def _has_attention(cache: Cache) -> bool:
    return any(isinstance(layer, CacheLayerMixin) for layer in cache.layers)


class PrefixCache:
    """Keeps the keys and values of the last batch of prompts, so that prompts which extend them are not read again."""

    def __init__(self, model: PreTrainedModel) -> None:
        self._model = model
        self._rows: dict[Ids, int] = {}
        self._cache: Cache | None = None

    def prefill(self, prompts: Sequence[Ids], cached: Sequence[int]) -> DecodeBatch:
        """Read distinct prompts. The first `cached` tokens of each may have been a prompt of the last call."""
        device, width = self._model.device, max(map(len, prompts))
        lengths = torch.tensor([len(prompt) for prompt in prompts], device=device)
        mask = (torch.arange(width, device=device) >= width - lengths[:, None]).long()
        parents = [self._rows.get(prompt[:count], -1) for prompt, count in zip(prompts, cached, strict=True)]
        added = [len(prompt) - count for prompt, count in zip(prompts, cached, strict=True)]
        # Every row reads as many tokens as the one with most to add, so that padding stays at the left alone.
        reuse = min(parents) >= 0 and 0 < max(added) < width
        unread = max(added) if reuse else width
        cache = self._realigned(parents, added, width, unread) if reuse else None
        self._rows, self._cache = {}, None
        ids = torch.tensor([((0,) * unread + prompt[-unread:])[-unread:] for prompt in prompts], device=device)
        batch = DecodeBatch(self._model, mask, cache, ids)
        # Sliding windows and recurrent layers cannot be cut to another length.
        if all(type(layer) is DynamicLayer and layer.keys is not None for layer in batch.cache.layers):
            self._rows = {prompt: row for row, prompt in enumerate(prompts)}
            # Decoding replaces a layer's tensors and never writes into them, so these copies take no time.
            self._cache = copy.copy(batch.cache)
            self._cache.layers = [copy.copy(layer) for layer in batch.cache.layers]
        return batch

    def _realigned(self, parents: Sequence[int], added: Sequence[int], width: int, unread: int) -> Cache:
        """The kept cache, shifted to be the first `width - unread` columns of the new rows."""
        device, cache = self._model.device, self._cache
        assert cache is not None
        shifts = cache.get_seq_length() - width + torch.tensor(added, device=device)
        columns = (torch.arange(width - unread, device=device) + shifts[:, None]).clamp(min=0)
        rows = torch.tensor(parents, device=device)[:, None]
        for layer in cast("list[DynamicLayer]", cache.layers):
            assert layer.keys is not None
            assert layer.values is not None
            # Both have the shape (rows, heads, columns, head size).
            layer.keys = layer.keys[rows, :, columns].transpose(1, 2)
            layer.values = layer.values[rows, :, columns].transpose(1, 2)
        return cache
