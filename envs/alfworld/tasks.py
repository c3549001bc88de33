"""The games that `data` and `split` select. They are unpacked when first played, and shared within a process."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from agentbench.core.digest import digest
from agentbench.core.errors import DataError, UsageError
from agentbench.core.memo import Memo
from agentbench.core.splits import interleave, select_splits
from agentbench.data.download import fetch
from agentbench.envs.alfworld import generate, sources
from agentbench.envs.alfworld.dialects import Dialect, Variant
from agentbench.envs.alfworld.discovery import SPLITS, Entry
from agentbench.envs.alfworld.gamefile import Script, unpack_problem, unpack_script
from agentbench.envs.alfworld.house import House, build_house
from agentbench.envs.alfworld.options import ALFWorldOptions
from agentbench.envs.alfworld.problem import Problem
from agentbench.envs.alfworld.store import load_entries

_KEPT_IN_MEMORY = 16


class Tasks(ABC):
    """Games by number, under one choice of dialect and rules."""

    def __init__(
        self,
        ids: Iterable[str],
        kinds: Iterable[str],
        own: Sequence[Dialect],
        content: object,
        options: ALFWorldOptions,
    ) -> None:
        """`own` is the dialect that each game is written in."""
        self.ids, self.kinds = tuple(ids), tuple(kinds)
        self.dialects = tuple(options.dialect or dialect for dialect in own)
        self.spoken = tuple(sorted(set(self.dialects)))
        """The dialects that occur."""
        self.digest = digest(content, self.spoken)
        self._strict = options.rules == "strict"
        self._houses: list[House | None] = [None] * len(self.ids)

    @abstractmethod
    def problem(self, task: int) -> tuple[Problem, Variant]:
        """What the native engine plays, in the game's own dialect."""

    @abstractmethod
    def script(self, task: int) -> Script:
        """What upstream plays, in the game's own dialect."""

    def unsupported(self, task: int) -> str:
        """What keeps the native engine from playing a game, or ""."""
        return ""

    def known_by_text(self, task: int) -> bool:
        """Whether the fingerprint holds a game's text and not its meaning. Its refusals then give no details."""
        return False

    def house(self, task: int) -> House:
        """A game compiled for play. Threads that race here build equal houses."""
        house = self._houses[task]
        if house is None:
            problem, variant = self.problem(task)
            house = build_house(problem, variant.speaking(self.dialects[task]), strict=self._strict)
            self._houses[task] = house
        return house


class _Generated(Tasks):
    def __init__(self, splits: Sequence[str], options: ALFWorldOptions) -> None:
        seed = options.world_seed
        self._keys = [(seed, split, number) for split in splits for number in range(generate.SIZES[split])]
        ids = [generate.task_id(*key) for key in self._keys]
        content = (generate.VERSION, seed, [(split, generate.SIZES[split]) for split in splits])
        super().__init__(ids, map(_folder_prefix, ids), [Variant().dialect] * len(ids), content, options)

    def problem(self, task: int) -> tuple[Problem, Variant]:
        return generate.problem(*self._keys[task]), Variant()

    def script(self, task: int) -> Script:
        from agentbench.envs.alfworld.export import game_file

        fields = game_file(self.problem(task)[0])
        return Script(*(fields[key] for key in Script._fields))


class _Loaded(Tasks):
    def __init__(self, entries: Sequence[Entry], options: ALFWorldOptions) -> None:
        self._games = games = [entry.game for entry in entries]
        ids = [entry.id for entry in entries]
        kinds = [entry.game.kind or _folder_prefix(entry.id) for entry in entries]
        content = (ids, [game.digest for game in games])
        super().__init__(ids, kinds, [game.dialect for game in games], content, options)

    def problem(self, task: int) -> tuple[Problem, Variant]:
        return unpack_problem(self._games[task])

    def script(self, task: int) -> Script:
        return unpack_script(self._games[task])

    def unsupported(self, task: int) -> str:
        return self._games[task].unsupported

    def known_by_text(self, task: int) -> bool:
        return not self._games[task].kind


_shared = Memo[Tasks](_KEPT_IN_MEMORY)


def load_tasks(options: ALFWorldOptions) -> Tasks:
    """The selected games: split by split, with the task types interleaved."""
    split = options.split and SPLITS.get(options.split.strip().lower(), options.split)
    source: object
    make: Callable[[ALFWorldOptions], Tasks]
    if options.data == "builtin":
        source, make = options.world_seed, functools.partial(_Generated, select_splits(split, generate.SIZES))
    else:
        path = fetch(sources.OFFICIAL) if options.data == "official" else Path(options.data)
        source, entries = load_entries(path, keep_scripts=options.backend == "textworld")
        make = functools.partial(_select, path, entries, split)
    return _shared.get((source, split, options.dialect, options.rules), lambda: make(options))


def _select(path: Path, entries: Sequence[Entry], split: str | None, options: ALFWorldOptions) -> Tasks:
    try:
        splits = select_splits(split, {entry.split for entry in entries} - {""}) or ("",)
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from None
    chosen: dict[str, Entry] = {}
    for entry in (entry for name in splits for entry in _interleaved([e for e in entries if e.split == name])):
        first = chosen.setdefault(entry.id, entry)
        if first.game.digest != entry.game.digest:
            raise DataError(f"{path}: {first.name} and {entry.name} are different games with one id; keep one of them")
        if entry.game.unsupported and options.backend == "native":
            where = f"{path}: {entry.name}" if entry.name else path
            cause = f"the native engine does not implement {entry.game.unsupported}"
            raise DataError(f'{where}: {cause}; unless the file is damaged, play it with backend="textworld"')
    return _Loaded(list(chosen.values()), options)


def _interleaved(entries: Sequence[Entry]) -> list[Entry]:
    """The games with each type spread evenly, so that the first so many are a fair sample of the types."""
    by_kind: dict[str, list[Entry]] = {}
    for entry in entries:
        by_kind.setdefault(entry.game.kind or _folder_prefix(entry.id), []).append(entry)
    return interleave(by_kind.values(), tie=lambda entry: entry.id)


def _folder_prefix(task: str) -> str:
    return task.partition("-")[0] if "-" in task else "other"
