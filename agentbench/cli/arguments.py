"""The options that several commands take."""

import re
from collections.abc import Sequence
from concurrent.futures import Executor
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Annotated

import typer

from agentbench.core.errors import UsageError

EnvName = Annotated[str, typer.Argument(metavar="ENV", help="An id, or a short name such as searchqa.")]
Settings = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="An argument of the environment; repeatable.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Workers = Annotated[int, typer.Option(metavar="N", help="Processes to work on.")]
Scheduler = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Work on the Dask cluster at tcp://HOST:PORT instead.")
]
_DATA = "Your copy of the suite's data. Write corpus=PATH or PANEL.data=PATH for others; repeatable."
Data = Annotated[list[str] | None, typer.Option("--data", metavar="PATH", help=_DATA)]
MaxSeconds = Annotated[float, typer.Option(metavar="SECONDS", help="The CPU time that one file's replay may take.")]


def open_scheduler(scheduler: str | None, workers: int) -> AbstractContextManager[Executor | None]:
    """Connect to the Dask scheduler that `--scheduler` names, if it names one."""
    if scheduler is None:
        return nullcontext()
    if workers != 1:
        raise UsageError("--workers starts processes here, and --scheduler uses a cluster's; give only one")
    from agentbench.evaluation.parallel.dask import connect

    return connect(scheduler.strip())


def parse_data(values: Sequence[str] | None) -> dict[str, str]:
    """Parse the values of `--data`, each a `PATH` or a `KEY=PATH`. A path that exists may hold an equals sign."""
    locations: dict[str, str] = {}
    for value in values or ():
        named = None if Path(value).exists() else re.fullmatch(r"([\w.-]+)=(.*)", value, re.DOTALL)
        key, path = named.groups() if named else ("data", value)
        if key in locations:
            raise UsageError(f"--data gives {key} twice; keep one")
        locations[key] = path
    return locations
