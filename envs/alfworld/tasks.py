"""The games that `data` and `split` select. Each is compiled when first played, and shared within a process."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from agentbench.core.digest import digest
from agentbench.core.errors import DataError, UsageError
from agentbench.core.memo import Memo
from agentbench.core.splits import interleave, select_splits
from agentbench.data.download import fetch
from agentbench.envs.alfworld import sources
from agentbench.envs.alfworld.generate import task_sampler
from agentbench.envs.alfworld.generate.export import game_file
from agentbench.envs.alfworld.house import House, build_house
from agentbench.envs.alfworld.loading.games import (
    SPLITS,
    GameEntry,
    GameTexts,
    load_entries,
    unpack_problem,
    unpack_texts,
)
from agentbench.envs.alfworld.problem import Dialect, Problem, Variant

_KEPT_IN_MEMORY = 16


class Selection(NamedTuple):
    """The environment's arguments that decide which games are loaded and how they are compiled."""

    data: str
    split: str | None
    world_seed: int
    dialect: Dialect | None
    strict: bool
    native: bool
    """Whether the native engine plays the games. If not, their texts are kept for the textworld back end."""


class Tasks(ABC):
    """A numbered list of games, under one choice of dialect and rules."""

    def __init__(
        self,
        ids: Iterable[str],
        kinds: Iterable[str],
        own_dialects: Sequence[Dialect],
        content: object,
        selection: Selection,
    ) -> None:
        """`own_dialects` holds the dialect that each game is written in."""
        self.ids, self.kinds = tuple(ids), tuple(kinds)
        self.dialects = tuple(selection.dialect or dialect for dialect in own_dialects)
        self.used_dialects = tuple(sorted(set(self.dialects)))
        """The distinct dialects that the games are played in."""
        self.digest = digest(content, self.used_dialects)
        self._strict = selection.strict
        self._houses: list[House | None] = [None] * len(self.ids)

    @abstractmethod
    def problem(self, task: int) -> tuple[Problem, Variant]:
        """A game as the native engine reads it, in the game's own dialect."""

    @abstractmethod
    def texts(self, task: int) -> GameTexts:
        """A game as upstream reads it, in the game's own dialect."""

    def unsupported(self, task: int) -> str:
        """The feature of a game that the native engine does not implement, or ""."""
        return ""

    def known_by_text(self, task: int) -> bool:
        """Whether the fingerprint covers a game's text instead of its meaning. Refusals then give no details."""
        return False

    def house(self, task: int) -> House:
        """A game compiled for play. No lock is needed, since threads that race here build equal houses."""
        house = self._houses[task]
        if house is None:
            problem, variant = self.problem(task)
            house = build_house(problem, variant.speaking(self.dialects[task]), strict=self._strict)
            self._houses[task] = house
        return house


class _GeneratedTasks(Tasks):
    def __init__(self, splits: Sequence[str], selection: Selection) -> None:
        seed = selection.world_seed
        self._keys = [(seed, split, number) for split in splits for number in range(task_sampler.SIZES[split])]
        ids = [task_sampler.task_id(*key) for key in self._keys]
        content = (task_sampler.VERSION, seed, [(split, task_sampler.SIZES[split]) for split in splits])
        super().__init__(ids, map(_folder_prefix, ids), [Variant().dialect] * len(ids), content, selection)

    def problem(self, task: int) -> tuple[Problem, Variant]:
        return task_sampler.generate_problem(*self._keys[task]), Variant()

    def texts(self, task: int) -> GameTexts:
        fields = game_file(self.problem(task)[0])
        return GameTexts(*(fields[key] for key in GameTexts._fields))


class _LoadedTasks(Tasks):
    def __init__(self, entries: Sequence[GameEntry], selection: Selection) -> None:
        self._games = games = [entry.game for entry in entries]
        ids = [entry.id for entry in entries]
        kinds = [entry.game.kind or _folder_prefix(entry.id) for entry in entries]
        content = (ids, [game.digest for game in games])
        super().__init__(ids, kinds, [game.dialect for game in games], content, selection)

    def problem(self, task: int) -> tuple[Problem, Variant]:
        return unpack_problem(self._games[task])

    def texts(self, task: int) -> GameTexts:
        return unpack_texts(self._games[task])

    def unsupported(self, task: int) -> str:
        return self._games[task].unsupported

    def known_by_text(self, task: int) -> bool:
        return not self._games[task].kind


_shared = Memo[Tasks](_KEPT_IN_MEMORY)


def load_tasks(selection: Selection) -> Tasks:
    """The selected games: split by split, with the task types interleaved."""
    split = selection.split and SPLITS.get(selection.split.strip().lower(), selection.split)
    source: object
    make: Callable[[Selection], Tasks]
    if selection.data == "builtin":
        source, make = (
            selection.world_seed,
            functools.partial(_GeneratedTasks, select_splits(split, task_sampler.SIZES)),
        )
    else:
        path = fetch(sources.OFFICIAL) if selection.data == "official" else Path(selection.data)
        source, entries = load_entries(path, keep_texts=not selection.native)
        make = functools.partial(_select, path, entries, split)
    return _shared.get((source, split, selection.dialect, selection.strict), lambda: make(selection))


def _select(path: Path, entries: Sequence[GameEntry], split: str | None, selection: Selection) -> Tasks:
    try:
        splits = select_splits(split, {entry.split for entry in entries} - {""}) or ("",)
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from None
    chosen: dict[str, GameEntry] = {}
    for entry in (entry for name in splits for entry in _interleaved([e for e in entries if e.split == name])):
        first = chosen.setdefault(entry.id, entry)
        if first.game.digest != entry.game.digest:
            raise DataError(f"{path}: {first.name} and {entry.name} are different games with one id; keep one of them")
        if entry.game.unsupported and selection.native:
            where = f"{path}: {entry.name}" if entry.name else path
            cause = f"the native engine does not implement {entry.game.unsupported}"
            raise DataError(f'{where}: {cause}; unless the file is damaged, play it with backend="textworld"')
    return _LoadedTasks(list(chosen.values()), selection)


def _interleaved(entries: Sequence[GameEntry]) -> list[GameEntry]:
    """The games with each task type spread evenly, so that every prefix is a fair sample of the types."""
    by_kind: dict[str, list[GameEntry]] = {}
    for entry in entries:
        by_kind.setdefault(entry.game.kind or _folder_prefix(entry.id), []).append(entry)
    return interleave(by_kind.values(), tie=lambda entry: entry.id)


def _folder_prefix(task: str) -> str:
    return task.partition("-")[0] if "-" in task else "other"
