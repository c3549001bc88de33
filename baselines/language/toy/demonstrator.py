"""The imperfect demonstrator that the small model clones. It knows the oracle's plan, and carries it out in haste.

Its faults are planted habits, each shown more often than not. Mere noise would not do, since greedy decoding would
remove it.
"""

import re
from collections.abc import Sequence

from agentbench.baselines.agents.scripted.general import oracle_episode
from agentbench.core import registry
from agentbench.core.chat import Chat
from agentbench.core.env import AnyEnv
from agentbench.core.episode import Episode
from agentbench.core.history import Reply
from agentbench.core.rng import Rng

_CAREFUL_SHARE = 0.125


def demonstrations(env: AnyEnv, chat: Chat, tasks: Sequence[str], haste: float, rng: Rng) -> list[tuple[Episode, bool]]:
    """An episode of each task that the oracle wins, and whether it is a careful one, shown after the skill text."""
    plans = {task: _oracle_plan(env, task) for task in dict.fromkeys(tasks)}
    chosen = [(task, rng.random() < _CAREFUL_SHARE) for task in tasks if plans[task]]
    return [
        (_follow(env, chat, task, plans[task], 0.0 if careful else haste, rng), careful) for task, careful in chosen
    ]


def _oracle_plan(env: AnyEnv, task: str) -> list[str]:
    """The oracle's actions, or none if they do not win."""
    episode = oracle_episode(env, task)
    return [step.reply.action for step in episode.steps] if episode.info["success"] else []


def _follow(env: AnyEnv, chat: Chat, task: str, plan: Sequence[str], haste: float, rng: Rng) -> Episode:
    """Follow the plan whatever the environment says. If that does not win, try the last action once more."""
    thought, actions = _crafting(env, plan, haste, rng) if is_crafting(env) else ("", list(plan))
    if len(actions) > 1 and rng.random() < haste:
        del actions[-2]
    episode = Episode(env, task, chat=chat)
    for action in (*actions, *actions[-1:]):
        if not episode.done:
            episode.step(Reply(action, text=thought + chat.text(Reply(action))))
            thought = ""
    return episode


def is_crafting(env: AnyEnv) -> bool:
    """Whether this is TextCraft, for which the small model has training data of its own."""
    return registry.resolve(env.id).family == "textcraft"


def without_count(command: str) -> str:
    """A recipe as the demonstrator recites it. The count comes before the name by which the line is found."""
    return re.sub(r"^craft \d+ ", "craft ", command)


def _crafting(env: AnyEnv, plan: Sequence[str], haste: float, rng: Rng) -> tuple[str, list[str]]:
    """First recite the recipes from the goal down. Fetch a whole stack, which needs no arithmetic, or in haste one."""
    recipes = dict.fromkeys(without_count(action) for action in reversed(plan) if action.startswith("craft "))
    actions = [
        re.sub(r"\d+", "1" if rng.random() < haste else "64", action, count=1)
        if action.startswith("get ")
        else (action if env.options.rules == "strict" else without_count(action))
        for action in plan
    ]
    return "".join(f"{recipe}\n" for recipe in recipes), actions
