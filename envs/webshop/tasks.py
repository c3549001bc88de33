"""Loading a configuration: its shop, its rules, and which goals are its tasks."""

import bisect
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, overload

import numpy as np
from numpy.typing import NDArray

from agentbench.core.digest import digest
from agentbench.core.errors import DataError, UsageError
from agentbench.core.memo import Memo
from agentbench.core.splits import STANDARD, select_splits
from agentbench.envs.webshop import generate
from agentbench.envs.webshop.catalogue import Catalogue
from agentbench.envs.webshop.goals import DrawnGoals, Goals, drawn_goals, generated_goals
from agentbench.envs.webshop.holdout import strict_positions
from agentbench.envs.webshop.nouns import load_nouns
from agentbench.envs.webshop.options import WebShopOptions
from agentbench.envs.webshop.rules import Rules
from agentbench.envs.webshop.shop import Shop
from agentbench.envs.webshop.strict import StrictRules

_ID = re.compile(r"([a-z]+)-(0|[1-9][0-9]{0,9})")

_shops = Memo[Shop](4)
_rules = Memo[Rules](4)


class TaskIds(Sequence[str]):
    """Ids such as `synthetic-412`: the kind of a goal and its position in the list of all. None is stored."""

    def __init__(self, kind: str, positions: range | NDArray[np.uint32]) -> None:
        self._kind, self._positions = kind, positions

    def __len__(self) -> int:
        return len(self._positions)

    @overload
    def __getitem__(self, task: int) -> str: ...
    @overload
    def __getitem__(self, task: slice) -> tuple[str, ...]: ...
    def __getitem__(self, task: int | slice) -> str | tuple[str, ...]:
        if isinstance(task, slice):
            return tuple(f"{self._kind}-{position}" for position in self._positions[task])
        return f"{self._kind}-{self._positions[task]}"

    def __contains__(self, task_id: object) -> bool:
        return self.number(task_id) is not None

    def __repr__(self) -> str:
        return f"<{len(self):,} task ids, from {self[0]!r}>"

    def position(self, task: int) -> int:
        """Where a task's goal stands in the list of all."""
        return int(self._positions[task])

    def number(self, task_id: object) -> int | None:
        """Where an id stands in this sequence, if it does."""
        found = _ID.fullmatch(task_id) if isinstance(task_id, str) else None
        if not found or found[1] != self._kind:
            return None
        task = bisect.bisect_left(range(len(self)), int(found[2]), key=self.position)
        return task if task < len(self) and self[task] == task_id else None


class TaskNumbers(Mapping[str, int]):
    """The inverse of `TaskIds`."""

    def __init__(self, ids: TaskIds) -> None:
        self._ids = ids

    def __len__(self) -> int:
        return len(self._ids)

    def __iter__(self) -> Iterator[str]:
        return iter(self._ids)

    def __getitem__(self, task_id: str) -> int:
        if (task := self._ids.number(task_id)) is None:
            raise KeyError(task_id)
        return task


class Tasks(NamedTuple):
    """What an environment is made of."""

    rules: Rules
    ids: TaskIds
    digest: str


def load_tasks(options: WebShopOptions) -> Tasks:
    """Open the data that the options name, building what the cache lacks."""
    splits = select_splits(options.split, STANDARD)
    split = splits[0] if len(splits) == 1 else "all"
    catalogue, goals = _load_goals(options)
    if not len(goals):
        other = "human" if options.goals == "synthetic" else "synthetic"
        raise DataError(f"{options.data}: has no {options.goals} goals; add their instructions, or set goals={other}")
    nouns = None if options.nouns is None else load_nouns(options.nouns, catalogue)
    strict = options.rules == "strict"
    shop = _shops.get((catalogue, goals, nouns, strict), lambda: Shop(catalogue, goals, nouns, strict=strict))
    kind = StrictRules if strict else Rules
    rules = _rules.get((shop, options.show_attrs), lambda: kind(shop, show_attrs=options.show_attrs))

    positions: range | NDArray[np.uint32] = range(len(goals)) if split == "all" else goals.splits[split]
    if strict and isinstance(goals, DrawnGoals):
        positions = strict_positions(rules, goals, split)
    if not len(positions) and split != "all":
        few = f"its {len(goals):,} {options.goals} goals leave none for the {split} split"
        raise UsageError(f"{options.data}: {few}; set split=all")
    content = digest(
        catalogue.digest_with(options.goals), goals.digest, options.world_seed, split, nouns and nouns.digest
    )
    return Tasks(rules, TaskIds(options.goals, positions), content)


def _load_goals(options: WebShopOptions) -> tuple[Catalogue, Goals]:
    seed = options.world_seed
    if options.data == "builtin":
        catalogue = Catalogue.cached(("builtin", generate.VERSION, seed), lambda: generate.products(seed))
        return catalogue, generated_goals(catalogue, options.goals, seed)
    catalogue = Catalogue.open(options.data)
    return catalogue, drawn_goals(catalogue, options.goals, seed)
