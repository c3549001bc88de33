"""What an estimator may ask for beyond its group. Everything that costs tokens goes through here, and is metered."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from agentbench.baselines.credit.group import Floats, Group
from agentbench.core.env import AnyEnv
from agentbench.core.episode import Episode
from agentbench.core.errors import UsageError
from agentbench.core.rng import Rng
from agentbench.rollout.driver import rollout
from agentbench.rollout.resolve import ResolvedAgent

Embedder = Callable[[Sequence[str]], Floats]


@dataclass(kw_only=True, eq=False)
class Context:
    """One batch's access to the policy and the environment.

    An episode's `repeat` keys its sampling noise: two episodes of a task with equal repeats draw the same noise at
    the same turn. A branch keeps its parent's repeat until it is given a `fresh` one.
    """

    game: AnyEnv
    player: ResolvedAgent
    embedder: Embedder
    seed: int = 0
    """Keys all noise. Each batch has its own."""
    update: int = 0
    """How many batches came before."""
    start: ResolvedAgent | None = None
    """The policy before training, where that is another."""
    teacher: ResolvedAgent | None = None
    """Who scores replies under the skill text, where that is not the policy."""
    patience: int | None = None
    """An episode is given up after this many invalid turns in a row."""
    invalid_penalty: float = 0.0
    """Taken off the reward of each invalid turn."""
    tokens: Counter[str] = field(default_factory=Counter)
    """Tokens `generated` for the groups, generated as `auxiliary` for the estimator, and `scored` by a model."""
    metrics: dict[str, float] = field(default_factory=dict)
    """Figures that the estimator wants logged."""
    notes: dict[str, dict[Episode, Sequence[float]]] = field(default_factory=dict)
    """Per-turn figures that the estimator wants kept beside its advantages, by name and episode."""
    _repeats: int = 0

    def rng(self, *key: object) -> Rng:
        """A random stream of this batch."""
        return Rng("credit", self.seed, *key)

    def fresh(self) -> int:
        """A `repeat` that no episode of this batch has had."""
        self._repeats += 1
        return self._repeats - 1

    def new_episode(self, task: str) -> Episode:
        """An unplayed episode of a task, with sampling noise of its own."""
        return Episode(self.game, task, self.fresh(), chat=self.player.chat_for(self.game))

    def sample(self, tasks: Sequence[str], size: int) -> list[Group]:
        """The batch itself: a group of `size` episodes for each task."""
        episodes = [self.new_episode(task) for task in tasks for _ in range(size)]
        self._play(self.player, episodes, None, "generated")
        return [self.group(episodes[at : at + size]) for at in range(0, len(episodes), size)]

    def play(self, episodes: Sequence[Episode], *, turns: int | None = None, start: bool = False) -> None:
        """Play new or branched episodes on, for `turns` more turns or to their end, by the policy or its `start`."""
        self._play(self.start if start and self.start else self.player, episodes, turns, "auxiliary")

    def is_over(self, episode: Episode) -> bool:
        """Whether an episode has ended, by the rules or for lack of patience."""
        if episode.done or self.patience is None:
            return episode.done
        latest = episode.snapshots[1:][-self.patience :]
        return len(latest) == self.patience and all(now.reason for now in latest)

    def rewards(self, episode: Episode) -> Floats:
        """An episode's reward at each turn, as training sees it."""
        pairs = zip(episode.steps, episode.snapshots[1:], strict=True)
        return np.array([step.reward - self.invalid_penalty * bool(after.reason) for step, after in pairs], dtype=float)

    def group(self, episodes: Sequence[Episode]) -> Group:
        """Finished episodes of one task as a group."""
        return Group(tuple(episodes), tuple(map(self.rewards, episodes)))

    def embed(self, texts: Sequence[str]) -> Floats:
        """A unit vector for each text."""
        return self.embedder(texts)

    def rescore(self, episodes: Sequence[Episode], *, skill: bool = False) -> list[Floats]:
        """The log-probability of each turn's reply: under the policy, or under the teacher with the skill text."""
        scorer = self.teacher if skill and self.teacher else self.player
        if not hasattr(scorer.agent, "rescore"):
            raise UsageError(f"{scorer.name} cannot score replies; take an hf: agent or a training folder")
        scores, tokens = scorer.agent.rescore(episodes, skill=skill)
        self.tokens["scored"] += tokens
        return list(scores)

    def features(self, episodes: Sequence[Episode]) -> list[Floats]:
        """A vector for the state before each turn: the model's last hidden state, or else the history's embedding."""
        if hasattr(self.player.agent, "features"):
            features, tokens = self.player.agent.features(episodes)
            self.tokens["scored"] += tokens
            return list(features)
        return [self.embed(_histories(episode)) for episode in episodes]

    def _play(self, player: ResolvedAgent, episodes: Sequence[Episode], turns: int | None, meter: str) -> None:
        begun = {episode: len(episode.steps) for episode in episodes}

        def rests(episode: Episode) -> bool:
            return self.is_over(episode) or len(episode.steps) - begun[episode] == turns

        rollout(player, episodes, seed=self.seed, until=rests)
        for episode, first in begun.items():
            if episode.failure and episode.failure.error:
                raise episode.failure.error
            self.tokens[meter] += sum(turn_tokens(episode)[first:])


def turn_tokens(episode: Episode) -> list[int]:
    """How many tokens each turn's reply took. For an agent that counts none, a word stands for a token."""
    return [step.reply.completion_tokens or max(1, len(str(step.reply.action).split())) for step in episode.steps]


def _histories(episode: Episode) -> list[str]:
    texts, past = [], ""
    for step in episode.steps:
        texts.append(f"{past}{step.observation}")
        past = f"{texts[-1]}\n{step.reply.action}\n"
    return texts
