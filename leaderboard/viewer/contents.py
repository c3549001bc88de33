"""An episode as the page's scripts read it: a row of the index, and its turns."""

import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from agentbench.core.episode import Episode
from agentbench.core.jsonable import action_from_json
from agentbench.leaderboard.pages import visible
from agentbench.leaderboard.viewer.drawings import picture_of
from agentbench.leaderboard.viewer.stories import Story

_LISTED = 8


def index_row(story: Story) -> dict[str, Any]:
    """What the list shows, filters and sorts by."""
    record = story.record
    successes = story.episode.info.get("successes", ()) if story.episode else ()
    return {
        "task": visible(record.task),
        "type": visible(record.task_type),
        "repeat": record.repeat,
        "update": story.update,
        "outcome": "error" if record.error is not None else "success" if record.success else "failure",
        "score": _rounded(record.score, 10),
        "turns": len(record.actions),
        "invalid": record.valid.count(False),
        "attempts": "".join("01"[bool(success)] for success in successes),
    }


def content(story: Story, text: Callable[[str], list[int]]) -> dict[str, Any]:
    """All else. `text` stores a text. Only `seen` has an entry for the start, before turn 1."""
    record, episode = story.record, story.episode
    if episode:
        reasons = [now.reason for now in episode.snapshots[1:]]
    else:
        reasons = ["" if valid else "the reason is not stored" for valid in record.valid]
    actions = [_spelled(action_from_json(action), listed=None) for action in record.actions]
    whole = {
        "prose": isinstance(episode.observation, str) if episode else all(isinstance(a, str) for a in record.actions),
        "seen": [text(each) for each in _observations(episode)] if episode else None,
        "replies": [text(reply or "") for reply in record.replies or ()],
        "actions": [text(action) for action in actions],
        "rewards": [_rounded(reward) for reward in record.rewards],
        "reasons": {turn: text(reason) for turn, reason in enumerate(reasons, 1) if reason},
        "credit": [[visible(name), [_rounded(value) for value in values]] for name, values in story.credit.items()],
        "attemptEnds": _attempt_ends(episode) if episode else None,
        "picture": picture_of(episode) if episode else None,
        "error": text(record.error or ""),
        "note": text(story.note),
        "promptTokens": record.tokens.prompt,
        "completionTokens": record.tokens.completion,
        "overflows": record.overflows,
        "cutoffs": record.cutoffs,
    }
    return {name: value for name, value in whole.items() if value}


def _attempt_ends(episode: Episode) -> list[int]:
    if "successes" not in episode.info:
        return []
    ended = [len(info["successes"]) for info in (*(step.info for step in episode.steps), episode.info)]
    return [turn for turn in range(1, len(ended)) if ended[turn] > ended[turn - 1]]


def _observations(episode: Episode) -> Iterator[str]:
    """Each observation as text. Of a mapping, only the entries that have changed are given, one to a line."""
    before: dict[str, Any] = {}
    for seen in (*(step.observation for step in episode.steps), episode.observation):
        if not isinstance(seen, Mapping):
            yield _spelled(seen)
            continue
        now = {name: value.tobytes() if isinstance(value, np.ndarray) else repr(value) for name, value in seen.items()}
        yield "\n".join(f"{name} {_spelled(seen[name])}" for name in now if now[name] != before.get(name))
        before = now


def _spelled(value: Any, listed: int | None = _LISTED) -> str:
    """A value for reading: numbers to four digits, a long array by its start and shape, and a mask by its count."""
    if isinstance(value, np.ndarray) and listed and value.size > listed:
        if value.dtype in (np.int8, np.bool_) and 0 <= value.min() <= value.max() <= 1:
            return f"{np.count_nonzero(value)} of {value.size}"
        return f"{_spelled(value.flat[:listed])[:-1]}, …] ({'×'.join(map(str, value.shape))})"
    if isinstance(value, np.ndarray | np.generic):
        value = value.item() if value.size == 1 else value.tolist()
    if isinstance(value, list | tuple):
        return f"[{', '.join([_spelled(each, listed) for each in value])}]"
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def _rounded(value: float | None, digits: int = 5) -> float | None:
    if value is None or not math.isfinite(value):
        return None
    return int(value) if abs(value) < 1e15 and value == int(value) else float(f"{value:.{digits}g}")
