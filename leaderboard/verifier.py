"""`verify`: recompute every score of a submission by replay."""

import contextlib
import itertools
import os
import warnings
from collections import Counter
from collections.abc import Iterator, Mapping
from concurrent.futures import Executor
from pathlib import Path

from agentbench.core.errors import UsageError, brief
from agentbench.core.progress import progress
from agentbench.evaluation.parallel.pool import Pool, open_pool
from agentbench.evaluation.suites import Panel, Suite, builtin_suite, list_suites, load_suite
from agentbench.evaluation.suites.suite import unknown_location
from agentbench.leaderboard import limits
from agentbench.leaderboard.chunks import OutOfTimeError
from agentbench.leaderboard.grounds import Ground, make_ground
from agentbench.leaderboard.means import mean_score
from agentbench.leaderboard.panels import check_episodes, omissions, panel_result
from agentbench.leaderboard.privacy import leak_in_facts
from agentbench.leaderboard.reader import RejectedError, read_submission
from agentbench.leaderboard.replays import replay_panels
from agentbench.leaderboard.submission import Submission
from agentbench.leaderboard.verdicts import PanelResult, Verdict

MAX_REASONS = 20

PathLike = str | os.PathLike[str]
SuiteLike = Suite | PathLike
Data = PathLike | Mapping[str, PathLike]


def verify(
    file: PathLike,
    *,
    suite: SuiteLike | None = None,
    data: Data | None = None,
    max_seconds: float = limits.MAX_SECONDS,
    workers: int = 1,
    executor: Executor | None = None,
) -> Verdict:
    """Check a submission. A fault in the file gives a rejected verdict; only one of the caller's raises an error.

    Replay proves that these actions earn these scores on the suite's tasks. It cannot show who or what chose them.

    Args:
        file: The submission.
        suite: A suite of your own, or its file. Built-in suites are always known.
        data: Where your copy of the suite's data is: one path, or paths by `data`, `corpus` or `PANEL.data`.
        max_seconds: The CPU time, of all workers together, after which a replay is given up and the file rejected.
        workers: Processes to replay on. The verdict does not depend on it.
        executor: Replay on this instead, as for `evaluate`.
    """
    with open_pool(workers, executor) as pool:
        return Verifier(suite=suite, data=data, max_seconds=max_seconds, pool=pool).verify(file)


class Verifier:
    """Verifies many files, and makes each panel's environment once. It takes the options of `verify`."""

    def __init__(
        self,
        *,
        suite: SuiteLike | None = None,
        data: Data | None = None,
        max_seconds: float = limits.MAX_SECONDS,
        pool: Pool | None = None,
    ) -> None:
        if not max_seconds > 0:
            raise UsageError(f"max_seconds must be above 0, not {brief(max_seconds)}")
        self._own = None if suite is None else load_suite(suite)
        self._locations = as_locations(data)
        suites = (*list_suites(), *([self._own] if self._own else []))
        for key in self._locations:
            if all(unknown_location({key: None}, {p.name: p.locations for p in each.panels}) for each in suites):
                raise UsageError(f"no suite has a place for data called {brief(key)}; give data, corpus or PANEL.data")
        self._max_seconds, self._pool = max_seconds, pool
        self._grounds: dict[str, Ground] = {}

    def verify(self, file: PathLike) -> Verdict:
        """The verdict on a file."""
        path = Path(file).expanduser()
        try:
            submission = read_submission(path)
        except RejectedError as error:
            return Verdict(path=path, status="rejected", reasons=(str(error),))
        if leak := leak_in_facts(submission.facts):
            # No reason to reject: a wider net must not turn away an entry that once passed.
            warnings.warn(f"{path}: {leak}, which a board would publish", stacklevel=2)
        return self.check(submission, path)

    def check(self, submission: Submission, path: Path) -> Verdict:
        """The verdict on a submission that has been read."""
        try:
            suite = self._suite(submission)
        except RejectedError as error:
            return Verdict(path=path, status="rejected", reasons=(str(error),), facts=submission.facts)
        results: dict[str, PanelResult] = {}
        reasons = (
            _first(_wrong_panels(submission, suite))
            or _first(self._omissions(submission, suite))
            or _first(self._falsehoods(submission, suite, results))
        )
        if reasons:
            return Verdict(path=path, status="rejected", reasons=reasons, facts=submission.facts, suite=suite)
        reasons = tuple(
            f"panel {name}: its episodes are exact on one machine at best, so its scores are taken as reported"
            for name, result in results.items()
            if not result.verified
        )
        return Verdict(
            path=path,
            status="self-reported" if reasons else "verified",
            reasons=reasons,
            facts=submission.facts,
            suite=suite,
            panels=results,
        )

    def _suite(self, submission: Submission) -> Suite:
        if self._own is not None and self._own.id == submission.suite:
            suite = self._own
        else:
            try:
                suite = builtin_suite(submission.suite)
            except UsageError:
                cure = f"the one given is {self._own.id}" if self._own else "give its file with --suite"
                raise RejectedError(f"its suite {brief(submission.suite)} is not built in; {cure}") from None
        if suite.digest != submission.suite_digest:
            raise RejectedError(f"it was played on another suite that is also called {suite.id}")
        return suite

    def _ground(self, panel: Panel) -> Ground:
        key = repr(panel)
        if key not in self._grounds:
            self._grounds[key] = make_ground(panel, self._locations)
        return self._grounds[key]

    def _omissions(self, submission: Submission, suite: Suite) -> Iterator[str]:
        for packed in submission.panels:
            panel = suite.panel(packed.name)
            yield from omissions(packed, panel, self._ground(panel))

    def _falsehoods(self, submission: Submission, suite: Suite, results: dict[str, PanelResult]) -> Iterator[str]:
        """Why the scores are not true. Each panel whose episodes hold is added to `results`."""
        by_name = {packed.name: packed for packed in submission.panels}
        total = sum(len(run.episodes) for packed in submission.panels for run in packed.runs)
        panels = [(by_name[panel.name], panel, self._ground(panel)) for panel in suite.panels]
        replays = replay_panels(panels, seconds=self._max_seconds, pool=self._pool, locations=self._locations)
        with progress("Verifying", total=total, unit="episode") as bar, contextlib.closing(replays):
            for packed, panel, ground in panels:
                records = []
                try:
                    for found in check_episodes(packed, panel, replays, done=bar.update):
                        if isinstance(found, str):
                            yield found
                        else:
                            records.append(found)
                except OutOfTimeError:
                    limit = f"{self._max_seconds:g} seconds of CPU time"
                    yield f"panel {panel.name}: the replay is over the limit of {limit}; --max-seconds sets another"
                    return
                if len(records) == sum(len(run.episodes) for run in packed.runs):
                    results[panel.name] = panel_result(packed, panel, ground, records)
                    if (mean := mean_score(records)) != packed.score:
                        yield f"panel {panel.name}: its episodes have the mean score {mean}, not {packed.score}"


def as_locations(data: Data | None) -> dict[str, PathLike]:
    """The paths of `data` by the location that each sets."""
    return {} if data is None else dict(data) if isinstance(data, Mapping) else {"data": data}


def _wrong_panels(submission: Submission, suite: Suite) -> Iterator[str]:
    counts, wanted = Counter(packed.name for packed in submission.panels), [panel.name for panel in suite.panels]
    for name, count in counts.items():
        if name not in wanted:
            yield f"panel {brief(name)}: is not in the suite {suite.id}"
        elif count > 1:
            yield f"panel {name}: is there {count} times"
    yield from (f"panel {name}: is missing" for name in wanted if name not in counts)


def _first(reasons: Iterator[str]) -> tuple[str, ...]:
    """The first few reasons. The work that would find more is not done."""
    found = tuple(itertools.islice(reasons, MAX_REASONS + 1))
    return found if len(found) <= MAX_REASONS else (*found[:MAX_REASONS], "and more, which were not looked for")
