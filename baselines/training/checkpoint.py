"""`resume.safetensors`, and moving exported policies into place. A kill leaves only whole files."""

import contextlib
import os
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch

from agentbench.baselines.policies import POLICY_FILE, RESUME_FILE
from agentbench.baselines.training.distributed import Distributed
from agentbench.baselines.training.learner import Tensors
from agentbench.baselines.training.schema import FORMAT, LoopState
from agentbench.core.errors import DataError, describe
from agentbench.data.folders import atomic_write

_LOCAL = "local."
_DRAFTS = ".drafts"


def add_prefix(tensors: Mapping[str, Any], prefix: str) -> Tensors:
    """The tensors, each named `prefix.name`. The prefix may be given with or without its dot."""
    return {f"{prefix.removesuffix('.')}.{name}": tensor for name, tensor in tensors.items()}


def strip_prefix(tensors: Mapping[str, Any], prefix: str) -> Tensors:
    """The tensors that `add_prefix` named, under their own names again."""
    start = f"{prefix.removesuffix('.')}."
    return {name.removeprefix(start): tensor for name, tensor in tensors.items() if name.startswith(start)}


def optimizer_state(optimizer: torch.optim.Optimizer, prefix: str) -> Tensors:
    """What an optimiser has learnt about each parameter. Its options, such as the learning rate, are not included."""
    state = optimizer.state_dict()["state"]
    flat = {f"{index}.{name}": value for index, held in state.items() for name, value in held.items()}
    return add_prefix({name: torch.as_tensor(value) for name, value in flat.items() if value is not None}, prefix)


def load_optimizer_state(optimizer: torch.optim.Optimizer, tensors: Mapping[str, Any], prefix: str) -> None:
    """Put `optimizer_state` back, into an optimiser of the same parameters in the same order."""
    count = sum(len(group["params"]) for group in optimizer.param_groups)
    state: dict[int, Tensors] = {}
    for key, tensor in strip_prefix(tensors, prefix).items():
        index, _, name = key.partition(".")
        if not index.isdecimal() or int(index) >= count:
            raise DataError(f"the checkpoint's {prefix} has {key!r}, which fits no parameter; train into a new folder")
        state.setdefault(int(index), {})[name] = tensor.clone()
    optimizer.load_state_dict({"state": state, "param_groups": optimizer.state_dict()["param_groups"]})


def collect(state: Tensors, distributed: Distributed) -> Tensors:
    """A learner's state as it is stored: the tensors named `local.*` for each process, and the others once."""
    own = {name: tensor.detach().cpu() for name, tensor in state.items() if name.startswith(_LOCAL)}
    stored = add_prefix({name: tensor for name, tensor in state.items() if name not in own}, "shared")
    for rank, tensors in enumerate(distributed.gather(own)):
        stored |= add_prefix(tensors, f"rank{rank}")
    return stored


def write_checkpoint(folder: Path, tensors: Tensors, state: LoopState) -> None:
    """Replace the checkpoint by `collect`'s tensors and the loop's state."""
    separate, seen = {}, set()
    for name, tensor in tensors.items():
        # safetensors refuses tensors that share memory, as tied weights do.
        storage = (tensor.device, tensor.untyped_storage().data_ptr())
        whole = storage not in seen and tensor.nbytes == tensor.untyped_storage().nbytes()
        separate[name] = tensor.detach().to("cpu", copy=not whole).contiguous()
        seen.add(storage)
    with _drafts(folder) as drafts:
        safetensors.torch.save_file(separate, drafts / RESUME_FILE, metadata={"loop": state.model_dump_json()})
        _move(drafts / RESUME_FILE, folder / RESUME_FILE)


def read_checkpoint(folder: Path, rank: int) -> tuple[Tensors, LoopState]:
    """The state of one process's learner, and that of the loop."""
    path = folder / RESUME_FILE
    try:
        with safetensors.safe_open(path, framework="pt") as file:
            state = LoopState.model_validate_json((file.metadata() or {})["loop"])
            stored = {name: name for name in file.keys()}  # noqa: SIM118 (it is no mapping)
            wanted = strip_prefix(stored, "shared") | strip_prefix(stored, f"rank{rank}")
            tensors = {name: file.get_tensor(key).clone() for name, key in wanted.items()}
    except (safetensors.SafetensorError, KeyError, ValueError) as error:
        raise DataError(f"{path}: is damaged ({describe(error, 100)}); restore it, or choose another folder") from None
    if state.format > FORMAT:
        raise DataError(f"{path}: has format {state.format}, which needs a newer agentbench")
    return tensors, state


def publish(folder: Path, export: Callable[[Path], None], targets: Sequence[Path]) -> None:
    """Export a policy once, and put it into each target, with `policy.json` last.

    Of the files that a policy needs only its one weights file ever changes, so each target loads at every moment.
    """
    with _drafts(folder) as drafts:
        export(drafts)
        files = sorted(filter(Path.is_file, drafts.rglob("*")), key=lambda path: (path == drafts / POLICY_FILE, path))
        for target in targets:
            for draft in files:
                path = target / draft.relative_to(drafts)
                if draft.suffix != ".safetensors" and path.exists() and draft.read_bytes() == path.read_bytes():
                    continue
                if target == targets[-1]:
                    _move(draft, path)
                else:
                    with draft.open("rb") as source, atomic_write(path) as copy:
                        shutil.copyfileobj(source, copy, 1 << 20)


def sweep(folder: Path) -> None:
    """Delete the drafts that a killed process left."""
    shutil.rmtree(folder / _DRAFTS, ignore_errors=True)
    for place in (folder, folder / "start", folder / "last"):
        for draft in place.glob(".*.tmp"):
            draft.unlink()


def withdraw(folder: Path, policy: Path) -> None:
    """Delete a policy's folder at one stroke, if there is one."""
    if policy.exists():
        with _drafts(folder) as drafts:
            policy.replace(drafts / policy.name)


@contextlib.contextmanager
def _drafts(folder: Path) -> Iterator[Path]:
    drafts = folder / _DRAFTS
    drafts.mkdir()
    try:
        yield drafts
    except safetensors.SafetensorError as error:
        raise DataError(f"{folder}: cannot be written ({describe(error, 160)}); free some disk space") from error
    finally:
        shutil.rmtree(drafts, ignore_errors=True)


def _move(draft: Path, path: Path) -> None:
    with draft.open("rb+") as file:
        os.fsync(file.fileno())
    # safetensors writes files that only their owner can read, whatever the umask says.
    draft.chmod(draft.parent.stat().st_mode & 0o666)
    path.parent.mkdir(parents=True, exist_ok=True)
    draft.replace(path)
