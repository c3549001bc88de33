"""Stepping trials in worker processes, behind the methods of a batch.

A step is a pure function of its snapshot and action. So it does not matter to the results which worker has a trial, and
trials are dealt out by the measured cost of their families.
"""

import contextlib
import itertools
import pickle
import signal
import time
import traceback
import weakref
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import cloudpickle
import numpy as np

from agentbench.core.errors import AgentBenchError, UsageError, describe, require_count
from agentbench.envs.meta.env import MetaPointMaze
from agentbench.envs.meta.trials import Array, Observation, TrialEnv
from agentbench.envs.meta.vector import Batch, SnapshotBatch, make_batch

if TYPE_CHECKING:
    from multiprocessing.connection import Connection
    from multiprocessing.process import BaseProcess

_IMBALANCE_ALLOWED = 1.03
"""A deal that keeps families together is preferred while its slowest worker is within this factor of the other's."""


class WorkerDiedError(AgentBenchError, RuntimeError):
    """A worker process ended in the middle of its work."""


class _Worker(NamedTuple):
    process: "BaseProcess"
    pipe: "Connection"


class TrialPool:
    """Processes that step trials. Each starts when it is first needed, and ends with `close` or with this process."""

    def __init__(self, workers: int = 1) -> None:
        require_count("workers", workers)
        self.size = workers
        self._workers: dict[int, _Worker] = {}
        self._cpu_seconds: dict[int, float] = {}
        self._step_costs: dict[str, float] = {}
        """The CPU seconds that a step of each family took in the latest batch that held it."""
        self._batches: weakref.WeakValueDictionary[int, PooledBatch] = weakref.WeakValueDictionary()
        self._numbers = itertools.count()

    @property
    def cpu_seconds(self) -> float:
        """The CPU time of the living workers. The system counts those that have ended as this process's children."""
        return sum(self._cpu_seconds.values())

    @property
    def pids(self) -> list[int]:
        """The process ids of the living workers."""
        return [worker.process.pid for worker in self._workers.values() if worker.process.pid]

    def batch(self, env: TrialEnv[Any], tasks: Array) -> Batch:
        """A trial of each of these task numbers. The maze moves all balls in one call, so it stays in this process."""
        if self.size == 1 or isinstance(env, MetaPointMaze):
            return make_batch(env, tasks)
        try:
            pickled = cloudpickle.dumps(env)
        except Exception as error:
            raise UsageError(f"{env.id} cannot be sent to workers ({describe(error, 200)}); use one worker") from error
        families = np.array(env.task_types)[tasks]
        usual = np.mean([*self._step_costs.values()] or [1.0])
        owners = deal(families, np.array([self._step_costs.get(family, usual) for family in families]), self.size)
        number = next(self._numbers)
        self._batches[number] = batch = PooledBatch(self, number, owners)
        batch.begin(pickled, tasks, in_use=set(self._batches))
        return batch

    def close(self) -> None:
        """End the processes. They hold nothing that must be saved, so they are not waited for."""
        workers, self._workers, self._cpu_seconds = self._workers.values(), {}, {}
        for process, _ in workers:
            process.terminate()
        for process, pipe in workers:
            pipe.close()
            process.join()

    def call(self, method: str, arguments: Mapping[int, tuple[Any, ...]]) -> dict[int, Any]:
        """Call a method of `_Trials` on these workers at once, each with its own arguments, and give their results."""
        try:
            for index in arguments.keys() - self._workers.keys():
                self._workers[index] = _start_worker()
            for index, own in arguments.items():
                with self._pipe_to(index) as pipe:
                    pipe.send((method, own))
            results = {}
            for index in arguments:
                with self._pipe_to(index) as pipe:
                    reply = pipe.recv_bytes()
                results[index], error, self._cpu_seconds[index] = pickle.loads(reply)
                if error is not None:
                    raise error
            return results
        except BaseException:
            self.close()  # Replies may be under way, which the next call would take for its own.
            raise

    def note_costs(self, steps: Mapping[str, int], seconds: Mapping[str, float]) -> None:
        """Take a batch's steps and CPU time by family as the costs for later deals."""
        self._step_costs |= {family: seconds[family] / count for family, count in steps.items() if seconds[family]}

    @contextlib.contextmanager
    def _pipe_to(self, index: int) -> Iterator["Connection"]:
        process, pipe = self._workers[index]
        try:
            yield pipe
        except (EOFError, OSError) as error:
            process.join(1)
            code = process.exitcode
            how = f"signal {-code}" if code and code < 0 else f"exit code {code}"
            hint = "run the same command again, with fewer workers if memory ran out"
            raise WorkerDiedError(f"a worker process died ({how}); {hint}") from error


def deal(families: Array, costs: Array, workers: int) -> Array:
    """The worker of each trial, so that the workers' sums of costs are about equal.

    A worker builds a simulator for each family that it meets. So the trials are sorted by family and cut into runs,
    unless it is clearly more even to give each trial, from the dearest down, to the worker that has least.
    """
    order = np.argsort(families, kind="stable")
    middles = np.cumsum(costs[order]) - costs[order] / 2
    runs, greedy, loads = np.empty(len(costs), np.int64), np.empty(len(costs), np.int64), np.zeros(workers)
    runs[order] = middles * workers // costs.sum()
    for trial in order[np.argsort(-costs[order], kind="stable")]:
        greedy[trial] = loads.argmin()
        loads[greedy[trial]] += costs[trial]
    return runs if np.bincount(runs, costs).max() <= _IMBALANCE_ALLOWED * loads.max() else greedy


class PooledBatch:
    """A `Batch` whose trials lie with a pool's workers. A step's reply brings the observations that follow it."""

    def __init__(self, pool: TrialPool, number: int, owners: Array) -> None:
        self._pool, self._number, self._owners = pool, number, owners
        self._rows = {index: np.flatnonzero(owners == index) for index in np.unique(owners).tolist()}
        self._places = np.empty(len(owners), np.int64)
        """Each row's number in its worker's own batch."""
        for rows in self._rows.values():
            self._places[rows] = np.arange(len(rows))
        self._observations: Observation = {}

    def begin(self, env: bytes, tasks: Array, in_use: set[int]) -> None:
        """Start the trials, and have the workers forget all batches but those `in_use`."""
        shares = {index: (self._number, env, tasks[rows], in_use) for index, rows in self._rows.items()}
        for index, observation in self._pool.call("begin", shares).items():
            self._store(self._rows[index], observation)

    @property
    def successes(self) -> Array:
        """bool [trial, attempt]. It can be read once all trials are over."""
        replies = self._pool.call("results", dict.fromkeys(self._rows, (self._number,)))
        successes, steps, seconds = zip(*replies.values(), strict=True)
        self._pool.note_costs(sum(steps, Counter()), sum(map(Counter, seconds), Counter()))
        return _in_order(np.concatenate(successes), np.concatenate(list(self._rows.values())))

    def step(self, rows: Array, forces: Array) -> None:
        """Apply actions in rows whose trials are not over."""
        parts = self._parts(rows)
        shares = {index: (self._number, self._places[rows[part]], forces[part]) for index, part in parts.items()}
        for index, observation in self._pool.call("step", shares).items():
            self._store(rows[parts[index]], observation)

    def observe(self, rows: Array) -> Observation:
        """The observations of these rows, stacked into new arrays."""
        return {name: values[rows] for name, values in self._observations.items()}

    def oracle_actions(self, rows: Array) -> Array:
        """The oracle's action [rows, action_size] in the present state of each of these rows."""
        parts = self._parts(rows)
        shares = {index: (self._number, self._places[rows[part]]) for index, part in parts.items()}
        actions = self._pool.call("oracle_actions", shares)
        return _in_order(np.concatenate(list(actions.values())), np.concatenate(list(parts.values())))

    def _parts(self, rows: Array) -> dict[int, Array]:
        """For each worker that has any of these rows, where in `rows` they stand. No rows go to one worker as none."""
        owners = self._owners[rows]
        asked = sorted(set(owners.tolist())) or [min(self._rows)]
        return {index: np.flatnonzero(owners == index) for index in asked}

    def _store(self, rows: Array, observation: Observation) -> None:
        for name, values in observation.items():
            if name not in self._observations:
                self._observations[name] = np.empty((len(self._owners), *values.shape[1:]), values.dtype)
            self._observations[name][rows] = values


def _in_order(values: Array, positions: Array) -> Array:
    return values[np.argsort(positions)]


def _start_worker() -> _Worker:
    """Start a process by loky's method, which neither forks this one nor runs the user's script again."""
    from loky.backend import get_context

    context = get_context("loky")
    ours, theirs = context.Pipe()
    process = context.Process(target=_serve, args=(theirs,), daemon=True, env={"OMP_NUM_THREADS": "1"})
    process.start()
    theirs.close()
    return _Worker(process, ours)


# What follows runs on the workers.


class _Share(NamedTuple):
    """A worker's part of a batch, with the steps and CPU seconds that each family has had."""

    batch: SnapshotBatch
    families: Array
    steps: Counter[str]
    seconds: dict[str, float]


class _Trials:
    """What a worker holds: the environments that it was sent, and its share of each batch in use."""

    def __init__(self) -> None:
        self._envs: dict[bytes, TrialEnv[Any]] = {}
        self._shares: dict[int, _Share] = {}

    def begin(self, number: int, env: bytes, tasks: Array, in_use: set[int]) -> Observation:
        if env not in self._envs:
            self._envs[env] = pickle.loads(env)
        self._shares = {each: share for each, share in self._shares.items() if each in in_use}
        batch, families = SnapshotBatch(self._envs[env], tasks), np.array(self._envs[env].task_types)[tasks]
        self._shares[number] = _Share(batch, families, Counter(), dict.fromkeys(families.tolist(), 0.0))
        return batch.observe(np.arange(len(tasks)))

    def step(self, number: int, rows: Array, forces: Array) -> Observation:
        share = self._shares[number]
        families = share.families[rows]
        for family in set(families.tolist()):
            own, began = families == family, time.thread_time()
            share.batch.step(rows[own], forces[own])
            share.seconds[family] += time.thread_time() - began
            share.steps[family] += int(own.sum())
        return share.batch.observe(rows) if len(rows) else {}

    def oracle_actions(self, number: int, rows: Array) -> Array:
        return self._shares[number].batch.oracle_actions(rows)

    def results(self, number: int) -> tuple[Array, Counter[str], dict[str, float]]:
        share = self._shares[number]
        return share.batch.successes, share.steps, share.seconds


def _serve(pipe: "Connection") -> None:
    """Answer each call with (result, error, CPU seconds so far), until the pipe closes, as after `kill -9`."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the whole process group, and the pool handles it.
    trials = _Trials()
    with contextlib.suppress(EOFError, OSError):
        while True:
            method, arguments = pipe.recv()
            try:
                reply = pickle.dumps((getattr(trials, method)(*arguments), None, time.process_time()))
            except Exception as error:
                reply = cloudpickle.dumps((None, _portable(error), time.process_time()))
            pipe.send_bytes(reply)


def _portable(error: Exception) -> Exception:
    """An error that survives pickling, with the worker's traceback as a note."""
    trace = "".join(traceback.format_exception(error))
    try:
        error = pickle.loads(cloudpickle.dumps(error))
    except Exception:
        error = AgentBenchError(f"a worker failed with {describe(error)}")
    error.add_note(f"In a worker process:\n{trace}")
    return error
