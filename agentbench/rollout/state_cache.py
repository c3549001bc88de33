"""An agent's running notes on its episodes, which cost one update a turn and survive branching."""

from collections.abc import Callable, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

from agentbench.core.history import Step
from agentbench.rollout.agent import Turn

Notes = TypeVar("Notes")


class _Held(NamedTuple, Generic[Notes]):
    notes: Notes
    history: Sequence[Step]


class EpisodeStateCache(Generic[Notes]):
    """`note(notes, action, observation)` sees each observation of an episode once, with the action before it.

    Notes are kept for the episodes of the last call only. Any other turn's are rebuilt from its history.
    """

    def __init__(self, begin: Callable[[], Notes], note: Callable[[Notes, Any, Any], None]) -> None:
        self._begin, self._note = begin, note
        self._held: dict[tuple[object, int], _Held[Notes]] = {}

    def at(self, turns: Sequence[Turn]) -> list[Notes]:
        """The notes of each turn's episode, up to its present observation."""
        held, self._held = self._held, {}
        found = []
        for turn in turns:
            steps = turn.history
            earlier = held.pop((turn.key, id(steps[-2]) if len(steps) > 1 else 0), None)
            if earlier is not None and len(earlier.history) == len(steps) - 1:
                notes = earlier.notes
            else:
                notes, action = self._begin(), None
                for step in steps:
                    self._note(notes, action, step.observation)
                    action = step.reply.action
            self._note(notes, steps[-1].reply.action if steps else None, turn.observation)
            # The history is held, so its last step keeps its id.
            self._held[turn.key, id(steps[-1]) if steps else 0] = _Held(notes, steps)
            found.append(notes)
        return found
