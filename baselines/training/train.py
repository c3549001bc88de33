"""`train`: check what is asked, claim a folder, and run the loop in it."""

import contextlib
import logging
import os
import time
import warnings
from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from agentbench.baselines.policies import RESUME_FILE, TRAIN_FILE
from agentbench.baselines.training import methods
from agentbench.baselines.training.budgets import given_budget
from agentbench.baselines.training.failures import explained
from agentbench.baselines.training.learner import Learner, Setup
from agentbench.baselines.training.schema import Budget, Machine, TrainFile, Training
from agentbench.core import registry
from agentbench.core.errors import DataError, UsageError, missing_extra, require_count
from agentbench.core.jsonable import to_jsonable
from agentbench.data.folders import first_difference, folder_name, lock_folder
from agentbench.data.stored import versions

_log = logging.getLogger("agentbench")


def train(
    method: Any,
    env: str,
    *,
    env_options: Mapping[str, Any] | None = None,
    options: Mapping[str, Any] | None = None,
    model: str | os.PathLike[str] | None = None,
    preset: str | None = None,
    minutes: float | None = None,
    tokens: int | None = None,
    seed: int = 0,
    device: str = "auto",
    out: str | os.PathLike[str] | None = None,
) -> Training:
    """Train a policy on an environment's train split, and keep the one that is best on its dev split.

    Args:
        method: A name such as `"hpo"`, or a credit estimator of your own, as an object or as `module:object`.
        env: An id or short name.
        env_options: The environment's arguments.
        options: The options of the method, its trainer and the loop.
        model: The model to start from. Left out, the method makes its own.
        preset: A named set of options, which `options` overrides.
        minutes: The wall clock of the whole training, summed over resumes.
        tokens: Stop once so many tokens are generated. Without either budget, the option `updates` decides.
        seed: Seeds the training, never the tasks.
        device: `cpu`, `cuda`, `cuda:1` and so on. `auto` takes CUDA where there is one.
        out: The folder, by default under `runs/`. The same call resumes it, and a larger budget extends it.
    """
    started = time.monotonic()
    name, budget = methods.method_name(method), given_budget(minutes, tokens)
    require_count("seed", seed, 0)
    if not isinstance(env, str):
        raise UsageError("train makes its own train and dev splits; give the environment's name, and env_options")
    env = registry.resolve(env).id
    if not all(map(find_spec, ("torch", "safetensors", "tensorboard"))):
        raise missing_extra("training", "train")
    from agentbench.baselines.training.distributed import Distributed

    distributed = Distributed(device)
    setup = Setup(
        method=name if isinstance(method, str) else method,
        env=env,
        env_options=dict(env_options or {}),
        options=dict(options or {}),
        model=None if model is None else os.fspath(model),
        preset=preset,
        seed=seed,
        distributed=distributed,
    )
    with explained():
        learner = methods.build(setup)
    if tokens is not None and learner.unit != "tokens":
        raise UsageError(f"{name} counts {learner.unit}, not tokens; give minutes, or the option updates")
    fresh = _opening(name, setup, learner, budget or Budget(kind="updates", amount=learner.schedule.updates))
    folder = distributed.broadcast(_default_folder(fresh) if out is None else Path(out).expanduser())
    with contextlib.ExitStack() as stack:
        distributed.on_main(lambda: stack.enter_context(lock_folder(folder, TRAIN_FILE)))
        if file := distributed.on_main(lambda: _continuation(folder, fresh)):
            from agentbench.baselines.training.loop import Loop

            try:
                with explained(folder, learner.memory_hint):
                    Loop(learner, distributed, folder, file, started).run()
            except KeyboardInterrupt:
                if distributed.is_main:
                    _log.warning(f"Stopped. The same command resumes {folder} from its last checkpoint.")
                raise
        training = distributed.on_main(lambda: Training.open(folder))
    if distributed.is_main and not training.summary.update:
        warnings.warn("the starting policy left no time for an update; give more minutes to go on", stacklevel=2)
    return training


def _opening(name: str, setup: Setup, learner: Learner, budget: Budget) -> TrainFile:
    distributed = setup.distributed
    machine = Machine(
        name=distributed.name,
        device=distributed.device.type,
        threads=distributed.threads,
        processes=distributed.world_size,
    )
    return TrainFile(
        status="running",
        method=name,
        env=setup.env,
        env_options=to_jsonable(learner.env_options),
        model=setup.model,
        preset=setup.preset,
        seed=setup.seed,
        settings=to_jsonable({**learner.settings, "validate_every": learner.schedule.validate_every}),
        fingerprints=dict(learner.fingerprints),
        versions=versions("accelerate", "peft"),
        hardware=machine,
        budget=budget,
        unit=learner.unit,
        higher_is_better=learner.higher_is_better,
    )


def _default_folder(fresh: TrainFile) -> Path:
    """The budget is not in the name, so that a larger one extends the training."""
    return Path(
        "runs", folder_name((fresh.method, fresh.env.rpartition("-v")[0]), fresh.identity(), fresh.fingerprints)
    )


def _continuation(folder: Path, fresh: TrainFile) -> TrainFile | None:
    """The `train.json` to go on with, or `None` if the folder has used this budget already."""
    if not (folder / TRAIN_FILE).exists():
        return fresh
    earlier, resumable = Training.open(folder).summary, (folder / RESUME_FILE).exists()
    if not resumable and earlier.start is None:
        # It ended before its first checkpoint, perhaps of the very settings that have now changed.
        return fresh
    if difference := earlier.difference(fresh):
        raise UsageError(f"{folder}: holds a training with {difference}; choose another folder, or delete this one")
    old, new = earlier.budget, fresh.budget
    used = {"updates": earlier.update, "tokens": earlier.spent, "minutes": earlier.seconds / 60}[new.kind]
    if earlier.status == "complete" and (new.amount <= used or (new.kind == old.kind and new.amount <= old.amount)):
        _log.info(f"{folder} has used this budget already; a larger one extends it.")
        return None
    if not resumable:
        raise DataError(f"{folder}: has lost its {RESUME_FILE}, so it cannot go on; choose another folder")
    before, now = ({**file.hardware.model_dump(), "torch": file.versions.get("torch")} for file in (earlier, fresh))
    if change := first_difference(before, now):
        _log.info(f"{folder} ran with {change}, so its weights may differ from those of an unbroken training.")
    return fresh.at(earlier)
