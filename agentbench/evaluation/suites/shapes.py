"""What a suite is."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from agentbench.core import registry
from agentbench.core.digest import digest
from agentbench.core.errors import UsageError, brief, suggest
from agentbench.data.stored import Stored

_PLAYED = {"name", "env", "arguments", "tasks", "repeats", "chat", "decoding"}


class Panel(Stored):
    """Some tasks of one environment with fixed arguments."""

    name: str
    """What its episodes carry as `env`. Two panels of a suite may share an environment, but not a name."""
    env: str
    """The environment's full id."""
    arguments: dict[str, Any] = {}
    """Without a `split`, it is the test split."""
    tasks: int | tuple[str, ...] | None = None
    """The first so many tasks, or these ids, or all."""
    repeats: int = 1
    chat: dict[str, Any] = {}
    """The fields of the chat layer that a protocol fixes."""
    decoding: dict[str, Any] = {}
    """The options of language-model agents that a protocol fixes."""
    locations: tuple[str, ...] = ()
    """The arguments that say where data is, which whoever plays it may point at their own copy."""
    fingerprint: str | None = None
    """The fingerprint that it must have. Without one, only results with equal fingerprints compare."""
    split_size: int | None = None
    """How many tasks the whole split must hold, so that a sample cannot pass for it."""
    split_ids: str | None = None
    """The digest that the sorted ids of the whole split must have."""
    corpus_size: int | None = None
    """How many passages the corpus must hold."""
    verifiable: bool = True
    """Whether replay on another machine proves its scores."""

    @property
    def seeds(self) -> dict[str, int]:
        """The seeds of the environment. A run's own seed is the agent's, and no part of a suite."""
        arguments = registry.env_class(self.env).Options.defaults() | self.arguments
        return {name: value for name, value in arguments.items() if name.endswith("_seed")}

    def definition(self) -> dict[str, Any]:
        """What is played. Paths are left out, since they differ between machines."""
        paths = {name: "(path)" for name in self.locations if Path(str(self.arguments.get(name))).is_absolute()}
        played = self.model_copy(update={"arguments": self.arguments | paths})
        return played.model_dump(include=_PLAYED, exclude_defaults=True)


class Suite(Stored):
    """Panels that are played, submitted and ranked together. Their scores are never averaged across environments."""

    name: str
    version: int = 0
    summary: str = ""
    panels: tuple[Panel, ...]
    builtin: bool = False
    protocol: str = ""
    """The published protocol that it follows, if any."""
    differences: tuple[str, ...] = ()
    """What still differs from that protocol."""
    parts: tuple[str, ...] = ()
    """The ids of the built-in suites whose panels are all among its own."""
    mean: bool = False
    """Whether its panels are sets of one environment, whose unweighted mean is reported."""

    @property
    def id(self) -> str:
        """Its name and version, such as `core-v0`."""
        return f"{self.name}-v{self.version}"

    @property
    def digest(self) -> str:
        """A digest of its id and of what is played. Prose and checks on the data are left out."""
        return digest(self.id, [panel.definition() for panel in self.panels])

    @property
    def verifiable(self) -> bool:
        """Whether replay proves the scores of all its panels."""
        return all(panel.verifiable for panel in self.panels)

    def panel(self, name: str) -> Panel:
        """The panel with a name."""
        for panel in self.panels:
            if panel.name == name:
                return panel
        raise UsageError(f"{self.id} has no panel {brief(name)}; {suggest(name, (each.name for each in self.panels))}")

    def select(self, names: Iterable[str]) -> tuple[Panel, ...]:
        """The panels with these names, in the suite's order."""
        chosen = {self.panel(name).name for name in names}
        return tuple(panel for panel in self.panels if panel.name in chosen)
