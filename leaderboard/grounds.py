"""What a panel's episodes are checked against. All of it comes from the verifier's own suite, and none from a file."""

from collections.abc import Mapping, Sequence
from pathlib import PurePosixPath
from typing import Any, NamedTuple

from agentbench.core import registry
from agentbench.core.env import AnyEnv
from agentbench.core.errors import DataError
from agentbench.data.datasets import list_datasets
from agentbench.data.download import is_cached
from agentbench.evaluation.suites import Panel, make_panel
from agentbench.evaluation.suites.suite import panel_locations


class Ground(NamedTuple):
    """As much of a panel as this machine can know."""

    game: AnyEnv | None
    """`None` if replay would prove nothing."""
    fingerprint: str | None
    tasks: Sequence[str] | None
    size: int
    """How many tasks it has."""


def make_ground(panel: Panel, locations: Mapping[str, Any]) -> Ground:
    """A panel's ground, without a download. One that is not verifiable needs neither its data nor its packages."""
    listed = panel.tasks if isinstance(panel.tasks, tuple) else None
    count = len(panel.tasks) if isinstance(panel.tasks, tuple) else panel.tasks or panel.split_size
    if not panel.verifiable and count:
        return Ground(None, panel.fingerprint, listed, count)
    require_data(panel, locations)
    game, tasks = make_panel(panel, locations)
    return Ground(game if panel.verifiable else None, game.fingerprint, tasks, len(tasks))


def require_data(panel: Panel, locations: Mapping[str, Any]) -> None:
    """Refuse a panel that would fetch something when it is made."""
    family = registry.resolve(panel.env).family
    arguments = panel.arguments | panel_locations(panel.name, panel.locations, locations)
    for dataset in list_datasets().get(family, ()):
        if arguments.get(dataset.option) != dataset.name:
            continue
        split = arguments.get("split", "test")
        files = [file for file in dataset.files if PurePosixPath(file.name).stem == split] or dataset.files
        if not all(map(is_cached, files)):
            flag = "--data PATH" if dataset.option == "data" else f"--data {dataset.option}=PATH"
            cure = f"run `agentbench data pull {family}/{dataset.name}`, or give a copy with {flag}"
            raise DataError(
                f"panel {panel.name}: needs the data {dataset.name}, and nothing is downloaded here; {cure}"
            )
