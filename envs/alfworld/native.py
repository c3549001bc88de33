"""The native back end."""

from agentbench.core.env import Outcome
from agentbench.envs.alfworld.commands import lenient, why_not
from agentbench.envs.alfworld.rules import NOTHING_HAPPENS, Frame, first_frame, next_frame
from agentbench.envs.alfworld.tasks import Tasks


class Native:
    """Plays games by `rules.py`."""

    def __init__(self, tasks: Tasks, *, strict: bool) -> None:
        self._tasks, self._strict = tasks, strict

    def start(self, task: int) -> Frame:
        """The first frame of a game."""
        return first_frame(self._tasks.house(task))

    def step(self, task: int, frame: Frame, action: str) -> Outcome[Frame]:
        """What any text does."""
        house = self._tasks.house(task)
        command, reason = action.strip(), ""
        if self._strict and command not in frame.commands:
            command = lenient(command, house.variant.dialect)
        if command in frame.commands:
            frame = next_frame(house, frame, command)
        else:
            reason = why_not(house, frame.state, command)
            text = f"Nothing happens: {reason}." if self._strict else NOTHING_HAPPENS
            frame = Frame(text, frame.commands, frame.won, frame.state)
        return Outcome(frame, reason, 1.0, 1.0, True, True) if frame.won else Outcome(frame, reason)
