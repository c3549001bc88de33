"""How a training breaks down, and the line that the user reads then."""

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path

from agentbench.baselines.policies import RESUME_FILE
from agentbench.core.errors import AgentBenchError, describe
from agentbench.rollout.llm_agent import ContextOverflowError

_NO_MEMORY = re.compile(r"out of memory|can't allocate memory|not enough memory|bad_alloc|_ALLOC_FAILED", re.IGNORECASE)


class TrainingError(AgentBenchError, RuntimeError):
    """A training cannot go on."""


class NotFiniteError(TrainingError):
    """A loss or a gradient is NaN or infinite. The message says which; the loop adds the hint."""


@contextlib.contextmanager
def explained(folder: Path | None = None, memory_hint: str | None = None) -> Iterator[None]:
    """Turn a lack of memory or context, or a number that is not finite, into the hint and the checkpoint's fate."""
    try:
        yield
    except FloatingPointError as error:
        raise TrainingError(f"{error} or a lower learning rate, in a new folder. {_fate(folder)}") from error
    except NotFiniteError as error:
        raise TrainingError(f"{error}; lower the learning rate, in a new folder. {_fate(folder)}") from error
    except ContextOverflowError as error:
        raise TrainingError(f"{error}. {_fate(folder)}") from error
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, AgentBenchError) or not (isinstance(error, MemoryError) or _NO_MEMORY.search(str(error))):
            raise
        hint = (memory_hint or "use smaller batches, a smaller model or a larger device").rstrip(".")
        raise TrainingError(f"out of memory ({describe(error, 100)}); {hint}. {_fate(folder)}") from error


def _fate(folder: Path | None) -> str:
    if folder and (folder / RESUME_FILE).exists():
        return f"The last checkpoint in {folder} is whole."
    return "There is no checkpoint yet."
