"""Making a panel's environment."""

from collections.abc import Mapping
from typing import Any

from agentbench.core.env import AnyEnv
from agentbench.core.errors import DataError
from agentbench.evaluation.job import choose_tasks, make_game
from agentbench.evaluation.suites.shapes import Panel


def make_panel(panel: Panel, locations: Mapping[str, Any] | None = None) -> tuple[AnyEnv, list[str]]:
    """A panel's environment and its tasks in order. Raises `DataError` if the data is not the panel's.

    `locations` may hold those of a whole suite, as `data` or `PANEL.data`; the panel takes what applies to it.
    """
    given = locations or {}
    moved = {name: given[key] for name in panel.locations for key in (name, f"{panel.name}.{name}") if key in given}
    game = make_game(panel.env, panel.arguments | moved)
    if panel.fingerprint not in (None, game.fingerprint):
        raise DataError(f"the panel {panel.name} has another fingerprint than its suite pins")
    if game.chat is not None:
        game.chat = game.chat.replace(**panel.chat)
    if isinstance(panel.tasks, tuple):
        return game, choose_tasks(game, panel.tasks, None)
    return game, choose_tasks(game, None, panel.tasks)
