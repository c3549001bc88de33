"""The two engines that play a game: the native rules, and upstream's `alfworld` and `textworld` packages.

Upstream's interpreters cannot be copied, so a frame of the textworld back end holds the commands that led to it. A step
uses an interpreter that already stands at that frame, or replays the commands on one. The interpreters belong to the
process, not to an environment. There are only a few, because each maps a copy of the planner that is never freed, and
only one runs at a time, because upstream keeps global state.
"""

import contextlib
import importlib.util
import sys
import threading
from collections.abc import Iterator
from typing import Any, NamedTuple, Protocol, TypeVar

from agentbench.core.env import Outcome
from agentbench.core.errors import DataError, describe, missing_extra
from agentbench.envs.alfworld.house import State
from agentbench.envs.alfworld.loading.games import GameTexts
from agentbench.envs.alfworld.loading.variants import translate
from agentbench.envs.alfworld.refusals import (
    NOT_ADMISSIBLE,
    WRONG_DIALECT,
    in_other_dialect,
    normalise_command,
    refusal_reason,
)
from agentbench.envs.alfworld.rules import NOTHING_HAPPENS, Frame, admissible, apply, first_frame, next_frame
from agentbench.envs.alfworld.tasks import Tasks

MAX_INTERPRETERS = 16
_lock = threading.Lock()


FrameT = TypeVar("FrameT")


class Backend(Protocol[FrameT]):
    """An engine that plays games. A frame is its immutable state at one turn."""

    def start(self, task: int) -> FrameT:
        """The first frame of a game."""

    def step(self, task: int, frame: FrameT, action: str) -> Outcome[FrameT]:
        """The outcome of an action, which may be any text."""


class NativeBackend:
    """The back end that plays games by `rules.py`."""

    def __init__(self, tasks: Tasks, *, strict: bool) -> None:
        self._tasks, self._strict = tasks, strict

    def start(self, task: int) -> Frame:
        return first_frame(self._tasks.house(task))

    def step(self, task: int, frame: Frame, action: str) -> Outcome[Frame]:
        house = self._tasks.house(task)
        command, reason = action.strip(), ""
        if self._strict and command not in frame.commands:
            command = normalise_command(command, house.variant.dialect)
        if command in frame.commands:
            frame = next_frame(house, frame, command)
        else:
            reason = refusal_reason(house, frame.state, command)
            text = f"Nothing happens: {reason}." if self._strict else NOTHING_HAPPENS
            frame = Frame(text, frame.commands, frame.won, frame.state)
        return Outcome(frame, reason, 1.0, 1.0, True, True) if frame.won else Outcome(frame, reason)


class TextWorldFrame(NamedTuple):
    """The observation that upstream gave, with the commands that lead to it."""

    text: str
    commands: tuple[str, ...]
    won: bool
    state: State | None
    """The native engine's state, which the oracle and the reasons need. It is `None` once the two engines disagree."""
    path: tuple[str, ...]
    """The valid commands so far."""


class _Interpreter:
    def __init__(self) -> None:
        from alfworld.agents.environment.alfred_tw_env import AlfredDemangler
        from textworld.envs.pddl import PddlEnv

        self.env = AlfredDemangler(PddlEnv())
        self.game: object = None
        self.path: tuple[str, ...] = ()
        self.first_state: Any = None  # TextWorld's GameState, which has no types.


_interpreters: list[_Interpreter] = []
"""This process's interpreters, the least recently used first."""


def require_textworld() -> None:
    """Raise an error that names the extra if upstream's packages are not installed."""
    if not all(importlib.util.find_spec(name) for name in ("alfworld", "textworld", "fast_downward")):
        raise missing_extra('backend="textworld"', "textworld")


class TextWorldBackend:
    """The back end that plays games on upstream's packages."""

    def __init__(self, tasks: Tasks) -> None:
        self._tasks = tasks

    def start(self, task: int) -> TextWorldFrame:
        with self._interpreter_at(task, ()) as interpreter:
            game_state = interpreter.first_state
        state = None if self._tasks.unsupported(task) else self._tasks.house(task).start
        return self._frame(task, game_state, state, ())

    def step(self, task: int, frame: TextWorldFrame, action: str) -> Outcome[TextWorldFrame]:
        command = action.strip()
        valid = command in frame.commands
        path = (*frame.path, command) if valid else frame.path
        with self._interpreter_at(task, frame.path) as interpreter:
            game_state, _, _ = interpreter.env.step(command)
            interpreter.path = path
        state, reason, dialect = frame.state, "", self._tasks.dialects[task]
        if state is not None and valid:
            state, _ = apply(self._tasks.house(task), state, command)
        elif state is not None and not self._tasks.known_by_text(task):
            reason = refusal_reason(self._tasks.house(task), state, command)
        elif not valid:
            reason = WRONG_DIALECT[dialect] if in_other_dialect(command, dialect) else NOT_ADMISSIBLE
        frame = self._frame(task, game_state, state, path)
        return Outcome(frame, reason, float(frame.won), float(frame.won), frame.won, frame.won)

    def _frame(self, task: int, game_state: Any, state: State | None, path: tuple[str, ...]) -> TextWorldFrame:
        commands = tuple(game_state["admissible_commands"])
        follows = state is not None and admissible(self._tasks.house(task), state) == commands
        return TextWorldFrame(game_state.feedback, commands, bool(game_state["won"]), state if follows else None, path)

    @contextlib.contextmanager
    def _interpreter_at(self, task: int, path: tuple[str, ...]) -> Iterator[_Interpreter]:
        """Lend this thread an interpreter that has played the commands `path` in a game."""
        game = (self._tasks.digest, task)
        with _lock:
            arguments = sys.argv  # Loading a game overwrites it.
            interpreter = _nearest(game, path)
            # The interpreter counts as empty until the block ends, so that an interrupted one is loaded again.
            loaded, interpreter.game = interpreter.game == game, None
            texts = None if loaded else self._texts(task)
            try:
                if texts:
                    interpreter.env.load(texts._asdict())
                if texts or interpreter.path != path[: len(interpreter.path)]:
                    interpreter.first_state, interpreter.path = interpreter.env.reset(), ()
                for command in path[len(interpreter.path) :]:
                    interpreter.env.step(command)
                interpreter.path = path
                yield interpreter
            except (Exception, SystemExit) as error:
                cause = describe(error, 200)
                raise DataError(
                    f"{self._tasks.ids[task]}: textworld cannot play it ({cause}); mend the file"
                ) from error
            finally:
                sys.argv = arguments
            interpreter.game = game

    def _texts(self, task: int) -> GameTexts:
        domain, grammar, problem = self._tasks.texts(task)
        return GameTexts(*translate(domain, grammar, self._tasks.dialects[task]), problem)


def _nearest(game: object, path: tuple[str, ...]) -> _Interpreter:
    """The interpreter that is furthest along the path, or else a new one, or else the least recently used."""
    behind = [each for each in _interpreters if each.game == game and each.path == path[: len(each.path)]]
    if behind:
        chosen = max(behind, key=lambda each: len(each.path))
    else:
        chosen = _Interpreter() if len(_interpreters) < MAX_INTERPRETERS else _interpreters[0]
    _interpreters[:] = [*(each for each in _interpreters if each is not chosen), chosen]
    return chosen
