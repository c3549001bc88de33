"""Loading the games of a file, folder or archive: finding the files, parsing each, and caching the result.

`load_entries` is the entry point. Parsed games are keyed by the content of their files. They are kept in memory, and
also in the cache folder if the files are large.
"""

import contextlib
import enum
import functools
import hashlib
import json
import os
import re
import time
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from agentbench.core.digest import digest
from agentbench.core.errors import DataError, brief
from agentbench.core.memo import Memo
from agentbench.core.progress import progress
from agentbench.data.archives import Member, read_members
from agentbench.data.cache import cached_folder, path_digest
from agentbench.data.report import Report, Summary
from agentbench.data.text import read_text
from agentbench.envs.alfworld.loading import pddl
from agentbench.envs.alfworld.loading.variants import dialect_of, game_grammar, recognise
from agentbench.envs.alfworld.problem import Dialect, Goal, Problem, UnsupportedError, Variant

MAX_CHARACTERS = 16 << 20

# Fingerprints depend on this split of a grammar, so it must not change.
_GRAMMAR_WORD = re.compile(r'"""|"(?:[^"\\\n]|\\.)*+"?|#[^\n]*|[\w/-]+|\S')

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

CACHE_FORMAT = 2
"""The version of the cache. Raise it when the cached files change, or when any game would be read differently."""

_CACHE_FROM_BYTES = 256 << 10
SETTLED_SECONDS = 2
"""How old a file must be before its size and times are trusted to stand for its content."""
_KEPT_IN_MEMORY = 8


class GameTexts(NamedTuple):
    """The three texts of a `game.tw-pddl` file that upstream plays, under their keys in the file."""

    pddl_domain: str
    grammar: str
    pddl_problem: str


class Skipped(enum.Enum):
    """The reasons why upstream does not play a game, as the log line words them."""

    UNSOLVABLE = "game(s) marked unsolvable"
    UNCHECKED = 'game(s) without a "solvable" mark'
    TASK_TYPE = "game(s) of a movable or Sliced task"


class Game(NamedTuple):
    """A parsed game, compressed until it is played."""

    kind: str
    """The goal's task type, or "" if `digest` covers the game's text."""
    dialect: Dialect
    unsupported: str
    """The feature of this game that the native engine does not implement, or ""."""
    digest: str
    """The digest of the parsed content, in which spelling and order do not count, or of the text if `kind` is ""."""
    packed: bytes
    """The compressed problem, for `unpack_problem`."""
    texts: bytes
    """The compressed texts, for `unpack_texts`. They are kept only for the textworld back end."""


class GameEntry(NamedTuple):
    """A game with its place in the data."""

    split: str
    """The split, or "" if the game lies in no split's folder."""
    id: str
    name: str
    """The file's path inside the data, for messages. It is "" for a file that was given by itself."""
    game: Game


class GameCollection(NamedTuple):
    """The games of one path, with the report of what was read and skipped."""

    entries: list[GameEntry]
    """The games that upstream would play, sorted by split and id."""
    summary: Summary


_collections = Memo[GameCollection](_KEPT_IN_MEMORY)


def load_entries(path: Path, *, keep_texts: bool) -> tuple[str, Sequence[GameEntry]]:
    """A key that changes whenever the files do, and the games in them. One log line says what was read and skipped."""
    files = _data_files(path)
    stats = [_stat(file) for _, file in files]
    large = sum(stat.st_size for stat in stats) >= _CACHE_FROM_BYTES
    content = _folder_digest(files, stats, large) if path.is_dir() else (path.name, path_digest(path))
    key = digest(CACHE_FORMAT, content, _outer_folders(path), keep_texts)
    read = functools.partial(read_entries, path, files, keep_texts=keep_texts)

    def load() -> GameCollection:
        if not large:
            return read()
        return _read_cache(cached_folder("alfworld", key, lambda folder: _write_cache(read(), folder)))

    entries, summary = _collections.get((key, path), load)
    summary.announce(path)
    return key, entries


def unpack_problem(game: Game) -> tuple[Problem, Variant]:
    """A game as the native engine reads it."""
    facts, goal, sentence, variant = json.loads(zlib.decompress(game.packed))
    return Problem(tuple(map(tuple, facts)), Goal(*goal), sentence), Variant(*variant)


def unpack_texts(game: Game) -> GameTexts:
    """A game as upstream reads it."""
    return GameTexts(*json.loads(zlib.decompress(game.texts)))


def _read_game(member: Member, *, keep_texts: bool) -> Game | Skipped:
    """The game in a file, or the reason to skip it if the file does not mark it as solvable."""
    text = _read_file(member)
    try:
        texts = _parse_json(text)
        return texts if isinstance(texts, Skipped) else _parse_game(texts, keep_texts)
    except DataError as error:
        raise DataError(f"{member.label}: {error}; restore the file from its source") from None


def _read_file(member: Member) -> str:
    pieces, length = [], 0
    for piece in read_text(member):
        pieces.append(piece)
        if (length := length + len(piece)) > MAX_CHARACTERS:
            raise DataError(f"{member.label}: has over {MAX_CHARACTERS:,} characters, so it is no game.tw-pddl file")
    return "".join(pieces)


def _parse_json(text: str) -> GameTexts | Skipped:
    if not text.strip():
        raise DataError("is empty")
    try:
        fields = json.loads(text)
    except json.JSONDecodeError as error:
        cause = error.msg.removesuffix(" at")
        raise DataError(f"is not valid JSON: {cause} at line {error.lineno}, column {error.colno}") from None
    except (RecursionError, ValueError):
        raise DataError("holds JSON that is too deep or a number that is too long") from None
    if not isinstance(fields, dict):
        raise DataError("is not a JSON object, as a game.tw-pddl file is")
    solvable = fields.get("solvable")
    if not isinstance(solvable, int | float | None):
        raise DataError(f"its 'solvable' is {brief(solvable)}, not true or false")
    if not solvable:
        return Skipped.UNCHECKED if solvable is None else Skipped.UNSOLVABLE
    for key in GameTexts._fields:
        if key not in fields:
            raise DataError(f"has no {key!r}, as a game.tw-pddl file has")
        if not isinstance(fields[key], str):
            raise DataError(f"its {key!r} is {brief(fields[key])}, not text")
    return GameTexts(*(fields[key].lstrip("\ufeff").replace("\r\n", "\n") for key in GameTexts._fields))


def _parse_game(texts: GameTexts, keep_texts: bool) -> Game:
    kept = zlib.compress(json.dumps(texts).encode(), 1) if keep_texts else b""
    grammar = game_grammar(texts.grammar)
    try:
        variant, sentence = recognise(texts.pddl_domain, grammar)
        problem = pddl.read_problem(texts.pddl_problem, sentence)
    except UnsupportedError as error:
        return Game("", dialect_of(grammar), str(error), _text_digest(texts), b"", kept)
    plain = json.dumps([*problem, variant], separators=(",", ":")).encode()
    packed = zlib.compress(plain, 1)
    if keep_texts and variant.help and "help.feedback" not in grammar.rules:
        # Stored textworld runs know the released games, which have no help.feedback rule, by their text.
        return Game("", variant.dialect, "", _text_digest(texts), packed, kept)
    return Game(problem.goal.kind, variant.dialect, "", hashlib.sha256(plain).hexdigest(), packed, kept)


def _text_digest(texts: GameTexts) -> str:
    problem = pddl.tokens(texts.pddl_problem)
    pddl.parse(problem, "pddl_problem")
    grammar = [word for word in _GRAMMAR_WORD.findall(texts.grammar) if not word.startswith("#")]
    return digest(pddl.tokens(texts.pddl_domain), grammar, problem)


def _data_files(path: Path) -> list[tuple[str, str]]:
    """The sorted (name, path) of each game file and archive under a folder. A file by itself has the name ""."""
    return sorted(_walk(str(path), "", ())) if path.is_dir() else [("", str(path))]


def _outer_folders(path: Path) -> tuple[str, ...]:
    """The last folders of `path` itself, if they name a split or a task and so belong in the games' ids."""
    whole = Path(os.path.normpath(path))
    if path.is_dir() and whole.name.lower() in SPLITS:
        return (whole.name,)
    folders = (whole if path.is_dir() else whole.parent).parts
    return next((folders[-n:] for n in (1, 2) if len(folders) >= n and _TASK_FOLDER.fullmatch(folders[-n])), ())


def read_entries(path: Path, files: Sequence[tuple[str, str]], *, keep_texts: bool) -> GameCollection:
    """Parse the games in the files that `_data_files` found under a path."""
    outer, entries, report = _outer_folders(path), [], Report()
    with progress(f"Reading {path.name}", unit="game") as bar:
        for prefix, file in files:
            for member in read_members(Path(file), wanted=lambda name: bool(_GAME.fullmatch(name))):
                name = prefix if member.label == file else f"{prefix}/{member.name}".lstrip("/")
                split, task = _identify([*outer, *re.split(r"[/\\]", name or member.name)])
                excluded = "movable" in task or "Sliced" in task
                game = Skipped.TASK_TYPE if excluded else _read_game(member, keep_texts=keep_texts)
                if isinstance(game, Skipped):
                    report.skip(game.value, task)
                else:
                    entries.append(GameEntry(split, task, name, game))
                bar.update(1)
    summary = report.summary(len(entries), "game(s)")
    if summary.skipped and not entries:
        raise DataError(f"{path}: holds only games that upstream skips: {summary.skipped}")
    if not entries:
        raise DataError(f"{path}: holds no game.tw-pddl file; official games are in the *_tw-pddl.zip archives")
    entries.sort()
    if not entries[0].split and entries[-1].split:
        raise DataError(f"{path}: {entries[0].name} lies outside the split folders; move it into one")
    return GameCollection(entries, summary)


def _identify(parts: list[str]) -> tuple[str, str]:
    """The split and the task id that the parts of a game file's path give."""
    *folders, file = parts
    split = ""
    for depth in reversed(range(len(folders))):
        if folders[depth].lower() in SPLITS:
            split, folders = SPLITS[folders[depth].lower()], folders[depth + 1 :]
            break
    stem = found[1] if (found := _GAME.fullmatch(file)) else file
    return split, "/".join(folders[-2:] if stem == "game" and folders else [*folders[-2:], stem])


def _walk(folder: str, prefix: str, linked: tuple[str, ...]) -> Iterator[tuple[str, str]]:
    """The game files and archives under a folder. Links are followed, except into a folder that `linked` holds."""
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


def _stat(file: str) -> os.stat_result:
    try:
        return os.stat(file)  # noqa: PTH116 (making thousands of Paths takes longer than the calls)
    except FileNotFoundError:
        raise DataError(f"{file}: no such file or folder") from None
    except OSError as error:
        raise DataError(f"{file}: cannot be read: {error.strerror}") from error


def _folder_digest(files: Sequence[tuple[str, str]], stats: Sequence[os.stat_result], large: bool) -> str:
    """A digest of the files' names and bytes. It is remembered while their sizes, times and inodes stay the same."""

    def content() -> str:
        return digest([(name, path_digest(Path(file))) for name, file in files])

    def write_note(folder: Path) -> None:
        (folder / "digest").write_text(content(), "ascii")

    # A file written within the clock's resolution could change again and keep its stamp.
    if large and time.time() - max(stat.st_ctime for stat in stats) > SETTLED_SECONDS:
        stamps = [(stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns, stat.st_ino) for stat in stats]
        stamp = hashlib.sha256(json.dumps([files, stamps]).encode()).hexdigest()
        with contextlib.suppress(OSError):
            return (cached_folder("alfworld", f"folder-{stamp}", write_note) / "digest").read_text("ascii")
    return content()


def _write_cache(found: GameCollection, folder: Path) -> None:
    entries = found.entries
    rows = [[*entry[:3], *entry.game[:4], len(entry.game.packed), len(entry.game.texts)] for entry in entries]
    (folder / "index.json").write_text(json.dumps([rows, found.summary]), "ascii")
    (folder / "games.bin").write_bytes(b"".join(entry.game.packed + entry.game.texts for entry in entries))


def _read_cache(folder: Path) -> GameCollection:
    rows, summary = json.loads((folder / "index.json").read_bytes())
    entries = []
    with (folder / "games.bin").open("rb") as blobs:
        for split, task, name, kind, dialect, unsupported, content, packed_size, texts_size in rows:
            game = Game(kind, dialect, unsupported, content, blobs.read(packed_size), blobs.read(texts_size))
            entries.append(GameEntry(split, task, name, game))
    return GameCollection(entries, Summary(*summary))
