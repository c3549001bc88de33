"""The imperfect demonstrator that the small model clones. It knows the oracle's plan, and carries it out in haste.

Its faults are habits, each more often shown than not. Mere noise would not do: greedy decoding would remove it.
"""

import re
from collections.abc import Sequence

from agentbench.baselines.agents.scripted.general import oracle_episode
from agentbench.core import registry
from agentbench.core.env import AnyEnv
from agentbench.core.episode import Episode
from agentbench.core.history import Reply
from agentbench.core.rng import Rng

_CAREFUL_SHARE = 0.125


def demonstrations(game: AnyEnv, tasks: Sequence[str], haste: float, rng: Rng) -> list[tuple[Episode, bool]]:
    """An episode of each task that the oracle wins, with whether it is careful: those come after the skill text."""
    plans = {task: _oracle_plan(game, task) for task in dict.fromkeys(tasks)}
    chosen = [(task, rng.random() < _CAREFUL_SHARE) for task in tasks if plans[task]]
    return [(_follow(game, task, plans[task], 0.0 if careful else haste, rng), careful) for task, careful in chosen]


def _oracle_plan(game: AnyEnv, task: str) -> list[str]:
    """The oracle's actions, or none if they do not win."""
    episode = oracle_episode(game, task)
    return [step.reply.action for step in episode.steps] if episode.info["success"] else []


def _follow(game: AnyEnv, task: str, plan: Sequence[str], haste: float, rng: Rng) -> Episode:
    """Follow the plan whatever the environment says. If that does not win, try the last action once more."""
    assert game.chat is not None
    thought, actions = _crafting(game, plan, haste, rng) if is_crafting(game) else ("", list(plan))
    if len(actions) > 1 and rng.random() < haste:
        del actions[-2]
    episode = Episode(game, task)
    for action in (*actions, *actions[-1:]):
        if not episode.done:
            episode.step(Reply(action, text=thought + game.chat.text(Reply(action))))
            thought = ""
    return episode


def is_crafting(game: AnyEnv) -> bool:
    """Whether this is TextCraft, for which the small model has lessons of its own."""
    return registry.resolve(game.id).family == "textcraft"


def without_count(command: str) -> str:
    """A recipe as the demonstrator recites it. The count comes before the name by which the line is found."""
    return re.sub(r"^craft \d+ ", "craft ", command)


def _crafting(game: AnyEnv, plan: Sequence[str], haste: float, rng: Rng) -> tuple[str, list[str]]:
    """First recite the recipes from the goal down. Fetch a whole stack, which needs no arithmetic, or in haste one."""
    recipes = dict.fromkeys(without_count(action) for action in reversed(plan) if action.startswith("craft "))
    actions = [
        re.sub(r"\d+", "1" if rng.random() < haste else "64", action, count=1)
        if action.startswith("get ")
        else (action if game.options.rules == "strict" else without_count(action))
        for action in plan
    ]
    return "".join(f"{recipe}\n" for recipe in recipes), actions
