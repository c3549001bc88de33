"""The few operations in which NumPy arrays and torch tensors differ. Nothing here imports torch."""

import sys
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = Any
"""A NumPy array or a torch tensor."""


def library(array: Array) -> Any:
    """The module that made an array: `numpy` or `torch`."""
    return np if isinstance(array, np.ndarray) else sys.modules["torch"]


def like(values: Array, model: Array) -> Array:
    """NumPy values in the library and on the device of `model`."""
    return values if isinstance(model, np.ndarray) else library(model).tensor(values, device=model.device)


def to_numpy(array: Array) -> Array:
    """The values on the CPU, as a NumPy array."""
    return array if isinstance(array, np.ndarray) else array.cpu().numpy()


def copied(array: Array) -> Array:
    """A contiguous copy that may be written to."""
    if isinstance(array, np.ndarray):
        return array.copy()
    return array.clone(memory_format=library(array).contiguous_format)


def repeated(array: Array, rollouts: int) -> Array:
    """[B, ...] as a new [B, rollouts, ...]."""
    if isinstance(array, np.ndarray):
        return array[:, None].repeat(rollouts, 1)
    return array[:, None].repeat_interleave(rollouts, 1)


def pick(array: Array, index: Array) -> Array:
    """`array[b, index[b, m]]`: from [B, N] and [B, M] to [B, M]."""
    if isinstance(array, np.ndarray):
        return array.take(index if len(array) == 1 else index + np.arange(0, array.size, array.shape[1])[:, None])
    return array.gather(1, index)


def pick_rows(table: Array, index: Array) -> Array:
    """`table[b, index[b, m]]`: from [B, N, N] and [B, M] to a new [B, M, N]."""
    count, width, _ = table.shape
    if isinstance(table, np.ndarray):
        return table.reshape(-1, width).take(index + np.arange(0, count * width, width)[:, None], 0)
    rows = index + library(table).arange(0, count * width, width, device=table.device)[:, None]
    return table.reshape(-1, width).index_select(0, rows.reshape(-1)).reshape(count, -1, width)


def positions(array: Array, index: Array) -> Array:
    """Where `array[b, m, index[b, m]]` lies in the flattened [B, M, N] array."""
    if isinstance(array, np.ndarray):
        return index if index.size == 1 else index + np.arange(0, array.size, array.shape[2]).reshape(index.shape)
    return index + library(array).arange(0, array.numel(), array.shape[2], device=array.device).reshape(index.shape)


def length(dx: Array, dy: Array) -> Array:
    """The Euclidean length of offsets, which it overwrites. Unlike `hypot`, it gives the same bits on every CPU."""
    dx *= dx
    dy *= dy
    dx += dy
    return np.sqrt(dx, out=dx) if isinstance(dx, np.ndarray) else dx.sqrt_()


def is_float(array: Array) -> bool:
    """Whether it holds floats rather than integers or flags."""
    return bool(array.dtype.kind == "f" if isinstance(array, np.ndarray) else array.is_floating_point())


def padded(arrays: Sequence[Array]) -> Array:
    """NumPy arrays stacked, with zeros at the end of every axis along which one is short."""
    stacked = np.zeros((len(arrays), *np.max([array.shape for array in arrays], axis=0)), arrays[0].dtype)
    for target, array in zip(stacked, arrays, strict=True):
        target[tuple(map(slice, array.shape))] = array
    return stacked


def frozen(array: Array) -> Array:
    """The NumPy array itself, made read-only."""
    array.setflags(write=False)
    return array
