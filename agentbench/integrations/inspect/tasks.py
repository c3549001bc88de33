"""The module that Inspect loads by its entry point, to find `agentbench/textcraft` and the others."""

from typing import Any

from inspect_ai import Task, task, task_with
from inspect_ai._util.error import PrerequisiteError
from inspect_ai.util import registry_info
from rich.markup import escape

from agentbench.core.errors import AgentBenchError

# Listed here, since asking the environments would load them all whenever Inspect starts.
NAMES = ("searchqa", "textcraft", "alfworld", "webshop")


def _register(name: str) -> None:
    def build(**options: Any) -> Task:
        from agentbench.integrations.inspect import make_task

        if isinstance(options.get("tasks"), str):  # `-T` makes a list only where there is a comma.
            options["tasks"] = [options["tasks"]]
        try:
            # Inspect tells these apart by their arguments.
            return task_with(make_task(name, **options), name=f"agentbench/{name}")
        except AgentBenchError as error:
            # The one error that Inspect prints without a traceback.
            raise PrerequisiteError(escape(str(error))) from error

    # Inspect puts the package's name in front only where it sees an install, which it does not from a checkout's root.
    if registry_info(task(name=name)(build)).name == name:
        task(name=f"agentbench/{name}")(build)


for _name in NAMES:
    _register(_name)
