"""How an exact solver gives up."""

from agentbench.core.errors import UsageError


class WorkLimitError(UsageError):
    """Proving the optimum takes more work than allowed. Work is counted in states, so this never depends on a clock."""

    def __init__(self, message: str = "this instance is too hard for the exact solver; use a heuristic method") -> None:
        super().__init__(message)
