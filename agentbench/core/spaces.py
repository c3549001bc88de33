"""The space of all strings."""

from typing import Any

import gymnasium

_SAMPLE_CHARACTERS = "abcdefghijklmnopqrstuvwxyz0123456789    \n<>/[]éß北"


class TextSpace(gymnasium.Space[str]):
    """Any `str`. Samples are short.

    Gymnasium's `Text` refuses characters outside a fixed set, and its shared memory silently corrupts observations
    in async vector environments. This space makes them ask for `shared_memory=False` instead.
    """

    def __init__(self, *, seed: int | None = None) -> None:
        super().__init__(seed=seed)

    @property
    def is_np_flattenable(self) -> bool:
        return False

    def sample(self, mask: Any = None, probability: Any = None) -> str:
        if mask is not None or probability is not None:
            raise ValueError("TextSpace.sample takes no mask or probability")
        picks = self.np_random.integers(len(_SAMPLE_CHARACTERS), size=self.np_random.integers(1, 17))
        return "".join(_SAMPLE_CHARACTERS[pick] for pick in picks)

    def contains(self, x: Any) -> bool:
        return isinstance(x, str)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, TextSpace)

    def __hash__(self) -> int:
        return hash(TextSpace)

    def __repr__(self) -> str:
        return "TextSpace()"
