"""How much of a budget is used, and whether another update fits."""

import math

from agentbench.baselines.training.schema import Budget, LoopState
from agentbench.core.errors import UsageError, brief, require_count

_MARGIN = 1.25
"""Work may take this much longer than it lately did, and still end in time."""


def given_budget(minutes: float | None, tokens: int | None) -> Budget | None:
    """The budget that a user named, if any."""
    if minutes is not None and tokens is not None:
        raise UsageError("a training has one budget; give minutes or tokens, not both")
    if tokens is not None:
        require_count("tokens", tokens)
        return Budget(kind="tokens", amount=tokens)
    if minutes is None:
        return None
    if isinstance(minutes, bool) or not isinstance(minutes, int | float) or not 0 < minutes < math.inf:
        raise UsageError(f"minutes must be a number above 0, not {brief(minutes)}")
    return Budget(kind="minutes", amount=minutes)


def share_used(budget: Budget, state: LoopState) -> float:
    """From 0 at the first update towards 1. Of minutes, only those count that the starting policy left over."""
    if budget.kind == "minutes":
        used, whole = state.seconds - state.began, 60 * budget.amount - state.began
    else:
        used, whole = state.update if budget.kind == "updates" else state.spent, budget.amount
    return max(used / whole, 0.0) if used < whole else 1.0


def has_room(budget: Budget, state: LoopState) -> bool:
    """Whether to make another update. Minutes must also hold the validation and the checkpoints that may follow it."""
    if budget.kind != "minutes":
        return share_used(budget, state) < 1
    slowest = {work: max(seconds) for work, seconds in state.durations.items()}
    validation = slowest.get("validate", 0.0)
    # Before the first update, playing the dev split is the only guess at what playing the train split takes.
    needed = slowest.get("update", validation) + validation + 2 * slowest.get("save", 0.0) + slowest.get("draw", 0.0)
    return state.seconds + _MARGIN * needed < 60 * budget.amount
