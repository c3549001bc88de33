"""A task, and the tasks of one split."""

import hashlib
from collections.abc import Iterable
from typing import NamedTuple, Self

from agentbench.core.digest import encode


class Hop(NamedTuple):
    """One search of a known solution."""

    query: str
    passage: str
    """The id of the passage that states the fact."""
    need: str
    """What is looked for, such as `the director of Amber Tide`."""
    found: str


class Task(NamedTuple):
    """A question with its right answers."""

    id: str
    question: str
    golds: tuple[str, ...]
    type: str
    frame: tuple[str, ...] = ()
    """The data's own prompt, split where the question stands, so that tasks share the instruction's text."""
    hops: tuple[Hop, ...] = ()
    """The searches that solve it. Only generated tasks have them."""


class Split(NamedTuple):
    """Tasks in a fixed order, with a digest of all that decides their episodes."""

    tasks: tuple[Task, ...]
    digest: str

    @classmethod
    def of(cls, tasks: Iterable[Task]) -> Self:
        kept, sha = tuple(tasks), hashlib.sha256()
        for task in kept:
            sha.update(encode((task.id, task.question, task.golds, task.type, task.frame)))
        return cls(kept, sha.hexdigest())
