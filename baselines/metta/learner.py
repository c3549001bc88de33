"""Algorithm 1 of the METTA paper: play whole trials, then PPO. The baselines differ only in their memory."""

import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch

from agentbench.baselines.metta import plots, ppo
from agentbench.baselines.metta.moments import Moments
from agentbench.baselines.metta.plan import Plan
from agentbench.baselines.metta.policy import Policy
from agentbench.baselines.metta.results import Results, results_of
from agentbench.baselines.metta.rollouts import Rollouts, play
from agentbench.baselines.metta.stored import save_policy
from agentbench.baselines.training.checkpoint import add_prefix, load_optimizer_state, optimizer_state, strip_prefix
from agentbench.baselines.training.learner import Metrics, Setup, Tensors
from agentbench.baselines.training.optimizers import checked_step, small_optimizer
from agentbench.core.rng import Rng, keyed
from agentbench.envs.meta.trials import Array

_INHERITED_STATES = 10_000
"""A given model's statistics weigh no more than so many states, so that they can follow another environment."""


class MettaLearner:
    """Each process plays its share of the trials. All chance is keyed by the update, so no generator is saved."""

    unit = "steps"
    higher_is_better = True
    memory_hint = "lower minibatch or trials, in a new folder"

    def __init__(self, setup: Setup) -> None:
        self._setup, self._distributed = setup, setup.distributed
        self._plan = plan = Plan(setup)
        self.schedule = self._options = options = plan.options
        self.settings: Mapping[str, Any] = plan.settings
        self.env_options = plan.arguments
        self.fingerprints: Mapping[str, str] = {"train": plan.train.fingerprint, "dev": plan.dev.fingerprint}
        game = plan.train
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(keyed("weights", setup.seed))
            sizes = (game.state_size, game.action_size, game.top_reward)
            policy = plan.source or Policy(setup.method, options.architecture(), *sizes)
        self.policy: Policy = policy.to(setup.distributed.device)
        self.policy.states.count.clamp_(max=_INHERITED_STATES)
        self._returns = Moments(1)
        self._optimizer = small_optimizer(options.optimizer, policy, options.learning_rate)
        self._undrawn: Results | None = None

    def begin(self) -> Iterator[Metrics]:
        return iter(())

    def resume(self, start: Path, tensors: Tensors) -> None:
        self.policy.load_state_dict(strip_prefix(tensors, "policy"))
        self._returns.load_state_dict(strip_prefix(tensors, "returns"))
        load_optimizer_state(self._optimizer, tensors, "optimizer")

    def update(self, number: int, progress: float) -> Metrics:
        options, distributed, game = self._options, self._distributed, self._plan.train
        key = (self._setup.seed, self._plan.weights, number, distributed.rank)
        tasks = self._plan.tasks(number)[distributed.rank :: distributed.world_size]
        played = play(self.policy, game, tasks, torch.Generator(distributed.device).manual_seed(keyed("actions", *key)))
        rate = options.learning_rate * min(1.0, (1 - progress) / options.cool_down if options.cool_down else 1.0)
        for group in self._optimizer.param_groups:
            group["lr"] = rate
        figures = self._improve(played, self._targets(played, tasks), Rng("minibatches", *key))
        # Only now, so that acting and learning saw the same tokens.
        self.policy.states.add(played.raw[played.places.present][:, : game.state_size], distributed.sum)
        results = Results.joined(distributed.gather(results_of(game, tasks, played, paths=False)))
        std = float(self.policy.log_std.detach().exp().mean())
        return {
            **results.headline(game),
            **figures,
            "std": std,
            "learning_rate": rate,
            "spent": int(results.steps.sum()),
        }

    def validate(self) -> Metrics:
        game, distributed = self._plan.dev, self._distributed
        tasks = np.arange(min(self._options.dev_tasks, len(game.task_ids)))[distributed.rank :: distributed.world_size]
        own = [results_of(game, tasks, play(self.policy, game, tasks))] if len(tasks) else []
        self._undrawn = results = Results.joined([part for parts in distributed.gather(own) for part in parts])
        return {**results.headline(game), **results.details(game)}

    def state_dict(self) -> Tensors:
        tensors = add_prefix(self.policy.state_dict(), "policy") | add_prefix(self._returns.state_dict(), "returns")
        return tensors | optimizer_state(self._optimizer, "optimizer")

    def export(self, folder: Path) -> None:
        save_policy(self.policy, folder, self._plan.train)

    def report(self, folder: Path) -> None:
        """Draw the latest dev trials."""
        if self._undrawn is not None:
            plots.draw(folder, self._plan.dev, self._undrawn, self._setup.method)
            self._undrawn = None

    def _targets(self, played: Rollouts, tasks: Array) -> ppo.Targets:
        options, plan, total, acting = self._options, self._plan, self._distributed.sum, played.places.acting
        self._returns.add(ppo.running_returns(played.rewards, acting, options.gamma)[:, None], total)
        values, rewards = played.values.cpu().numpy(), played.rewards / float(self._returns.std)
        advantages = ppo.gae(rewards, values, acting, options.gamma, options.gae_lambda)
        groups = plan.families[tasks] * (options.normalise == "family")
        standard = ppo.standardised(advantages, acting, groups, len(plan.names), total)
        return ppo.Targets(played.values.new_tensor(standard), played.values.new_tensor(advantages + values))

    def _improve(self, played: Rollouts, targets: ppo.Targets, rng: Rng) -> dict[str, float]:
        options, distributed, attempts = self._options, self._distributed, self._plan.train.episodes
        segments = [range(e, e + 1) for e in range(attempts)] if options.segment == "attempt" else [range(attempts)]
        parts = min(math.ceil(options.trials / options.minibatch), options.trials // distributed.world_size)
        sums, norms = [], []
        for _ in range(options.epochs):
            order = np.array(rng.shuffled(range(len(played.rewards))))
            for rows in np.array_split(order, parts):
                for segment in segments:
                    loss, figures = ppo.loss(self.policy, played, targets, rows, segment, options)
                    sums.append(distributed.sum(figures))
                    (loss := loss / sums[-1][-1]).backward()
                    norms.append(checked_step(self._optimizer, loss.item(), options.max_grad_norm, distributed))
                    self.policy.bound_std()
        *totals, steps = torch.stack(sums).sum(0).tolist()
        means = {name: value / steps for name, value in zip(ppo.FIGURES, totals, strict=True)}
        return means | {"gradient_norm": sum(norms) / len(norms)}


def build(setup: Setup) -> MettaLearner:
    """The learner of `metta`, `rl2`, `transformer` and `memoryless`."""
    return MettaLearner(setup)
