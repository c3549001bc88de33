"""`agentbench/ALFWorld-v0`."""

import warnings
from collections.abc import Mapping
from typing import Any, Protocol

from agentbench.core.env import Outcome, Snapshot
from agentbench.core.errors import NoOracleError
from agentbench.core.text_env import TextEnv
from agentbench.envs.alfworld.commands import WRONG_DIALECT
from agentbench.envs.alfworld.dialects import Dialect
from agentbench.envs.alfworld.facts import true_facts
from agentbench.envs.alfworld.house import State
from agentbench.envs.alfworld.native import Native
from agentbench.envs.alfworld.options import ALFWorldOptions
from agentbench.envs.alfworld.oracle import best_command
from agentbench.envs.alfworld.problem import Problem
from agentbench.envs.alfworld.prompts import make_chat
from agentbench.envs.alfworld.rules import Frame
from agentbench.envs.alfworld.tasks import load_tasks
from agentbench.envs.alfworld.upstream import Replay, Upstream, require_packages


class _Backend(Protocol):
    """Each takes back only the kind of frame that it gave."""

    def start(self, task: int) -> Frame | Replay: ...

    def step(self, task: int, frame: Any, action: str) -> Outcome[Any]: ...


class ALFWorld(TextEnv[Frame | Replay]):
    """Do a household chore by text commands, such as `go to fridge 1` and `take apple 1 from fridge 1`."""

    id = "agentbench/ALFWorld-v0"
    Options = ALFWorldOptions
    options: ALFWorldOptions

    dialect: Dialect | None
    """The dialect that the games are played in; `None` if their files mix the two."""

    def __init__(self, **arguments: Any) -> None:
        options = ALFWorldOptions.parse(self.id, arguments)
        native = options.backend == "native"
        if not native:
            require_packages()
        self._tasks = tasks = load_tasks(options)
        self._backend: _Backend = Native(tasks, strict=options.rules == "strict") if native else Upstream(tasks)
        self._warned = options.rules == "strict"  # They take either verb.
        self.dialect = tasks.spoken[0] if len(tasks.spoken) == 1 else None
        super().__init__(options, task_ids=tasks.ids, content=tasks.digest, chat=make_chat(tasks.spoken))

    def problem(self, snapshot: Snapshot[Frame | Replay] | None = None) -> Problem:
        """The goal, and the facts that hold now or at a snapshot. It is for graders and analysis, not for agents."""
        now = self.snapshot() if snapshot is None else self._own(snapshot)
        state = self._known(now)
        problem, _ = self._tasks.problem(now.task)
        return problem._replace(facts=true_facts(problem, self._tasks.house(now.task), state))

    def _start(self, task: int) -> Frame | Replay:
        return self._backend.start(task)

    def _advance(self, now: Snapshot[Frame | Replay], action: str) -> Outcome[Frame | Replay]:
        outcome = self._backend.step(now.task, now.state, action)
        if outcome.reason and not self._warned and outcome.reason in WRONG_DIALECT.values():
            self._warned = True
            other = "put" if self._tasks.dialects[now.task] == "move" else "move"
            cure = f'for an agent that says "{other}", set dialect="{other}" or rules="strict"'
            warnings.warn(f"{self.id}: {outcome.reason}; {cure}", stacklevel=3)
        return outcome

    def _observe(self, now: Snapshot[Frame | Replay]) -> str:
        return now.state.text

    def _task_type(self, task: int) -> str:
        return self._tasks.kinds[task]

    def _details(self, now: Snapshot[Frame | Replay]) -> Mapping[str, Any]:
        return {"admissible_actions": now.state.commands}

    def _oracle(self, now: Snapshot[Frame | Replay]) -> str:
        state = self._known(now)
        return best_command(self._tasks.house(now.task), state)

    def _known(self, now: Snapshot[Frame | Replay]) -> State:
        if now.state.state is None:
            cause = self._tasks.unsupported(now.task) or "what the installed textworld does"
            raise NoOracleError(f"the state of this game is unknown: the native engine does not implement {cause}")
        return now.state.state
