"""Named settings, by environment. All four methods train under either, so that they can be compared."""

from typing import Any

from agentbench.envs.meta.env import MetaPointMaze
from agentbench.envs.meta.trials import TrialEnv

_PAPER = {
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
_LONG = {"learning_rate": 1e-3, "gae_lambda": 0.95, "entropy_weight": 0.0, "validate_every": 5, "save_every": 1}
"""For attempts of hundreds of steps."""


def preset_arguments(name: str, kind: type[TrialEnv[Any]]) -> dict[str, Any]:
    """The environment's arguments, unless the user sets others."""
    if name != "paper":
        return {}
    return {"maze": "paper"} if issubclass(kind, MetaPointMaze) else {"protocol": "metta", "episodes": 5}


def preset_options(name: str, game: TrialEnv[Any], families: int) -> dict[str, Any]:
    """The trainer's options, unless the user sets others."""
    if isinstance(game, MetaPointMaze):
        if name == "paper":
            return _PAPER | {"trials": 25, "epochs": 5, "updates": 12}
        return {} if game.options.maze == "easy" else _LONG | {"trials": 32, "minibatch": 8, "updates": 30}
    shared = {"dev_tasks": families, "normalise": "family"}
    if name == "paper":
        return _PAPER | shared | {"trials": 50 if families <= 10 else 180, "epochs": 10, "updates": 200}
    return _LONG | shared | {"trials": families, "minibatch": 2, "updates": 10}
