"""TextCraft's goal check."""

import re
from collections.abc import Mapping

from agentbench.core.errors import UsageError, brief
from agentbench.core.unicode import apply_pinned

_ENTRY = re.compile(r"\[([^\[\]]+)\] \(([0-9]+)\)")
_EMPTY = "You are not carrying anything."


def crafting_success(inventory: Mapping[str, int] | str, goal: str) -> float:
    """Score 1.0 if the inventory holds a `goal`, else 0.0. No goal can be fetched, so its holder has crafted it.

    `inventory` maps names to counts, or is the game's reply to `inventory`. A name may be written as `oak planks`,
    `oak_planks` or `minecraft:oak_planks`, in any case.
    """
    if not isinstance(goal, str) or not (wanted := plain_name(goal)):
        raise UsageError(f"the goal must be an item's name, not {brief(goal)}")
    if isinstance(inventory, str):
        return float(wanted in _listed(inventory))
    if not isinstance(inventory, Mapping):
        raise UsageError(f"the inventory must map names to counts, or be the game's reply, not {brief(inventory)}")
    held = False
    for name, count in inventory.items():
        if not isinstance(name, str) or not hasattr(count, "__index__") or count < 0:
            raise UsageError(f"the inventory must map names to counts from 0, not {brief(name)} to {brief(count)}")
        held = held or (count > 0 and plain_name(name) == wanted)
    return float(held)


def plain_name(text: str) -> str:
    """Spell an item as prompts do: in lower case, with single spaces for underscores, and without `minecraft:`."""
    return " ".join(apply_pinned(str.lower, text).replace("minecraft:", "").replace("_", " ").split())


def _listed(reply: str) -> list[str]:
    """List the items in a reply to `inventory`. Other replies can echo the agent's own words, so they are refused."""
    label, _, entries = reply.strip().partition(": ")
    if label != "Inventory" or (entries != _EMPTY and _ENTRY.sub("", entries).strip()):
        raise UsageError(f"{brief(reply)} is not a reply to `inventory`, such as 'Inventory: [stick] (4)'")
    return [plain_name(name) for name, count in _ENTRY.findall(entries) if count.strip("0")]
