"""HPO (arXiv 2607.16257): a turn earns credit for lying close, in embedding space, to turns of successful episodes."""

import itertools
import json
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from agentbench.baselines.credit.arrays import Floats, as_floats, as_weights, require_range, split, standardised
from agentbench.baselines.credit.context import Context
from agentbench.baselines.credit.group import Group
from agentbench.baselines.credit.grpo import grpo_advantages
from agentbench.baselines.credit.method import Method, State
from agentbench.baselines.credit.transport import hpo_potential
from agentbench.core.episode import Episode
from agentbench.core.options import Options, option


def hpo_step_advantages(
    points: ArrayLike, hindsight: ArrayLike, *, hindsight_weights: ArrayLike | None = None
) -> Floats:
    """A_S for each of a group's turns: minus the potential, standardised. A flat potential gives 0."""
    f = hpo_potential(points, hindsight, hindsight_weights=hindsight_weights)
    return standardised(-f) if len(f) > 1 and f.std(ddof=1) >= 1e-9 else np.zeros(len(f))


def hpo_advantages(
    returns: ArrayLike,
    embeddings: Sequence[ArrayLike],
    *,
    omega: float = 0.5,
    hindsight: ArrayLike | None = None,
    hindsight_weights: ArrayLike | None = None,
) -> list[Floats]:
    """(A_E + omega A_S) / (1 + omega) at each turn of one group's episodes.

    Args:
        returns: One for each episode.
        embeddings: For each episode, a matrix with a row for each turn.
        omega: The weight of the step advantage.
        hindsight: Offline, a row for each turn of the stored successes. Online, leave it out: the group's turns serve.
        hindsight_weights: Offline, one for each row of `hindsight`; uniform by default. Online, one for each episode;
            by default its return, or 0 if that is negative.
    """
    require_range("omega", omega, 0)
    outcomes = as_floats("returns", returns, len(embeddings))
    if not len(outcomes):
        return []
    width = as_floats("embeddings[0]", embeddings[0], None, None).shape[1]
    turns = [as_floats(f"embeddings[{number}]", each, None, width) for number, each in enumerate(embeddings)]
    points, lengths = np.concatenate(turns), [len(each) for each in turns]
    if hindsight is None:
        given = outcomes.clip(min=0) if hindsight_weights is None else hindsight_weights
        worth = as_weights("hindsight_weights", given, len(turns))
        # Equal weights make hindsight the group itself, and standardising would inflate the solver's residue.
        hindsight, hindsight_weights = points, np.repeat(worth * (worth.min() < worth.max()), lengths)
    steps = hpo_step_advantages(points, hindsight, hindsight_weights=hindsight_weights)
    return split((np.repeat(grpo_advantages(outcomes), lengths) + omega * steps) / (1 + omega), lengths)


class HPOOptions(Options):
    omega: float = option(0.5, ge=0)
    """The weight of the step advantage. 0 gives GRPO."""
    hindsight: Literal["online", "offline"] = "online"
    """`online` takes the successes of the group itself; `offline` draws them for each task when it first comes up."""
    successes: int = option(8, ge=1)
    """Offline, the most successful episodes that are kept for a task."""
    draws: int = option(16, ge=1)
    """Offline, how many episodes of a task are played to find them."""
    refresh: int = option(0, ge=0)
    """Offline, forget them every this many updates, and draw from the current policy. 0 keeps the starting policy's."""

    def __post_init__(self) -> None:
        if self.refresh and self.hindsight == "online":
            raise ValueError("online hindsight is always fresh; leave out refresh, or set hindsight=offline")


class HPO(Method[HPOOptions]):
    """Hindsight is weighted by the environment's own return, so a win stays one whatever it paid in penalties."""

    Options = HPOOptions

    def __init__(self, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._period = 0
        self._stored: dict[str, list[tuple[float, list[str]]]] = {}
        """Each task's successes, as return and `_passages`. Text is far smaller than its embeddings."""

    def estimate(self, groups: Sequence[Group], context: Context) -> list[list[Floats]]:
        if self.options.hindsight == "offline":
            self._draw([group.task for group in groups], context)
        found = [self._successes(group) for group in groups]
        context.metrics["hindsight_share"] = float(np.mean([bool(each) for each in found]))
        return [self._credit(group, successes, context) for group, successes in zip(groups, found, strict=True)]

    def state_dict(self) -> dict[str, NDArray[Any]]:
        stored = np.frombuffer(json.dumps(self._stored).encode(), dtype=np.uint8)
        return {"period": np.array([self._period]), "successes": stored}

    def load_state_dict(self, state: State) -> None:
        self._period, self._stored = int(state["period"][0]), json.loads(state["successes"].tobytes())

    def _successes(self, group: Group) -> list[tuple[float, list[str]]]:
        """A group's hindsight; none where it would be the group itself."""
        if self.options.hindsight == "offline":
            return self._stored[group.task]
        alike = len({episode.total_reward for episode in group.episodes}) == 1
        return [] if alike else _rewarded(group.episodes)

    def _credit(self, group: Group, successes: list[tuple[float, list[str]]], context: Context) -> list[Floats]:
        omega = self.options.omega
        if not (successes and omega):
            return split(np.repeat(grpo_advantages(group.returns) / (1 + omega), group.lengths), group.lengths)
        histories = [*map(_passages, group.episodes), *(passages for _, passages in successes)]
        vectors = _embed([text for passages in histories for text in itertools.accumulate(passages)], context)
        weights = [worth for worth, passages in successes for _ in passages]
        own, hindsight = split(vectors, group.lengths), vectors[sum(group.lengths) :]
        return hpo_advantages(group.returns, own, omega=omega, hindsight=hindsight, hindsight_weights=weights)

    def _draw(self, tasks: Sequence[str], context: Context) -> None:
        period = context.update // self.options.refresh if self.options.refresh else 0
        if period != self._period:
            self._period, self._stored = period, {}
        drawn = {
            task: [context.new_episode(task) for _ in range(self.options.draws)]
            for task in dict.fromkeys(tasks)
            if task not in self._stored
        }
        context.play([episode for episodes in drawn.values() for episode in episodes], start=period == 0)
        for task, episodes in drawn.items():
            self._stored[task] = sorted(_rewarded(episodes), key=lambda each: -each[0])[: self.options.successes]


def _rewarded(episodes: Sequence[Episode]) -> list[tuple[float, list[str]]]:
    return [(episode.total_reward, _passages(episode)) for episode in episodes if episode.total_reward > 0]


def _passages(episode: Episode) -> list[str]:
    """What each turn adds to the history: its action and the observation after it.

    The final observation is left out. It states the verdict, which would make A_S a copy of the reward.
    """
    after = [*(step.observation for step in episode.steps[1:]), ""]
    passages = [f"\n{step.reply.action}\n{seen}" for step, seen in zip(episode.steps, after, strict=True)]
    return [f"{episode.steps[0].observation}{passages[0]}", *passages[1:]]


def _embed(texts: Sequence[str], context: Context) -> Floats:
    places = {text: place for place, text in enumerate(dict.fromkeys(texts))}
    vectors = as_floats("the embedder's vectors", context.embed(list(places)), len(places), None)
    return vectors[[places[text] for text in texts]]
