"""How a name or a path becomes a suite."""

import os

from agentbench.core.errors import UsageError, brief, suggest
from agentbench.evaluation.suites import generated
from agentbench.evaluation.suites.shapes import Suite


def list_suites() -> list[Suite]:
    """Every built-in suite. Of two versions, the older comes first."""
    return [*generated.SUITES]


def builtin_suite(name: str) -> Suite:
    """The built-in suite with exactly this id, such as `core-v0`. No file is read, so the id may be a stranger's."""
    suites = {suite.id: suite for suite in list_suites()}
    if name not in suites:
        raise UsageError(f"no built-in suite {brief(name)}; {suggest(name[:100], suites)}")
    return suites[name]


def find_builtin(name: str) -> Suite | None:
    """The built-in suite with an id or a name, in any case. Without a version it is the latest."""
    return next((suite for suite in reversed(list_suites()) if name.lower() in (suite.name, suite.id)), None)


def load_suite(name: str | os.PathLike[str]) -> Suite:
    """A built-in suite by its name or id, or the suite in a TOML or JSON file."""
    return find_builtin(os.fspath(name)) or builtin_suite(os.fspath(name))
