"""A few plausible wrong moves for each state. They depend on the task and the state, never on the way there."""

import functools
from collections.abc import Callable

from agentbench.core import registry
from agentbench.core.env import AnyEnv
from agentbench.core.errors import UsageError
from agentbench.core.rng import Rng
from agentbench.rollout.agent import Turn

Mistakes = Callable[[Turn, str | None], list[str]]
"""Takes the turn, and the oracle's action if there is one."""


def mistakes_of(game: AnyEnv) -> Mistakes:
    """The family's own mistakes, or else draws among the admissible actions."""
    entry = registry.lookup(game.id)
    if entry and entry.family in _FAMILIES:
        return _FAMILIES[entry.family]
    if game.chat is None or "admissible_actions" not in game.observe(game.begin(game.task_ids[0]))[1]:
        raise UsageError(
            f"the default agent needs text commands and admissible_actions, unlike {game.id}; name an agent"
        )
    return _admissible


def _admissible(turn: Turn, best: str | None) -> list[str]:
    others = [action for action in turn.info["admissible_actions"] if action != best]
    return Rng("mistakes", turn.info["task"], others).sample(others, min(2, len(others)))


def _textcraft(turn: Turn, best: str | None) -> list[str]:
    """Dawdle, try the goal's recipe too early, or spend what is held on another recipe than the oracle's.

    Each task has one tempting recipe: were all of them open, long tasks would have too many inventories to enumerate.
    """
    early, tempting = _textcraft_recipes(turn.history[0].observation if turn.history else turn.observation)
    return ["inventory", *early, *tempting]


@functools.lru_cache(maxsize=1024)
def _textcraft_recipes(opening: str) -> tuple[list[str], list[str]]:
    """The goal's first recipe, and one other: if there is any, one that uses up the goal's own ingredients."""
    listed, _, goal = opening.rpartition("Goal: craft ")
    lines = [line for line in listed.splitlines() if line.startswith("craft ")]
    final = [line for line in lines if line.split(" ", 2)[2].startswith(goal.removesuffix(".") + " using ")][:1]
    wanted = {name for line in final for name in _ingredients(line)}
    others = [line for line in lines if line not in final]
    return final, sorted(others, key=lambda line: not _ingredients(line) <= wanted)[:1]


def _ingredients(line: str) -> set[str]:
    return {part.partition(" ")[2] for part in line.partition(" using ")[2].split(", ")}


def _searchqa(turn: Turn, best: str | None) -> list[str]:
    """Search for the whole question or a scrap of it, or answer with that scrap."""
    question = turn.info["question"]
    scrap = " ".join(question.split()[-2:])
    moves = (("search", question), ("search", scrap), ("answer", scrap))
    return [f"<think> I will guess. </think>\n<{tag}> {text} </{tag}>" for tag, text in moves]


def _webshop(turn: Turn, best: str | None) -> list[str]:
    """Search too broadly, buy too early, or click on something else."""
    if turn.info["has_search_bar"]:
        words = (best or "").removeprefix("search[").removesuffix("]").split() or ["gift"]
        return [f"search[{words[0]}]", f"search[{words[-1]}]"]
    early = [action for action in turn.info["admissible_actions"] if action == "click[buy now]" != best]
    return [*early, *_admissible(turn, best)][:2]


_FAMILIES: dict[str, Mistakes] = {"textcraft": _textcraft, "searchqa": _searchqa, "webshop": _webshop}
