"""What a training will be: the user's choices laid over a preset's, and checked before any long work."""

from collections.abc import Mapping
from typing import Any

from agentbench.baselines.policies import fingerprint
from agentbench.baselines.rwpo.network import Network
from agentbench.baselines.rwpo.options import OPERATIONAL, RwpoOptions
from agentbench.baselines.rwpo.presets import Phase, preset_arguments, preset_options
from agentbench.baselines.rwpo.stored import load_network
from agentbench.baselines.training.learner import Setup
from agentbench.baselines.training.networks import model_folder, preset_name, require_architecture, require_train_split
from agentbench.core import registry
from agentbench.core.errors import UsageError
from agentbench.envs.combinatorial.env import Combinatorial

_LOSS_OPTIONS = {
    "rwpo": ("alpha", "beta", "gap_weight", "pairs", "normalise"),
    "po": ("alpha", "beta"),
    "pomo": (),
    "tilting": ("tilt_reward", "tilt_reference", "tilt_temperature"),
}


class Plan:
    """With a model, `source` is the policy to adapt, and its architecture replaces the preset's."""

    def __init__(self, setup: Setup) -> None:
        kind, preset = registry.env_class(setup.env), preset_name(setup)
        if not issubclass(kind, Combinatorial):
            raise UsageError(
                f"{setup.method} cannot train on {setup.env}; choose orienteering, pctsp, stochasticpctsp or knapsack"
            )
        self.problem = kind.problem
        self.arguments = arguments = {**preset_arguments(preset, self.problem), **setup.env_options}
        if arguments.get("data", "builtin") != "builtin":
            raise UsageError(f"{setup.method} trains on generated instances; leave data out here, and give it to eval")
        require_train_split(setup)
        self.train, self.dev = (kind(**{**arguments, "split": split}) for split in ("train", "dev"))

        folder = model_folder(setup)
        self.source: Network | None = load_network(folder, self.problem) if folder else None
        self.weights = fingerprint(folder) if folder else None
        tilt = RwpoOptions.parse("the trainer", {"tilt": setup.options.get("tilt", False)}).tilt
        phase: Phase = "tilt" if tilt else "fine-tune" if self.source else "base"
        inherited = vars(self.source.architecture) if self.source else {}
        defaults = preset_options(preset, self.problem, self.train.tasks.size, phase)
        self.options = RwpoOptions.parse("the trainer", {**defaults, **inherited, **setup.options})
        self.objective: str = "tilting" if tilt else setup.method
        self._unused = [
            name for names in _LOSS_OPTIONS.values() for name in names if name not in _LOSS_OPTIONS[self.objective]
        ]
        self._check(setup, inherited)

    @property
    def settings(self) -> dict[str, Any]:
        """All that decides the weights."""
        own = {name: value for name, value in vars(self.options).items() if name not in (*OPERATIONAL, *self._unused)}
        return own | ({"weights": self.weights} if self.weights else {})

    def _check(self, setup: Setup, inherited: Mapping[str, Any]) -> None:
        options = self.options
        if options.tilt and self.source is None:
            raise UsageError("tilting adapts a trained policy; give its folder as the model")
        if unused := [name for name in self._unused if name in setup.options]:
            owners = " and ".join(owner for owner, names in _LOSS_OPTIONS.items() if unused[0] in names)
            raise UsageError(f"{unused[0]} is an option of {owners}, not of {self.objective}; leave it out")
        require_architecture(options, inherited)
        if self.objective == "rwpo" and options.pairs == "all" and not options.gap_weight:
            raise UsageError("over all pairs, a gap_weight of 0 ignores the rewards; raise it, or train po")
        if options.batch < setup.distributed.world_size:
            raise UsageError(
                f"{setup.distributed.world_size} processes need as many instances in an update; raise batch"
            )
