"""How a training breaks down, and the line that the user reads then."""

import re

from agentbench.core.errors import AgentBenchError

_NO_MEMORY = re.compile(r"out of memory|can't allocate memory|not enough memory|bad_alloc|_ALLOC_FAILED", re.IGNORECASE)


class TrainingError(AgentBenchError, RuntimeError):
    """A training cannot go on."""


class NotFiniteError(TrainingError):
    """A loss or a gradient is NaN or infinite. The message says which; the loop adds the cure."""


def is_out_of_memory(error: BaseException) -> bool:
    """Whether Python, torch's CPU allocator or a card had no memory left."""
    return isinstance(error, MemoryError) or (isinstance(error, RuntimeError) and bool(_NO_MEMORY.search(str(error))))
