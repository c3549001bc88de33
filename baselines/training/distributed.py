"""Where a training runs: one CPU or card, or one of several processes that `accelerate launch` or torchrun started."""

import atexit
import contextlib
import importlib
import os
import platform
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, TypeVar, cast

from agentbench.baselines.devices import choose_device, has_bf16
from agentbench.core.errors import AgentBenchError, UsageError, missing_extra

try:
    import torch
except ImportError as error:
    raise missing_extra("training", "train") from error

T = TypeVar("T")

_BUCKET_ELEMENTS = 1 << 24
"""Gradients travel in flat copies of about this size: few calls, and little extra memory."""


class Distributed:
    """This process's device, and its link to the other processes.

    No model is wrapped: processes meet only in `sum`, `sum_gradients`, `gather` and `broadcast`, which all must call
    in the same order. Between those, each may do as many forward and backward passes as it likes.
    """

    def __init__(self, device: str = "auto") -> None:
        if device == "auto" and os.environ.get("ACCELERATE_USE_CPU", "").lower() in ("1", "true"):
            device = "cpu"
        self.device = choose_device(device)
        self.rank, self.world_size = 0, 1
        # Accelerate keeps one state for the whole process, so a lone process stays clear of it and can change device.
        if int(os.environ.get("WORLD_SIZE") or 1) > 1:
            self._join()
        self.is_main = self.rank == 0
        self.has_bf16 = has_bf16(self.device)

    def _join(self) -> None:
        try:
            from accelerate import PartialState
        except ImportError as error:
            raise missing_extra("training in several processes", "train") from error
        if self.device.index is not None:
            raise UsageError(
                f"several processes cannot share {self.device}; say cuda, and choose cards with CUDA_VISIBLE_DEVICES"
            )
        # Optimisers import this module, whose default arguments then hold the process group for good. Its threads
        # would outlive the interpreter and at times abort it, so the import must come before there is a group.
        importlib.import_module("torch.distributed.nn")
        first, on_cpu = not torch.distributed.is_initialized(), self.device.type == "cpu"
        state = PartialState(cpu=on_cpu)
        if first:
            atexit.register(state.destroy_process_group)
        if not on_cpu:
            if state.device.type != self.device.type:
                raise UsageError(f"these processes have met on {state.device.type}; launch anew to use {self.device}")
            self.device = state.device
        self.rank, self.world_size = int(state.process_index), int(state.num_processes)
        self._wire = state.device

    @property
    def name(self) -> str:
        """The card's or the CPU's name."""
        if self.device.type == "cuda":
            return str(torch.cuda.get_device_name(self.device))
        if self.device.type != "cpu":
            return str(self.device.type)
        with contextlib.suppress(OSError):
            if found := re.search(r"^model name\s*: (.+)", Path("/proc/cpuinfo").read_text(), re.MULTILINE):
                return found[1].strip()
        return platform.processor() or platform.machine()

    @property
    def threads(self) -> int:
        """How many CPU threads torch uses. Sums, and so the last bits of the weights, depend on it."""
        return int(torch.get_num_threads())

    def autocast(self, enabled: bool = True) -> contextlib.AbstractContextManager[Any]:
        """A block that computes in bfloat16 on a CUDA device that has it, and changes nothing elsewhere."""
        block: contextlib.AbstractContextManager[Any] = (
            torch.autocast("cuda", dtype=torch.bfloat16, enabled=enabled) if self.has_bf16 else contextlib.nullcontext()
        )
        return block

    def sum(self, tensor: Any) -> Any:
        """The sum of a tensor over all processes, on the tensor's device. The tensor itself is not changed."""
        if self.world_size == 1:
            return tensor
        total = tensor.detach().to(self._wire, copy=True).contiguous()
        torch.distributed.all_reduce(total)
        return total.to(tensor.device)

    def sum_gradients(self, parameters: Iterable[Any]) -> None:
        """Replace each gradient by its sum over all processes. One that no process has stays `None`."""
        if self.world_size == 1:
            return
        listed = list(parameters)
        holders = self.sum(torch.tensor([parameter.grad is not None for parameter in listed], dtype=torch.int32))
        used = [parameter for parameter, count in zip(listed, holders.tolist(), strict=True) if count]
        for parameter in used:
            if parameter.grad is None:
                parameter.grad = torch.zeros_like(parameter)
        for bucket in _buckets([parameter.grad for parameter in used]):
            flat = torch.cat([gradient.reshape(-1) for gradient in bucket]).to(self._wire)
            torch.distributed.all_reduce(flat)
            for gradient, total in zip(bucket, flat.split([each.numel() for each in bucket]), strict=True):
                gradient.copy_(total.view(gradient.shape))

    def gather(self, value: T) -> list[T]:
        """Every process's picklable value, in the order of ranks, on every process."""
        values = [value] * self.world_size
        if self.world_size > 1:
            torch.distributed.all_gather_object(values, value)
        return values

    def broadcast(self, value: T) -> T:
        """The main process's picklable value, on every process."""
        values = [value]
        if self.world_size > 1:
            torch.distributed.broadcast_object_list(values, src=0)
        return values[0]

    def on_main(self, work: Callable[[], T]) -> T:
        """Let the main process do some work while the others wait. All get its result, or its error."""
        result, failure = None, None
        if self.is_main:
            try:
                result = work()
            except (AgentBenchError, OSError) as error:
                self.broadcast((None, error))
                raise
        result, failure = self.broadcast((result, failure))
        if failure is not None:
            raise failure
        return cast("T", result)


def _buckets(gradients: Iterable[Any]) -> Iterator[list[Any]]:
    bucket: list[Any] = []
    size = 0
    for gradient in gradients:
        if bucket and (size + gradient.numel() > _BUCKET_ELEMENTS or gradient.dtype != bucket[0].dtype):
            yield bucket
            bucket, size = [], 0
        bucket.append(gradient)
        size += gradient.numel()
    if bucket:
        yield bucket
