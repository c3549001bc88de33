"""Known names for `data` and `corpus`, which each family lists in its `sources.py`."""

import importlib
import importlib.util
from typing import NamedTuple

from agentbench.core.errors import UsageError, suggest
from agentbench.core.registry import list_envs
from agentbench.data.download import Remote


class Dataset(NamedTuple):
    """Published data that is fetched by name."""

    name: str
    option: str
    """The environment argument that takes the name."""
    summary: str
    files: tuple[Remote, ...]


def list_datasets() -> dict[str, list[Dataset]]:
    """The known data of each family: what `datasets()` returns in its `sources.py`, if it has one."""
    modules = {entry.family: f"agentbench.envs.{entry.family}.sources" for entry in list_envs()}
    return {
        family: importlib.import_module(module).datasets()
        for family, module in modules.items()
        if importlib.util.find_spec(module)
    }


def find_dataset(name: str) -> Dataset:
    """The data called `name`, or `family/name`."""
    known = {f"{family}/{each.name}": each for family, datasets in list_datasets().items() for each in datasets}
    matches = [full for full in known if name.lower() in (full, full.partition("/")[2])]
    if len(matches) > 1:
        raise UsageError(f"{name!r} names several data sets; write {' or '.join(matches)}")
    if not matches:
        raise UsageError(f"no known data {name!r}; {suggest(name, (each.name for each in known.values()))}")
    return known[matches[0]]
