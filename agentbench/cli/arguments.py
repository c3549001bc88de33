"""The options that several commands take."""

import contextlib
import json
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Annotated, Any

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


def parse_pairs(flag: str, pairs: Sequence[str] | None) -> dict[str, Any]:
    """`key=value` pairs as a mapping. A value that reads as JSON is taken so, and any other as text."""
    values: dict[str, Any] = {}
    for pair in pairs or ():
        key, equals, text = pair.partition("=")
        key = key.strip().replace("-", "_")
        if not key or not equals:
            raise UsageError(f"{flag} takes KEY=VALUE, not {pair!r}")
        if key in values:
            raise UsageError(f"{flag} gives {key} twice; keep one")
        try:
            values[key] = json.loads(text, parse_constant=str)
        except (ValueError, RecursionError):
            values[key] = {"None": None, "True": True, "False": False}.get(text, text)
    return values
