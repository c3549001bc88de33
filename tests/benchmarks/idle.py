"""The cheapest environment and agent. `measure` evaluates them, and prints this process's peak memory in bytes."""

import contextlib
import resource
import sys

import agentbench
from agentbench.core.chat import Chat
from agentbench.core.env import Outcome
from agentbench.core.options import EnvOptions
from agentbench.core.text_env import TextEnv
from agentbench.envs.combinatorial.tasks import TaskIds, TaskNumbers


class Idle(TextEnv):
    """A million tasks of one turn, whose ids take no memory."""

    id = "toy/Idle-v0"
    Options = EnvOptions

    def __init__(self, **arguments):
        ids = TaskIds("idle", {"train": 1_000_000})
        super().__init__(EnvOptions.parse("Idle", arguments), task_ids=ids, content="", chat=Chat(instruction=""))
        self._task_numbers = TaskNumbers(ids)

    def _start(self, task):
        return None

    def _advance(self, now, action):
        return Outcome(None, score=now.task % 7 / 6, success=now.task % 7 == 6, terminated=True)

    def _observe(self, now):
        return ""

    def _task_type(self, task):
        return "odd" if task % 2 else "even"


class Waiter:
    def act(self, turns):
        return ["wait"] * len(turns)


def measure(out, tasks, repeats, workers, scheduler=None):
    with contextlib.ExitStack() as stack:
        where = {"workers": int(workers)}
        if scheduler:
            from agentbench.evaluation.parallel.dask import connect

            where = {"executor": stack.enter_context(connect(scheduler))}
        run = agentbench.evaluate(Idle(), Waiter, limit=int(tasks), repeats=int(repeats), out=out, **where)
    assert run.summary.episodes == int(tasks) * int(repeats)
    print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024))
