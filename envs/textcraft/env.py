"""`agentbench/TextCraft-v0`."""

import functools
from collections.abc import Callable
from typing import Any

from agentbench.core.env import Outcome, Snapshot
from agentbench.core.text_env import TextEnv
from agentbench.envs.textcraft import rules
from agentbench.envs.textcraft.options import TextCraftOptions
from agentbench.envs.textcraft.oracle import best_command
from agentbench.envs.textcraft.prompts import CHAT, opening
from agentbench.envs.textcraft.recipes import Amounts
from agentbench.envs.textcraft.state import State
from agentbench.envs.textcraft.strict import strict_rules
from agentbench.envs.textcraft.tasks import Task, load_tasks


class TextCraft(TextEnv[State]):
    """Craft a Minecraft item. The first observation lists recipes and the goal; an action is one command."""

    id = "agentbench/TextCraft-v0"
    builtin_is_generated = False
    Options = TextCraftOptions
    options: TextCraftOptions

    tasks: tuple[Task, ...]
    """Each task's `id`, `goal`, `depth` and `split`, in the order of `task_ids`."""

    def __init__(self, **arguments: Any) -> None:
        options = TextCraftOptions.parse(self.id, arguments)
        self._book, self.tasks = load_tasks(options.data, options.split, options.depth)
        self._strict = options.rules == "strict"
        self._apply: Callable[[str, Amounts, str], Outcome[State]] = (
            strict_rules(self._book).apply if self._strict else functools.partial(rules.apply, self._book)
        )
        self._types = tuple(f"depth{task.depth}" for task in self.tasks)
        task_ids = tuple(task.id for task in self.tasks)
        content = (self._book.digest, task_ids, options.world_seed)
        super().__init__(options, task_ids=task_ids, content=content, chat=CHAT)

    def _start(self, task: int) -> State:
        return State(opening(self._book, self.tasks[task].goal, self.options.world_seed))

    def _advance(self, now: Snapshot[State], action: str) -> Outcome[State]:
        return self._apply(self.tasks[now.task].goal, now.state.inventory, action)

    def _observe(self, now: Snapshot[State]) -> str:
        return now.state.shown

    def _task_type(self, task: int) -> str:
        return self._types[task]

    def _oracle(self, now: Snapshot[State]) -> str:
        return best_command(self._book, self.tasks[now.task].goal, now.state.inventory, in_bulk=self._strict)
