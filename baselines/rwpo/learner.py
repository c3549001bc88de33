"""The loop of Algorithm 1 in the RWPO paper. Its three phases, and PO and POMO, differ in little but `_loss`."""

import copy
import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch

from agentbench.baselines.rwpo import losses
from agentbench.baselines.rwpo.network import Network
from agentbench.baselines.rwpo.plan import Plan
from agentbench.baselines.rwpo.rollouts import Rollouts, first_moves, log_likelihood, play, sampled_first_moves
from agentbench.baselines.rwpo.solver import on_device, solve
from agentbench.baselines.rwpo.stored import save_network
from agentbench.baselines.rwpo.views import View, view_of
from agentbench.baselines.training.checkpoint import add_prefix, load_optimizer_state, optimizer_state, strip_prefix
from agentbench.baselines.training.learner import Metrics, Setup, Tensors
from agentbench.baselines.training.optimizers import checked_step, small_optimizer
from agentbench.core.rng import keyed
from agentbench.envs.combinatorial.instances import Instances
from agentbench.envs.combinatorial.rules import rules_for


class RwpoLearner:
    """Each process plays its share of a batch. All chance is keyed by the update, so no generator is saved."""

    unit = "instances"
    memory_hint = "lower batch or starts, in a new folder"

    def __init__(self, setup: Setup) -> None:
        self._setup, self._distributed = setup, setup.distributed
        self._plan = plan = Plan(setup)
        self.schedule = self._options = options = plan.options
        self.settings: Mapping[str, Any] = plan.settings
        self.env_options = plan.arguments
        self.fingerprints: Mapping[str, str] = {"train": plan.train.fingerprint, "dev": plan.dev.fingerprint}
        self.higher_is_better = plan.train.higher_is_better
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(keyed("weights", setup.seed))
            network = plan.source or Network(plan.problem, options.architecture())
        self.network: Network = network.to(setup.distributed.device)
        self.reference: Network | None = copy.deepcopy(network).requires_grad_(False) if options.tilt else None
        """The frozen policy of tilting."""
        self._optimizer = small_optimizer(options.optimizer, network, options.learning_rate)

    def begin(self) -> Iterator[Metrics]:
        return iter(())

    def resume(self, start: Path, tensors: Tensors) -> None:
        self.network.load_state_dict(strip_prefix(tensors, "network"))
        load_optimizer_state(self._optimizer, tensors, "optimizer")

    def update(self, number: int, progress: float) -> Metrics:
        options, distributed, network = self._options, self._distributed, self.network
        instances = self._instances(number)
        view, rules = view_of(network.problem, instances, options.hints), rules_for(instances, table=True)
        encoded = network.encode(view)
        generator = torch.Generator(distributed.device)
        generator.manual_seed(keyed("rollouts", self._setup.seed, self._plan.weights, number, distributed.rank))
        with torch.no_grad():
            if options.tilt:
                starts = sampled_first_moves(network, view, encoded, rules, options.starts, generator)
            else:
                starts = first_moves(network, view, encoded, rules, options.starts)
            played = play(network, view, encoded, rules, *starts, generator)
        # A forced move is played however unlikely it is, so REINFORCE would push a bad one's logit down without end.
        likelihood = log_likelihood(network, view, encoded, played, first=self._plan.objective != "pomo")
        loss = self._loss(view, played, likelihood)
        loss.backward()

        sums = [(each * played.valid).sum() for each in (1, played.score, played.steps, likelihood.detach())]
        figures = distributed.sum(torch.stack([each.double() for each in (loss.detach(), *sums)]))
        whole_loss, rollouts, score, steps, chance = figures.tolist()
        rate = self._rate(number, progress)
        for group in self._optimizer.param_groups:
            group["lr"] = rate
        norm = checked_step(self._optimizer, whole_loss, options.max_grad_norm, distributed)
        return {
            "score": score / rollouts,
            "steps": steps / rollouts,
            "log_likelihood": chance / rollouts,
            "loss": whole_loss,
            "gradient_norm": norm,
            "learning_rate": rate,
            "rollouts": rollouts,
            "spent": options.batch,
        }

    def validate(self) -> Metrics:
        dev, distributed = self._plan.dev, self._distributed
        numbers = np.arange(min(self._options.dev_tasks, len(dev.task_ids)))[distributed.rank :: distributed.world_size]
        found = solve(self.network, dev.tasks.load(numbers), self._options.dev_starts)
        scores = [score for part in distributed.gather([each.score for each in found]) for score in part]
        return {"score": math.fsum(scores) / len(scores)}

    def state_dict(self) -> Tensors:
        return add_prefix(self.network.state_dict(), "network") | optimizer_state(self._optimizer, "optimizer")

    def export(self, folder: Path) -> None:
        save_network(self.network, folder, method=self._setup.method, env=self._setup.env)

    def report(self, folder: Path) -> None:
        """The log holds all that there is to report."""

    def _loss(self, view: View, played: Rollouts, likelihood: Any) -> Any:
        options, total = self._options, self._distributed.sum
        reward = played.score if self.higher_is_better else -played.score
        if self.reference is not None:
            weights = losses.tilt_weights(
                reward,
                log_likelihood(self.reference, view, self.reference.encode(view), played),
                played.valid,
                reward_weight=options.tilt_reward,
                reference_weight=options.tilt_reference,
                temperature=options.tilt_temperature,
            )
            return losses.tilt_loss(likelihood, weights, total=total)
        if self._plan.objective == "pomo":
            return losses.pomo_loss(likelihood, reward, played.valid, total=total)
        plain = self._plan.objective == "po"
        return losses.preference_loss(
            losses.length_adjusted(likelihood, played.steps, options.beta),
            reward,
            played.valid,
            alpha=options.alpha,
            gap_weight=0.0 if plain else options.gap_weight,
            ordered=plain or options.pairs == "ordered",
            per_instance=options.normalise == "instance",
            total=total,
        )

    def _instances(self, number: int) -> Instances:
        """Train instances are independent draws, so they are taken in order, from a place that the seed picks."""
        batch, distributed, game = self._options.batch, self._distributed, self._plan.train
        count = len(game.task_ids)
        first = (keyed("training", self._setup.seed, self._plan.weights) + (number - 1) * batch) % count
        numbers = (first + np.arange(distributed.rank, batch, distributed.world_size)) % count
        return on_device(game.tasks.load(numbers), distributed.device)

    def _rate(self, number: int, progress: float) -> float:
        options = self._options
        falling = (1 - progress) / options.cool_down if options.cool_down else 1.0
        return options.learning_rate * max(0.0, min(1.0, number / max(options.warm_up, 1), falling))


def build(setup: Setup) -> RwpoLearner:
    """The learner of `rwpo`, `po` and `pomo`."""
    return RwpoLearner(setup)
