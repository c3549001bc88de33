"""One `game.tw-pddl` file: reading it, and packing what was read."""

import enum
import hashlib
import json
import re
import zlib
from typing import NamedTuple

from agentbench.core.digest import digest
from agentbench.core.errors import DataError, brief
from agentbench.data.archives import Member
from agentbench.data.text import read_text
from agentbench.envs.alfworld import logic, pddl
from agentbench.envs.alfworld.dialects import Dialect, Variant
from agentbench.envs.alfworld.problem import Goal, Problem, UnsupportedError

MAX_CHARACTERS = 16 << 20

# Fingerprints depend on this split of a grammar, so it must not change.
_GRAMMAR_WORD = re.compile(r'"""|"(?:[^"\\\n]|\\.)*+"?|#[^\n]*|[\w/-]+|\S')


class Script(NamedTuple):
    """The texts that upstream plays, under their keys in the file."""

    pddl_domain: str
    grammar: str
    pddl_problem: str


class Skipped(enum.Enum):
    """Why upstream does not play a game. The values are for messages."""

    UNSOLVABLE = "marked unsolvable"
    UNCHECKED = 'without a "solvable" mark'
    TASK_TYPE = "of a movable or Sliced task"


class Game(NamedTuple):
    """A game as it is kept until it is played."""

    kind: str
    """The goal's task type, or "" if the game is known by its text; see `digest`."""
    dialect: Dialect
    unsupported: str
    """What the native engine does not implement, or ""."""
    digest: str
    """Of the parsed content, so that spelling, order and file format do not count; without a `kind`, of the text."""
    packed: bytes
    """See `unpack_problem`."""
    script: bytes
    """See `unpack_script`. It is kept only for the textworld back end."""


def read_game(member: Member, *, keep_script: bool) -> Game | Skipped:
    """The game in a file, unless the file lacks the mark that it can be solved."""
    text = _text(member)
    try:
        script = _script(text)
        return script if isinstance(script, Skipped) else _game(script, keep_script)
    except DataError as error:
        raise DataError(f"{member.label}: {error}; restore the file from its source") from None


def unpack_problem(game: Game) -> tuple[Problem, Variant]:
    """What the native engine plays."""
    facts, goal, sentence, variant = json.loads(zlib.decompress(game.packed))
    return Problem(tuple(map(tuple, facts)), Goal(*goal), sentence), Variant(*variant)


def unpack_script(game: Game) -> Script:
    """What upstream plays."""
    return Script(*json.loads(zlib.decompress(game.script)))


def _text(member: Member) -> str:
    if member.head.count(0) > len(member.head) * 0.8 or b"\0" * 4 in member.head:
        raise DataError(f"{member.label}: is binary data, not a game.tw-pddl file")
    pieces, length = [], 0
    for piece in read_text(member):
        pieces.append(piece)
        if (length := length + len(piece)) > MAX_CHARACTERS:
            raise DataError(f"{member.label}: has over {MAX_CHARACTERS:,} characters, so it is no game.tw-pddl file")
    return "".join(pieces)


def _script(text: str) -> Script | Skipped:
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
    for key in Script._fields:
        if key not in fields:
            raise DataError(f"has no {key!r}, as a game.tw-pddl file has")
        if not isinstance(fields[key], str):
            raise DataError(f"its {key!r} is {brief(fields[key])}, not text")
    return Script(*(fields[key].lstrip("\ufeff").replace("\r\n", "\n") for key in Script._fields))


def _game(script: Script, keep_script: bool) -> Game:
    kept = zlib.compress(json.dumps(script).encode(), 1) if keep_script else b""
    grammar = logic.game_grammar(script.grammar)
    try:
        variant, sentence = logic.recognise(script.pddl_domain, grammar)
        problem = pddl.read_problem(script.pddl_problem, sentence)
    except UnsupportedError as error:
        return Game("", logic.dialect_of(grammar), str(error), _text_digest(script), b"", kept)
    plain = json.dumps([*problem, variant], separators=(",", ":")).encode()
    packed = zlib.compress(plain, 1)
    if keep_script and variant.help and "help.feedback" not in grammar.rules:
        # Stored textworld runs know the released games, which have no help.feedback rule, by their text.
        return Game("", variant.dialect, "", _text_digest(script), packed, kept)
    return Game(problem.goal.kind, variant.dialect, "", hashlib.sha256(plain).hexdigest(), packed, kept)


def _text_digest(script: Script) -> str:
    problem = pddl.tokens(script.pddl_problem)
    pddl.parse(problem, "pddl_problem")
    grammar = [word for word in _GRAMMAR_WORD.findall(script.grammar) if not word.startswith("#")]
    return digest(pddl.tokens(script.pddl_domain), grammar, problem)
