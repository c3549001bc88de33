"""The options and presets of METTA and its baselines, and the checks of a requested training.

The defaults suit the easy maze on a laptop. All four methods train under either preset, so that they can be compared.
"""

from typing import Any, Literal

from agentbench.baselines.training.learner import Schedule, Setup
from agentbench.baselines.training.networks import preset_name, require_architecture, require_train_split
from agentbench.core import registry
from agentbench.core.errors import UsageError
from agentbench.core.options import Options, option
from agentbench.envs.meta.env import MetaPointMaze
from agentbench.envs.meta.metaworld.env import MetaWorld
from agentbench.envs.meta.trials import TrialEnv

AnyTrialEnv = TrialEnv[Any]

_OPTION_OWNERS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(("chunk", "inner", "online", "summaries", "blend"), ("metta",)),
    "heads": ("metta", "transformer"),
}
"""The options that only some methods have, with those methods."""
_SWITCHES = {name: name for name in ("view", "first_attempts")} | dict.fromkeys(
    ("demonstrations", "clone_steps", "clone_minibatch", "clone_rate"), "demonstrations"
)
"""The options that a training records only if another, their switch, is not at its default."""

_PAPER: dict[str, object] = {
    "layers": 2,
    "width": 64,
    "heads": 4,
    "chunk": 128,
    "gae_lambda": 0.95,
    "entropy_weight": 0.0,
    "minibatch": 10,
    "segment": "attempt",
    "optimizer": "adam",
    "learning_rate": 3e-4,
    "cool_down": 0.0,
    "validate_every": 5,
    "save_every": 1,
}
_LONG_ATTEMPTS: dict[str, object] = {
    "learning_rate": 1e-3,
    "gae_lambda": 0.95,
    "entropy_weight": 0.0,
    "validate_every": 5,
    "save_every": 1,
}
"""The laptop preset's changes for attempts of hundreds of steps."""
_LONG_MAZE: dict[str, object] = {
    "updates": 56,
    "trials": 12,
    "minibatch": 2,
    "first_attempts": 6,
    "learning_rate": 1e-2,
    "gae_lambda": 0.95,
    "entropy_weight": 0.005,
    "validate_every": 8,
    "save_every": 8,
}
"""The laptop preset's changes for the long maze."""


class Architecture(Options):
    """The options that decide the shapes of the weights and their meaning. `policy.json` stores them."""

    layers: int = option(1, ge=1, le=32)
    """The number of the memory's layers."""
    width: int = option(32, ge=1, le=2048)
    """The size of a token's embedding."""
    heads: int = option(2, ge=1)
    """METTA and the transformer: the number of heads in each layer."""
    head_width: int = option(64, ge=1, le=4096)
    """The size of the two hidden layers of the actor and of the critic."""
    raw_state: bool = True
    """Give the actor and the critic the state beside the memory's output."""
    view: Literal["raw", "relative"] = "raw"
    """Meta-World: `relative` shows the policy only the offsets between the hand, the object and the goal."""
    min_std: float = option(0.5, gt=0)
    """The least standard deviation of an action. It starts at 1, or at the nearest bound."""
    max_std: float = option(1.5, gt=0)
    """The largest standard deviation of an action."""

    chunk: int = option(64, ge=1, le=4096)
    """METTA: C, how many steps take their gradients at the same fast weights."""
    inner: Literal["mlp", "linear"] = "mlp"
    """METTA: the model whose weights are the memory."""
    online: bool = True
    """METTA: update the fast weights. If false, the inner learning rate eta is 0."""
    summaries: Literal["attention", "average", "none"] = "attention"
    """METTA: how earlier attempts reach the present one."""
    blend: float = option(0.5, ge=0, le=1)
    """METTA with averaged summaries: alpha, the weight of the earlier ones."""

    def __post_init__(self) -> None:
        if self.min_std > self.max_std:
            raise ValueError(f"min_std is above max_std, {self.max_std}; change one of them")


class MettaOptions(Schedule, Architecture):
    """The options of a training with METTA or one of its baselines."""

    updates: int = option(150, ge=1)
    validate_every: int = option(25, ge=1)
    save_every: int = option(25, ge=1)
    trials: int = option(128, ge=1)
    """Trials in one update, over all processes."""
    minibatch: int = option(32, ge=1)
    """The most trials in one optimiser step, over all processes. The steps of a pass are as equal as can be."""
    epochs: int = option(3, ge=1)
    """Passes over an update's trials."""
    first_attempts: int | None = option(None, ge=1)
    """Begin with trials of about so many attempts, and double them in equal shares of the budget until they are whole.
    `trials` and `minibatch` count whole trials, so an update holds as many more as they are shorter."""
    patience: int = option(100_000, ge=1)
    """Stop a training that has taken so many steps without any reward."""
    segment: Literal["trial", "attempt"] = "trial"
    """`attempt` steps after each attempt and recomputes all before it, as in the paper; `trial` steps once."""

    optimizer: Literal["muon", "adam"] = "muon"
    """`muon` takes Muon for the hidden matrices, and Adam for the rest."""
    learning_rate: float = option(8e-3, gt=0)
    """The learning rate before the cool-down."""
    cool_down: float = option(0.5, ge=0, le=1)
    """The share of the budget, at its end, over which the rate falls to 0."""
    max_grad_norm: float = option(0.5, ge=0)
    """Gradients are clipped to this norm; 0 does not clip."""

    gamma: float = option(0.99, ge=0, le=1)
    """The discount. It runs across the ends of attempts."""
    gae_lambda: float = option(0.9, ge=0, le=1)
    """The lambda of generalised advantage estimation."""
    clip: float = option(0.2, gt=0)
    """PPO's bound on the probability ratio."""
    value_weight: float = option(0.5, ge=0)
    """The weight of the critic's squared error."""
    entropy_weight: float = option(0.02, ge=0)
    """The weight of the entropy bonus."""
    normalise: Literal["batch", "family"] = "batch"
    """Where advantages are standardised: over all steps, or within each `task_type`."""

    demonstrations: int = option(0, ge=0)
    """Meta-World: begin by cloning the scripted policies on so many trials of the train split."""
    clone_steps: int = option(2000, ge=1)
    """The optimiser steps of cloning."""
    clone_minibatch: int = option(10, ge=1)
    """The trials in one step of cloning, over all processes."""
    clone_rate: float = option(5e-3, gt=0)
    """The learning rate of cloning. It falls to 0 over the second half."""

    dev_tasks: int = option(200, ge=1)
    """How many dev trials choose the checkpoint. They take the mean action, as `eval` does."""

    def architecture(self) -> Architecture:
        """The options that describe the policy."""
        return Architecture(**{name: getattr(self, name) for name in Architecture.defaults()})


def make_envs(setup: Setup) -> tuple[AnyTrialEnv, AnyTrialEnv, dict[str, object]]:
    """The train and dev environments, and their arguments: the user's over the preset's."""
    env_class, preset = registry.env_class(setup.env), preset_name(setup)
    if not issubclass(env_class, TrialEnv):
        names = ", ".join(entry.name for entry in registry.list_envs() if entry.family == "meta")
        raise UsageError(f"{setup.method} cannot train on {setup.env}; choose from {names}")
    paper: dict[str, object] = {"protocol": "metta", "episodes": 5}
    if issubclass(env_class, MetaPointMaze):
        paper = {"maze": "long", "episodes": 10} if setup.env_options.get("maze", "long") == "long" else {}
    arguments = {**(paper if preset == "paper" else {}), **setup.env_options}
    require_train_split(setup)
    train, dev = (env_class(**{**arguments, "split": split}) for split in ("train", "dev"))
    if train.max_turns < train.episodes * train.horizon:
        raise UsageError(f"{setup.method} trains on whole trials; leave max_turns out, and set episodes or horizon")
    return train, dev, arguments


def resolve_options(setup: Setup, env: AnyTrialEnv, model: Architecture | None) -> MettaOptions:
    """Check the user's options, and lay them over the preset's. A given model's architecture replaces the preset's."""
    inherited = vars(model) if model else {}
    options = MettaOptions.parse("the trainer", {**_preset(preset_name(setup), env), **inherited, **setup.options})

    method, world_size = setup.method, setup.distributed.world_size
    for name, owners in _OPTION_OWNERS.items():
        if name in setup.options and method not in owners:
            raise UsageError(f"{name} is an option of {' and '.join(owners)}, not of {method}")
    if "blend" in setup.options and options.summaries != "average":
        raise UsageError("blend weighs averaged summaries; set summaries=average, or leave it out")
    if "chunk" in setup.options and not options.online:
        raise UsageError("chunk has no effect without online updates; leave it out")
    require_architecture(options, inherited)
    check_architecture(method, options, env)
    if min(options.trials, options.minibatch) < world_size:
        raise UsageError(f"{world_size} processes need as many trials in each step; raise trials and minibatch")
    if options.view == "relative" and isinstance(env, MetaWorld) and not env.protocol.shows_goal:
        raise UsageError("view=relative needs a goal that is shown, as under protocol=metta on ML10 and ML45")
    if options.demonstrations:
        if not isinstance(env, MetaWorld):
            raise UsageError(f"only Meta-World has policies to clone, and {env.id} has none; leave demonstrations out")
        if min(options.demonstrations, options.clone_minibatch) < world_size:
            raise UsageError(f"{world_size} processes need as many trials; raise demonstrations and clone_minibatch")
    elif idle := next((name for name in setup.options if name.startswith("clone_")), None):
        raise UsageError(f"{idle} has no effect without demonstrations; set those, or leave it out")
    return options


def check_architecture(method: str, architecture: Architecture, env: AnyTrialEnv) -> None:
    """Refuse a view that the environment lacks, and a width that the method's heads cannot share."""
    if architecture.view == "relative" and not isinstance(env, MetaWorld):
        raise UsageError(f"view=relative is for Meta-World's states, and not those of {env.id}; leave it out")
    # Each head needs two numbers, as a norm would erase a lone one.
    width, heads = architecture.width, architecture.heads
    if method in _OPTION_OWNERS["heads"] and (width % heads or width < 2 * heads):
        raise UsageError(f"{heads} heads need equal shares, of 2 or more, of the width {width}; change one")


def recorded_settings(options: MettaOptions, method: str) -> dict[str, object]:
    """The options that decide a method's weights, for `train.json`."""
    values, defaults = vars(options), MettaOptions.defaults()
    idle = {"patience", *(name for name, switch in _SWITCHES.items() if values[switch] == defaults[switch])}
    return {
        name: value
        for name, value in values.items()
        if name not in idle and method in _OPTION_OWNERS.get(name, (method,))
    }


def _preset(name: str, env: AnyTrialEnv) -> dict[str, object]:
    if isinstance(env, MetaPointMaze):
        maze = env.options.maze
        if name == "paper":
            return _PAPER | {"trials": 25, "epochs": 5, "updates": 200 if maze == "long" else 12}
        by_maze = {"long": _LONG_MAZE, "paper": _LONG_ATTEMPTS | {"trials": 32, "minibatch": 8, "updates": 30}}
        return by_maze.get(maze, {})
    families = max(len(set(env.task_types)), 10)  # ML1 has one family, and takes ML10's batches.
    shared = {"dev_tasks": families, "normalise": "family"}
    if name == "paper":
        return _PAPER | shared | {"trials": 50 if families <= 10 else 180, "epochs": 10, "updates": 200}
    return _LONG_ATTEMPTS | shared | {"trials": families, "minibatch": 2, "updates": 10}
