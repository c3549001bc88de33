"""The policy, the environment and the rules for giving up, shared by the groups, the reference and every method."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from agentbench.baselines.agents.scripted.general import oracle_episode
from agentbench.baselines.credit.arrays import Floats
from agentbench.baselines.credit.context import Context
from agentbench.baselines.credit.embedding import Embedder
from agentbench.baselines.credit.group import Group, RolloutRules, sample_groups, turn_tokens
from agentbench.baselines.credit_benchmark.setup import CreditOptions
from agentbench.core.env import AnyEnv
from agentbench.core.episode import Episode
from agentbench.core.errors import NoOracleError, UsageError
from agentbench.core.rng import Rng, keyed
from agentbench.rollout.resolve import ResolvedAgent


@dataclass(eq=False)
class Arena:
    """What all parts of one measurement have in common."""

    game: AnyEnv
    player: ResolvedAgent
    embedder: Embedder
    options: CreditOptions
    seed: int = 0
    _deadlines: dict[str, int] = field(default_factory=dict)

    def context(self, *stream: object, update: int = 0) -> "Stream":
        """A context whose coins and fresh episodes depend on the name `stream`, and on nothing that ran before."""
        return Stream(
            env=self.game,
            agent=self.player,
            embedder=self.embedder,
            seed=self.seed,
            update=update,
            rules=self.rules,
            first_repeat=keyed("stream", *stream) >> 2,
            next_repeat=keyed("stream", *stream) >> 2,
        )

    @property
    def rules(self) -> RolloutRules:
        options = self.options
        return RolloutRules(
            patience=options.patience, invalid_penalty=options.invalid_penalty, turn_limit=self.deadline
        )

    def sample(self, tasks: Sequence[str], size: int, *stream: object, skip: int = 0) -> list[Group]:
        first = (keyed("stream", *stream) >> 2) + skip
        return sample_groups(self.game, self.player, tasks, size, rules=self.rules, seed=self.seed, first_repeat=first)

    def deadline(self, task: str) -> int:
        """The number of turns after which an episode of a task is given up."""
        if task not in self._deadlines:
            slack, most = self.options.slack, self.game.max_turns
            self._deadlines[task] = most if slack is None else math.ceil(min(most, slack * self._oracle_turns(task)))
        return self._deadlines[task]

    def _oracle_turns(self, task: str) -> int:
        try:
            episode = oracle_episode(self.game, task)
        except NoOracleError as error:
            raise UsageError(f"{error}, and slack counts the oracle's turns; set slack=null") from error
        return len(episode.steps) if episode.done else self.game.max_turns


@dataclass(kw_only=True, eq=False)
class Stream(Context):
    """A context with randomness of its own, which also meters each task apart.

    All streams share one seed, so a twin can take up the noise of an episode that another stream played.
    """

    first_repeat: int
    auxiliary: Counter[str] = field(default_factory=Counter)
    """Tokens generated for the estimator, by task."""
    scored: Counter[str] = field(default_factory=Counter)
    """Tokens scored for it, by task."""

    def rng(self, *key: object) -> Rng:
        return super().rng(self.first_repeat, *key)

    def play(self, episodes: Sequence[Episode], *, turns: int | None = None, start: bool = False) -> None:
        begun = [len(episode.steps) for episode in episodes]
        super().play(episodes, turns=turns, start=start)
        for episode, first in zip(episodes, begun, strict=True):
            self.auxiliary[episode.task] += sum(turn_tokens(episode)[first:])

    def rescore(self, episodes: Sequence[Episode], *, skill: bool = False) -> list[Floats]:
        return self._by_task(episodes, lambda part: Context.rescore(self, part, skill=skill))

    def features(self, episodes: Sequence[Episode]) -> list[Floats]:
        return self._by_task(episodes, super().features)

    def _by_task(self, episodes: Sequence[Episode], ask: Callable[[list[Episode]], list[Floats]]) -> list[Floats]:
        answers: dict[Episode, Floats] = {}
        for task in dict.fromkeys(episode.task for episode in episodes):
            part, before = [episode for episode in episodes if episode.task == task], self.tokens["scored"]
            answers.update(zip(part, ask(part), strict=True))
            self.scored[task] += self.tokens["scored"] - before
        return [answers[episode] for episode in episodes]
