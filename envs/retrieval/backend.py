"""What a retriever needs of a back end."""

from collections.abc import Sequence
from typing import Protocol

from agentbench.envs.retrieval.passages import Hit


class Backend(Protocol):
    """Ranks passages. It is safe among threads, and no result depends on an earlier call."""

    @property
    def identity(self) -> tuple[str, ...]:
        """What it adds to a fingerprint."""

    @property
    def verifiable(self) -> bool:
        """Whether another machine gets the same hits."""

    def search(self, queries: Sequence[str], k: int, seed: int) -> list[list[Hit]]:
        """At most `k` hits for each query, best first."""
