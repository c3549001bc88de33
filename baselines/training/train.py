"""`train`: check the arguments, build the method's learner, lock a folder and run the loop in it.

Importing this module needs no torch, so that mistakes in the arguments are reported at once.
"""

import contextlib
import logging
import math
import os
import re
import sys
import time
import warnings
from collections.abc import Callable, Iterator, Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from agentbench.baselines.policies import POLICY_FILE, RESUME_FILE, TRAIN_FILE, read_policy
from agentbench.baselines.training.learner import Learner, LoopMode, NotFiniteError, Setup, TrainingError
from agentbench.baselines.training.schema import UNITS, Budget, Machine, Row, TrainFile, Training
from agentbench.baselines.training.wandb import wandb_run
from agentbench.core import registry
from agentbench.core.errors import (
    AgentBenchError,
    DataError,
    UsageError,
    brief,
    describe,
    missing_extra,
    require_count,
    suggest,
)
from agentbench.core.imports import is_import_string, load_object, qualified_name
from agentbench.core.jsonable import to_jsonable
from agentbench.data.folders import first_difference, folder_name, lock_folder, naming_full_disk
from agentbench.data.stored import versions
from agentbench.envs.meta.pool import TrialPool, WorkerDiedError
from agentbench.rollout.llm_agent import ContextOverflowError
from agentbench.rollout.resolve import policy_folder

if TYPE_CHECKING:
    from agentbench.baselines.training.distributed import Distributed

_logger = logging.getLogger("agentbench")

_LANGUAGE = "agentbench.baselines.language.learner:build"
_SCORER = "agentbench.baselines.scorer.learner:build"
_META = "agentbench.baselines.metta.learner:build"
METHODS = {
    **dict.fromkeys(("hpo", "agentopsd", "twice", "grpo", "ppo", "gigpo", "vineppo"), _LANGUAGE),
    **dict.fromkeys(("rloo", "drgrpo", "hgpo", "graphgpo", "salt", "trim", "shuffled", "ceiling"), _LANGUAGE),
    "sft": "agentbench.baselines.language.sft.learner:build",
    **dict.fromkeys(("rwpo", "po", "pomo"), "agentbench.baselines.rwpo.learner:build"),
    **dict.fromkeys(("metta", "rl2", "transformer", "memoryless"), _META),
}
"""Each built-in method's `build(setup) -> Learner`. Any other method is a user's credit estimator."""

_TRAIN_EXTRA = ("accelerate", "peft", "safetensors", "tensorboard", "tokenizers", "torch", "transformers")
_NO_MEMORY = re.compile(r"out of memory|can't allocate memory|not enough memory|bad_alloc|_ALLOC_FAILED", re.IGNORECASE)


def train(
    method: object,
    env: str,
    *,
    env_options: Mapping[str, object] | None = None,
    options: Mapping[str, object] | None = None,
    model: str | os.PathLike[str] | None = None,
    preset: str | None = None,
    minutes: float | None = None,
    tokens: int | None = None,
    steps: int | None = None,
    instances: int | None = None,
    seed: int = 0,
    device: str = "auto",
    workers: int = 1,
    out: str | os.PathLike[str] | None = None,
    wandb: str | None = None,
) -> Training:
    """Train a policy on an environment's train split, and keep the one that is best on its dev split.

    Args:
        method: A name such as `"hpo"`, or a credit estimator of your own, as an object or as `module:object`.
        env: An id or short name.
        env_options: The environment's arguments.
        options: The options of the method, its trainer and the loop.
        model: The model to start from, which may be `bundled:NAME`. Left out, the method makes its own.
        preset: A named set of options, which `options` overrides.
        minutes: The wall clock of the whole training, summed over resumes.
        tokens: Stop once so many tokens are generated.
        steps: The environment steps that the training may take, for methods that count them.
        instances: The instances that a combinatorial method may solve. With no budget, the option `updates` decides.
        seed: Seeds the training, never the tasks.
        device: `cpu`, `cuda`, `cuda:1` and so on. `auto` takes CUDA where there is one.
        workers: The processes that step the simulators of a meta-RL method. Results do not depend on their number.
        out: The folder, by default under `runs/`. The same call resumes it, and a larger budget extends it.
        wandb: A project of Weights & Biases, to which the settings and the log are also sent.
    """
    started = time.monotonic()
    budget = _given_budget(minutes=minutes, tokens=tokens, steps=steps, instances=instances)
    if model is not None and out is not None and _is_inside(Path(model), Path(out)):
        raise UsageError(
            f"{out} holds the model itself; train it further into a new folder, or extend its training with that "
            "training's own command and a larger budget"
        )
    if wandb is not None and not (isinstance(wandb, str) and wandb.strip()):
        raise UsageError(f"wandb must be the name of a project, not {brief(wandb)}")
    if wandb and not find_spec("wandb"):
        raise missing_extra("logging to Weights & Biases", "wandb")
    folder = None if out is None else Path(out).expanduser()
    trainer = Trainer(
        method,
        env,
        env_options=env_options or {},
        options=options or {},
        model=model,
        preset=preset,
        budget=budget,
        seed=seed,
        device=device,
        folder=folder,
        workers=workers,
    )
    folder = trainer.distributed.broadcast(folder or _default_folder(trainer.requested))
    training, _ = trainer.run(folder, started, LoopMode(), wandb)
    if trainer.distributed.is_main and not training.summary.update:
        warnings.warn("the starting policy left no time for an update; give more minutes to go on", stacklevel=2)
    return training


class Trainer:
    """A training whose arguments are checked and whose learner is built. `folder` is the one that it may resume."""

    def __init__(
        self,
        method: object,
        env: str,
        *,
        env_options: Mapping[str, object],
        options: Mapping[str, object],
        model: str | os.PathLike[str] | None,
        preset: str | None,
        budget: Budget | None,
        seed: int,
        device: str,
        folder: Path | None,
        workers: int = 1,
    ) -> None:
        name = method_name(method)
        require_count("seed", seed, 0)
        self._pool = TrialPool(workers)
        if workers > 1 and METHODS.get(name) != _META:
            takers = ", ".join(each for each, build in METHODS.items() if build == _META)
            raise UsageError(f"workers step the simulators of {takers}, and {name} has none; leave workers out")
        if workers > 1 and "torch" not in sys.modules:
            # After each action torch's threads would spin for milliseconds, on the cores that the workers need.
            os.environ.setdefault("OMP_WAIT_POLICY", "passive")
        if not isinstance(env, str):
            raise UsageError("train makes its own train and dev splits; give the environment's name, and env_options")
        env = registry.resolve(env).id
        if not all(map(find_spec, ("torch", "safetensors", "tensorboard"))):
            raise missing_extra("training", "train")
        from agentbench.baselines.training.distributed import Distributed

        located = _locate_model(model, env, env_options)
        is_scorer = _trains_scorer(name, preset, located)
        self.distributed = distributed = Distributed("cpu" if is_scorer and device == "auto" else device)
        setup = Setup(
            method=name if isinstance(method, str) else method,
            env=env,
            env_options=dict(env_options),
            options=dict(options),
            model=located,
            preset=preset,
            seed=seed,
            distributed=distributed,
            stored_settings=None if folder is None else distributed.on_main(lambda: _stored_settings(folder)),
            pool=self._pool,
        )
        with _explain_failures():
            self.learner = learner = _build_learner(name, setup, is_scorer=is_scorer)
        if budget and budget.kind in UNITS and learner.unit != budget.kind:
            raise UsageError(f"{name} counts {learner.unit}, not {budget.kind}; give {learner.unit} as the budget")
        if learner.schedule.validations and "validate_every" in setup.options:
            raise UsageError("validations and validate_every both say when to score the dev split; give one")
        budget = budget or Budget(kind="updates", amount=learner.schedule.updates)
        # A bundled model is recorded by its name, and not by where it is installed.
        given = {"model": None if model is None else os.fspath(model)}
        self.requested = _new_train_file(name, setup, learner, budget).model_copy(update=given)

    def run(
        self, folder: Path, started: float, mode: LoopMode, wandb: str | None = None
    ) -> tuple[Training, str | None]:
        """Train in a folder, and give the result with that of `Loop.run`. `started` is a `time.monotonic()`."""
        distributed, breakdown = self.distributed, None
        with contextlib.ExitStack() as stack:
            distributed.on_main(lambda: stack.enter_context(lock_folder(folder, TRAIN_FILE)))
            stack.callback(self._pool.close)
            if file := distributed.on_main(lambda: _file_to_run(folder, self.requested)):
                from agentbench.baselines.training.loop import Loop

                mirror = _start_wandb(wandb, folder, file, distributed, stack) if wandb else None
                try:
                    with naming_full_disk(folder), _explain_failures(folder, self.learner.memory_hint):
                        breakdown = Loop(
                            self.learner, distributed, folder, file, started, mode, self._pool, mirror
                        ).run()
                except KeyboardInterrupt:
                    if distributed.is_main and not mode.in_study:
                        _logger.warning(f"Stopped. The same command resumes {folder} from its last checkpoint.")
                    raise
            return distributed.on_main(lambda: Training.open(folder)), breakdown


def _locate_model(model: str | os.PathLike[str] | None, env: str, env_options: Mapping[str, object]) -> str | None:
    if isinstance(model, str) and model.startswith("bundled:"):
        model = policy_folder(model, registry.make(env, env_options))
    return None if model is None else os.fspath(model)


def _is_inside(model: Path, out: Path) -> bool:
    return model.expanduser().is_dir() and model.expanduser().resolve().is_relative_to(out.expanduser().resolve())


def _start_wandb(
    project: str, folder: Path, file: TrainFile, distributed: "Distributed", stack: contextlib.ExitStack
) -> Callable[[Row], None] | None:
    """Start a run on the main process, until `stack` closes, and give that process the function that logs to it."""
    logs: list[Callable[[Row], None]] = []
    distributed.on_main(lambda: logs.append(stack.enter_context(wandb_run(project, folder, file))))
    return logs[0] if logs else None


def method_name(method: object) -> str:
    """The name under which a method is stored."""
    if not isinstance(method, str):
        return qualified_name(getattr(method, "func", method))
    if method.lower() in METHODS:
        return method.lower()
    if is_import_string(method):
        return method
    raise UsageError(f"no method {brief(method)}; {suggest(method.lower(), (*METHODS, 'package.module:object'))}")


def _given_budget(**amounts: float | None) -> Budget | None:
    given = {kind: amount for kind, amount in amounts.items() if amount is not None}
    if len(given) > 1:
        raise UsageError(f"a training has one budget; give {' or '.join(list(given)[:2])}, not both")
    if not given:
        return None
    ((kind, amount),) = given.items()
    if kind in UNITS:
        require_count(kind, amount)
    elif isinstance(amount, bool) or not isinstance(amount, int | float) or not 0 < amount < math.inf:
        raise UsageError(f"minutes must be a number above 0, not {brief(amount)}")
    return Budget.model_validate({"kind": kind, "amount": amount})


def _stored_settings(folder: Path) -> Mapping[str, object] | None:
    resumes = (folder / TRAIN_FILE).exists() and (folder / RESUME_FILE).exists()
    return Training.open(folder).summary.settings if resumes else None


def _trains_scorer(name: str, preset: str | None, model: str | None) -> bool:
    """Whether a credit method is to train a scorer, and not a language model."""
    folder = Path(model or "").expanduser()
    continues_one = model is not None and (folder / POLICY_FILE).is_file() and read_policy(folder)["kind"] == "scorer"
    is_credit_method = METHODS.get(name, _LANGUAGE) == _LANGUAGE
    if preset == "scorer" and not is_credit_method:
        raise UsageError(f"a scorer is trained by a credit method, such as grpo, not by {name}; change one of the two")
    return is_credit_method and (preset == "scorer" or continues_one)


def _build_learner(name: str, setup: Setup, *, is_scorer: bool) -> Learner:
    try:
        build: Callable[[Setup], Learner] = load_object(_SCORER if is_scorer else METHODS.get(name, _LANGUAGE))
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] not in _TRAIN_EXTRA:
            raise
        raise missing_extra("training", "train") from error
    return build(setup)


def _new_train_file(name: str, setup: Setup, learner: Learner, budget: Budget) -> TrainFile:
    distributed, schedule = setup.distributed, learner.schedule
    settings = {**learner.settings, "validate_every": schedule.validate_every}
    if schedule.validations:
        settings["validations"] = schedule.validations
    else:
        settings.pop("validations", None)  # Trainings from before this option keep their identity.
    return TrainFile(
        status="running",
        method=name,
        env=setup.env,
        env_options=to_jsonable(learner.env_options),
        model=setup.model,
        preset=setup.preset,
        seed=setup.seed,
        settings=to_jsonable(settings),
        fingerprints=dict(learner.fingerprints),
        versions=versions("accelerate", "peft"),
        hardware=Machine(
            name=distributed.device_name,
            device=distributed.device.type,
            threads=distributed.threads,
            processes=distributed.world_size,
        ),
        budget=budget,
        unit=learner.unit,
        higher_is_better=learner.higher_is_better,
    )


def _default_folder(file: TrainFile) -> Path:
    """A folder named after the settings. The name ignores the budget, so that a larger one extends the training."""
    return Path("runs", folder_name((file.method, file.env.rpartition("-v")[0]), file.identity(), file.fingerprints))


def _file_to_run(folder: Path, requested: TrainFile) -> TrainFile | None:
    """The requested training with the progress that the folder holds, or `None` if it has used the budget already."""
    if not (folder / TRAIN_FILE).exists():
        return requested
    stored, has_checkpoint = Training.open(folder).summary, (folder / RESUME_FILE).exists()
    if not has_checkpoint and stored.start is None:
        # The stored training failed before its first checkpoint, perhaps because of the settings that have now changed.
        return requested
    if difference := stored.difference(requested):
        raise UsageError(f"{folder}: holds a training with {difference}; choose another folder, or delete this one")
    old, new = stored.budget, requested.budget
    used = {"updates": stored.update, "minutes": stored.seconds / 60}.get(new.kind, stored.spent)
    if stored.status == "complete" and (new.amount <= used or (new.kind == old.kind and new.amount <= old.amount)):
        _logger.info(f"{folder} has used this budget already; a larger one extends it.")
        return None
    if not has_checkpoint:
        raise DataError(f"{folder}: has lost its {RESUME_FILE}, so it cannot go on; choose another folder")
    before, now = ({**file.hardware.model_dump(), "torch": file.versions.get("torch")} for file in (stored, requested))
    if change := first_difference(before, now):
        _logger.info(f"{folder} ran with {change}, so its weights may differ from those of an unbroken training.")
    begun_at = {"commit": stored.settings["commit"]} if "commit" in stored.settings else {}
    return requested.with_progress(stored).model_copy(update={"settings": requested.settings | begun_at})


@contextlib.contextmanager
def _explain_failures(
    folder: Path | None = None, memory_hint: str = "use smaller batches, a smaller model or a larger device"
) -> Iterator[None]:
    """Turn a lack of memory or context, a dead worker or a number that is not finite into one line with the remedy."""

    def failure(message: str) -> TrainingError:
        if folder and (folder / RESUME_FILE).exists():
            return TrainingError(f"{message}. The last checkpoint in {folder} is whole.")
        return TrainingError(f"{message}. There is no checkpoint yet.")

    try:
        yield
    except FloatingPointError as error:
        raise failure(f"{error} or a lower learning rate, in a new folder") from error
    except NotFiniteError as error:
        raise failure(f"{error}; lower the learning rate, in a new folder") from error
    except (ContextOverflowError, WorkerDiedError) as error:
        raise failure(str(error)) from error
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, AgentBenchError) or not (isinstance(error, MemoryError) or _NO_MEMORY.search(str(error))):
            raise
        raise failure(f"out of memory ({describe(error, 100)}); {memory_hint}") from error
