"""The learner of METTA (Algorithm 1 of its paper): play whole trials, then PPO. Baselines differ only in memory."""

import logging
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch

from agentbench.baselines.metta.cloning import cloning_loss, demonstrate, draw_minibatch
from agentbench.baselines.metta.config import AnyTrialEnv, make_envs, recorded_settings, resolve_options
from agentbench.baselines.metta.loss import METRICS, Targets, make_targets, ppo_loss
from agentbench.baselines.metta.network import Policy, RunningMoments, load_policy, save_policy
from agentbench.baselines.metta.results import Results, draw_results, trial_results
from agentbench.baselines.metta.rollouts import Rollouts, play
from agentbench.baselines.policies import fingerprint
from agentbench.baselines.training.checkpoint import add_prefix, strip_prefix
from agentbench.baselines.training.learner import Metrics, NotFiniteError, Setup, Tensors, TrainingError
from agentbench.baselines.training.networks import NetworkOptimizer, model_folder
from agentbench.core.errors import UsageError
from agentbench.core.rng import Rng, keyed, permuted
from agentbench.envs.meta.env import MetaPointMaze
from agentbench.envs.meta.trials import Array

_logger = logging.getLogger(__name__)

_INHERITED_STATES = 10_000
"""A given model's statistics count as at most this many states, so that they can follow another environment."""


class MettaLearner:
    """The `Learner` of `metta`, `rl2`, `transformer` and `memoryless`. Each process plays its share of the trials.

    Every random draw is keyed by the update's number, so a checkpoint holds no generator.
    """

    unit = "steps"
    higher_is_better = True
    memory_hint = "lower minibatch, trials or any demonstrations, in a new folder"

    def __init__(self, setup: Setup) -> None:
        self._setup, self._distributed = setup, setup.distributed
        self.train_env, self.dev_env, self.env_options = make_envs(setup)
        self.fingerprints = {"train": self.train_env.fingerprint, "dev": self.dev_env.fingerprint}
        env = self.train_env
        self._family_names, self._task_families = np.unique(env.task_types, return_inverse=True)

        folder = model_folder(setup)
        model = load_policy(folder, env) if folder else None
        if model and model.method != setup.method:
            raise UsageError(f"{setup.model}: holds a policy of {model.method}; train that method")
        self._model_digest = fingerprint(folder) if folder else None
        self.schedule = self._options = options = resolve_options(setup, env, model.architecture if model else None)
        self.settings = recorded_settings(options, setup.method) | ({"weights": self._model_digest} if folder else {})

        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(keyed("weights", setup.seed))
            sizes = (env.state_size, env.action_size, env.top_reward)
            policy = model or Policy(setup.method, options.architecture(), *sizes)
        self.policy = policy.to(setup.distributed.device)
        self.policy.states.count.clamp_(max=_INHERITED_STATES)
        self._returns = RunningMoments(1)
        self._optimizer = NetworkOptimizer(options.optimizer, policy, policy.hidden_matrices())
        self._results_to_draw: Results | None = None

    def begin(self) -> Iterator[Metrics]:
        """Clone the scripted policies, if the training has demonstrations."""
        options, distributed, policy, env = self._options, self._distributed, self.policy, self.train_env
        if not options.demonstrations:
            return
        rank, processes = distributed.rank, distributed.world_size
        generator = torch.Generator().manual_seed(keyed("cloning", self._setup.seed, self._model_digest, rank))
        tasks = self.train_tasks(range(options.demonstrations))[rank::processes]
        shown = demonstrate(env, tasks, generator, self._setup.pool.batch)
        sample = draw_minibatch(policy, shown, len(tasks), generator)
        policy.count_states(sample.tokens.flatten(0, 1).numpy(), distributed.sum)
        optimizer = NetworkOptimizer(options.optimizer, policy, policy.hidden_matrices())
        trials = len(range(rank, options.clone_minibatch, processes))
        for step in range(options.clone_steps):
            loss = cloning_loss(policy, draw_minibatch(policy, shown, trials, generator))
            loss = loss * trials / options.clone_minibatch
            loss.backward()
            rate = options.clone_rate * min(1.0, 2 * (1 - step / options.clone_steps))
            try:
                optimizer.step(loss.item(), rate, options.max_grad_norm, distributed)
            except NotFiniteError as error:
                raise TrainingError(f"in cloning, {error}; lower clone_rate") from error
            yield {
                "cloning_loss": float(distributed.sum(loss.detach())),
                "demonstrated_steps": options.demonstrations * env.episodes * env.horizon,
            }

    def resume(self, start: Path, tensors: Tensors) -> None:
        self.policy.load_state_dict(strip_prefix(tensors, "policy"))
        self._returns.load_state_dict(strip_prefix(tensors, "returns"))
        self._optimizer.load_state_dict(tensors)

    def update(self, number: int, progress: float) -> Metrics:
        options, distributed, parts = self._options, self._distributed, self._trial_parts(progress)
        env = self._env_with_attempts(self.train_env.episodes // parts)
        key = (self._setup.seed, self._model_digest, number, distributed.rank)
        trials = parts * options.trials
        tasks = self.train_tasks(range((number - 1) * trials, number * trials))
        tasks = tasks[distributed.rank :: distributed.world_size]
        generator = torch.Generator(distributed.device).manual_seed(keyed("actions", *key))
        rollouts = play(self.policy, env, tasks, generator, self._setup.pool)
        families, family_count = self._task_families[tasks], len(self._family_names)
        targets = make_targets(rollouts, families, family_count, self._returns, options, distributed.sum)
        self._require_reward(number)
        falling = (1 - progress) / options.cool_down if options.cool_down else 1.0
        learning_rate = options.learning_rate * min(1.0, falling)
        ppo_metrics = self._ppo_epochs(rollouts, targets, learning_rate, Rng("minibatches", *key))
        # The statistics change only now, so that acting and learning saw the same normalised tokens.
        self.policy.count_states(rollouts.raw[rollouts.layout.present], distributed.sum)
        results = Results.concatenate(distributed.gather(trial_results(env, tasks, rollouts, paths=False)))
        return {
            **results.metrics(env),
            **ppo_metrics,
            "attempts": env.episodes,
            "std": float(self.policy.log_std.detach().exp().mean()),
            "learning_rate": learning_rate,
            "spent": int(results.steps.sum()),
        }

    def validate(self) -> Metrics:
        env, distributed = self.dev_env, self._distributed
        tasks = np.arange(distributed.rank, min(self._options.dev_tasks, len(env.task_ids)), distributed.world_size)
        pool = self._setup.pool
        own = [trial_results(env, tasks, play(self.policy, env, tasks, None, pool))] if len(tasks) else []
        results = Results.concatenate([part for parts in distributed.gather(own) for part in parts])
        self._results_to_draw = results
        return {**results.metrics(env), **results.dev_metrics(env)}

    def state_dict(self) -> Tensors:
        tensors = add_prefix(self.policy.state_dict(), "policy") | add_prefix(self._returns.state_dict(), "returns")
        return tensors | self._optimizer.state_dict()

    def export(self, folder: Path) -> None:
        save_policy(self.policy, folder, self.train_env)

    def report(self, folder: Path) -> None:
        """Draw the trials of the latest validation."""
        if self._results_to_draw is not None:
            draw_results(folder, self.dev_env, self._results_to_draw, self._setup.method)
            self._results_to_draw = None

    def train_tasks(self, draws: range) -> Array:
        """A stretch of the order of tasks. Families take turns, and each goes through shuffles of its own tasks."""
        members = [np.flatnonzero(self._task_families == family) for family in range(len(self._family_names))]
        tasks = []
        for draw in draws:
            turn, family = divmod(draw, len(members))
            epoch, position = divmod(turn, count := len(members[family]))
            index = permuted(position, count, "trials", self._setup.seed, self._model_digest, family, epoch)
            tasks.append(members[family][index])
        return np.array(tasks)

    def _require_reward(self, number: int) -> None:
        """Stop if all returns so far were 0 and the patience has run out. The first update warns of it."""
        if self._returns.mean or self._returns.variance:
            return
        cause = f"{int(self._returns.count):,} steps have earned no reward at all, so there is nothing to learn from"
        if self._returns.count >= self._options.patience:
            easier = (
                ", or set a longer action_seconds in a new folder" if isinstance(self.train_env, MetaPointMaze) else ""
            )
            raise TrainingError(f"{cause}; raise patience to go on{easier}")
        if number == 1 and self._distributed.is_main:
            _logger.warning(f"{cause} yet.")

    def _trial_parts(self, progress: float) -> int:
        """How many short trials stand for a whole one at this share of the budget. It halves until it is 1."""
        whole = self.train_env.episodes
        halvings = max((whole // (self._options.first_attempts or whole)).bit_length() - 1, 0)
        return 1 << max(halvings - int(progress * (halvings + 1)), 0)

    def _env_with_attempts(self, attempts: int) -> AnyTrialEnv:
        if attempts == self.train_env.episodes:
            return self.train_env
        arguments: dict[str, Any] = {**self.env_options, "split": "train", "episodes": attempts, "max_turns": None}
        return type(self.train_env)(**arguments)

    def _ppo_epochs(self, rollouts: Rollouts, targets: Targets, learning_rate: float, rng: Rng) -> dict[str, float]:
        options, distributed, attempts = self._options, self._distributed, rollouts.successes.shape[1]
        segments = [range(n, n + 1) for n in range(attempts)] if options.segment == "attempt" else [range(attempts)]
        # Every process makes the same number of steps, with at least one trial in each.
        minibatches = min(math.ceil(options.trials / options.minibatch), options.trials // distributed.world_size)
        sums, norms = [], []
        for _ in range(options.epochs):
            order = np.array(rng.shuffled(range(len(rollouts.rewards))))
            for rows in np.array_split(order, minibatches):
                for segment in segments:
                    loss, metrics = ppo_loss(self.policy, rollouts, targets, rows, segment, options)
                    sums.append(metrics := distributed.sum(metrics))
                    loss = loss / metrics[-1]
                    loss.backward()
                    norms.append(self._optimizer.step(loss.item(), learning_rate, options.max_grad_norm, distributed))
                    self.policy.clamp_std()
        *totals, steps = torch.stack(sums).sum(0).tolist()
        means = {name: total / steps for name, total in zip(METRICS, totals, strict=True)}
        return means | {"gradient_norm": sum(norms) / len(norms)}


def build(setup: Setup) -> MettaLearner:
    """Build the learner of `metta`, `rl2`, `transformer` or `memoryless`."""
    return MettaLearner(setup)
