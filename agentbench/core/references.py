"""What an environment offers to measure a score against."""

from typing import NamedTuple


class BestKnown(NamedTuple):
    """The best score known on one task."""

    score: float
    kind: str
    """How it is known, such as `exact`."""


class PublishedMean(NamedTuple):
    """A mean that a paper reports."""

    label: str
    mean: float
    same_tasks: bool
    """Whether the paper played these very tasks, and not just others from their distribution."""
