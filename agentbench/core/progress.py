"""Progress bars for long work."""

import os
import sys
from typing import TYPE_CHECKING, NoReturn

if TYPE_CHECKING:
    from tqdm import tqdm


def progress(label: str, *, total: float | None = None, unit: str = "it", initial: float = 0) -> "tqdm[NoReturn]":
    """A bar on stderr, to be used in a `with` block. Quick work shows none, and a log file gets few updates.

    `AGENTBENCH_PROGRESS=0` turns all bars off.
    """
    from tqdm import tqdm

    terminal = sys.stderr is not None and sys.stderr.isatty()
    return tqdm(
        desc=label,
        total=total,
        initial=initial,
        unit=unit,
        unit_scale=unit == "B",
        delay=0.5 if terminal else 5,
        mininterval=0.1 if terminal else 10,
        leave=not terminal,
        dynamic_ncols=terminal,
        disable=sys.stderr is None or os.environ.get("AGENTBENCH_PROGRESS") == "0",
    )
