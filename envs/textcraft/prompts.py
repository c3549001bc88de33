"""The first observation, and what a language model is told beside it."""

from agentbench.core.chat import Chat
from agentbench.core.rng import Rng
from agentbench.envs.textcraft.book import Book

DISTRACTORS = 10

CHAT = Chat(
    layout="turns",
    tag="action",
    stop=("</action>",),
    instruction=(
        "You are playing a crafting game. Make the goal item, one command per turn. There are three commands:\n"
        "- get COUNT ITEM: fetches a raw material, as in get 2 oak logs. What can be crafted cannot be fetched.\n"
        "- craft COUNT ITEM using COUNT ITEM, COUNT ITEM: makes one batch of a recipe from items that you hold.\n"
        "- inventory: lists what you hold.\n"
        "Keep a recipe's counts as they are listed, and repeat the command to make more. Where a recipe asks for a "
        "kind of item, such as planks, name the one that you hold: craft 4 stick using 2 oak planks. Some of the "
        "listed recipes are of no use.\n"
        "Think briefly if you need to, then give exactly one command between <action> and </action>."
    ),
    skills={
        "": (
            "Work backwards from the goal's recipe. An ingredient that no listed recipe makes is raw: fetch all that "
            "you will need of it in one command, spelled exactly as listed, plural included. If fetching fails, the "
            "name is either craftable or a kind of item; make one of that kind and use its full name. Never scale a "
            "recipe's counts, and do not repeat a refused command unchanged."
        ),
        "depth1": "One recipe for the goal takes only raw materials. Fetch each of them, then craft once.",
        "depth2": (
            "Some ingredients must first be crafted from raw materials. Divide the amount needed by what a batch "
            "gives and round up; fetch for all those batches, craft them one at a time, then craft the goal."
        ),
        "depth3": (
            "An ingredient has crafted ingredients of its own. Follow each branch down to raw materials before you "
            "start, and add up what the branches share, since crafting uses its inputs up. Among several recipes for "
            "one item, prefer the one that starts from raw materials."
        ),
        "depth4": (
            "The chain is long and turns are scarce. Count the batches at every level from the goal downwards, fetch "
            "each raw material once, and craft from the bottom up. Use leftovers, and keep count yourself instead of "
            "spending turns on the inventory."
        ),
    },
)


def opening(book: Book, goal: str, world_seed: int) -> str:
    """Every recipe that leads to the goal and some that merely share an ingredient with those, shuffled.

    Distractors are drawn in two rounds, as upstream, so that a common ingredient does not crowd out the others.
    """
    rng = Rng("textcraft prompt", world_seed, goal)
    recipes = book.reachable(goal)
    needed = dict.fromkeys(book.lines[recipe] for recipe in recipes)
    related = (line for recipe in recipes for name, _ in recipe.inputs for line in _some(book.uses[name], rng))
    distractors = _some([line for line in dict.fromkeys(related) if line not in needed], rng)
    lines = "\n".join(rng.shuffled([*needed, *distractors]))
    return f"Crafting commands:\n{lines}\n\nGoal: craft {goal}."


def _some(lines: list[str], rng: Rng) -> list[str]:
    return lines if len(lines) <= DISTRACTORS else rng.sample(lines, DISTRACTORS)
