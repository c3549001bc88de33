"""How a name or a path becomes a suite."""

import os
from pathlib import Path

from agentbench.core.errors import UsageError, brief, suggest
from agentbench.evaluation.suites import generated, official
from agentbench.evaluation.suites.shapes import Suite


def list_suites() -> list[Suite]:
    """Every built-in suite. Of two versions, the older comes first."""
    return [*generated.SUITES, *official.SUITES]


def builtin_suite(name: str) -> Suite:
    """The built-in suite with exactly this id, such as `core-v0`. No file is read, so the id may be a stranger's."""
    suites = {suite.id: suite for suite in list_suites()}
    if name not in suites:
        raise UsageError(f"no built-in suite {brief(name)}; {suggest(name[:100], suites)}")
    return suites[name]


def find_builtin(name: str) -> Suite | None:
    """The built-in suite with an id or a name, in any case. Without a version it is the latest."""
    return next((suite for suite in reversed(list_suites()) if name.lower() in (suite.name, suite.id)), None)


def names_a_file(name: str) -> bool:
    """Whether a name that is not built in was meant as a path."""
    return name.lower().endswith((".toml", ".json")) or os.path.isfile(name)  # noqa: PTH113 (`Path` raises on long names)


def load_suite(name: str | os.PathLike[str]) -> Suite:
    """A built-in suite by its name or id, or the suite in a TOML or JSON file."""
    from agentbench.evaluation.suites.reading import read_suite

    if isinstance(name, str):
        if suite := find_builtin(name):
            return suite
        if not names_a_file(name):
            names = dict.fromkeys(each.name for each in list_suites())
            raise UsageError(f"no suite {brief(name)}, nor such a file; {suggest(name.lower(), names)}")
    suite = read_suite(Path(name).expanduser())
    try:
        refuse_disguise(suite)
    except UsageError as error:
        raise UsageError(f"{name}: {error}") from None
    return suite


def refuse_disguise(suite: Suite) -> None:
    """Refuse a suite that could be taken for a built-in one, of any version, and is not."""
    if (suite.builtin or suite.parts or find_builtin(suite.name)) and suite not in list_suites():
        raise UsageError(f"{brief(suite.name)} would pass for a built-in suite; give yours another name")
