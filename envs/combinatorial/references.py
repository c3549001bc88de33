"""The best known values and the published means that belong to an environment's tasks."""

from collections.abc import Collection

from agentbench.core.env import BestKnown, PublishedMean
from agentbench.envs.combinatorial.generate import SCALES
from agentbench.envs.combinatorial.solvers import best_known
from agentbench.envs.combinatorial.tasks import Builtin, Files, Tasks


def best(tasks: Tasks, task: int) -> BestKnown | None:
    """What a file states, or else a knapsack's optimum. Routing optima take too long to prove for every result."""
    known = best_known.stated(tasks.records[task]) if isinstance(tasks, Files) else None
    if known is None and "weight" in (shown := tasks.shown(task)):
        known = best_known.knapsack_optimum(shown["value"], shown["weight"], shown["capacity"].item())
    return known


def published(tasks: Tasks, played: Collection[str]) -> list[PublishedMean]:
    """The published means, if `played` is the whole built-in test split at the standard scale."""
    if not isinstance(tasks, Builtin) or SCALES[tasks.source.problem].get(tasks.size) != tasks.source.scale:
        return []
    test = tasks.ids.splits.get("test", ())
    if len(played) != len(test) or not all(tasks.ids[number] in played for number in test):
        return []
    return list(best_known.published_means(tasks.source.problem, tasks.size, tasks.source.prizes))
