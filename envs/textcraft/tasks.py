"""The goals and their fixed splits."""

import functools
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from agentbench.core.errors import UsageError
from agentbench.core.rng import keyed
from agentbench.core.splits import STANDARD, canonical_split, interleave, select_splits
from agentbench.envs.textcraft import agentgym
from agentbench.envs.textcraft.book import Book
from agentbench.envs.textcraft.oracle import shortest_plan
from agentbench.envs.textcraft.recipes import WHEEL_DIGEST, installed_entries, read_entries

MAX_TURNS = 30

# By depth: of so many goals, so many are for test and for dev. Other data gets the same shares, deeper goals the last.
_SHARES = {1: (140, 31, 22), 2: (280, 41, 29), 3: (113, 25, 17), 4: (11, 3, 2)}


class Task(NamedTuple):
    """A goal. Its `id` is Minecraft's, such as `oak_planks`, and its `goal` is spelled as in prompts."""

    id: str
    goal: str
    depth: int
    split: str
    """`train`, `dev` or `test`, also where the task was selected by one of AgentGym's splits."""


def load_tasks(data: str, split: str | None, depths: Sequence[int] | None) -> tuple[Book, tuple[Task, ...]]:
    """The recipes, and the chosen goals in an order of which every beginning is a fair sample of their depths."""
    book, by_depth = _installed() if data == "builtin" else _with_tasks(Book(read_entries(Path(data))))
    in_split = _split_filter(book, data, split)
    if absent := [depth for depth in depths or () if depth not in by_depth]:
        raise UsageError(f"no goal has depth {absent[0]}; choose from {', '.join(map(str, by_depth))}")
    groups = [[task for task in by_depth[depth] if in_split(task)] for depth in depths or by_depth]
    return book, tuple(interleave(groups, tie=lambda task: task.depth))


def _split_filter(book: Book, data: str, split: str | None) -> Callable[[Task], bool]:
    """AgentGym's two splits cut across the standard three, and exist only for its own recipes."""
    name, same_recipes = canonical_split(split or ""), book.digest == WHEEL_DIGEST
    if name not in agentgym.SPLITS:
        splits = select_splits(split, (*STANDARD, *agentgym.SPLITS) if same_recipes else STANDARD)
        return lambda task: task.split in splits
    if not same_recipes:
        cause = f"its recipes are not AgentGym's, so it has no split {name}"
        raise UsageError(f"{data}: {cause}; leave data out, or set split to one of {', '.join(STANDARD)}, all")
    return lambda task: agentgym.split_of(task.id) == name


@functools.cache
def _installed() -> tuple[Book, Mapping[int, Sequence[Task]]]:
    return _with_tasks(Book(installed_entries()))


def _with_tasks(book: Book) -> tuple[Book, Mapping[int, Sequence[Task]]]:
    goals: dict[int, list[str]] = {}
    for goal in sorted(book.recipes, key=lambda goal: (book.depth[goal], keyed("textcraft splits", goal))):
        goals.setdefault(book.depth[goal], []).append(goal)
    return book, {depth: _deal(book, depth, names) for depth, names in goals.items()}


def _deal(book: Book, depth: int, goals: Sequence[str]) -> list[Task]:
    """Fill test and then dev with goals that can be won in time. The rest are for training."""
    whole, test, dev = _SHARES[min(depth, max(_SHARES))]
    places = ["dev"] * round(len(goals) * dev / whole) + ["test"] * round(len(goals) * test / whole)
    tasks = []
    for goal in goals:
        held_out = places and shortest_plan(book, goal, enough=MAX_TURNS).turns <= MAX_TURNS
        tasks.append(Task(goal.replace(" ", "_"), goal, depth, places.pop() if held_out else "train"))
    return sorted(tasks, key=lambda task: keyed("textcraft order", task.goal))
