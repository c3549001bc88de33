"""From episodes to a summary, in memory that grows with the tasks alone."""

from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from itertools import zip_longest

from agentbench.evaluation import statistics
from agentbench.evaluation.stored import Estimate, Record, Scores, Summary, Tokens

_COMMON_ERRORS = 3


@dataclass(slots=True)
class _Task:
    kind: str
    episodes: int = 0
    wins: int = 0
    total: float = 0.0


class Tally:
    """Adds up one environment's records."""

    def __init__(self, *, tasks: int, repeats: int) -> None:
        self._planned, self._repeats = tasks * repeats, repeats
        self._tasks: dict[str, _Task] = {}
        self._counts: Counter[str] = Counter()
        self._errors: Counter[str] = Counter()
        self._attempts: list[int] = []
        self._graded = False

    def add(self, record: Record) -> None:
        """Count one episode."""
        counts = self._counts
        counts["turns"] += len(record.valid)
        counts["invalid"] += record.valid.count(False)
        counts["prompt"] += record.tokens.prompt
        counts["completion"] += record.tokens.completion
        counts["overflows"] += record.overflows
        counts["cutoffs"] += record.cutoffs
        if record.score is None:
            self._errors[str(record.error)] += 1
            return
        task = self._tasks.setdefault(record.task, _Task(record.task_type))
        task.episodes += 1
        task.wins += bool(record.success)
        task.total += record.score
        self._attempts = [sum(pair) for pair in zip_longest(self._attempts, record.successes, fillvalue=0)]
        self._graded |= record.score not in (0, 1)

    def summary(self) -> Summary:
        """The results so far."""
        by_type = defaultdict(list)
        for task in self._tasks.values():
            by_type[task.kind].append(task)
        overall, counts = self._scores(self._tasks.values()), self._counts
        sizes = sorted({*(1 << power for power in range(self._repeats.bit_length())), self._repeats})
        return Summary(
            **dict(overall),
            pass_at={k: estimate for k in sizes if (estimate := self._pass_at(k))},
            by_type={kind: self._scores(by_type[kind]) for kind in sorted(by_type)},
            turns=counts["turns"],
            invalid_turns=counts["invalid"],
            tokens=Tokens(prompt=counts["prompt"], completion=counts["completion"]),
            overflows=counts["overflows"],
            cutoffs=counts["cutoffs"],
            errors=self._errors.total(),
            unplayed=self._planned - overall.episodes - self._errors.total(),
            common_errors=dict(self._errors.most_common(_COMMON_ERRORS)),
            by_attempt=[wins / overall.episodes for wins in self._attempts],
        )

    def means(self) -> dict[str, float]:
        """The mean score of each task that has one."""
        return {name: task.total / task.episodes for name, task in self._tasks.items()}

    def _scores(self, tasks: Collection[_Task]) -> Scores:
        if not tasks:
            return Scores(tasks=0, episodes=0, score=None, success=None)
        episodes = sum(task.episodes for task in tasks)
        means = [task.total / task.episodes for task in tasks]
        return Scores(
            tasks=len(tasks),
            episodes=episodes,
            score=statistics.average(means) if self._graded else statistics.rate(means, episodes),
            success=statistics.rate([task.wins / task.episodes for task in tasks], episodes),
        )

    def _pass_at(self, k: int) -> Estimate | None:
        tasks = [task for task in self._tasks.values() if task.episodes >= k]
        chances = [statistics.pass_at(k, task.episodes, task.wins) for task in tasks]
        return statistics.rate(chances, sum(task.episodes // k for task in tasks)) if tasks else None
