"""Finding the games in a file, folder or archive, and telling each one's split and task id from its name."""

import logging
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from agentbench.core.errors import DataError
from agentbench.core.progress import progress
from agentbench.data.archives import read_members
from agentbench.envs.alfworld.gamefile import Game, read_game

SPLITS = {
    **{name: name for name in ("train", "dev", "test", "valid_train")},
    **dict.fromkeys(("valid_seen", "eval_in_distribution"), "dev"),
    **dict.fromkeys(("valid_unseen", "eval_out_of_distribution"), "test"),
}
"""Our name for each split that a folder or the `split` argument can name."""

_log = logging.getLogger("agentbench")

_GAME = re.compile(r"(.*)\.tw-pddl(?:\.(?:gz|xz|bz2))?", re.IGNORECASE)
_ARCHIVE = re.compile(r".*\.(?:zip|tar|tgz|txz|tbz2|tar\.(?:gz|xz|bz2))", re.IGNORECASE)
_TASK_FOLDER = re.compile(r"\w+(?:-\w+){3}-\d+")


class Entry(NamedTuple):
    """A game that was found."""

    split: str
    """Empty if it lies in no split's folder."""
    id: str
    name: str
    """Its path inside the data, for messages; empty for a lone file."""
    game: Game


def data_files(path: Path) -> list[tuple[str, str]]:
    """The name and path of each game file and archive under a folder, sorted; or a file by itself, without a name."""
    return sorted(_walk(str(path), "", ())) if path.is_dir() else [("", str(path))]


def outer_folders(path: Path) -> tuple[str, ...]:
    """The split, or the task and trial folder, where the path itself leads into them: they tell what a game is."""
    whole = Path(os.path.normpath(path))
    if path.is_dir() and whole.name.lower() in SPLITS:
        return (whole.name,)
    folders = (whole if path.is_dir() else whole.parent).parts
    return next((folders[-n:] for n in (1, 2) if len(folders) >= n and _TASK_FOLDER.fullmatch(folders[-n])), ())


def read_entries(path: Path, files: Sequence[tuple[str, str]], *, keep_scripts: bool) -> list[Entry]:
    """The games that upstream would play, sorted by split and id."""
    outer, entries, left_out = outer_folders(path), [], 0
    with progress(f"Reading {path.name}", unit="game") as bar:
        for prefix, file in files:
            for member in read_members(Path(file), wanted=lambda name: bool(_GAME.fullmatch(name))):
                name = prefix if member.label == file else f"{prefix}/{member.name}".lstrip("/")
                split, task = _identify([*outer, *re.split(r"[/\\]", name or member.name)])
                if "movable" in task or "Sliced" in task or not (game := read_game(member, keep_script=keep_scripts)):
                    left_out += 1
                else:
                    entries.append(Entry(split, task, name, game))
                bar.update(1)
    if left_out and not entries:
        raise DataError(f"{path}: holds only games that upstream leaves out: unsolvable, movable or Sliced ones")
    if not entries:
        raise DataError(f"{path}: holds no game.tw-pddl file; official games are in the *_tw-pddl.zip archives")
    if left_out:
        _log.info(f"{path}: {len(entries):,} games; {left_out:,} unsolvable, movable or Sliced ones are left out.")
    entries.sort()
    if not entries[0].split and entries[-1].split:
        raise DataError(f"{path}: {entries[0].name} lies outside the split folders; move it into one")
    return entries


def _identify(parts: list[str]) -> tuple[str, str]:
    *folders, file = parts
    split = ""
    for depth in reversed(range(len(folders))):
        if folders[depth].lower() in SPLITS:
            split, folders = SPLITS[folders[depth].lower()], folders[depth + 1 :]
            break
    stem = found[1] if (found := _GAME.fullmatch(file)) else file
    return split, "/".join(folders[-2:] if stem == "game" and folders else [*folders[-2:], stem])


def _walk(folder: str, prefix: str, linked: tuple[str, ...]) -> Iterator[tuple[str, str]]:
    """Links to folders are followed, each once on the way down."""
    try:
        with os.scandir(folder) as listing:
            items = [item for item in listing if not item.name.startswith(".") and item.name != "__MACOSX"]
    except OSError as error:
        raise DataError(f"{folder}: cannot be read: {error.strerror}") from error
    for item in items:
        if not item.is_dir():
            if _GAME.fullmatch(item.name) or _ARCHIVE.fullmatch(item.name):
                yield prefix + item.name, item.path
        elif not item.is_symlink():
            yield from _walk(item.path, f"{prefix}{item.name}/", linked)
        elif (real := os.path.realpath(item.path)) not in linked:
            yield from _walk(item.path, f"{prefix}{item.name}/", (*linked, real))
