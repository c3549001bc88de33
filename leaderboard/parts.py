"""Which runs make up an entry: parts of a suite side by side, and seeds of a method one upon another."""

import functools
import itertools
import re
import warnings
from collections.abc import Sequence

from agentbench.core.digest import digest
from agentbench.core.errors import UsageError
from agentbench.evaluation.compare import Results, read_results, reject_duplicate_seeds
from agentbench.evaluation.runs.run import Run
from agentbench.evaluation.schema import SuiteConfig
from agentbench.evaluation.suites import Suite, list_suites, load_suite
from agentbench.leaderboard.verifier import SuiteLike

_SCRIPTED = ("random", "heuristic", "oracle")


def choose_suite(runs: Sequence[Run], suite: SuiteLike | None) -> Suite:
    """The given suite, or else the built-in one that all runs name."""
    if not runs:
        raise UsageError("there is no run to submit; give at least one")
    if suite is not None:
        return load_suite(suite)
    if len(ids := sorted({_suite_config(run).id for run in runs})) > 1:
        raise UsageError(f"the runs are on the suites {' and '.join(ids)}; name the one to enter with --suite")
    return _played(runs[0], None)


def runs_by_panel(runs: Sequence[Run], suite: Suite) -> dict[str, list[Run]]:
    """The runs on each of a suite's panels. A run on another suite gives the panels that both have.

    All panels list their runs in one order, since a seed's luck holds on all of them and intervals must see that.
    """
    parts: dict[str, list[Run]] = {panel.name: [] for panel in suite.panels}
    for run in sorted(runs, key=_order) if len(runs) > 1 else runs:
        played = _played(run, suite)
        if changes := _suite_config(run).changes:
            raise UsageError(f"{_name(run)}: departs from its suite by {', '.join(changes)}; run it without")
        shared = [each.name for each in played.panels if each in suite.panels and each.name in run.fingerprints]
        if not shared:
            raise UsageError(f"{_name(run)}: is on {played.id}, and holds no panel of {suite.id}")
        for name in shared:
            if not (name in run.summaries and run.summaries[name].complete):
                raise UsageError(f"{_name(run)}: has episodes of {name} without a score; resume its evaluation first")
            parts[name].append(run)
    if missing := [name for name, seeds in parts.items() if not seeds]:
        whole = [
            each.id for each in list_suites() if each.id in suite.parts and all(parts[p.name] for p in each.panels)
        ]
        other = f", or enter a part with --suite {whole[0]}" if whole else ""
        raise UsageError(f"{suite.id} also needs {', '.join(missing)}; add runs on them{other}")
    results = functools.cache(read_results)
    for name, seeds in parts.items():
        for first, second in itertools.combinations(seeds, 2):
            if clash := _clash(name, first, second):
                raise UsageError(f"{_name(first)} and {_name(second)} are not two seeds on {name}: {clash}")
        if len(seeds) > 1:
            _check_seeds(name, [results(run)[name] for run in seeds])
    if len({len(seeds) for seeds in parts.values()}) > 1:
        counts = ", ".join(f"{name} {len(seeds)}" for name, seeds in parts.items())
        warnings.warn(f"runs on one panel are averaged as seeds, and their numbers differ: {counts}", stacklevel=3)
    return parts


def _clash(name: str, first: Run, second: Run) -> str | None:
    one, other = first.configuration, second.configuration
    if first.fingerprints[name] != second.fingerprints[name]:
        return "they were played on different data"
    if one.agent.name != other.agent.name and {one.agent.name, other.agent.name}.intersection(_SCRIPTED):
        return "their agents differ; submit each by itself"
    return None


def _check_seeds(name: str, seeds: list[Results]) -> None:
    reject_duplicate_seeds(seeds)
    if any(one.played_as(other) for one, other in itertools.combinations(seeds, 2)):
        warnings.warn(f"some runs played the same episodes on {name}, yet each counts as a seed", stacklevel=4)
    if len(agents := {re.sub(r"\d+", "", each.run.configuration.agent.name) for each in seeds}) > 1:
        warnings.warn(f"{len(agents)} different agents are averaged on {name} as seeds of one method", stacklevel=4)


def _order(run: Run) -> tuple[int, str, str]:
    config = run.configuration
    return config.seed, config.agent.name, digest([record.digest for record in run.episodes()])


def _played(run: Run, given: Suite | None) -> Suite:
    config = _suite_config(run)
    known = [suite for suite in (given, *list_suites()) if suite is not None and suite.id == config.id]
    if not known:
        raise UsageError(f"{_name(run)}: is on {config.id}, which is not built in; give its file with --suite")
    if known[0].digest != config.digest:
        raise UsageError(f"{_name(run)}: is on another suite called {config.id}; give that one's file with --suite")
    return known[0]


def _suite_config(run: Run) -> SuiteConfig:
    if run.configuration.suite is None:
        raise UsageError(f"{_name(run)}: is not a run on a suite; make one with, say, `agentbench eval core`")
    return run.configuration.suite


def _name(run: Run) -> str:
    return str(run.path or f"the run of {run.configuration.agent.name}")
