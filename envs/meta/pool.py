"""Trials in worker processes: stepped together behind the methods of a batch, or played there from start to end.

A step is a pure function of its snapshot and action. So it does not matter to the results which worker has a trial, and
trials are dealt out by the measured cost of their families.
"""

import contextlib
import functools
import itertools
import pickle
import signal
import time
import traceback
import weakref
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import cloudpickle
import numpy as np

from agentbench.core.errors import AgentBenchError, UsageError, describe, require_count
from agentbench.envs.meta.env import MetaPointMaze
from agentbench.envs.meta.trials import Array, Observation, TrialEnv
from agentbench.envs.meta.vector import Batch, SnapshotBatch, make_batch

if TYPE_CHECKING:
    from multiprocessing.connection import Connection
    from multiprocessing.process import BaseProcess

T = TypeVar("T")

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
        pickled, number = _pickled(env), next(self._numbers)
        self._batches[number] = batch = PooledBatch(self, number, self._deal(env, tasks))
        batch.begin(pickled, tasks, in_use=set(self._batches))
        return batch

    def play_apart(
        self, env: TrialEnv[Any], tasks: Array, player: Callable[[TrialEnv[Any], Batch, Array], T]
    ) -> list[tuple[Array, T]]:
        """Run `player(env, batch, own)` on each worker, and give each worker's own rows with its result.

        The batch has a row for every task, but only the rows `own` are real. All must be stepped together, so the
        attempts must have a fixed length.
        """
        rows, pickled = _rows_by_worker(self._deal(env, tasks)), (_pickled(env), cloudpickle.dumps(player))
        replies = self.call("play", {index: (*pickled, tasks, own) for index, own in rows.items()})
        results, costs = zip(*replies.values(), strict=True)
        self.note_costs(costs)
        return list(zip(rows.values(), results, strict=True))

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

    def note_costs(self, costs: Sequence["_Costs"]) -> None:
        """Take the workers' steps and CPU time in a batch as the costs for later deals."""
        steps = sum((each.steps for each in costs), Counter[str]())
        seconds = {family: sum(each.seconds.get(family, 0.0) for each in costs) for family in steps}
        self._step_costs |= {family: seconds[family] / count for family, count in steps.items() if seconds[family]}

    def _deal(self, env: TrialEnv[Any], tasks: Array) -> Array:
        families = np.array(env.task_types)[tasks]
        usual = np.mean([*self._step_costs.values()] or [1.0])
        return deal(families, np.array([self._step_costs.get(family, usual) for family in families]), self.size)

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
        self._rows = _rows_by_worker(owners)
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
        successes, costs = zip(*replies.values(), strict=True)
        self._pool.note_costs(costs)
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


def _pickled(env: TrialEnv[Any]) -> bytes:
    try:
        pickled: bytes = cloudpickle.dumps(env)
    except Exception as error:
        raise UsageError(f"{env.id} cannot be sent to workers ({describe(error, 200)}); use one worker") from error
    return pickled


def _rows_by_worker(owners: Array) -> dict[int, Array]:
    return {index: np.flatnonzero(owners == index) for index in np.unique(owners).tolist()}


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


class _Costs(NamedTuple):
    """The steps and the CPU seconds that each family has had."""

    steps: Counter[str]
    seconds: dict[str, float]


class _Share(SnapshotBatch):
    """A worker's part of a batch, which measures its costs."""

    def __init__(self, env: TrialEnv[Any], tasks: Array) -> None:
        super().__init__(env, tasks)
        self._families = np.array(env.task_types)[tasks]
        self.costs = _Costs(Counter(), dict.fromkeys(self._families.tolist(), 0.0))

    def step(self, rows: Array, forces: Array) -> None:
        families = self._families[rows]
        for family in set(families.tolist()):
            own, began = families == family, time.thread_time()
            super().step(rows[own], forces[own])
            self.costs.seconds[family] += time.thread_time() - began
            self.costs.steps[family] += int(own.sum())


class _PaddedShare:
    """A share as a `Batch` of the whole size. Other workers' rows ignore their actions, and show the first own row."""

    def __init__(self, share: _Share, own: Array, size: int) -> None:
        self._share, self._own = share, np.isin(np.arange(size), own)
        self._places = np.where(self._own, self._own.cumsum() - 1, 0)

    @property
    def successes(self) -> Array:
        successes: Array = self._share.successes[self._places]
        return successes

    def step(self, rows: Array, forces: Array) -> None:
        own = self._own[rows]
        self._share.step(self._places[rows[own]], forces[own])

    def observe(self, rows: Array) -> Observation:
        places, copies = np.unique(self._places[rows], return_inverse=True)
        return {name: values[copies] for name, values in self._share.observe(places).items()}

    def oracle_actions(self, rows: Array) -> Array:
        return self._share.oracle_actions(self._places[rows])


class _Trials:
    """What a worker holds: the environments that it was sent, and its share of each batch in use."""

    def __init__(self) -> None:
        self._load_env: Callable[[bytes], TrialEnv[Any]] = functools.cache(pickle.loads)
        self._shares: dict[int, _Share] = {}

    def begin(self, number: int, env: bytes, tasks: Array, in_use: set[int]) -> Observation:
        self._shares = {each: share for each, share in self._shares.items() if each in in_use}
        self._shares[number] = share = _Share(self._load_env(env), tasks)
        return share.observe(np.arange(len(tasks)))

    def step(self, number: int, rows: Array, forces: Array) -> Observation:
        self._shares[number].step(rows, forces)
        return self._shares[number].observe(rows) if len(rows) else {}

    def oracle_actions(self, number: int, rows: Array) -> Array:
        return self._shares[number].oracle_actions(rows)

    def results(self, number: int) -> tuple[Array, _Costs]:
        return self._shares[number].successes, self._shares[number].costs

    def play(self, env: bytes, player: bytes, tasks: Array, own: Array) -> tuple[object, _Costs]:
        share = _Share(loaded := self._load_env(env), tasks[own])
        return pickle.loads(player)(loaded, _PaddedShare(share, own, len(tasks)), own), share.costs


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
