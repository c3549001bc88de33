"""The strict splits of a real catalogue: winnable goals only, and no product in two splits."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from agentbench.core.progress import progress
from agentbench.core.rng import keyed
from agentbench.core.splits import STANDARD
from agentbench.data.cache import cached_folder
from agentbench.envs.retrieval.records import append_array, map_array, open_mapped
from agentbench.envs.webshop.goals import DEV_GOALS, TEST_GOALS, DrawnGoals
from agentbench.envs.webshop.rules import Rules
from agentbench.envs.webshop.winning import clicks_to_win

_FORMAT = 1
_HELD_OUT_PERCENT = 15


def strict_positions(rules: Rules, goals: DrawnGoals, split: str) -> NDArray[np.uint32]:
    """The positions of a split's goals, or of `all`, in ascending order."""
    folder = cached_folder(f"webshop-splits-{_FORMAT}", goals.digest, lambda draft: _divide(draft, rules, goals))
    path = folder / f"{split}.bin"
    return open_mapped(path, lambda: map_array(path, np.uint32))


def _divide(folder: Path, rules: Rules, goals: DrawnGoals) -> None:
    targets = np.repeat(_winnable_targets(rules, goals), np.diff(goals.starts))[goals.order]
    products = np.unique(targets[targets >= 0])
    # By the asin alone, so that a product is in the same split for both kinds of goals and in every catalogue.
    lots = [keyed("webshop splits", rules.shop.product(product).asin) % 100 for product in products.tolist()]
    shares = np.array(lots, np.int64) // _HELD_OUT_PERCENT
    splits = {}
    for share, (name, size) in enumerate((("test", TEST_GOALS), ("dev", DEV_GOALS))):
        positions = np.flatnonzero(np.isin(targets, products[shares == share]))
        splits[name] = _evenly(positions, targets[positions], size)
    splits["train"] = np.flatnonzero(np.isin(targets, products[shares > 1]))
    splits["all"] = np.sort(np.concatenate([splits[name] for name in STANDARD]))
    for name, positions in splits.items():
        append_array(folder / f"{name}.bin", positions, np.uint32)


def _winnable_targets(rules: Rules, goals: DrawnGoals) -> NDArray[np.int32]:
    """Each instruction's product, or -1 where buying that cannot win.

    The first goal speaks for all of an instruction's: the others differ only in naming other values of the product.
    """
    targets = np.full(len(goals.starts) - 1, -1, np.int32)
    with progress("Checking goals", total=len(targets), unit="instruction") as bar:
        for index in np.flatnonzero(np.diff(goals.starts)):
            goal = goals.numbered(int(goals.starts[index]))
            if clicks_to_win(rules, goal, goal.product, (), len(goal.options)) is not None:
                targets[index] = goal.product
            bar.update(1)
    return targets


def _evenly(positions: NDArray[np.intp], products: NDArray[np.int32], size: int) -> NDArray[np.intp]:
    """At most `size` of the positions: every product's first goal, then every product's second, and so on."""
    grouped = np.argsort(products, kind="stable")
    ranks = np.empty_like(grouped)
    ranks[grouped] = np.arange(len(grouped)) - np.searchsorted(products[grouped], products[grouped])
    return np.sort(positions[np.argsort(ranks, kind="stable")[:size]])
