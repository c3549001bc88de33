"""Finding the games in a file, folder or archive, and telling each one's split and task id from its name."""

import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from agentbench.core.errors import DataError
from agentbench.core.progress import progress
from agentbench.data.archives import read_members
from agentbench.envs.alfworld.gamefile import Game, Skipped, read_game

SPLITS = {
    **{name: name for name in ("train", "dev", "test", "valid_train")},
    **dict.fromkeys(("valid_seen", "eval_in_distribution"), "dev"),
    **dict.fromkeys(("valid_unseen", "eval_out_of_distribution"), "test"),
}
"""Our name for each split that a folder or the `split` argument can name."""

_GAME = re.compile(r"(.*)\.tw-pddl(?:\.(?:gz|xz|bz2))?", re.IGNORECASE)
_ARCHIVE = re.compile(r".*\.(?:zip|tar|tgz|txz|tbz2|tar\.(?:gz|xz|bz2))", re.IGNORECASE)
_TASK_FOLDER = re.compile(r"\w+(?:-\w+){3}-\d+")
_DOWNLOADED_GAMES = "json_2.1.1"
# What `alfworld-download` puts beside the games, or leaves there when it is interrupted. Some of it takes gigabytes.
_DOWNLOADED_EXTRAS = re.compile(
    r"agents|detectors|logic|seq2seq_data|(?:json_2\.1\.1_(?:json|pddl)|pretrained_checkpoints|seq2seq_data)\.zip"
)


class Entry(NamedTuple):
    """A game that was found."""

    split: str
    """Empty if it lies in no split's folder."""
    id: str
    name: str
    """Its path inside the data, for messages; empty for a lone file."""
    game: Game


class Found(NamedTuple):
    """All that some data holds."""

    entries: list[Entry]
    """The games that upstream would play, sorted by split and id."""
    skipped: str
    """How many others there are, for each reason; or ""."""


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


def read_entries(path: Path, files: Sequence[tuple[str, str]], *, keep_scripts: bool) -> Found:
    """The games in the `data_files` of a path."""
    outer, entries, skips = outer_folders(path), [], Counter[Skipped]()
    with progress(f"Reading {path.name}", unit="game") as bar:
        for prefix, file in files:
            for member in read_members(Path(file), wanted=lambda name: bool(_GAME.fullmatch(name))):
                name = prefix if member.label == file else f"{prefix}/{member.name}".lstrip("/")
                split, task = _identify([*outer, *re.split(r"[/\\]", name or member.name)])
                excluded = "movable" in task or "Sliced" in task
                game = Skipped.TASK_TYPE if excluded else read_game(member, keep_script=keep_scripts)
                if isinstance(game, Skipped):
                    skips[game] += 1
                else:
                    entries.append(Entry(split, task, name, game))
                bar.update(1)
    skipped = ", ".join(f"{skips[reason]:,} {reason.value}" for reason in Skipped if skips[reason])
    if skipped and not entries:
        raise DataError(f"{path}: holds only games that upstream skips: {skipped}")
    if not entries:
        raise DataError(f"{path}: holds no game.tw-pddl file; official games are in the *_tw-pddl.zip archives")
    entries.sort()
    if not entries[0].split and entries[-1].split:
        raise DataError(f"{path}: {entries[0].name} lies outside the split folders; move it into one")
    return Found(entries, skipped)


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
    if any(item.name == _DOWNLOADED_GAMES for item in items):
        items = [item for item in items if not _DOWNLOADED_EXTRAS.fullmatch(item.name)]
    for item in items:
        if not item.is_dir():
            if _GAME.fullmatch(item.name) or _ARCHIVE.fullmatch(item.name):
                yield prefix + item.name, item.path
        elif not item.is_symlink():
            yield from _walk(item.path, f"{prefix}{item.name}/", linked)
        elif (real := os.path.realpath(item.path)) not in linked:
            yield from _walk(item.path, f"{prefix}{item.name}/", (*linked, real))
