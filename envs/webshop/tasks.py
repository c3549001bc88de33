"""Loading a configuration: its shop, its rules, and the goals that are the tasks of its split."""

import bisect
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, overload

import numpy as np
from numpy.typing import NDArray

from agentbench.core.digest import digest
from agentbench.core.errors import DataError, UsageError
from agentbench.core.memo import Memo
from agentbench.core.progress import progress
from agentbench.core.rng import keyed
from agentbench.core.splits import STANDARD, select_splits
from agentbench.data.cache import cached_folder
from agentbench.envs.retrieval.records import append_array, map_array, open_mapped
from agentbench.envs.webshop import generate
from agentbench.envs.webshop.catalogue import Catalogue
from agentbench.envs.webshop.goals import DEV_GOALS, TEST_GOALS, DrawnGoals, Goals, drawn_goals, generated_goals
from agentbench.envs.webshop.loading.nouns import load_nouns
from agentbench.envs.webshop.options import WebShopOptions
from agentbench.envs.webshop.oracle import clicks_to_win
from agentbench.envs.webshop.rules import Rules, StrictRules
from agentbench.envs.webshop.shop import Shop

_ID = re.compile(r"([a-z]+)-(0|[1-9][0-9]{0,9})")

_SPLITS_FORMAT = 1
_HELD_OUT_PERCENT = 15


_shops = Memo[Shop](4)
_rules = Memo[Rules](4)


class TaskIds(Sequence[str]):
    """A lazy sequence of ids such as `synthetic-412`, which name a goal's kind and its position among all goals."""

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
        """Return the position of a task's goal among all goals."""
        return int(self._positions[task])

    def number(self, task_id: object) -> int | None:
        """Return the index of an id in this sequence, or `None`."""
        found = _ID.fullmatch(task_id) if isinstance(task_id, str) else None
        if not found or found[1] != self._kind:
            return None
        task = bisect.bisect_left(range(len(self)), int(found[2]), key=self.position)
        return task if task < len(self) and self[task] == task_id else None


class TaskNumbers(Mapping[str, int]):
    """A lazy mapping from a task's id to its index in `TaskIds`."""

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
    """A loaded configuration: its rules, its task ids, and a digest of its content."""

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
    nouns = None if options.nouns is None else load_nouns(options.nouns, catalogue, catalogue.digest)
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


def strict_positions(rules: Rules, goals: DrawnGoals, split: str) -> NDArray[np.uint32]:
    """Return the positions of the goals in a strict split of a real catalogue, or in `all`, ascending.

    Strict splits hold only goals that can be won, and no product is in two of them.
    """
    folder = cached_folder(
        f"webshop-splits-{_SPLITS_FORMAT}", goals.digest, lambda draft: _write_strict_splits(draft, rules, goals)
    )
    path = folder / f"{split}.bin"
    return open_mapped(path, lambda: map_array(path, np.uint32))


def _write_strict_splits(folder: Path, rules: Rules, goals: DrawnGoals) -> None:
    targets = np.repeat(_winnable_targets(rules, goals), np.diff(goals.starts))[goals.order]
    products = np.unique(targets[targets >= 0])
    # The asin alone decides, so a product has the same split for both kinds of goals and in every catalogue.
    buckets = [keyed("webshop splits", rules.shop.product(product).asin) % 100 for product in products.tolist()]
    shares = np.array(buckets, np.int64) // _HELD_OUT_PERCENT
    splits = {}
    for share, (name, size) in enumerate((("test", TEST_GOALS), ("dev", DEV_GOALS))):
        positions = np.flatnonzero(np.isin(targets, products[shares == share]))
        splits[name] = _spread_over_products(positions, targets[positions], size)
    splits["train"] = np.flatnonzero(np.isin(targets, products[shares > 1]))
    splits["all"] = np.sort(np.concatenate([splits[name] for name in STANDARD]))
    for name, positions in splits.items():
        append_array(folder / f"{name}.bin", positions, np.uint32)


def _winnable_targets(rules: Rules, goals: DrawnGoals) -> NDArray[np.int32]:
    """Return each instruction's target product, or -1 where buying the target cannot win.

    Only an instruction's first goal is checked, because its others merely name other values of the same product.
    """
    targets = np.full(len(goals.starts) - 1, -1, np.int32)
    with progress("Checking goals", total=len(targets), unit="instruction") as bar:
        for index in np.flatnonzero(np.diff(goals.starts)):
            goal = goals.numbered(int(goals.starts[index]))
            if clicks_to_win(rules, goal, goal.product, (), len(goal.options)) is not None:
                targets[index] = goal.product
            bar.update(1)
    return targets


def _spread_over_products(positions: NDArray[np.intp], products: NDArray[np.int32], size: int) -> NDArray[np.intp]:
    """Keep at most `size` positions: every product's first goal, then every product's second, and so on."""
    grouped = np.argsort(products, kind="stable")
    ranks = np.empty_like(grouped)
    ranks[grouped] = np.arange(len(grouped)) - np.searchsorted(products[grouped], products[grouped])
    return np.sort(positions[np.argsort(ranks, kind="stable")[:size]])
