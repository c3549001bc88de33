"""One run of a study, as a worker makes it: train, score on test, and delete what is not to be kept.

An agent that needs no training is only scored.
"""

import contextlib
import inspect
import logging
import shutil
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from agentbench.baselines.policies import POLICY_FILE, RESUME_FILE
from agentbench.baselines.study.design import AgentRow, Recipe, key_of, locate_data
from agentbench.baselines.study.file import Test
from agentbench.baselines.study.folder import AgentResult, RunResult, TestResult, test_key
from agentbench.baselines.training import usage
from agentbench.baselines.training.config_file import PATH_OPTIONS, located
from agentbench.baselines.training.learner import LoopMode, NotFiniteError, TrainingError
from agentbench.baselines.training.schema import DevResult, LoopState, Training
from agentbench.baselines.training.threads import torch_threads
from agentbench.baselines.training.train import Trainer
from agentbench.core import registry
from agentbench.core.digest import digest
from agentbench.core.errors import AgentBenchError, DataError, UsageError, describe
from agentbench.core.imports import import_own, is_import_string, load_object
from agentbench.data.folders import first_difference
from agentbench.data.stored import versions
from agentbench.evaluation.evaluate import evaluate
from agentbench.evaluation.runs.run import Run

_one_at_a_time = threading.Lock()
"""Threads would share torch's generator, the CPU clock and the peak of memory."""
_loaded: dict[str, tuple[object, str]] = {}
"""Each user's method that this process has imported, with the digest that its file had then."""


class Job(NamedTuple):
    """A training to make, unless `earlier` has its results and its policy is kept, and the tests that it lacks."""

    title: str
    recipe: Recipe
    seed: int
    tests: tuple[Test, ...]
    earlier: RunResult | None
    identity: Mapping[str, Any]
    folder: Path
    source: Path
    env_module: str
    """The module that defines the environment. A worker imports it, since a user's is registered that way."""
    keep: str
    device: str
    threads: int


class AgentJob(NamedTuple):
    """An agent to score. The fields that `Job` has too mean the same."""

    title: str
    row: AgentRow
    env: str
    arguments: Mapping[str, Any]
    """Those of `evaluate`."""
    identity: Mapping[str, Any]
    folder: Path
    source: Path
    env_module: str
    threads: int


class Outcome(NamedTuple):
    """What came of a job. A training whose test failed has both a result and an error."""

    job: Job | AgentJob
    result: RunResult | AgentResult | None
    error: str | None


def worker_init() -> Callable[[Job | AgentJob], Outcome]:
    """The function of `Pool.imap`. A worker keeps its imports and its loaded data from one job to the next."""
    return run_job


def run_job(job: Job | AgentJob) -> Outcome:
    """Do a job. Any error becomes a part of the outcome, so that the other jobs go on."""
    result = job.earlier if isinstance(job, Job) else None
    try:
        with _one_at_a_time, beside(job.source), torch_threads(job.threads):
            if not job.env_module.startswith("agentbench."):
                import_own(job.env_module)
            if isinstance(job, AgentJob):
                return Outcome(job, _score_agent(job), None)
            if result is None or not all(_is_policy(job.folder, test.policy) for test in job.tests):
                result = _train(job)
            for test in job.tests if result.playable else ():
                result = result.model_copy(update={"tests": result.tests | {test_key(test): _score(job, test)}})
            if job.keep == "figures" or (job.keep == "policies" and not job.tests):
                shutil.rmtree(job.folder)
    except (AgentBenchError, OSError) as error:
        return Outcome(job, result, str(error))
    except (Exception, SystemExit) as error:
        place = traceback.extract_tb(error.__traceback__)[-1]
        return Outcome(job, result, f"{describe(error)} (in {place.filename}, line {place.lineno})")
    return Outcome(job, result, None)


@contextlib.contextmanager
def beside(source: Path) -> Iterator[None]:
    """Find users' modules in the folder of a study's file, and leave out the notices that every run would repeat."""
    if str(source.parent) not in sys.path:
        sys.path.append(str(source.parent))
    log = logging.getLogger("agentbench")
    level = log.level
    log.setLevel(max(log.getEffectiveLevel(), logging.WARNING))
    try:
        yield
    finally:
        log.setLevel(level)


def identity_of(trainer: Trainer) -> dict[str, Any]:
    """What a recipe stands for today: the resolved settings, the data, and the code of a user's method."""
    file = trainer.requested
    # A recipe names its model, and `weights` tells whether that has changed. Its path may differ between machines.
    identity = {name: value for name, value in file.identity().items() if name != "model"}
    identity |= {f"the {split} fingerprint": fingerprint for split, fingerprint in file.fingerprints.items()}
    if is_import_string(file.method):
        with contextlib.suppress(OSError, TypeError):
            identity["the code digest"] = _code_digest(file.method)
    return identity


def _code_digest(name: str) -> str:
    """The digest of the file of a user's method. After an edit, Python would go on running what it has imported."""
    method = load_object(name)
    path = Path(inspect.getfile(inspect.getmodule(method) or sys.modules[name.partition(":")[0]]))
    now = digest(path.read_bytes())[:12]
    earlier, then = _loaded.get(name, (None, now))
    if earlier is method and then != now:
        raise UsageError(f"{path} has changed since it was imported; reload it, or start again in a new process")
    _loaded[name] = method, now
    return now


def test_arguments(recipe: Recipe, stored: Mapping[str, Any], test: Test, source: Path) -> dict[str, Any]:
    """The arguments of `evaluate` for a policy whose `train.json` has the content `stored`."""
    of_preset = {name.removeprefix("env."): v for name, v in stored["settings"].items() if name.startswith("env.")}
    trained = {**of_preset, **stored["env_options"], **locate_data(recipe.env, recipe.env_options, source)}
    # TextCraft's `agentgym_train` holds goals of `test`, and has a test split of its own.
    split = "agentgym_heldout" if trained.get("split") == "agentgym_train" else "test"
    return {
        "env_options": {**trained, "split": split, **locate_data(recipe.env, test.env_options, source)},
        "agent_options": located(test.options, source, PATH_OPTIONS),
        "limit": test.limit,
        "repeats": test.repeats,
    }


def _policy(folder: Path, which: str) -> Path:
    return folder if which == "best" else folder / "last"


def _is_policy(folder: Path, which: str) -> bool:
    return (_policy(folder, which) / POLICY_FILE).exists()


def _train(job: Job) -> RunResult:
    """Train in a folder of its own name, which becomes `job.folder` once it is whole.

    That name holds the identity, so that no checkpoint of other defaults, data or code is resumed.
    """
    from agentbench.baselines.training.checkpoint import read_loop_state

    tested = {test.policy for test in job.tests}
    mode = LoopMode(keep="all" if job.keep == "everything" else "best" if "best" in tested else "last", in_study=True)
    unfinished = job.folder.with_suffix(f".unfinished-{mode.keep}-{key_of(job.identity)}")
    usage.reset_peak_memory()
    started = time.monotonic()
    trainer = Trainer(**job.recipe.arguments(job.source), seed=job.seed, device=job.device, folder=unfinished)
    identity = identity_of(trainer)
    if difference := first_difference(identity, {**job.identity, "seed": job.seed}):
        raise DataError(f"its worker has {difference}; give it the same data and code")
    try:
        training, breakdown = trainer.run(unfinished, started, mode)
        state, playable = read_loop_state(unfinished), True
    except TrainingError as error:
        if not isinstance(error.__cause__, NotFiniteError | FloatingPointError):
            raise
        # Even the dev score failed. That would happen again, so it is a result.
        training, breakdown, playable = Training.open(unfinished), str(error.__cause__), False
        state = LoopState.model_validate(next(reversed(training.rows()), {}))
    totals = ("phase", "update", "spent", "seconds")
    dev = [
        DevResult(update=row["update"], spent=row["spent"], metrics={k: v for k, v in row.items() if k not in totals})
        for row in training.rows("dev")
    ]
    shutil.rmtree(job.folder, ignore_errors=True)
    unfinished.rename(job.folder)
    for outdated in job.folder.parent.glob(f"{job.folder.name}.unfinished-*"):
        shutil.rmtree(outdated)
    if job.keep != "everything":
        _prune(job.folder, keep_last="last" in tested)
    file = training.summary
    return RunResult(
        identity=identity,
        budget=file.budget.model_dump(),
        versions=file.versions,
        hardware=file.hardware.model_dump(),
        higher_is_better=file.higher_is_better,
        updates=state.update,
        spent=state.spent,
        seconds=state.seconds,
        cpu_seconds=state.cpu_seconds,
        peak_memory=state.peak_memory,
        breakdown=breakdown,
        playable=playable,
        dev=dev,
        tests=job.earlier.tests if job.earlier and job.earlier.dev == dev else {},
    )


def _prune(folder: Path, *, keep_last: bool) -> None:
    for name in ("start", *(() if keep_last else ("last",))):
        shutil.rmtree(folder / name, ignore_errors=True)
    (folder / RESUME_FILE).unlink(missing_ok=True)


def _score(job: Job, test: Test) -> TestResult:
    arguments = test_arguments(job.recipe, Training.open(job.folder).to_dict(), test, job.source)
    run = evaluate(job.recipe.env, str(_policy(job.folder, test.policy)), seed=job.seed, **arguments)
    return _test_result(test.policy, job.recipe.env, run)


def _score_agent(job: AgentJob) -> AgentResult:
    run = evaluate(job.env, job.row.agent, **job.arguments)
    test = _test_result(job.row.agent, job.env, run)
    if test.fingerprint != job.identity["the test fingerprint"]:
        raise DataError("its worker has other test data; give it the same")
    higher_is_better = registry.env_class(job.env).higher_is_better
    return AgentResult(identity=dict(job.identity), versions=versions(), higher_is_better=higher_is_better, test=test)


def _test_result(policy: str, env: str, run: Run) -> TestResult:
    summary = run.summary
    if summary.score is None or summary.success is None:
        raise AgentBenchError(f"{summary.errors:,} test episodes failed: {next(iter(summary.common_errors), '')}")
    return TestResult(
        policy=policy,
        fingerprint=run.fingerprints[env],
        tasks=summary.tasks,
        score=summary.score.mean,
        success=summary.success.mean,
        by_attempt=summary.by_attempt,
    )
