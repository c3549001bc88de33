"""Actions as a submission holds them, and the marks that locate a changed one."""

import base64
import hashlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from agentbench.core.digest import encode
from agentbench.core.jsonable import action_from_json
from agentbench.leaderboard import limits
from agentbench.leaderboard.reader import RejectedError
from agentbench.leaderboard.submission import PackedEpisode

_MARK_BYTES = 2
_FLOAT32 = np.dtype("<f4")


def pack_actions(stored: Sequence[Any]) -> list[str | int | None] | str:
    """A record's actions in the shortest form that every environment takes to mean the same."""
    actions = [action_from_json(action) for action in stored]
    if not any(isinstance(action, list) for action in actions):
        return [_pack_scalar(action) for action in actions]
    # Environments cast to float32 themselves. Casting commutes with their clipping, even where it overflows.
    with np.errstate(over="ignore"):
        vectors = np.array(actions, np.float64).astype(_FLOAT32)
    vectors[np.isnan(vectors)] = np.nan
    return base64.b64encode(vectors.tobytes()).decode()


def _pack_scalar(action: Any) -> str | int | None:
    if isinstance(action, str):
        return action[: limits.MAX_ACTION_CHARACTERS]
    if isinstance(action, int):
        return max(-limits.MAX_INTEGER, min(action, limits.MAX_INTEGER))
    return None


def make_marks(task: str, repeat: int, actions: list[str | int | None] | str, turns: int) -> str:
    """The start of a running SHA-256 after each action. If one mark agrees by chance, the next will not."""
    return base64.b64encode(_marks(task, repeat, _split(actions, turns))).decode()


def check_marks(episode: PackedEpisode) -> None:
    """Raise `RejectedError` with the first turn whose action is not the one that was packed."""
    turns = len(episode.valid)
    if not turns:
        raise RejectedError("it is not over after turn 0")
    stored = _decode(episode.marks, "marks")
    found = _marks(episode.task, episode.repeat, _split(episode.actions, turns))
    if found != stored:
        agreeing = next((at for at, pair in enumerate(zip(found, stored, strict=False)) if pair[0] != pair[1]), None)
        if agreeing is not None:
            raise RejectedError(f"the action of turn {agreeing // _MARK_BYTES + 1} is not the one that was played")
    played, marked = len(found) // _MARK_BYTES, len(stored) / _MARK_BYTES
    if not played == marked == turns:
        raise RejectedError(f"its actions end at turn {played}, but it has {marked:g} marks and {turns} valid flags")


def unpack_actions(episode: PackedEpisode) -> list[Any]:
    """The actions of an episode whose marks agree, as an environment takes them."""
    if isinstance(episode.actions, str):
        return list(np.frombuffer(base64.b64decode(episode.actions), _FLOAT32).reshape(len(episode.valid), -1))
    return [float("nan") if action is None else action for action in episode.actions]


def _split(actions: list[str | int | None] | str, turns: int) -> Sequence[object]:
    if not isinstance(actions, str):
        return actions
    data = _decode(actions, "actions")
    width, spare = divmod(len(data), turns * _FLOAT32.itemsize)
    if spare or not 1 <= width <= limits.MAX_VECTOR:
        raise RejectedError(
            f"its actions are not a vector of 1 to {limits.MAX_VECTOR} numbers for each of {turns} turns"
        )
    size = width * _FLOAT32.itemsize
    return [data[start : start + size] for start in range(0, len(data), size)]


def _marks(task: str, repeat: int, actions: Sequence[object]) -> bytes:
    running, marks = hashlib.sha256(encode((task, repeat))), bytearray()
    for action in actions:
        running.update(encode(action))
        marks += running.digest()[:_MARK_BYTES]
    return bytes(marks)


def _decode(text: str, field: str) -> bytes:
    try:
        data = base64.b64decode(text, validate=True)
    except ValueError:
        data = None
    if data is None or base64.b64encode(data).decode() != text:
        raise RejectedError(f"its {field} are not base64")
    return data
