"""A picture of an episode: layers of plain shapes, each shown during some turns. The page draws it at any turn."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

Tone = Literal["faint", "plain", "open", "taken", "good", "bad"]
Turns = int | Sequence[int]

SIDE = 1000
"""The longer side of a picture, in the whole units that are stored."""


class Picture:
    """Shapes are given in the problem's own coordinates, from `low` to `high`, with y upwards unless `downwards`.

    An item shows from turn `since` and vanishes at turn `until`; each is one number, or one for every item. Later
    layers cover earlier ones. A layer's `name` puts it in the legend.
    """

    def __init__(self, low: ArrayLike, high: ArrayLike, *, caption: str = "", downwards: bool = False) -> None:
        self._low, self._downwards = np.asarray(low, float), downwards
        spread = np.asarray(high, float) - self._low
        self._scale = SIDE / (spread.max() or 1)
        self._size = spread * self._scale
        self._layers: list[dict[str, Any]] = []
        self._caption = caption

    def dots(self, points: ArrayLike, radii: ArrayLike, tone: Tone, **shown: Any) -> None:
        """Discs at points [n, 2]."""
        x, y = self._placed(points)
        self._add("dots", tone, [x, y, np.broadcast_to(np.asarray(radii) * self._scale, x.shape)], **shown)

    def boxes(self, corners: ArrayLike, opposites: ArrayLike, tone: Tone, **shown: Any) -> None:
        """Rectangles between two opposite corners, [n, 2] each."""
        self._add("boxes", tone, [*self._placed(corners), *self._placed(opposites)], **shown)

    def line(self, points: ArrayLike, tone: Tone, **shown: Any) -> None:
        """A line through those of the points [n, 2] that show. If `since` makes it grow, a ring marks its end."""
        self._add("line", tone, self._placed(points), **shown)

    def numbers(self, points: ArrayLike, **shown: Any) -> None:
        """Each point's index, beside it."""
        self._add("numbers", "plain", self._placed(points), **shown)

    def stored(self) -> dict[str, Any]:
        """What the page reads."""
        return {"size": self._size.round().astype(int).tolist(), "caption": self._caption, "layers": self._layers}

    def _placed(self, points: ArrayLike) -> list[Any]:
        x, y = ((np.asarray(points, float).reshape(-1, 2) - self._low) * self._scale).T
        return [x, y if self._downwards else self._size[1] - y]

    def _add(
        self,
        shape: str,
        tone: Tone,
        columns: list[Any],
        *,
        name: str = "",
        since: Turns = 0,
        until: Turns | None = None,
    ) -> None:
        if len(columns[0]):
            numbers = np.rint(columns).astype(int).tolist()
            turns = {"since": np.asarray(since).tolist(), "until": np.asarray(until).tolist()}
            self._layers.append({"shape": shape, "tone": tone, "name": name, "columns": numbers, **turns})
