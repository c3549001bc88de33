"""The options and presets of RWPO, PO and POMO, and the checks of a requested training.

The defaults suit a laptop. All three methods train under either preset, so that they can be compared.
"""

from typing import Literal

from agentbench.baselines.training.learner import Schedule, Setup
from agentbench.baselines.training.networks import preset_name, require_architecture, require_train_split
from agentbench.baselines.training.schema import MAY_CHANGE_ON_RESUME
from agentbench.core import registry
from agentbench.core.errors import UsageError
from agentbench.core.options import Options, option
from agentbench.envs.combinatorial.env import Combinatorial
from agentbench.envs.combinatorial.instances import Problem

Phase = Literal["base", "fine-tune", "tilt"]

_LOSS_OPTIONS = {
    "rwpo": ("alpha", "beta", "gap_weight", "pairs", "normalise"),
    "po": ("alpha", "beta"),
    "pomo": (),
    "tilting": ("tilt_reward", "tilt_reference", "tilt_temperature"),
}
"""The options that each objective reads."""

_LAPTOP_UPDATES = {"orienteering": 4000, "pctsp": 2000, "stochasticpctsp": 2000, "knapsack": 1000}
_EPOCH_INSTANCES, _TILT_EPOCH_INSTANCES = 1_280_000, 51_200


class Architecture(Options):
    """The options that decide the shapes of the weights and their meaning. `policy.json` stores them."""

    layers: int = option(2, ge=1, le=64)
    """The number of encoder layers."""
    width: int = option(64, ge=1, le=4096)
    """The size of a node's embedding."""
    heads: int = option(4, ge=1)
    """The number of attention heads."""
    feed_forward: int = option(128, ge=1, le=16384)
    """The hidden size of an encoder layer's feed-forward block."""
    clip: float = option(10.0, gt=0, le=1000)
    """The pointer's logits are `clip * tanh(.)`."""
    hints: bool = True
    """Give the network distances and other figures that follow from its inputs. The paper's network has none."""

    def __post_init__(self) -> None:
        if self.width % self.heads:
            raise ValueError(f"a width of {self.width} cannot be shared among {self.heads} heads; change one of them")


class RwpoOptions(Schedule, Architecture):
    """The options of a training with RWPO, PO or POMO."""

    validate_every: int = option(500, ge=1)
    save_every: int = option(500, ge=1)
    batch: int = option(64, ge=1)
    """Instances in one update, over all processes."""
    starts: int = option(10, ge=2)
    """Rollouts of each instance, one from each of the most probable first moves."""

    optimizer: Literal["muon", "adam"] = "muon"
    """`muon` takes Muon for the hidden matrices, and Adam for the rest."""
    learning_rate: float = option(6e-3, gt=0)
    """The learning rate at its peak."""
    warm_up: int = option(20, ge=0)
    """The updates over which the rate rises from 0."""
    cool_down: float = option(0.7, ge=0, le=1)
    """The share of the budget, at its end, over which the rate falls to 0."""
    max_grad_norm: float = option(1.0, ge=0)
    """Gradients are clipped to this norm; 0 does not clip."""

    alpha: float = option(0.05, gt=0)
    """RWPO and PO: the inverse temperature of a preference."""
    beta: float = option(0.3, ge=0, le=1)
    """RWPO and PO: a log-likelihood is divided by the number of steps to this power."""
    gap_weight: float = option(0.5, ge=0)
    """RWPO: lambda, the weight of a pair's reward gap."""
    pairs: Literal["all", "ordered"] = "all"
    """RWPO: learn from both directions of every pair, or only from the better over the worse."""
    normalise: Literal["batch", "instance"] = "batch"
    """RWPO: where the mean reward gap is taken."""

    tilt: bool = False
    """Adapt the given model by tilted sampling, in place of the method's loss."""
    tilt_reward: float = option(1.0, ge=0)
    """Tilting: lambda_r, the weight of a rollout's reward."""
    tilt_reference: float = option(0.25, ge=0)
    """Tilting: lambda_p, the weight of its likelihood under the given model."""
    tilt_temperature: float = option(1.0, gt=0)
    """Tilting: T_w, the temperature of the weights."""

    dev_tasks: int = option(1000, ge=1)
    """How many dev instances choose the checkpoint. They are solved as `eval` solves them."""
    dev_starts: int | None = option(None, ge=1)
    """From how many first moves each dev instance is solved. Left out, it is solved from all."""

    def architecture(self) -> Architecture:
        """The options that describe the network."""
        return Architecture(**{name: getattr(self, name) for name in Architecture.defaults()})


def make_envs(setup: Setup) -> tuple[Combinatorial, Combinatorial, dict[str, object]]:
    """The train and dev environments, and their arguments: the user's over the preset's."""
    env_class, preset = registry.env_class(setup.env), preset_name(setup)
    if not issubclass(env_class, Combinatorial):
        raise UsageError(
            f"{setup.method} cannot train on {setup.env}; choose orienteering, pctsp, stochasticpctsp or knapsack"
        )
    arguments = {**({"size": _paper_size(env_class.problem)} if preset == "paper" else {}), **setup.env_options}
    if arguments.get("data", "builtin") != "builtin":
        raise UsageError(f"{setup.method} trains on generated instances; leave data out here, and give it to eval")
    require_train_split(setup)
    train, dev = (env_class(**{**arguments, "split": split}) for split in ("train", "dev"))
    return train, dev, arguments


def resolve_options(setup: Setup, env: Combinatorial, model: Architecture | None) -> RwpoOptions:
    """Check the user's options, and lay them over the preset's. A given model's architecture replaces the preset's."""
    tilt = RwpoOptions.parse("the trainer", {"tilt": setup.options.get("tilt", False)}).tilt
    phase: Phase = "tilt" if tilt else "fine-tune" if model else "base"
    preset = _paper_preset if preset_name(setup) == "paper" else _laptop_preset
    defaults = preset(env.problem, env.tasks.size, phase)
    defaults |= {"gap_weight": 0.5, "beta": 0.3} if env.higher_is_better else {"gap_weight": 1.0, "beta": 0.1}
    inherited = vars(model) if model else {}
    options = RwpoOptions.parse("the trainer", {**defaults, **inherited, **setup.options})

    objective, world_size = "tilting" if tilt else setup.method, setup.distributed.world_size
    if tilt and model is None:
        raise UsageError("tilting adapts a trained policy; give its folder as the model")
    if unused := [name for name in _unused_options(objective) if name in setup.options]:
        owners = " and ".join(owner for owner, names in _LOSS_OPTIONS.items() if unused[0] in names)
        raise UsageError(f"{unused[0]} is an option of {owners}, not of {objective}; leave it out")
    require_architecture(options, inherited)
    if objective == "rwpo" and options.pairs == "all" and not options.gap_weight:
        raise UsageError("over all pairs, a gap_weight of 0 ignores the rewards; raise it, or train po")
    if options.batch < world_size:
        raise UsageError(f"{world_size} processes need as many instances in an update; raise batch")
    return options


def recorded_settings(options: RwpoOptions, method: str) -> dict[str, object]:
    """The options that decide a method's weights, for `train.json`."""
    left_out = (*MAY_CHANGE_ON_RESUME, *_unused_options("tilting" if options.tilt else method))
    return {name: value for name, value in vars(options).items() if name not in left_out}


def _unused_options(objective: str) -> list[str]:
    return [name for names in _LOSS_OPTIONS.values() for name in names if name not in _LOSS_OPTIONS[objective]]


def _laptop_preset(problem: Problem, size: int, phase: Phase) -> dict[str, object]:
    batch = 64 if size <= 20 else 32 if size <= 50 else 16 if size <= 100 else 8 if size <= 500 else 4
    dev = {} if size <= 50 else {"dev_tasks": 128 if size <= 200 else 16, "dev_starts": 16}
    if phase == "base":
        return {"batch": batch, **dev, "updates": _LAPTOP_UPDATES[problem]}
    return {"batch": batch, **dev, "updates": 500, "validate_every": 100, "save_every": 100, "learning_rate": 6e-4}


def _paper_preset(problem: Problem, size: int, phase: Phase) -> dict[str, object]:
    large = size > _paper_size(problem)
    batch = min(64, max(4, 8000 // size)) if large else 64
    epochs = {"base": 1000 if problem == "orienteering" else 500, "tilt": 100}
    epochs["fine-tune"] = (40 if size <= 500 else 30) if large else 200 if problem == "orienteering" else 100
    return {
        "layers": 6,
        "width": 128,
        "heads": 8,
        "feed_forward": 512,
        "clip": 50.0,
        "hints": False,
        "batch": batch,
        "starts": max(2, min(size if problem == "knapsack" else size // 2, 32 if large else 100)),
        **({"dev_tasks": 32, "dev_starts": 100} if large else {}),
        "optimizer": "adam",
        "learning_rate": 3e-4 if phase == "base" else 3e-5,
        "warm_up": 0,
        "cool_down": 0.0,
        "max_grad_norm": 0.0,
        "updates": epochs[phase] * (_TILT_EPOCH_INSTANCES if phase == "tilt" else _EPOCH_INSTANCES) // batch,
        "validate_every": 2000,
        "save_every": 2000,
    }


def _paper_size(problem: Problem) -> int:
    return 200 if problem == "knapsack" else 100
