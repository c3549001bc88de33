"""What a study's file asks for: a panel for each environment, with a row for each method and its candidate settings."""

import dataclasses
import itertools
import math
import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from agentbench.baselines.study import file as files
from agentbench.baselines.study.file import FIRST_TUNING_SEED, MOST_TRAININGS, StudyFile, Test, Tune
from agentbench.baselines.training.config_file import PATH_OPTIONS, located
from agentbench.baselines.training.schema import UNITS, Budget
from agentbench.baselines.training.train import method_name
from agentbench.core import registry
from agentbench.core.digest import digest
from agentbench.core.errors import AgentBenchError, UsageError, brief, suggest
from agentbench.data.folders import folder_name
from agentbench.rollout.resolve import AGENT_NAMES, parse_agent

Setting = Mapping[str, Any]
"""A value for each option that is tuned."""
TableT = TypeVar("TableT", Tune, Test)

_SET_BY_STUDY = ("updates", "validations", "validate_every")


@dataclasses.dataclass(frozen=True)
class Recipe:
    """All that decides a training but its seed. Paths stand as the file has them, so that a study can be moved."""

    method: str
    env: str
    env_options: Mapping[str, Any]
    options: Mapping[str, Any]
    preset: str | None
    model: str | None
    budget: Budget

    @property
    def name(self) -> str:
        """The name of the folder of its runs. Stored studies depend on it."""
        values = (self.method, self.env, self.env_options, self.options, self.preset, self.model)
        return _folder_name(self.env, self.method, key_of(*values, self.budget.kind, self.budget.amount))

    def arguments(self, source: Path) -> dict[str, Any]:
        """The arguments of `Trainer`, with paths that start at the study's file."""
        return {
            "method": self.method,
            "env": self.env,
            "env_options": locate_data(self.env, self.env_options, source),
            "options": located(self.options, source, PATH_OPTIONS),
            "preset": self.preset,
            "budget": self.budget,
            **located({"model": self.model}, source, {"model": ()}),
        }


@dataclasses.dataclass(frozen=True)
class Row:
    """A method on one environment."""

    label: str
    reference: bool
    settings: Sequence[Setting]
    tuning_seeds: Sequence[int]
    """The seeds on which each setting is tried. There are none if there is nothing to choose."""
    _fixed: Recipe

    def recipe(self, setting: Setting, budget: Budget) -> Recipe:
        """The training of one of the settings."""
        return dataclasses.replace(self._fixed, options={**self._fixed.options, **setting}, budget=budget)


@dataclasses.dataclass(frozen=True)
class AgentRow:
    """An agent that needs no training, on one environment. It plays the test tasks once."""

    label: str
    name: str
    """The name of the folder of its result. Stored studies depend on it."""
    agent: str
    options: Mapping[str, Any]
    """Paths in these and in `agent` start at the study's file."""
    by_default: bool
    """Whether the file does not ask for it. It is then left out where it cannot play, and not missed in a report."""


@dataclasses.dataclass(frozen=True)
class Panel:
    """An environment, and the methods and agents that are compared on it."""

    label: str
    env: str
    budget: Budget
    tuning_budget: Budget
    criterion: str
    metric: str
    threshold: float | None
    test: Test
    rows: Sequence[Row]
    agents: Sequence[AgentRow]


class Design:
    """A study's file, read and checked as far as is possible without torch or data. `mistakes` lists what is wrong."""

    def __init__(self, path: Path) -> None:
        self.path, self.source = path, path.absolute()
        self.file: StudyFile = files.read_study_file(path)
        self.mistakes: list[str] = []
        self.panels: list[Panel] = []
        self.methods = list(map(_label, self.file.methods))
        self._planned = 0
        self._check_labels()
        for environment in self.file.environments:
            try:
                self.panels.append(self._panel(environment))
            except AgentBenchError as error:
                self.mistakes.append(f"environment {brief(_label(environment))}: {error}")

    def _check_labels(self) -> None:
        file = self.file
        methods, environments = self.methods, list(map(_label, file.environments))
        for kind, labels in (("methods", methods), ("environments", environments)):
            for label in (label for label, count in Counter(labels).items() if count > 1):
                self.mistakes.append(f"two {kind} have the label {brief(label)}; give each its own")
        rows = dict.fromkeys([*methods, *(_label(agent) for each in file.environments for agent in self._agents(each))])
        if file.baseline is not None and file.baseline not in rows:
            hint = suggest(file.baseline, rows)
            self.mistakes.append(f"the baseline {brief(file.baseline)} is no method's or agent's label; {hint}")
        for method in file.methods:
            for label in (label for label in method.on if label not in environments):
                cause = f"{brief(label)} is no environment's label; {suggest(label, environments)}"
                self.mistakes.append(f"method {brief(_label(method))}: {cause}")

    def _panel(self, environment: files.Environment) -> Panel:
        file, label = self.file, _label(environment)
        env = registry.resolve(environment.env).id
        given = {kind: amount for kind in (*UNITS, "updates") if (amount := getattr(environment, kind))}
        if len(given) != 1:
            raise UsageError("it needs one budget; give steps, tokens, instances or updates")
        ((kind, amount),) = given.items()
        budget, tune = Budget.model_validate({"kind": kind, "amount": amount}), _over(file.tune, environment.tune)
        if file.rank_by == "threshold" and environment.threshold is None:
            self.mistakes.append(f"environment {brief(label)}: rank_by needs its threshold; give one")
        if all(method.on.get(label, files.Override()).skip for method in file.methods):
            raise UsageError("every method skips it; leave it out")
        rows = []
        for method in file.methods:
            if method.on.get(label, files.Override()).skip:
                continue
            try:
                rows.append(self._row(method, environment, env, budget))
            except AgentBenchError as error:
                self.mistakes.append(f"method {brief(_label(method))}: {error}")
        trainings = tune.trainings or max((len(row.settings) for row in rows), default=1)
        rows = [self._with_tuning_seeds(row, trainings, label) for row in rows]
        test = _over(file.test, environment.test)
        return Panel(
            label=label,
            env=env,
            budget=budget,
            tuning_budget=budget.model_copy(update={"amount": max(1, round(amount * tune.share))}),
            criterion=tune.criterion,
            metric=environment.metric,
            threshold=environment.threshold,
            test=test,
            rows=rows,
            agents=self._agent_rows(environment, test, rows[0].recipe({}, budget)) if rows else [],
        )

    def _agents(self, environment: files.Environment) -> Sequence[files.Agent]:
        """The environment's agents, or else the study's. If neither names any, meta-RL gets its heuristic."""
        for given in (environment.agents, self.file.agents):
            if given is not None:
                return given
        entry = registry.lookup(environment.env)
        is_meta = entry is not None and entry.family == "meta"
        return [files.Agent(agent="heuristic")] if is_meta and "heuristic" not in self.methods else []

    def _agent_rows(self, environment: files.Environment, test: Test, first: Recipe) -> list[AgentRow]:
        """The agents play the test tasks of the `first` method, which its preset may have a part in."""
        rows: list[AgentRow] = []
        tasks = (first.env, first.env_options, first.preset, test.env_options, test.limit, test.repeats)
        for given in self._agents(environment):
            label, agent = _label(given), located({"agent": given.agent}, self.source, {"agent": AGENT_NAMES})["agent"]
            try:
                parse_agent(agent)
                if label in (*self.methods, *(row.label for row in rows)):
                    raise UsageError("another row has this label; give each its own")
            except UsageError as error:
                self.mistakes.append(f"agent {brief(label)}: {error}")
                continue
            name = _folder_name(first.env, given.agent, key_of(given.agent, given.options, *tasks))
            options = located(given.options, self.source, PATH_OPTIONS)
            by_default = environment.agents is None and self.file.agents is None and label != self.file.baseline
            rows.append(AgentRow(label, name, agent, options, by_default))
        return rows

    def _row(self, method: files.Method, environment: files.Environment, env: str, budget: Budget) -> Row:
        """Lay the study's, the environment's, the method's and its override's options and grids over each other."""
        file, override = self.file, method.on.get(_label(environment), files.Override())
        options: dict[str, Any] = {}
        grid: dict[str, list[Any]] = {}
        listed: Sequence[Setting] = [{}]
        for fixed, tried, settings in (
            (file.options, file.tune.grid, None),
            (environment.options, environment.tune.grid, None),
            (method.options, method.grid, method.settings),
            (override.options, override.grid, override.settings),
        ):
            if twice := fixed.keys() & {*tried, *(name for each in settings or () for name in each)}:
                raise UsageError(f"{min(twice)} is both fixed and tuned in one place; keep one")
            options |= fixed
            grid = {name: values for name, values in grid.items() if name not in fixed and not settings} | tried
            listed = settings or [{k: v for k, v in each.items() if k not in fixed | tried} for each in listed]
        if reserved := [name for name in _SET_BY_STUDY if any(name in each for each in (options, grid, *listed))]:
            raise UsageError(f"{reserved[0]} is set by the study's budget and validations; leave it out of the options")
        self._plan(len(listed) * math.prod(map(len, grid.values())))
        crossed = ({**each, **point} for each in listed for point in _points(grid))
        return Row(
            label=_label(method),
            reference=method.reference,
            settings=list({key_of(setting): setting for setting in crossed}.values()),
            tuning_seeds=(),
            _fixed=Recipe(
                method=method_name(method.method),
                env=env,
                env_options=environment.env_options,
                options=options | {"validations": file.validations},
                preset=method.preset or file.preset,
                model=method.model or file.model,
                budget=budget,
            ),
        )

    def _with_tuning_seeds(self, row: Row, trainings: int, environment: str) -> Row:
        count = len(row.settings)
        self._plan(len(self.file.seeds) + (trainings - count if count > 1 else 0))
        if count == 1:
            return row
        if trainings % count:
            self.mistakes.append(
                f"method {brief(row.label)} on {brief(environment)}: its {count} settings cannot share {trainings} "
                "tuning trainings equally; change their number, or `trainings` under [tune]"
            )
        return dataclasses.replace(row, tuning_seeds=range(FIRST_TUNING_SEED, FIRST_TUNING_SEED + trainings // count))

    def _plan(self, trainings: int) -> None:
        if self._planned + trainings > MOST_TRAININGS:
            raise UsageError(f"it takes the study over the limit of {MOST_TRAININGS:,} trainings")
        self._planned += trainings


def key_of(*values: object) -> str:
    """A short digest of plain values, in which 10 and 10.0 are the same."""

    def plain(value: object) -> object:
        if isinstance(value, Mapping):
            return {name: plain(item) for name, item in value.items()}
        if isinstance(value, list | tuple):
            return [plain(item) for item in value]
        return int(value) if isinstance(value, float) and value.is_integer() else value

    return digest(plain(values))[:12]


def locate_data(env: str, arguments: Mapping[str, Any], source: Path) -> dict[str, Any]:
    """An environment's arguments, with each path of data made to start at the study's file."""
    found = dict(arguments)
    for name, known in registry.env_class(env).Options.locations.items():
        if isinstance(value := found.get(name), str) and value and value not in known:
            found[name] = os.fspath(source.parent / Path(value).expanduser())
    return found


def _folder_name(env: str, player: str, key: str) -> str:
    return folder_name((env.rpartition("-v")[0], player))[:-6] + key


def _label(table: files.Method | files.Agent | files.Environment) -> str:
    if isinstance(table, files.Agent):
        return table.label or table.agent
    return table.label or (table.method if isinstance(table, files.Method) else table.env)


def _over(general: TableT, own: TableT) -> TableT:
    """The study's table with an environment's keys laid over it. Tables of options are merged."""
    changes = {name: getattr(own, name) for name in own.model_fields_set}
    merged = {name: getattr(general, name) | value for name, value in changes.items() if isinstance(value, dict)}
    return general.model_copy(update=changes | merged)


def _points(grid: Mapping[str, Sequence[Any]]) -> Iterator[Setting]:
    return (dict(zip(grid, values, strict=True)) for values in itertools.product(*grid.values()))
