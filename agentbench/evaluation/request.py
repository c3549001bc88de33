"""From the arguments of `evaluate` to a plan."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from agentbench.core import registry
from agentbench.core.errors import UsageError, require_count, suggest
from agentbench.evaluation.job import Part
from agentbench.evaluation.plan import Plan, UnsuitedError
from agentbench.evaluation.schema import SuiteConfig
from agentbench.evaluation.suites import Suite, builtin_suite, check_locations, list_suites, load_suite, make_panel
from agentbench.evaluation.suites.loading import names_a_suite
from agentbench.rollout.resolve import AgentLike
from agentbench.rollout.tasks import EnvLike, choose_tasks, make_env

Subject = EnvLike | Suite | os.PathLike[str]


def resolve(subject: Subject) -> EnvLike | Suite:
    """An environment as it was given, or the suite that a name or a path stands for."""
    if isinstance(subject, Suite):
        load_suite(subject)
    elif isinstance(subject, os.PathLike):
        return load_suite(subject)
    elif isinstance(subject, str) and not registry.lookup(subject):
        if names_a_suite(subject):
            return load_suite(subject)
        names = dict.fromkeys([entry.name for entry in registry.list_envs()] + [suite.name for suite in list_suites()])
        cure = registry.hint_for_own(subject) or suggest(subject.lower(), names)
        raise UsageError(f"no environment {subject!r}, nor such a suite; {cure}")
    return subject


def make_plan(
    subject: EnvLike | Suite,
    agent: AgentLike,
    *,
    env_options: Mapping[str, Any],
    agent_options: Mapping[str, Any],
    panels: Iterable[str] | None,
    tasks: Iterable[str] | None,
    limit: int | None,
    repeats: int | None,
    seed: int,
) -> Plan:
    """Make the environments and the agent, so that every mistake shows before an episode is played."""
    if not isinstance(subject, Suite):
        if panels is not None:
            raise UsageError("only a suite has panels; leave them out, or name a suite")
        game = make_env(subject, env_options)
        part = Part(game.id, game, choose_tasks(game, tasks, limit), 1 if repeats is None else repeats, {}, {})
        return Plan([part], agent, agent_options, seed)
    if tasks is not None:
        raise UsageError(f"{subject.id} fixes its tasks; choose panels, or evaluate an environment by itself")
    parts, config = _parts(subject, env_options, panels, limit, repeats)
    try:
        return Plan(parts, agent, agent_options, seed, config)
    except UnsuitedError as error:
        raise UsageError(f"{error}; {_instead(subject, error.playable)}") from None


def _parts(
    suite: Suite, locations: Mapping[str, Any], names: Iterable[str] | None, limit: int | None, repeats: int | None
) -> tuple[list[Part], SuiteConfig]:
    check_locations(suite, locations)
    if limit is not None:
        require_count("limit", limit)
    if isinstance(names, str) or not (panels := suite.panels if names is None else suite.select(names)):
        raise UsageError("panels must be a list of at least one panel's name")
    parts, changes = [], set()
    for panel in panels:
        game, tasks = make_panel(panel, locations)
        part = Part(
            panel.name, game, tasks[:limit], panel.repeats if repeats is None else repeats, panel.chat, panel.decoding
        )
        changes |= {f"limit={limit}"} if len(part.tasks) < len(tasks) else set()
        changes |= {f"repeats={repeats}"} if part.repeats != panel.repeats else set()
        parts.append(part)
    mean = suite.mean and len(panels) == len(suite.panels)
    return parts, SuiteConfig(id=suite.id, digest=suite.digest, changes=sorted(changes), mean=mean)


def _instead(suite: Suite, playable: Sequence[str]) -> str:
    for part in map(builtin_suite, suite.parts):
        if [panel.name for panel in part.panels] == list(playable):
            return f"run {part.name}, the part of {suite.name} that this agent can play"
    return f"run the panels that this agent can play, with --panel {','.join(playable)}"
