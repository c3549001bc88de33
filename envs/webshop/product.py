"""What a shop is made of, whether it is loaded or generated."""

from typing import NamedTuple

from agentbench.core.unicode import apply_pinned

LONGEST_ASIN = 10
KINDS = ("synthetic", "human")
"""The kinds of instructions and goals."""


class Product(NamedTuple):
    """A listing as upstream's loader leaves it."""

    asin: str
    title: str
    description: str
    bullets: tuple[str, ...]
    pricing: tuple[float, ...]
    """One price, or the two ends of a range."""
    options: tuple[tuple[str, tuple[str, ...]], ...]
    """Each group's name and values, in the file's order."""
    attributes: tuple[str, ...]
    category: str
    query: str
    product_category: str


class Instruction(NamedTuple):
    """What a file asks for, before a price cap or options are added to its text."""

    product: int
    """The product's number in the catalogue."""
    text: str
    attributes: tuple[str, ...]
    options: tuple[str, ...] = ()
    """The values that a human instruction names."""


class Goal(NamedTuple):
    """A task."""

    product: int
    """The target's number in the catalogue."""
    text: str
    attributes: tuple[str, ...]
    options: tuple[tuple[str, str], ...]
    """The wanted (group, value) pairs. A human goal names no group, so there it is ""."""
    price_upper: float


def lower(text: str) -> str:
    """The text in lower case, on every Python alike."""
    return apply_pinned(str.lower, text)
