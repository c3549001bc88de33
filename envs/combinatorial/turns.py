"""An environment's turn on a batch with one rollout each: refusals, their reasons, and the end at the turn limit."""

import math
import operator
from typing import NamedTuple

import numpy as np

from agentbench.envs.combinatorial.arrays import Array
from agentbench.envs.combinatorial.rules import KnapsackRules, PCTSPRules, Rules, State

REFUSED = -1
"""Stands in for an action that the rules must not see."""


class Played(NamedTuple):
    """What a turn did to B episodes."""

    state: State
    terminated: Array
    """bool [B]"""
    reasons: dict[int, str]
    """Why an action was invalid, by row."""
    taken: list[tuple[Array, Array]]
    """(whether it moved, where to), each [B]: first for the action, and then for each move of a completion."""


def admit(action: object, width: int) -> tuple[int, str]:
    """An action as an index and "", or `REFUSED` and the reason."""
    if type(action) is not int:
        if isinstance(action, np.ndarray) and action.ndim == 0:
            action = action[()]
        if isinstance(action, float | np.floating) and not math.isfinite(action):
            return REFUSED, "the action is not a finite number"
        if (
            isinstance(action, bool | np.bool_)
            or getattr(action, "shape", ()) != ()
            or not hasattr(action, "__index__")
        ):
            raise TypeError(f"an action is one integer from 0 to {width - 1}, not {type(action).__name__}")
        action = operator.index(action)
    return (action, "") if 0 <= action < width else (REFUSED, f"the action is not from 0 to {width - 1}")


def play(rules: Rules, state: State, actions: Array, last: Array, resting: Array = False) -> Played:
    """Take admitted actions [B]. Where `last` [B] marks the last turn, an open tour is then completed.

    Rows that are `resting` [B] get no reason.
    """
    after = _step(rules, state, actions)
    moved, terminated = after.moved[:, 0], after.done[:, 0]
    taken = [(moved, after.current[:, 0])]
    reasons = {}
    # `count_nonzero` takes a quarter of the time of `all` or `any`.
    if np.count_nonzero(moved) < len(moved):
        # Where nothing fits from the start, action 0 ends the episode without a move.
        valid = moved | (state.done[:, 0] & (actions == 0)) | resting
        terminated = terminated & valid
        reasons = {row: _reason(rules, state, row, int(actions[row])) for row in np.flatnonzero(~valid).tolist()}
    # Any packing is feasible as it stands. A tour takes the lowest legal node until that is the depot.
    closing = np.count_nonzero(last) and not isinstance(rules, KnapsackRules)
    while closing and (unfinished := last & ~after.done[:, 0]).any():
        after = _step(rules, after, np.where(unfinished, after.mask[:, 0].argmax(-1), REFUSED))
        taken.append((after.moved[:, 0], after.current[:, 0]))
    return Played(after, terminated, reasons, taken)


def _step(rules: Rules, state: State, actions: Array) -> State:
    if np.count_nonzero(refused := actions == REFUSED):
        state, actions = state._replace(mask=state.mask & ~refused[:, None, None]), np.where(refused, 0, actions)
    return rules.step(state, actions[:, None])


def _reason(rules: Rules, state: State, row: int, action: int) -> str:
    packing = isinstance(rules, KnapsackRules)
    name = f"{'item' if packing else 'node'} {action}"
    if action == 0 and isinstance(rules, PCTSPRules):
        return "the depot is closed until the prize is collected"
    if action == 0 and not packing:
        return "the direct way to the depot exceeds the budget; take a detour"
    if not rules.available[row, action]:
        return f"this instance has no {name}"
    if not state.unvisited[row, 0, action]:
        return f"{name} is already {'packed' if packing else 'visited'}"
    return f"{name} does not fit" if packing else f"{name} is too far to get home within the budget"
