"""A user's own retriever as a back end."""

from collections.abc import Callable, Sequence
from typing import Any

from agentbench.core.errors import AgentBenchError, ServerError, UsageError, brief, describe
from agentbench.core.imports import qualified_name
from agentbench.envs.retrieval.passages import Hit, ShapeError, as_rankings


class CustomBackend:
    """Calls `search(queries, k)` of an object, or a plain function, and checks what comes back."""

    def __init__(self, source: Any) -> None:
        self._name = qualified_name(source)
        if isinstance(source, type):
            raise UsageError(f"the retriever {self._name} is a class; pass an instance of it")
        self._search: Callable[[list[str], int], object] = getattr(source, "search", source)
        if not callable(self._search):
            raise UsageError(f"the retriever {brief(source)} is neither a name nor has a method search(queries, k)")
        own = getattr(source, "fingerprint", None)
        if own is not None and not (own and isinstance(own, str)):
            raise UsageError(f"the fingerprint of the retriever {self._name} must be some text, not {brief(own)}")
        self.identity = ("custom", own) if own else ("unverified", self._name)
        self.verifiable = bool(own and getattr(source, "verifiable", True))

    def search(self, queries: Sequence[str], k: int, seed: int) -> list[list[Hit]]:
        try:
            result = self._search(list(queries), k)
        except AgentBenchError:
            raise
        except Exception as error:
            raise ServerError(f"the retriever {self._name} failed in search(queries, k): {describe(error)}") from error
        try:
            return as_rankings(result, len(queries), k)
        except ShapeError as error:
            raise UsageError(f"the retriever {self._name} returned something unusable: {error}") from None
