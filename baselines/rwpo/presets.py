"""Named settings, by problem, size and phase. All three methods train under either, so that they can be compared."""

from typing import Any, Literal

from agentbench.envs.combinatorial.instances import Problem

Phase = Literal["base", "fine-tune", "tilt"]

_LAPTOP_UPDATES = {"orienteering": 4000, "pctsp": 2000, "stochasticpctsp": 2000, "knapsack": 1000}
_EPOCH, _TILT_EPOCH = 1_280_000, 51_200


def preset_arguments(name: str, problem: Problem) -> dict[str, Any]:
    """The environment's arguments, unless the user sets others."""
    return {"size": _paper_size(problem)} if name == "paper" else {}


def preset_options(name: str, problem: Problem, size: int, phase: Phase) -> dict[str, Any]:
    """The trainer's options, unless the user sets others."""
    loss = {"gap_weight": 0.5, "beta": 0.3} if _maximises(problem) else {"gap_weight": 1.0, "beta": 0.1}
    return loss | (_paper if name == "paper" else _laptop)(problem, size, phase)


def _laptop(problem: Problem, size: int, phase: Phase) -> dict[str, Any]:
    batch = 64 if size <= 20 else 32 if size <= 50 else 16 if size <= 100 else 8 if size <= 500 else 4
    dev = {} if size <= 50 else {"dev_tasks": 128 if size <= 200 else 16, "dev_starts": 16}
    if phase == "base":
        return {"batch": batch, **dev, "updates": _LAPTOP_UPDATES[problem]}
    return {"batch": batch, **dev, "updates": 500, "validate_every": 100, "save_every": 100, "learning_rate": 6e-4}


def _paper(problem: Problem, size: int, phase: Phase) -> dict[str, Any]:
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
        "updates": epochs[phase] * (_TILT_EPOCH if phase == "tilt" else _EPOCH) // batch,
        "validate_every": 2000,
        "save_every": 2000,
    }


def _maximises(problem: Problem) -> bool:
    return problem in ("orienteering", "knapsack")


def _paper_size(problem: Problem) -> int:
    return 200 if problem == "knapsack" else 100
