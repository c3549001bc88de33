"""The instances that the data options select: built-in ones, or those in files."""

import dataclasses
import functools
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import PurePosixPath
from typing import Any, Literal, cast

import numpy as np

from agentbench.core.digest import digest
from agentbench.core.errors import UsageError
from agentbench.core.memo import Memo
from agentbench.core.splits import STANDARD, select_splits
from agentbench.data.text import check_encoding, encoding_option
from agentbench.envs.combinatorial import formats, generate, observations
from agentbench.envs.combinatorial.arrays import Array, frozen, padded
from agentbench.envs.combinatorial.formats import KnapsackRecord, OrienteeringRecord
from agentbench.envs.combinatorial.instances import Instances, KnapsackInstances, OrienteeringInstances, Problem
from agentbench.envs.combinatorial.numbering import TaskIds, TaskNumbers
from agentbench.envs.combinatorial.options import CombinatorialOptions, OrienteeringOptions
from agentbench.envs.combinatorial.rules import Rules, rules_for

TRAIN_COUNT = 4**13
"""A power of 4, which `core.rng.permuted` shuffles in one pass."""

_LOADED: Memo["Tasks"] = Memo(8)


class Tasks(ABC):
    """Numbered instances, read-only and shared by the environments of a process."""

    def __init__(self, ids: Sequence[str], numbers: Mapping[str, int], size: int, content: object) -> None:
        self.ids, self.numbers, self.content = ids, numbers, content
        self.size = size
        """That of the largest instance."""
        self.rules = functools.lru_cache(4)(self._rules)
        """The rules on a tuple of task numbers."""
        self.lone = functools.lru_cache(16)(lambda number: self.rules((number,)).lone())
        """`Rules.lone` of a task."""
        self.shown = functools.lru_cache(min(2048, 2**19 // size))(self._shown)
        """The static part of a task's observations."""

    @abstractmethod
    def load(self, numbers: Sequence[int] | Array) -> Instances:
        """A new batch of these instances, hidden state included."""

    @abstractmethod
    def kind(self, number: int) -> str:
        """A task's type."""

    @abstractmethod
    def bounds(self) -> dict[str, tuple[float, float]]:
        """The least and the most that each of the instances' arrays can hold."""

    def static(self, instances: Instances) -> dict[str, Array]:
        """What observations show of a batch from `load`."""
        return observations.static(instances)

    def grading(self, number: int) -> dict[str, Any]:
        """One instance as its grader takes it: without padding, and with a file's own distances."""
        batch = self.load([number])
        named = {name: batch[name][0] for name in batch}
        present, metric = named.pop("present", slice(None)), named.pop("metrics", None)
        named = {name: array[present] if array.ndim else array for name, array in named.items()}
        if "real_prize" in named:
            named["prize"] = named.pop("real_prize")
        if metric is not None:
            del named["coords"]
            named |= {"matrix" if metric.kind == "EXPLICIT" else "coords": metric.data, "metric": metric.kind}
        return named

    def _rules(self, numbers: tuple[int, ...]) -> Rules:
        return rules_for(self.load(numbers))

    def _shown(self, number: int) -> dict[str, Array]:
        return {name: frozen(array)[0] for name, array in self.static(self.load([number])).items()}


class Builtin(Tasks):
    """The train split is drawn as it is asked for, and the test and dev sets on first use."""

    ids: TaskIds

    def __init__(self, source: generate.Distribution, splits: Sequence[str], world_seed: int | None) -> None:
        self.source, self._world_seed = source, world_seed
        self._kind = f"{source.prizes if source.problem == 'orienteering' else 'n'}{source.size}"
        counts = {split: TRAIN_COUNT if split == "train" else generate.held_out_count(source.size) for split in splits}
        ids = TaskIds(self._kind, counts)
        standard = source.size in (20, 50, 100) and source.scale == generate.SCALES[source.problem].get(source.size)
        self.is_published = standard and source.problem != "knapsack" and "train" not in splits
        """Whether these are Kool's own instances."""
        super().__init__(ids, TaskNumbers(ids), source.size, (source, splits, world_seed))

    def load(self, numbers: Sequence[int] | Array) -> Instances:
        numbers = np.asarray(numbers, dtype=np.int64)
        parts = []
        for split, span in self.ids.splits.items():
            rows = np.flatnonzero((span.start <= numbers) & (numbers < span.stop))
            if len(rows) == len(numbers):
                return self._draw(split, numbers - span.start)
            if len(rows):
                parts.append((rows, self._draw(split, numbers[rows] - span.start)))
        first = parts[0][1]
        joined: dict[str, Array] = {name: np.concatenate([part[name] for _, part in parts]) for name in first}
        return dataclasses.replace(first, **joined).select(np.concatenate([rows for rows, _ in parts]).argsort())

    def kind(self, number: int) -> str:
        return self._kind

    def bounds(self) -> dict[str, tuple[float, float]]:
        problem, size, _, scale = self.source
        most = {"coords": 1, "prize": 1, "weight": 1, "value": 1, "budget": scale, "capacity": scale}
        if problem in ("pctsp", "stochasticpctsp"):
            most = {"coords": 1, "prize": 4 / size, "penalty": scale * 3 / size}
        return {name: (0, high) for name, high in most.items()}

    def _draw(self, split: str, places: Array) -> Instances:
        if split == "train":
            return generate.numbered(self.source, places, "train split", self._world_seed)
        return generate.held_out(self.source, cast(Literal["test", "dev"], split)).select(places)


class Files(Tasks):
    """Instances from files, padded to the largest."""

    def __init__(self, records: Sequence[OrienteeringRecord] | Sequence[KnapsackRecord], content: str) -> None:
        self.records = records
        self._all = _batch(records).map(frozen)
        ids = tuple(record.name for record in records)
        self._kinds = [PurePosixPath(name).parts[0] if "/" in name else "file" for name in ids]
        size = self._all.value.shape[1] if isinstance(self._all, KnapsackInstances) else self._all.prize.shape[1] - 1
        metrics = getattr(self._all, "metrics", ())
        self._matrix = max((len(metric) for metric in metrics if metric.kind == "EXPLICIT"), default=0)
        super().__init__(ids, {name: number for number, name in enumerate(ids)}, max(size, 1), content)

    def load(self, numbers: Sequence[int] | Array) -> Instances:
        return self._all.select(np.asarray(numbers, dtype=np.int64))

    def kind(self, number: int) -> str:
        return self._kinds[number]

    def bounds(self) -> dict[str, tuple[float, float]]:
        arrays = {name: self._all[name] for name in self._all if name != "metrics"}
        found = {name: (min(array.min().item(), 0), max(array.max().item(), 1)) for name, array in arrays.items()}
        return {**found, "matrix": (0, 2**53)}

    def static(self, instances: Instances) -> dict[str, Array]:
        return observations.static(instances, self._matrix)


def load_tasks(problem: Problem, options: CombinatorialOptions) -> Tasks:
    """The tasks that the options select."""
    if options.data == "builtin":
        prizes = options.prizes if isinstance(options, OrienteeringOptions) else "dist"
        source = generate.distribution(problem, options.size, prizes=prizes, scale=options.scale)
        splits = select_splits(options.split, STANDARD)
        seed = options.world_seed if "train" in splits else None
        return _LOADED.get((source, splits, seed), lambda: Builtin(source, splits, seed))
    if problem not in ("orienteering", "knapsack"):
        raise UsageError(f"{options.data}: {problem} reads no instance files; leave data as builtin")
    if given := [name for name in ("size", "scale", "prizes") if name in options.changed()]:
        raise UsageError(f"{given[0]} shapes built-in instances only, and {options.data} has its own; leave it out")
    select_splits(options.split, ())
    read = formats.read_knapsacks if problem == "knapsack" else formats.read_orienteering
    with encoding_option("encoding"):
        records = read(options.data, check_encoding(options.encoding))
    content = digest([digest(_identity(record)) for record in records])
    # Stored solutions and pictures decide no episode, so they stay out of the fingerprint.
    extras = digest([_extras(record) for record in records])
    return _LOADED.get((content, extras), lambda: Files(records, content))


def _identity(record: OrienteeringRecord | KnapsackRecord) -> tuple[object, ...]:
    if isinstance(record, KnapsackRecord):
        return record.name, record.values, record.value_scale, record.weights, record.capacity
    return record.name, record.prizes, record.budget, record.metric.kind, record.metric.data


def _extras(record: OrienteeringRecord | KnapsackRecord) -> tuple[object, ...]:
    return (record.solution, record.optimum) if isinstance(record, KnapsackRecord) else (record.tour, record.display)


def _batch(records: Sequence[OrienteeringRecord] | Sequence[KnapsackRecord]) -> Instances:
    if sacks := [record for record in records if isinstance(record, KnapsackRecord)]:
        return KnapsackInstances(
            padded([sack.weights for sack in sacks]),
            padded([sack.values / sack.value_scale for sack in sacks]),
            np.array([sack.capacity for sack in sacks], np.int64),
            padded([np.ones(len(sack.weights), bool) for sack in sacks]),
        )
    maps = [record for record in records if isinstance(record, OrienteeringRecord)]
    metrics = tuple(record.metric for record in maps)
    return OrienteeringInstances(
        padded([np.zeros((len(each), 2)) if each.kind == "EXPLICIT" else each.data for each in metrics]),
        padded([record.prizes for record in maps]),
        np.array([record.budget for record in maps], np.int64),
        padded([np.ones(len(metric), bool) for metric in metrics]),
        metrics,
    )
