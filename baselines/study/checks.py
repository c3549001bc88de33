"""Finding the mistakes of a study before any training, by building each learner, agent and test split."""

import tempfile
from collections import defaultdict
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from agentbench.baselines.study.design import AgentRow, Design, Panel, Recipe, Row
from agentbench.baselines.study.file import Test, refusal
from agentbench.baselines.study.folder import StudyFolder, test_key
from agentbench.baselines.study.work import beside, identity_of, test_arguments
from agentbench.baselines.training.train import Trainer
from agentbench.core import registry
from agentbench.core.chat import CHAT_OPTIONS
from agentbench.core.errors import AgentBenchError, UsageError, brief, suggest
from agentbench.core.splits import canonical_split
from agentbench.data.folders import first_difference
from agentbench.evaluation.plan import make_plan
from agentbench.rollout.tasks import choose_tasks

_NAMED_ROWS = 3


class Checked(NamedTuple):
    """What a check has found out about the recipes and agents, by their names."""

    identities: Mapping[str, Mapping[str, Any]]
    outdated: Collection[str]
    """Those whose stored runs had other defaults, data or code."""
    agent_arguments: Mapping[str, Mapping[str, Any]]
    """The arguments of `evaluate` for each agent that is to play."""


def check_design(design: Design, folder: StudyFolder, *, renew: bool) -> Checked:
    """Raise one error for all mistakes. Outdated runs are a mistake, unless they are to be renewed."""
    checker, mistakes = _Checker(design, folder, renew=renew), list(design.mistakes)
    with beside(design.source):
        for panel in design.panels:
            rows_by_cause = defaultdict[str, dict[str, None]](dict)
            for row in panel.rows:
                for cause in checker.causes(panel, row):
                    rows_by_cause[cause][brief(row.label)] = None
            for agent in panel.agents:
                if agent_cause := checker.agent_cause(panel, agent):
                    rows_by_cause[agent_cause][brief(agent.label)] = None
            for cause, rows in rows_by_cause.items():
                named = ", ".join(list(rows)[:_NAMED_ROWS])
                more = f" and {len(rows) - _NAMED_ROWS} more" if len(rows) > _NAMED_ROWS else ""
                mistakes.append(f"{named}{more} on {brief(panel.label)}: {cause}")
    if mistakes:
        raise refusal(design.path, mistakes)
    return Checked(checker.identities, checker.outdated, checker.agent_arguments)


class _Checker:
    def __init__(self, design: Design, folder: StudyFolder, *, renew: bool) -> None:
        self._design, self._folder, self._renew = design, folder, renew
        self.outdated: set[str] = set()
        self.identities: dict[str, Mapping[str, Any]] = {}
        self.agent_arguments: dict[str, Mapping[str, Any]] = {}
        self._first: dict[str, tuple[str, Mapping[str, str]]] = {}
        """For each panel, its first row and the fingerprints of that row's tasks."""
        self._test_fingerprints: dict[str, str] = {}
        self._test_arguments: dict[str, Mapping[str, Any]] = {}

    def causes(self, panel: Panel, row: Row) -> list[str]:
        """What is wrong with any setting of a row."""
        design, causes = self._design, []
        for number, setting in enumerate(row.settings):
            final, tuning = (row.recipe(setting, budget) for budget in (panel.budget, panel.tuning_budget))
            try:
                trainer = Trainer(**final.arguments(design.source), seed=0, device=design.file.device, folder=None)
                if trainer.distributed.world_size > 1:
                    raise UsageError("a study trains in one process each; start it without a launcher, with --workers")
                self.identities[final.name] = self.identities[tuning.name] = identity_of(trainer)
                self._check_tasks(panel, row, final, trainer)
                self._check_stored(panel, row, final, tuning)
                if not number:
                    self._check_metric(panel, trainer)
                    self._check_test_options(panel, final, trainer)
            except AgentBenchError as error:
                causes.append(str(error))
        return causes

    def agent_cause(self, panel: Panel, row: AgentRow) -> str | None:
        """What is wrong with an agent. It is not looked at while the methods' mistakes leave the test unknown."""
        if panel.label not in self._test_arguments:
            return None
        arguments = {**self._test_arguments[panel.label], "agent_options": row.options}
        try:
            agent = make_plan(panel.env, row.agent, **arguments, panels=None, tasks=None, seed=0).first_agent
        except AgentBenchError as error:
            return None if row.by_default else str(error)
        identity = {**agent.settings, "the test fingerprint": self._test_fingerprints[panel.label]}
        self.identities[row.name] = identity | ({"the code digest": agent.code} if agent.code else {})
        self.agent_arguments[row.name] = arguments
        try:
            if stored := self._folder.agent_result(row):
                self._note_difference(row.name, first_difference(stored.identity, self.identities[row.name]))
        except AgentBenchError as error:
            return str(error)
        return None

    def _check_tasks(self, panel: Panel, row: Row, recipe: Recipe, trainer: Trainer) -> None:
        fingerprints = trainer.requested.fingerprints
        label, first = self._first.setdefault(panel.label, (row.label, fingerprints))
        if fingerprints != first:
            raise UsageError(
                f"its train or dev tasks differ from those of {brief(label)}, as a preset can make them; "
                "fix the arguments under env_options"
            )
        if panel.label not in self._test_fingerprints:
            arguments = test_arguments(recipe, trainer.requested.model_dump(), panel.test, self._design.source)
            env = registry.make(recipe.env, arguments["env_options"])
            choose_tasks(env, None, panel.test.limit)
            if env.fingerprint in fingerprints.values() or _names_a_used_split(recipe, panel.test, trainer):
                raise UsageError("its test tasks are its train or dev tasks; name others under test.env_options")
            self._test_fingerprints[panel.label] = env.fingerprint
            self._test_arguments[panel.label] = arguments

    def _check_stored(self, panel: Panel, row: Row, final: Recipe, tuning: Recipe) -> None:
        """Refuse to mix new runs with those that other defaults, data or code have made."""
        for recipe, seeds in ((final, self._design.file.seeds), (tuning, row.tuning_seeds)):
            for result in filter(None, (self._folder.result(recipe, seed) for seed in seeds)):
                difference, tested = (
                    result.difference(self.identities[recipe.name]),
                    result.tests.get(test_key(panel.test)),
                )
                if not difference and tested and tested.fingerprint != self._test_fingerprints[panel.label]:
                    difference = "other test data"
                self._note_difference(recipe.name, difference)

    def _note_difference(self, name: str, difference: str | None) -> None:
        if difference and not self._renew:
            raise UsageError(f"stored runs had {difference}; restore that, or give --renew to replace them")
        if difference:
            self.outdated.add(name)

    def _check_metric(self, panel: Panel, trainer: Trainer) -> None:
        known = ("score",) if trainer.learner.unit == "instances" else ("score", "success")
        if panel.metric not in known:
            raise UsageError(f"it has no dev metric {brief(panel.metric)}; {suggest(panel.metric, known)}")
        if "success" in known and panel.threshold is not None and not 0 <= panel.threshold <= 1:
            raise UsageError(f"its threshold is a dev success, from 0 to 1, and not {panel.threshold:g}")

    def _check_test_options(self, panel: Panel, recipe: Recipe, trainer: Trainer) -> None:
        """Give the test's options to the untrained policy. A language model's would take too long to make."""
        if not panel.test.options:
            return
        arguments = test_arguments(recipe, trainer.requested.model_dump(), panel.test, self._design.source)
        if trainer.learner.unit == "tokens":
            from agentbench.baselines.agents.hf import HFOptions

            HFOptions.parse("the test's agent", {k: v for k, v in panel.test.options.items() if k not in CHAT_OPTIONS})
            return
        with tempfile.TemporaryDirectory() as policy:
            trainer.learner.export(Path(policy))
            make_plan(recipe.env, policy, **arguments, panels=None, tasks=None, seed=0)


def _names_a_used_split(recipe: Recipe, test: Test, trainer: Trainer) -> bool:
    """Whether a test plays train or dev tasks of the same data. Other arguments hide that from fingerprints."""
    split = canonical_split(str(test.env_options.get("split", "test")))
    dev = canonical_split(str(trainer.requested.settings.get("dev_split", "dev")))
    data = recipe.env_options.get("data", "builtin")
    return test.env_options.get("data", data) == data and (split in (dev, "all") or split.endswith("train"))
