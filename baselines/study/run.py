"""`study`: check a study's file, make the runs that its folder lacks, and write the report."""

import contextlib
import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Executor
from pathlib import Path
from typing import NamedTuple

from agentbench.baselines.study.checks import Checked, check_design
from agentbench.baselines.study.design import Design, Panel, Row, Setting
from agentbench.baselines.study.file import refusal
from agentbench.baselines.study.folder import STUDY_FILE, AgentResult, RunResult, StudyFolder, test_key
from agentbench.baselines.study.report import write_report
from agentbench.baselines.study.results import Study
from agentbench.baselines.study.tuning import choose
from agentbench.baselines.study.work import AgentJob, Job, Outcome
from agentbench.baselines.study.workers import Workers
from agentbench.core import registry
from agentbench.core.errors import UsageError, brief
from agentbench.core.jsonable import to_jsonable
from agentbench.core.progress import progress
from agentbench.data.folders import lock_folder

_log = logging.getLogger("agentbench")


class _Wanted(NamedTuple):
    """A run that the study needs. It is a final one if it is `tested`."""

    panel: Panel
    row: Row
    setting: Setting
    seed: int
    tested: bool


def study(
    file: str | os.PathLike[str],
    *,
    out: str | os.PathLike[str] | None = None,
    workers: int = 1,
    executor: Executor | None = None,
    report_only: bool = False,
    renew: bool = False,
) -> Study:
    """Tune each method of a file on dev, train it on fresh seeds, score those on test, and write tables and plots.

    Args:
        file: The study, in TOML or JSON.
        out: The study's folder, in place of the file's `out`. The runs that it holds already are not made again.
        workers: Processes to train on, each one training at a time. The results do not depend on it.
        executor: Train on this instead: any `concurrent.futures.Executor`, or a Dask client. It is left open.
        report_only: Train nothing, and report what is finished. Another process may be training meanwhile.
        renew: Delete and make again the runs whose defaults, data or code have changed, which are otherwise refused.

    A run that fails is listed in `Study.failures`, and the others go on.
    """
    design = Design(Path(file).expanduser())
    of_file = design.path.parent / Path(design.file.out or Path("runs", design.path.stem)).expanduser()
    folder = StudyFolder(of_file if out is None else Path(out).expanduser())
    failures: list[str] = []
    if report_only:
        if design.mistakes:
            raise refusal(design.path, design.mistakes)
        if not (folder.path / STUDY_FILE).exists():
            raise UsageError(f"{folder.path}: holds no study, so there is nothing to report; run it first")
    else:
        with contextlib.closing(Workers(workers, executor)) as pool:
            checked = check_design(design, folder, renew=renew)
            with lock_folder(folder.path, STUDY_FILE):
                folder.create()
                for name in checked.outdated:
                    folder.remove(name)
                try:
                    failures = _Runner(design, folder, checked, pool).run()
                except KeyboardInterrupt:
                    _log.warning(f"Stopped. The same command resumes {folder.path}, and --report shows what it has.")
                    raise
    results = Study(design, folder, failures)
    write_report(results)
    return results


class _Runner:
    def __init__(self, design: Design, folder: StudyFolder, checked: Checked, workers: Workers) -> None:
        self._design, self._folder, self._checked, self._workers = design, folder, checked, workers
        self._failures: list[str] = []

    def run(self) -> list[str]:
        """Make the tuning runs and then the final ones, and give the failures."""
        self._make("tuning", self._jobs(self._tuning_runs()))
        self._make("final runs", [*self._agent_jobs(), *self._jobs(self._final_runs())])
        return self._failures

    def _tuning_runs(self) -> Iterator[_Wanted]:
        for panel in self._design.panels:
            for row in panel.rows:
                for setting in row.settings:
                    yield from (_Wanted(panel, row, setting, seed, tested=False) for seed in row.tuning_seeds)

    def _final_runs(self) -> Iterator[_Wanted]:
        """Seed by seed, so that a report of an unfinished study has pairs to compare."""
        chosen = [
            (panel, row, setting)
            for panel in self._design.panels
            for row in panel.rows
            if (setting := choose(panel, row, self._folder).setting) is not None
        ]
        return (_Wanted(*each, seed, tested=True) for seed in self._design.file.seeds for each in chosen)

    def _jobs(self, wanted: Iterable[_Wanted]) -> list[Job]:
        """A job for each run that is missing. Rows that ask for the same training share it."""
        file, jobs = self._design.file, dict[Path, Job]()
        for panel, row, setting, seed, tested in wanted:
            recipe = row.recipe(setting, panel.budget if tested else panel.tuning_budget)
            test, tuned = panel.test if tested else None, f" with {to_jsonable(setting)}" if setting else ""
            earlier, place = self._folder.result(recipe, seed), self._folder.training(recipe, seed).absolute()
            if earlier and (test is None or test_key(test) in earlier.tests or not earlier.playable):
                continue
            tests = jobs[place].tests if place in jobs else ()
            jobs[place] = Job(
                title=f"{brief(row.label)}{tuned} on {brief(panel.label)}, seed {seed}",
                recipe=recipe,
                seed=seed,
                tests=(*tests, test) if test and test not in tests else tests,
                earlier=earlier,
                identity=self._checked.identities[recipe.name],
                folder=place,
                source=self._design.source,
                env_module=registry.env_class(recipe.env).__module__,
                keep=file.keep,
                device=file.device,
                threads=file.threads,
            )
        return list(jobs.values())

    def _agent_jobs(self) -> list[AgentJob]:
        """A job for each agent that has not played. Rows that ask for the same test share it."""
        jobs = {
            row.name: AgentJob(
                title=f"{brief(row.label)} on {brief(panel.label)}",
                row=row,
                env=panel.env,
                arguments=self._checked.agent_arguments[row.name],
                identity=self._checked.identities[row.name],
                folder=self._folder.agent_file(row).parent,
                source=self._design.source,
                env_module=registry.env_class(panel.env).__module__,
                threads=self._design.file.threads,
            )
            for panel in self._design.panels
            for row in panel.agents
            if row.name in self._checked.agent_arguments and not self._folder.agent_result(row)
        }
        return list(jobs.values())

    def _make(self, phase: str, jobs: Sequence[Job | AgentJob]) -> None:
        if not jobs:
            return
        _log.info(f"{phase.capitalize()}: {len(jobs):,} to make in {self._folder.path}.")
        with (
            progress(phase, total=len(jobs), unit="run") as bar,
            contextlib.closing(self._workers.outcomes(jobs)) as outcomes,
        ):
            for outcome in outcomes:
                self._store(outcome)
                bar.update()

    def _store(self, outcome: Outcome) -> None:
        job, result = outcome.job, outcome.result
        if isinstance(job, Job) and isinstance(result, RunResult):
            self._folder.add(job.recipe, job.seed, result)
        elif isinstance(job, AgentJob) and isinstance(result, AgentResult):
            self._folder.add_agent(job.row, result)
        if outcome.error:
            self._failures.append(failure := f"{job.title}: {outcome.error}")
            _log.warning(f"A run failed, and the others go on. {failure}")
