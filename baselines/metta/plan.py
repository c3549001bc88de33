"""What a training will be: the user's choices laid over a preset's, and checked before any long work."""

from typing import Any

import numpy as np

from agentbench.baselines.metta.options import OWNERS, MettaOptions, check_heads
from agentbench.baselines.metta.presets import preset_arguments, preset_options
from agentbench.baselines.metta.stored import load_policy
from agentbench.baselines.policies import fingerprint
from agentbench.baselines.training.learner import Setup
from agentbench.baselines.training.networks import model_folder, preset_name, require_architecture, require_train_split
from agentbench.core import registry
from agentbench.core.errors import UsageError
from agentbench.core.rng import permuted
from agentbench.envs.meta.trials import Array, TrialEnv


class Plan:
    """With a model, `source` is the policy to go on from, and its architecture replaces the preset's."""

    def __init__(self, setup: Setup) -> None:
        kind: Any = registry.env_class(setup.env)
        preset, method = preset_name(setup), setup.method
        if not issubclass(kind, TrialEnv):
            names = ", ".join(entry.name for entry in registry.list_envs() if entry.family == "meta")
            raise UsageError(f"{method} cannot train on {setup.env}; choose from {names}")
        self.arguments = arguments = {**preset_arguments(preset, kind), **setup.env_options}
        require_train_split(setup)
        self.train: TrialEnv[Any] = kind(**{**arguments, "split": "train"})
        self.dev: TrialEnv[Any] = kind(**{**arguments, "split": "dev"})
        if self.train.max_turns < self.train.episodes * self.train.horizon:
            raise UsageError(f"{method} trains on whole trials; leave max_turns out, and set episodes or horizon")
        self.names, self.families = np.unique(self.train.task_types, return_inverse=True)
        """The train split's task types, and each task's number among them."""

        folder = model_folder(setup)
        self.source = load_policy(folder, self.train) if folder else None
        self.weights = fingerprint(folder) if folder else None
        inherited = vars(self.source.shape) if self.source else {}
        defaults = preset_options(preset, self.train, len(self.names))
        self.options = MettaOptions.parse("the trainer", {**defaults, **inherited, **setup.options})
        self._unused = [name for name, owners in OWNERS.items() if method not in owners]
        self._seed = setup.seed
        self._check(setup, inherited)

    @property
    def settings(self) -> dict[str, Any]:
        """All that decides the weights."""
        own = {name: value for name, value in vars(self.options).items() if name not in self._unused}
        return own | ({"weights": self.weights} if self.weights else {})

    def tasks(self, update: int) -> Array:
        """An update's train tasks. The families take turns, and each goes through shuffles of its own tasks."""
        members = [np.flatnonzero(self.families == family) for family in range(len(self.names))]
        chosen = []
        for draw in range((update - 1) * self.options.trials, update * self.options.trials):
            turn, family = divmod(draw, len(members))
            lap, position = divmod(turn, count := len(members[family]))
            chosen.append(members[family][permuted(position, count, "trials", self._seed, self.weights, family, lap)])
        return np.array(chosen)

    def _check(self, setup: Setup, inherited: dict[str, Any]) -> None:
        options, method, world = self.options, setup.method, setup.distributed.world_size
        if self.source and self.source.method != method:
            raise UsageError(f"{setup.model}: holds a policy of {self.source.method}; train that method")
        if unused := [name for name in self._unused if name in setup.options]:
            raise UsageError(f"{unused[0]} is an option of {' and '.join(OWNERS[unused[0]])}, not of {method}")
        if "blend" in setup.options and options.summaries != "average":
            raise UsageError("blend weighs averaged summaries; set summaries=average, or leave it out")
        if "chunk" in setup.options and not options.online:
            raise UsageError("chunk has no effect without online updates; leave it out")
        require_architecture(options, inherited)
        check_heads(method, options)
        if min(options.trials, options.minibatch) < world:
            raise UsageError(f"{world} processes need as many trials in each step; raise trials and minibatch")
