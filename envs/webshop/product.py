"""The records of a shop, whether it is loaded or generated: products, instructions and goals."""

from typing import NamedTuple

from agentbench.core.unicode import apply_pinned

LONGEST_ASIN = 10
KINDS = ("synthetic", "human")
"""The kinds of instructions and goals."""


class Product(NamedTuple):
    """A product, with its fields as upstream's loader leaves them."""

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
    """An instruction as a file gives it, before a price cap or options are added to its text."""

    product: int
    """The product's number in the catalogue."""
    text: str
    attributes: tuple[str, ...]
    options: tuple[str, ...] = ()
    """The values that a human instruction names."""


class Goal(NamedTuple):
    """A task: the target product, the instruction's text, and what the reward checks."""

    product: int
    """The target's number in the catalogue."""
    text: str
    attributes: tuple[str, ...]
    options: tuple[tuple[str, str], ...]
    """The wanted (group, value) pairs. A human goal names no groups, so its groups are ""."""
    price_upper: float


def lower(text: str) -> str:
    """Lower the case of a label, query or asin in the same way on every Python version."""
    return apply_pinned(str.lower, text)
