"""The options that several commands take."""

import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import typer

from agentbench.core.errors import UsageError

if TYPE_CHECKING:
    from agentbench.evaluation.parallel.pool import Pool

EnvName = Annotated[str, typer.Argument(metavar="ENV", help="An id, or a short name such as searchqa.")]
Settings = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="An argument of the environment; repeatable.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Workers = Annotated[int, typer.Option(metavar="N", help="Processes to work on.")]
Scheduler = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Work on the Dask cluster at tcp://HOST:PORT instead.")
]


@contextlib.contextmanager
def chosen_pool(workers: int, scheduler: str | None) -> Iterator["Pool | None"]:
    """The pool that `--workers` or `--scheduler` asks for."""
    from agentbench.evaluation.parallel.pool import open_pool

    with contextlib.ExitStack() as stack:
        executor = None
        if scheduler is not None:
            if workers != 1:
                raise UsageError("--workers starts processes here, and --scheduler uses a cluster's; give only one")
            from agentbench.evaluation.parallel.dask import connect

            executor = stack.enter_context(connect(scheduler.strip()))
        yield stack.enter_context(open_pool(workers, executor))
