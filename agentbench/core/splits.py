"""Which splits of a data set the `split` argument selects, and the order of a split's tasks."""

import logging
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import TypeVar

from agentbench.core.errors import UsageError

T = TypeVar("T")

STANDARD = ("train", "dev", "test")
_ALIASES = {"training": "train", "validation": "dev", "valid": "dev", "val": "dev", "testing": "test"}


def canonical_split(name: str) -> str:
    """A split's usual name: `validation` is `dev`."""
    name = name.strip().lower()
    return _ALIASES.get(name, name)


def select_splits(requested: str | None, present: Collection[str]) -> tuple[str, ...]:
    """The names among `present` to load, in a fixed order; none if the data has no splits and is taken whole.

    Left out, the split is `train`, or the only one there is. Where there is no `test`, `dev` stands in for it, as
    it does in the literature for sets whose test answers are private.
    """
    ordered = (*(name for name in STANDARD if name in present), *sorted(set(present).difference(STANDARD)))
    name = "train" if requested is None else canonical_split(requested)
    if name in present:
        return (name,)
    if name == "all" or (requested is None and len(ordered) == 1) or (not ordered and name in STANDARD):
        return ordered
    if name == "test" and "dev" in present:
        logging.getLogger("agentbench").info("The data has no test split, so its dev split is taken.")
        return ("dev",)
    raise UsageError(f"the data has no split {name!r}; set split to one of {', '.join((*ordered, 'all'))}")


def interleave(groups: Iterable[Sequence[T]], *, tie: Callable[[T], int | str]) -> list[T]:
    """Merge the groups with each one spread evenly, so that every prefix is a stratified sample."""
    placed = [((rank + 0.5) / len(group), item) for group in groups for rank, item in enumerate(group)]
    return [item for _, item in sorted(placed, key=lambda pair: (pair[0], tie(pair[1])))]
