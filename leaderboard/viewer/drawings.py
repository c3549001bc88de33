"""Pictures of episodes. To draw another environment, write a function here and name it in `_DRAWINGS`."""

import itertools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Literal, TypedDict, Unpack, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray

from agentbench.core import registry
from agentbench.core.episode import Episode

if TYPE_CHECKING:
    from agentbench.envs.combinatorial.env import Combinatorial
    from agentbench.envs.meta.env import MetaPointMaze

Tone = Literal["faint", "plain", "open", "taken", "good", "bad"]
Turns = int | Sequence[int] | NDArray[np.intp]

SIDE = 1000
"""The longer side of a picture, in the whole units that are stored."""
_MAX_NUMBERED = 51
"""Nodes are labelled with their indexes only up to this many."""


class Layer(TypedDict, total=False):
    """A layer's name in the legend, and the turns at which its items appear and vanish."""

    name: str
    since: Turns
    until: Turns | None


class Picture:
    """Layers of plain shapes, which the page draws as they stand at any turn.

    Shapes are given in the problem's own coordinates, from `low` to `high`, with y upwards unless `downwards`.
    An item shows from turn `since` and vanishes at turn `until`; each is one number, or one for every item. Later
    layers cover earlier ones. A layer's `name` puts it in the legend.
    """

    def __init__(self, low: ArrayLike, high: ArrayLike, *, caption: str = "", downwards: bool = False) -> None:
        self._low, self._downwards = np.asarray(low, float), downwards
        extent = np.asarray(high, float) - self._low
        self._scale = SIDE / (extent.max() or 1)
        self._size = extent * self._scale
        self._layers: list[dict[str, Any]] = []
        self._caption = caption

    def dots(self, points: ArrayLike, radii: ArrayLike, tone: Tone, **layer: Unpack[Layer]) -> None:
        """Add discs at points [n, 2]."""
        x, y = self._placed(points)
        self._add("dots", tone, [x, y, np.broadcast_to(np.asarray(radii) * self._scale, x.shape)], **layer)

    def boxes(self, corners: ArrayLike, opposites: ArrayLike, tone: Tone, **layer: Unpack[Layer]) -> None:
        """Add rectangles between two opposite corners, [n, 2] each."""
        self._add("boxes", tone, [*self._placed(corners), *self._placed(opposites)], **layer)

    def line(self, points: ArrayLike, tone: Tone, **layer: Unpack[Layer]) -> None:
        """Add a line through the visible points [n, 2]. If `since` makes it grow, a ring marks its end."""
        self._add("line", tone, self._placed(points), **layer)

    def numbers(self, points: ArrayLike, **layer: Unpack[Layer]) -> None:
        """Label each point with its index."""
        self._add("numbers", "plain", self._placed(points), **layer)

    def stored(self) -> dict[str, Any]:
        """The picture as JSON values for the page."""
        return {"size": self._size.round().astype(int).tolist(), "caption": self._caption, "layers": self._layers}

    def _placed(self, points: ArrayLike) -> list[NDArray[np.float64]]:
        x, y = ((np.asarray(points, float).reshape(-1, 2) - self._low) * self._scale).T
        return [x, y if self._downwards else self._size[1] - y]

    def _add(
        self,
        shape: str,
        tone: Tone,
        columns: list[NDArray[np.float64]],
        *,
        name: str = "",
        since: Turns = 0,
        until: Turns | None = None,
    ) -> None:
        if len(columns[0]):
            numbers = np.rint(columns).astype(int).tolist()
            turns = {"since": np.asarray(since).tolist(), "until": np.asarray(until).tolist()}
            self._layers.append({"shape": shape, "tone": tone, "name": name, "columns": numbers, **turns})


def picture_of(episode: Episode) -> dict[str, Any] | None:
    """The stored picture of an episode, if its environment has one."""
    entry = registry.lookup(episode.game.id)
    draw = _DRAWINGS.get(entry.name) if entry else None
    return draw(episode).stored() if draw else None


def _tour(episode: Episode) -> Picture:
    from agentbench.envs.combinatorial.rendering import node_places

    env = cast("Combinatorial", episode.game)
    prize = _present(episode, "prize")
    points = node_places(env.tasks, episode.snapshots[0].task, len(prize))[:, :2]
    low, high = points.min(0), points.max(0)
    picture = Picture(low, high, caption="A node's area grows with its prize.")
    largest = ((high - low).max() or 1) * min(0.022, 0.16 / len(prize) ** 0.5)
    nodes, turns = _choices(episode)
    closing = [0] * episode.snapshots[-1].done
    picture.line(points[[0, *nodes, *closing]], "taken", since=[0, *turns, *[len(episode.steps)] * len(closing)])
    radii = largest * np.sqrt(0.15 + 0.85 * prize.clip(0) / (prize.max() or 1))
    _candidates(picture, episode, points, radii, "visited")
    picture.boxes(points[0] - largest * 0.8, points[0] + largest * 0.8, "plain", name="depot")
    return picture


def _packing(episode: Episode) -> Picture:
    weight, value = _present(episode, "weight").astype(float), _present(episode, "value").astype(float)
    capacity = float(episode.observation["capacity"][0])
    axes = f"Items by weight (across, 0 to {weight.max():.4g}) and value (up, 0 to {value.max():.4g})."
    picture = Picture((0, 0), (1, 1), caption=f"{axes} The bar is the load, of a capacity of {capacity:.4g}.")
    picture.line([(0, 0.86), (0, 0), (1, 0)], "faint")
    points = np.stack([weight / (weight.max() or 1), 0.86 * value / (value.max() or 1)], axis=1)
    _candidates(picture, episode, points, np.full(len(points), min(0.014, 0.14 / len(points) ** 0.5)), "packed")
    items, turns = _choices(episode)
    loads = np.concatenate([[0], weight[items].cumsum()]) / (capacity or 1)
    picture.boxes((0, 0.94), (1, 1), "faint")
    picture.boxes([(x, 0.94) for x in loads[:-1]], [(x, 1) for x in loads[1:]], "taken", since=turns)
    return picture


def _present(episode: Episode, name: str) -> NDArray[Any]:
    """An array of the observation, without its padding."""
    seen = episode.observation
    values: NDArray[Any] = seen[name][: int(seen["present"].sum()) if "present" in seen else None]
    return values


def _choices(episode: Episode) -> tuple[list[int], list[int]]:
    """The nodes or items that were taken, and the turn of each. The turn limit may add several at once."""
    env = cast("Combinatorial", episode.game)
    solutions = [env.solution(now) for now in episode.snapshots]
    added = [len(after) - len(before) for before, after in itertools.pairwise(solutions)]
    return solutions[-1], [turn for turn, count in enumerate(added, 1) for _ in range(count)]


def _candidates(picture: Picture, episode: Episode, points: NDArray[Any], radii: NDArray[Any], taken: str) -> None:
    """Draw the nodes or items as not legal, legal or taken at each turn."""
    picture.dots(points, radii, "faint", name="not legal")
    masks = [step.observation["action_mask"][: len(points)] for step in episode.steps]
    masks.append(episode.observation["action_mask"][: len(points)] * (not episode.snapshots[-1].done))
    changes = np.diff(np.array(masks, np.int8).T, prepend=0, append=0)
    (legal, since), (_, until) = np.nonzero(changes > 0), np.nonzero(changes < 0)
    picture.dots(points[legal], radii[legal], "open", name="legal", since=since, until=until)
    chosen, turns = _choices(episode)
    picture.dots(points[chosen], radii[chosen], "taken", name=taken, since=turns)
    if len(points) <= _MAX_NUMBERED:
        picture.numbers(points)


def _maze(episode: Episode) -> Picture:
    from agentbench.envs.meta.rules import GOAL_RADIUS

    env = cast("MetaPointMaze", episode.game)
    layout, walls = env.layout(episode.task), env.maze.walls
    picture = Picture((0, 0), walls.shape[::-1], caption="The agent does not see the goal.", downwards=True)
    cells = np.argwhere(walls)[:, ::-1]
    picture.boxes(cells, cells + 1, "faint")
    picture.dots(layout.goal, GOAL_RADIUS, "open", name="goal")
    seen = [*(step.observation for step in episode.steps), episode.observation]
    points = np.array([each["final_state" if each["done"] else "state"][:2] for each in seen])
    ends = [turn for turn, each in enumerate(seen) if each["done"]]
    spans = list(itertools.pairwise(sorted({0, *ends, len(episode.steps)})))
    paths = [np.concatenate([seen[first]["state"][None, :2], points[first + 1 : last + 1]]) for first, last in spans]
    for path, (_, last), success in zip(paths[:-1], spans, episode.info["successes"], strict=False):
        picture.line(path, "good" if success else "bad", name="succeeded" if success else "failed", since=last + 1)
    for path, (first, last) in zip(paths, spans, strict=True):
        since = [first + bool(first), *range(first + 1, last + 1)]
        picture.line(path, "taken", name="this attempt", since=since, until=last + 1)
    picture.dots(layout.start, 0.12, "plain", name="start")
    return picture


_DRAWINGS: dict[str, Callable[[Episode], Picture]] = {
    "orienteering": _tour,
    "pctsp": _tour,
    "stochasticpctsp": _tour,
    "knapsack": _packing,
    "metapointmaze": _maze,
}
