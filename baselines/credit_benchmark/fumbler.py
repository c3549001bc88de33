"""The default agent of the credit benchmark: the oracle with a known chance of each mistake."""

import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from agentbench.baselines.credit.arrays import Floats
from agentbench.baselines.credit.group import turn_tokens
from agentbench.baselines.credit_benchmark.mistakes import mistakes_of
from agentbench.core.env import AnyEnv, Snapshot
from agentbench.core.episode import Episode
from agentbench.core.errors import DeadEndError, NoOracleError, UsageError
from agentbench.core.options import Options, option
from agentbench.core.rng import keyed, mix
from agentbench.rollout.agent import Turn

NAME = "fumbler"
SLACK = 1.5
"""Published turn limits forgive nearly every mistake, so its episodes get this many times the oracle's turns."""
_KEPT_STATES = 100_000


class FumblerOptions(Options):
    mistakes: float = option(0.35, ge=0, le=0.99)
    """The chance of a mistake at each turn."""
    sharpness: float = option(2.0, ge=0, le=100)
    """Under the skill text, its probabilities are raised to this power and normalised again."""


class Fumbler:
    """Takes the oracle's action, or else one of a few mistakes, all equally likely."""

    privileged = True
    markov = True

    def __init__(self, game: AnyEnv, options: Mapping[str, Any]) -> None:
        self._options = FumblerOptions.parse(f"the {NAME} agent", options)
        self.settings = vars(self._options)
        self._mistakes = mistakes_of(game)
        self._known: dict[Snapshot[Any], dict[str, float]] = {}

    def distribution(self, turn: Turn) -> dict[str, float]:
        """The chance of each action."""
        game = turn.env
        now = game.snapshot()
        if now not in self._known:
            if len(self._known) == _KEPT_STATES:
                self._known.clear()
            self._known[now] = self._weigh(turn, game)
        return self._known[now]

    def act(self, turns: Sequence[Turn]) -> list[str]:
        return [_draw(self.distribution(turn), turn.rng.bits()) for turn in turns]

    def rescore(self, episodes: Sequence[Episode], *, skill: bool = False) -> tuple[list[Floats], int]:
        """The log-probability of each turn's action, and the words that were scored."""
        power = self._options.sharpness if skill else 1.0
        scores = [[self._score(episode, at, power) for at in range(len(episode.steps))] for episode in episodes]
        return list(map(np.array, scores)), sum(sum(turn_tokens(episode)) for episode in episodes)

    def _score(self, episode: Episode, at: int, power: float) -> float:
        chances = self.distribution(Turn(episode.branch(at), 0, privileged=True))
        total = math.fsum(chance**power for chance in chances.values())
        return power * math.log(chances[episode.steps[at].reply.action]) - math.log(total)

    def _weigh(self, turn: Turn, game: AnyEnv) -> dict[str, float]:
        try:
            best = game.oracle_action()
        except DeadEndError:
            best = None
        except NoOracleError as error:
            raise UsageError(f"{error}; choose another agent") from error
        wrong = [action for action in dict.fromkeys(self._mistakes(turn, best)) if action != best]
        if best is None:
            return {action: 1 / len(wrong) for action in wrong} or {"": 1.0}
        rate = self._options.mistakes
        return {best: 1 - rate, **dict.fromkeys(wrong, rate / len(wrong))} if wrong and rate else {best: 1.0}


_text_key = functools.lru_cache(maxsize=1 << 14)(keyed)


def _draw(chances: Mapping[str, float], key: int) -> str:
    """Gumbel noise keyed by each action's text, so that it is shared between states that list different actions."""

    def perturbed(action: str) -> float:
        uniform = ((mix(key ^ _text_key(action)) >> 12) + 0.5) / 2**52
        return math.log(chances[action]) - math.log(-math.log(uniform))

    return max(chances, key=perturbed)
