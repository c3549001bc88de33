"""Making a panel's environment, and checking that its data is the panel's."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from agentbench.core import registry
from agentbench.core.digest import digest
from agentbench.core.env import AnyEnv
from agentbench.core.errors import DataError, UsageError, brief
from agentbench.evaluation.locations import located, stray_key
from agentbench.evaluation.suites.shapes import Panel, Suite
from agentbench.rollout.tasks import choose_tasks, make_env


def check_locations(suite: Suite, locations: Mapping[str, Any]) -> None:
    """Refuse any setting but a place where the data of one of the suite's panels is."""
    if (key := stray_key(locations, {panel.name: panel.locations for panel in suite.panels})) is None:
        return
    if names := sorted({name for panel in suite.panels for name in panel.locations}):
        takes = f"it takes only {' and '.join(names)}, for all panels or as PANEL.{names[0]} for one"
    else:
        takes = "its data is built in, so it takes no setting"
    raise UsageError(f"{suite.id} cannot take {brief(key)}: {takes}; for other arguments, write a suite of your own")


def make_panel(panel: Panel, locations: Mapping[str, Any] | None = None) -> tuple[AnyEnv, Sequence[str]]:
    """A panel's environment and its tasks in order. Raises `DataError` if the data is not the panel's.

    `locations` may hold those of a whole suite, as `data` or `PANEL.data`; the panel takes what applies to it.
    """
    try:
        game = make_env(panel.env, _arguments(panel, locations or {}))
        if flaw := _flaw(panel, game):
            raise DataError(flaw)
        if panel.verifiable and not game.verifiable:
            raise UsageError("replay cannot prove its scores; give it verifiable = false")
        if game.chat is not None:
            game.chat = game.chat.replace(**panel.chat)
        elif panel.chat or panel.decoding:
            raise UsageError(f"{game.id} is not a text environment; leave out chat and decoding")
        if isinstance(panel.tasks, tuple):
            return game, choose_tasks(game, panel.tasks, None)
        if panel.tasks and panel.tasks > len(game.task_ids):
            raise DataError(f"it plays {panel.tasks:,} tasks, and its split has only {len(game.task_ids):,}")
        return game, choose_tasks(game, None, panel.tasks)
    except (UsageError, DataError) as error:
        raise (UsageError if isinstance(error, UsageError) else DataError)(f"panel {panel.name}: {error}") from None


def _arguments(panel: Panel, locations: Mapping[str, Any]) -> dict[str, Any]:
    arguments = panel.arguments | located(panel.name, panel.locations, locations)
    known = registry.env_class(panel.env).Options.locations
    for name in panel.locations:
        place = arguments.get(name)
        if name not in known:
            if not (isinstance(place, str) and place.startswith(("http://", "https://"))):
                raise UsageError(f"its {name} is a server; give the address with --set {name}=URL")
        elif place != panel.arguments.get(name) and (not isinstance(place, str | os.PathLike) or place in known[name]):
            raise UsageError(f"{name} takes the path of a copy of {panel.arguments.get(name)}, not {brief(place)}")
    return arguments


def _flaw(panel: Panel, game: AnyEnv) -> str | None:
    """Why this is not the data that the panel pins."""
    cure = "give the whole set, or evaluate the environment by itself"
    if panel.split_size not in (None, count := len(game.task_ids)):
        return f"{game.options.data} has {count:,} tasks, not {panel.split_size:,}; {cure}"
    if panel.split_ids is not None and panel.split_ids != digest(sorted(game.task_ids)):
        return f"{game.options.data} has other tasks than the published ones; {cure}"
    if panel.corpus_size not in (None, count := len(getattr(game, "retriever", ()))):
        return f"its corpus has {count:,} passages, not {panel.corpus_size:,}; {cure}"
    if panel.fingerprint not in (None, game.fingerprint):
        cure = cure if panel.locations else "use the agentbench that the suite was made with"
        return f"its fingerprint is {game.fingerprint}, not the one that the suite pins; {cure}"
    return None
