"""The learner of METTA (Algorithm 1 of its paper): play whole trials, then PPO. Baselines differ only in memory."""

import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch

from agentbench.baselines.metta.config import make_envs, recorded_settings, resolve_options
from agentbench.baselines.metta.loss import METRICS, Targets, make_targets, ppo_loss
from agentbench.baselines.metta.network import Policy, RunningMoments, load_policy, save_policy
from agentbench.baselines.metta.results import Results, draw_results, trial_results
from agentbench.baselines.metta.rollouts import Rollouts, play
from agentbench.baselines.policies import fingerprint
from agentbench.baselines.training.checkpoint import add_prefix, strip_prefix
from agentbench.baselines.training.learner import Metrics, Setup, Tensors
from agentbench.baselines.training.networks import NetworkOptimizer, model_folder
from agentbench.core.errors import UsageError
from agentbench.core.rng import Rng, keyed, permuted
from agentbench.envs.meta.trials import Array

_INHERITED_STATES = 10_000
"""A given model's statistics count as at most this many states, so that they can follow another environment."""


class MettaLearner:
    """The `Learner` of `metta`, `rl2`, `transformer` and `memoryless`. Each process plays its share of the trials.

    Every random draw is keyed by the update's number, so a checkpoint holds no generator.
    """

    unit = "steps"
    higher_is_better = True
    memory_hint = "lower minibatch or trials, in a new folder"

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
        return iter(())

    def resume(self, start: Path, tensors: Tensors) -> None:
        self.policy.load_state_dict(strip_prefix(tensors, "policy"))
        self._returns.load_state_dict(strip_prefix(tensors, "returns"))
        self._optimizer.load_state_dict(tensors)

    def update(self, number: int, progress: float) -> Metrics:
        options, distributed, env = self._options, self._distributed, self.train_env
        key = (self._setup.seed, self._model_digest, number, distributed.rank)
        tasks = self.train_tasks(number)[distributed.rank :: distributed.world_size]
        generator = torch.Generator(distributed.device).manual_seed(keyed("actions", *key))
        rollouts = play(self.policy, env, tasks, generator, self._setup.pool.batch)
        families, family_count = self._task_families[tasks], len(self._family_names)
        targets = make_targets(rollouts, families, family_count, self._returns, options, distributed.sum)
        falling = (1 - progress) / options.cool_down if options.cool_down else 1.0
        learning_rate = options.learning_rate * min(1.0, falling)
        ppo_metrics = self._ppo_epochs(rollouts, targets, learning_rate, Rng("minibatches", *key))
        # The statistics change only now, so that acting and learning saw the same normalised tokens.
        self.policy.states.add(rollouts.raw[rollouts.layout.present][:, : env.state_size], distributed.sum)
        results = Results.concatenate(distributed.gather(trial_results(env, tasks, rollouts, paths=False)))
        return {
            **results.metrics(env),
            **ppo_metrics,
            "std": float(self.policy.log_std.detach().exp().mean()),
            "learning_rate": learning_rate,
            "spent": int(results.steps.sum()),
        }

    def validate(self) -> Metrics:
        env, distributed = self.dev_env, self._distributed
        tasks = np.arange(distributed.rank, min(self._options.dev_tasks, len(env.task_ids)), distributed.world_size)
        batch = self._setup.pool.batch
        own = [trial_results(env, tasks, play(self.policy, env, tasks, None, batch))] if len(tasks) else []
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

    def train_tasks(self, number: int) -> Array:
        """The tasks of an update. The task families take turns, and each goes through shuffles of its own tasks."""
        members = [np.flatnonzero(self._task_families == family) for family in range(len(self._family_names))]
        tasks = []
        for draw in range((number - 1) * self._options.trials, number * self._options.trials):
            turn, family = divmod(draw, len(members))
            epoch, position = divmod(turn, count := len(members[family]))
            index = permuted(position, count, "trials", self._setup.seed, self._model_digest, family, epoch)
            tasks.append(members[family][index])
        return np.array(tasks)

    def _ppo_epochs(self, rollouts: Rollouts, targets: Targets, learning_rate: float, rng: Rng) -> dict[str, float]:
        options, distributed, attempts = self._options, self._distributed, self.train_env.episodes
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
