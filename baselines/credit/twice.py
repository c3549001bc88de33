"""A reconstruction of TWICE (arXiv 2610.31544): a turn's credit is the return less that of a twin.

The twin redraws that one turn, and then plays on with the very sampling noise of the factual episode.
"""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from agentbench.baselines.credit.arrays import Floats, as_floats, as_weights, joined, require_range, split
from agentbench.baselines.credit.context import Context
from agentbench.baselines.credit.group import Group, turn_tokens
from agentbench.baselines.credit.grpo import episode_credit
from agentbench.baselines.credit.method import Method, State, reply_key
from agentbench.baselines.credit.regression import OnlineLogistic
from agentbench.core.digest import encode
from agentbench.core.env import AnyEnv
from agentbench.core.episode import Episode
from agentbench.core.errors import UsageError
from agentbench.core.options import Options, option
from agentbench.core.rng import keyed

_ACTION_TYPES = 16
_FEATURES = 9 + _ACTION_TYPES


def twice_allocation(eta: ArrayLike, costs: ArrayLike, budget: float, *, q_min: float = 0.05) -> Floats:
    """Each turn's chance of a twin: q = clip(mu sqrt(eta / cost), q_min, 1), with mu such that q . costs = budget.

    `eta` is the chance that the twin's return differs. A budget below `q_min * sum(costs)` is overrun.
    """
    chances = as_weights("eta", eta)
    prices = as_weights("costs", costs, len(chances))
    require_range("budget", budget, 0)
    require_range("q_min", q_min, 0, 1)
    if q_min == 0 or not prices.all():
        raise UsageError("q_min and all costs must be above 0, or some turn's credit would be undefined")
    worth = np.sqrt(chances / prices)
    most = np.where(worth > 0, 1.0, q_min)
    if most @ prices <= budget or not worth.any():
        return most
    low, high = math.log(q_min / worth.max()), -math.log(worth[worth > 0].min())
    for _ in range(40):
        middle = (low + high) / 2
        over = np.clip(math.exp(middle) * worth, q_min, 1) @ prices > budget
        low, high = (low, middle) if over else (middle, high)
    return np.clip(math.exp(low) * worth, q_min, 1)


def twice_credit(differences: ArrayLike, inclusion: ArrayLike) -> Floats:
    """T = D / (the chance that its twin ran), an unbiased estimate of Q - V. Give D = 0 where no twin ran."""
    d = as_floats("differences", differences, None)
    chances = as_floats("inclusion", inclusion, len(d))
    if ((chances <= 0) | (chances > 1)).any():
        raise UsageError("inclusion must hold probabilities above 0 and at most 1")
    return d / chances


def twice_advantages(episode_advantages: ArrayLike, credit: ArrayLike, *, omega: float = 1.0) -> Floats:
    """A_E + omega T / sigma. Both arguments hold a figure for every turn of the batch.

    Sigma is the standard deviation of the T that are not 0. Their root mean square stands in if there is only one, or
    if they are so alike that it is over 4 sigma: T = (2, 2.01) would otherwise give advantages near 300.
    """
    require_range("omega", omega, 0)
    base = as_floats("episode_advantages", episode_advantages, None)
    t = as_floats("credit", credit, len(base))
    telling = t[t != 0]
    if not len(telling):
        return base.copy()
    size = math.sqrt(np.square(telling).mean())
    sigma = float(telling.std(ddof=1)) if len(telling) > 1 else 0.0
    return base + omega * t / (sigma if 4 * sigma >= size else size)


class TWICEOptions(Options):
    omega: float = option(1.0, ge=0)
    """The weight of the twins' credit. 0 gives GRPO's advantages."""
    noise: Literal["shared", "independent"] = "shared"
    """Whether a twin plays on with the factual episode's sampling noise, or with its own, as a control."""
    beta: float = option(1.0, gt=0)
    """The twins' token budget, as a multiple of the tokens of the batch itself."""
    q_min: float = option(0.05, gt=0, le=1)
    """The least chance of a twin for any turn. 1 gives every turn a twin."""
    same_documents: float = option(0.25, gt=0, le=1)
    """The chance of playing on a twin whose new reply led to the same observation. 1 turns this shortcut off."""


@dataclass
class _Twin:
    place: int
    """Which of the batch's turns it redraws."""
    factual: Episode
    turn: int
    episode: Episode
    inclusion: float
    identical: bool = False


class TWICE(Method[TWICEOptions]):
    """Twins go only where they are likely to tell something, and are never trained on."""

    Options = TWICEOptions

    def __init__(self, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._eta = OnlineLogistic(_FEATURES, memory=0.9)

    def prepare(self, game: AnyEnv, env_name: Any, env_arguments: Mapping[str, Any]) -> None:
        from agentbench.evaluation.determinism.check import check

        if not (result := check(env_name, env_options=env_arguments, episodes=2, turns=20)):
            raise UsageError(f"TWICE needs exact replay, but {result} Mend that, or take another method")

    def estimate(self, groups: Sequence[Group], context: Context) -> list[list[Floats]]:
        if context.agent.settings.get("temperature") == 0:
            raise UsageError("at temperature 0 every twin repeats its episode, so TWICE learns nothing; raise it")
        episodes = [episode for group in groups for episode in group.episodes]
        if len({(episode.task, episode.repeat) for episode in episodes}) < len(episodes):
            raise UsageError("episodes of a task share their sampling noise; give each a repeat from context.fresh()")
        described = [_describe(group, context.env.max_turns) for group in groups]
        features, priors, costs = (np.concatenate(parts) for parts in zip(*described, strict=True))
        budget = self.options.beta * sum(sum(turn_tokens(episode)) for episode in episodes)
        q = twice_allocation(self._eta.predict(features, priors), costs, budget, q_min=self.options.q_min)

        redrawn = self._redraw(episodes, q, context)
        twins = self._finish(redrawn, context)
        places, inclusion = [twin.place for twin in twins], np.array([twin.inclusion for twin in twins])
        returns = np.array([math.fsum(context.rewards(twin.factual)) for twin in twins])
        others = np.array([math.fsum(context.rewards(t.factual if t.identical else t.episode)) for t in twins])
        # Equal returns that were summed from different rewards may differ by rounding.
        differ = ~np.isclose(returns, others, rtol=1e-12, atol=1e-12)
        credit = np.zeros(len(q))
        credit[places] = twice_credit((returns - others) * differ, inclusion)
        self._eta.fit(features[places], priors[places], differ.astype(float), 1 / inclusion)

        lengths = [len(episode.steps) for episode in episodes]
        context.notes.setdefault("twin", {}).update(zip(episodes, map(list, split(credit, lengths)), strict=True))
        context.metrics["twins"] = len(redrawn)
        context.metrics["identical_twins"] = sum(twin.identical for twin in twins)
        context.metrics["budget_overrun"] = max(0.0, self.options.q_min * float(costs.sum()) / budget - 1)
        if twins and np.ptp(returns) > 1e-9 and np.ptp(others) > 1e-9:
            (first, both), (_, second) = np.cov(returns, others, aweights=1 / inclusion)
            context.metrics["twin_correlation"] = float(both / math.sqrt(first * second))
        base = joined([row for group in groups for row in episode_credit(group)])
        rows = iter(split(twice_advantages(base, credit, omega=self.options.omega), lengths))
        return [[next(rows) for _ in group.episodes] for group in groups]

    def state_dict(self) -> dict[str, NDArray[Any]]:
        return self._eta.state_dict()

    def load_state_dict(self, state: State) -> None:
        self._eta.load_state_dict(state)

    def _redraw(self, episodes: Sequence[Episode], q: Floats, context: Context) -> list[_Twin]:
        """Choose the turns, and play each again with fresh noise. Forcing another reply would bias the credit."""
        turns = [(episode, turn) for episode in episodes for turn in range(len(episode.steps))]
        twins = [
            _Twin(place, episode, turn, episode.branch(turn), q[place])
            for place, (episode, turn) in enumerate(turns)
            if context.rng("twin", episode.task, episode.repeat, turn).random() < q[place]
        ]
        for twin in twins:
            twin.episode.repeat = context.fresh()
        context.play([twin.episode for twin in twins], turns=1)
        return twins

    def _finish(self, twins: Sequence[_Twin], context: Context) -> list[_Twin]:
        """Play the twins to their end, but for the two shortcuts, and return those whose return is known."""
        kept = []
        for twin in twins:
            factual, episode, turn = twin.factual, twin.episode, twin.turn
            same_reply = reply_key(episode.steps[turn].reply) == reply_key(factual.steps[turn].reply)
            if self.options.noise == "shared":
                episode.repeat, twin.identical = factual.repeat, same_reply
            going = not (same_reply or context.is_over(episode)) and turn + 1 < len(factual.steps)
            if going and encode(episode.observation) == encode(factual.steps[turn + 1].observation):
                if context.rng("documents", factual.task, factual.repeat, turn).random() >= self.options.same_documents:
                    continue
                twin.inclusion *= self.options.same_documents
            kept.append(twin)
        context.play([twin.episode for twin in kept if not twin.identical])
        return kept


def _describe(group: Group, max_turns: int) -> tuple[Floats, Floats, Floats]:
    """For each turn: the features that predict eta, the logit of eta before any data, and the cost of a twin."""
    p = (int(group.successes.sum()) + 1) / (len(group.episodes) + 2)
    features, costs = np.zeros((sum(group.lengths), _FEATURES)), list[int]()
    for episode, outcome in zip(group.episodes, group.returns, strict=True):
        left = sum(tokens := turn_tokens(episode))
        for turn, step in enumerate(episode.steps):
            entropy, later = getattr(step.reply, "entropy", 0.0), len(tokens) - 1 - turn
            row = features[len(costs)]
            row[:9] = 1, p, p * p, outcome, outcome * p, entropy, turn / max_turns, later / max_turns, math.log(left)
            row[9 + keyed(_action_type(step.reply.action)) % _ACTION_TYPES] = 1
            costs.append(left)
            left -= tokens[turn]
    prior = 2 * p * (1 - p)
    as_floats("the returns and the replies' entropies", features, None, None)
    return features, np.full(len(costs), math.log(prior / (1 - prior))), np.array(costs, dtype=float)


def _action_type(action: object) -> str:
    """The last tag that a reply closes, as in `</search>`, or else its first word."""
    text = action if isinstance(action, str) else ""
    return str((re.findall(r"</(\w+)>", text)[-1:] or re.findall(r"\w+", text[:40]) or [""])[0])
