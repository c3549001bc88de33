"""Storing each turn's JSON value as a change to the one before, so that a growing prompt is stored only once.

A change is the value itself, except that a list or a text inside it may stand as `{"$keep": N, "$add": REST}`: the
first N items or characters of what stood in that place before, followed by the rest.
"""

import itertools
import os
from collections.abc import Iterable, Iterator
from typing import Any

_KEEP, _ADD = "$keep", "$add"
_LEAST_CHARACTERS = 24
"""Keeping fewer characters than these would take more room than repeating them."""


def to_deltas(values: Iterable[Any]) -> Iterator[Any]:
    """Each value as a change to the last one that was not `None`."""
    last = None
    for value in values:
        yield _difference(last, value)
        last = last if value is None else value


def from_deltas(deltas: Iterable[Any]) -> Iterator[Any]:
    """The inverse of `to_deltas`. Raises `ValueError` if a change does not fit the value before it."""
    last = None
    for delta in deltas:
        yield (value := _apply(last, delta))
        last = last if value is None else value


def _difference(old: Any, new: Any) -> Any:
    if isinstance(new, str) and isinstance(old, str):
        keep = len(old) if new.startswith(old) else len(os.path.commonprefix([old, new]))  # noqa: RUF071
        return {_KEEP: keep, _ADD: new[keep:]} if keep >= _LEAST_CHARACTERS else new
    if isinstance(new, list):
        # Unlike `==`, `repr` tells 1 from True.
        keep = next((at for at, (was, now) in enumerate(_pairs(old, new)) if repr(was) != repr(now)), len(new))
        keep = min(keep, len(old)) if isinstance(old, list) else 0
        rest = [_difference(was, now) for was, now in _pairs(old, new)[keep:]]
        return {_KEEP: keep, _ADD: rest} if keep else rest
    if isinstance(new, dict):
        if _KEEP in new:
            return {_KEEP: 0, _ADD: new}
        return {key: _difference(_entry(old, key), value) for key, value in new.items()}
    return new


def _apply(old: Any, delta: Any) -> Any:
    if isinstance(delta, list):
        return [_apply(was, change) for was, change in _pairs(old, delta)]
    if not isinstance(delta, dict):
        return delta
    if _KEEP not in delta:
        return {key: _apply(_entry(old, key), change) for key, change in delta.items()}
    keep, rest = delta[_KEEP], delta.get(_ADD)
    if isinstance(rest, dict):
        return rest
    if isinstance(old, str | list) and isinstance(rest, type(old)) and type(keep) is int and 0 <= keep <= len(old):
        return old[:keep] + _apply(old[keep:], rest)
    raise ValueError("a stored change does not fit the turn before it")


def _pairs(old: Any, new: list[Any]) -> list[tuple[Any, Any]]:
    """Each new item, after the old item in its place or `None`."""
    return list(zip(itertools.chain(old if isinstance(old, list) else (), itertools.repeat(None)), new, strict=False))


def _entry(old: Any, key: str) -> Any:
    return old.get(key) if isinstance(old, dict) else None
