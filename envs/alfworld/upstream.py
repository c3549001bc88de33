"""The textworld back end: the `alfworld` and `textworld` packages behind immutable snapshots.

A snapshot holds the commands that led to it. Upstream's interpreters belong to the process, not to an environment:
a step takes one that stands at the snapshot, or else replays the commands on one. Each interpreter maps a copy of the
planner that is never freed, so there are only a few, and upstream keeps global state, so only one runs at a time.
"""

import contextlib
import importlib.util
import sys
import threading
from collections.abc import Iterator
from typing import Any, NamedTuple

from agentbench.core.env import Outcome
from agentbench.core.errors import DataError, describe, missing_extra
from agentbench.envs.alfworld.commands import NOT_ADMISSIBLE, WRONG_DIALECT, in_other_dialect, why_not
from agentbench.envs.alfworld.gamefile import Script
from agentbench.envs.alfworld.house import State
from agentbench.envs.alfworld.logic import translate
from agentbench.envs.alfworld.rules import admissible, apply
from agentbench.envs.alfworld.tasks import Tasks

MAX_INTERPRETERS = 16


class Replay(NamedTuple):
    """What upstream showed, and how to get there again."""

    text: str
    commands: tuple[str, ...]
    won: bool
    state: State | None
    """The native engine's state, for as long as it can follow. It serves the oracle and the reasons."""
    path: tuple[str, ...]
    """The valid commands so far."""


class _Interpreter:
    def __init__(self) -> None:
        from alfworld.agents.environment.alfred_tw_env import AlfredDemangler
        from textworld.envs.pddl import PddlEnv

        self.env = AlfredDemangler(PddlEnv())
        self.game: object = None
        self.path: tuple[str, ...] = ()
        self.opening: Any = None


_interpreters: list[_Interpreter] = []
"""The least recently used comes first."""
_lock = threading.Lock()


def require_packages() -> None:
    """Refuse to go on without upstream's packages."""
    if not all(importlib.util.find_spec(name) for name in ("alfworld", "textworld", "fast_downward")):
        raise missing_extra('backend="textworld"', "textworld")


class Upstream:
    """Plays games on upstream's packages."""

    def __init__(self, tasks: Tasks) -> None:
        self._tasks = tasks

    def start(self, task: int) -> Replay:
        """The first frame of a game."""
        with self._standing_at(task, ()) as interpreter:
            shown = interpreter.opening
        state = None if self._tasks.unsupported(task) else self._tasks.house(task).start
        return self._frame(task, shown, state, ())

    def step(self, task: int, frame: Replay, action: str) -> Outcome[Replay]:
        """What any text does."""
        command = action.strip()
        valid = command in frame.commands
        path = (*frame.path, command) if valid else frame.path
        with self._standing_at(task, frame.path) as interpreter:
            shown, _, _ = interpreter.env.step(command)
            interpreter.path = path
        state, reason, dialect = frame.state, "", self._tasks.dialects[task]
        if state is not None and valid:
            state, _ = apply(self._tasks.house(task), state, command)
        elif state is not None and not self._tasks.known_by_text(task):
            reason = why_not(self._tasks.house(task), state, command)
        elif not valid:
            reason = WRONG_DIALECT[dialect] if in_other_dialect(command, dialect) else NOT_ADMISSIBLE
        frame = self._frame(task, shown, state, path)
        return Outcome(frame, reason, float(frame.won), float(frame.won), frame.won, frame.won)

    def _frame(self, task: int, shown: Any, state: State | None, path: tuple[str, ...]) -> Replay:
        commands = tuple(shown["admissible_commands"])
        follows = state is not None and admissible(self._tasks.house(task), state) == commands
        return Replay(shown.feedback, commands, bool(shown["won"]), state if follows else None, path)

    @contextlib.contextmanager
    def _standing_at(self, task: int, path: tuple[str, ...]) -> Iterator[_Interpreter]:
        """An interpreter after those commands, for this thread alone."""
        game = (self._tasks.digest, task)
        with _lock:
            arguments = sys.argv
            interpreter = _nearest(game, path)
            # One that is interrupted stands nowhere.
            loaded, interpreter.game = interpreter.game == game, None
            script = None if loaded else self._script(task)
            try:
                if script:
                    interpreter.env.load(script._asdict())
                if script or interpreter.path != path[: len(interpreter.path)]:
                    interpreter.opening, interpreter.path = interpreter.env.reset(), ()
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

    def _script(self, task: int) -> Script:
        domain, grammar, problem = self._tasks.script(task)
        return Script(*translate(domain, grammar, self._tasks.dialects[task]), problem)


def _nearest(game: object, path: tuple[str, ...]) -> _Interpreter:
    """The interpreter furthest along the path; or else a new one, or the one that has rested longest."""
    behind = [each for each in _interpreters if each.game == game and each.path == path[: len(each.path)]]
    if behind:
        chosen = max(behind, key=lambda each: len(each.path))
    else:
        chosen = _Interpreter() if len(_interpreters) < MAX_INTERPRETERS else _interpreters[0]
    _interpreters[:] = [*(each for each in _interpreters if each is not chosen), chosen]
    return chosen
