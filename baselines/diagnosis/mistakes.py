"""A few plausible wrong moves for each state. They depend on the task and the state, never on the way there."""

from collections.abc import Callable

from agentbench.core import registry
from agentbench.core.env import AnyEnv
from agentbench.core.errors import UsageError
from agentbench.core.rng import Rng
from agentbench.evaluation.agent import Turn

Mistakes = Callable[[Turn, AnyEnv, str | None], list[str]]
"""Takes the turn, the environment set to it, and the oracle's action if there is one."""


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


def _admissible(turn: Turn, _: AnyEnv, best: str | None) -> list[str]:
    others = [action for action in turn.info["admissible_actions"] if action != best]
    return Rng("mistakes", turn.info["task"], others).sample(others, min(2, len(others)))


def _textcraft(turn: Turn, game: AnyEnv, best: str | None) -> list[str]:
    """Dawdle, try a recipe without its ingredients, or spend what is held on another recipe than the oracle's."""
    opening = turn.history[0].observation if turn.history else turn.observation
    lines = [line for line in opening.splitlines() if line.startswith("craft ") and line != best]
    tried = list(zip(lines, game.advance([game.snapshot()] * len(lines), lines), strict=True))
    refused = [line for line, (after, _) in tried if after.reason]
    wasteful = [line for line, (after, _) in tried if not after.reason]
    return ["inventory", *refused[:1], *wasteful[:1]]


def _searchqa(turn: Turn, *_: object) -> list[str]:
    """Search for the whole question or a scrap of it, or answer with that scrap."""
    question = turn.info["question"]
    scrap = " ".join(question.split()[-2:])
    moves = (("search", question), ("search", scrap), ("answer", scrap))
    return [f"<think> I will guess. </think>\n<{tag}> {text} </{tag}>" for tag, text in moves]


def _webshop(turn: Turn, game: AnyEnv, best: str | None) -> list[str]:
    """Search too broadly, buy too early, or click on something else."""
    if turn.info["has_search_bar"]:
        words = (best or "").removeprefix("search[").removesuffix("]").split() or ["gift"]
        return [f"search[{words[0]}]", f"search[{words[-1]}]"]
    early = [action for action in turn.info["admissible_actions"] if action == "click[buy now]" != best]
    return [*early, *_admissible(turn, game, best)][:2]


_FAMILIES: dict[str, Mistakes] = {"textcraft": _textcraft, "searchqa": _searchqa, "webshop": _webshop}
