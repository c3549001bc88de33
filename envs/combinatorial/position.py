"""One episode's state as a small, hashable value, and its conversion to and from the rules' arrays."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from agentbench.envs.combinatorial.rules import Rules, State


class Position(NamedTuple):
    """The fields of `rules.State` for one rollout, and the way that led there."""

    mask: bytes
    unvisited: bytes
    current: int
    remaining: float
    score: float
    owed: float
    done: bool
    path: bytes
    """The nodes or items taken, without the depot, as little-endian uint32."""

    @property
    def solution(self) -> list[int]:
        """`path` as numbers."""
        taken: list[int] = np.frombuffer(self.path, "<u4").tolist()
        return taken


def step_alone(rules: Rules, now: Position, action: int, path: bytes) -> Position:
    """The position after an action under `Rules.lone`, which gives the same bits as a batch."""
    mask, unvisited = np.frombuffer(now.mask, bool), np.frombuffer(now.unvisited, bool)
    done = np.True_ if now.done else np.False_
    after = rules.step(
        State(mask, unvisited, now.current, now.remaining, now.score, now.owed, done, done), np.int64(action)
    )
    numbers = type(now.remaining)(after.remaining), type(now.score)(after.score), type(now.owed)(after.owed)
    return Position(
        after.mask.tobytes(), after.unvisited.tobytes(), int(after.current), *numbers, bool(after.done), path
    )


def stack(positions: Sequence[Position]) -> State:
    """A batch with one rollout for each position."""
    masks, unvisited, current, remaining, score, owed, done, _ = zip(*positions, strict=True)
    shape = (len(positions), 1, -1)
    flags = np.array(done)[:, None]
    return State(
        np.frombuffer(b"".join(masks), bool).reshape(shape),
        np.frombuffer(b"".join(unvisited), bool).reshape(shape),
        np.array(current, np.int64)[:, None],
        np.array(remaining)[:, None],
        np.array(score)[:, None],
        np.array(owed)[:, None],
        flags,
        flags,
    )


def unstack(state: State, paths: Sequence[bytes]) -> list[Position]:
    """The positions in a batch with one rollout each."""
    masks, unvisited, width = state.mask.tobytes(), state.unvisited.tobytes(), state.mask.shape[2]
    columns = (state.current, state.remaining, state.score, state.owed, state.done)
    rows = zip(range(0, len(masks), width), *(column.ravel().tolist() for column in columns), paths, strict=True)
    return [Position(masks[at : at + width], unvisited[at : at + width], *rest) for at, *rest in rows]
