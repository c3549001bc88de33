"""The device of a training, and the collective calls between the processes of `accelerate launch` or torchrun."""

import atexit
import contextlib
import importlib
import os
import platform
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TypeVar, cast

import torch
from torch import Tensor

from agentbench.baselines.devices import choose_device, has_bf16
from agentbench.core.errors import AgentBenchError, UsageError, missing_extra

T = TypeVar("T")

AllReduce = Callable[[Tensor], Tensor]
"""A function that sums a tensor over all processes, such as `Distributed.sum`."""

_SMALL_GRADIENT = 1 << 18
"""Gradients of up to this many elements are summed in one call, since a call for each would cost more than its data."""


class Distributed:
    """One process's device and its link to the other processes. In a lone process the collective calls do nothing.

    Models are not wrapped in DistributedDataParallel, which needs one `forward` for each backward pass and equally
    many passes on every rank. Here the processes meet only in `sum`, `sum_gradients`, `gather`, `broadcast` and
    `on_main`, which all of them must call in the same order.
    """

    def __init__(self, device: str = "auto") -> None:
        if device == "auto" and os.environ.get("ACCELERATE_USE_CPU", "").lower() in ("1", "true"):
            device = "cpu"
        self.device = choose_device(device)
        self.rank, self.world_size = 0, 1
        # Accelerate keeps one state for the whole process. A lone process avoids it, and so can change its device.
        if int(os.environ.get("WORLD_SIZE") or 1) > 1:
            self._join_process_group()
        self.is_main = self.rank == 0
        self.has_bf16 = has_bf16(self.device)

    def _join_process_group(self) -> None:
        try:
            from accelerate import PartialState
        except ImportError as error:
            raise missing_extra("training in several processes", "train") from error
        if self.device.index is not None:
            raise UsageError(
                f"several processes cannot share {self.device}; say cuda, and choose cards with CUDA_VISIBLE_DEVICES"
            )
        # Optimisers import this module, whose default arguments would then hold the process group for good. The group's
        # threads would outlive the interpreter and at times abort it, so the import must come before the group exists.
        importlib.import_module("torch.distributed.nn")
        creates_group, on_cpu = not torch.distributed.is_initialized(), self.device.type == "cpu"
        state = PartialState(cpu=on_cpu)
        if creates_group:
            atexit.register(state.destroy_process_group)
        if not on_cpu:
            if state.device.type != self.device.type:
                raise UsageError(f"these processes have met on {state.device.type}; launch anew to use {self.device}")
            self.device = state.device
        self.rank, self.world_size = int(state.process_index), int(state.num_processes)
        self._group_device: torch.device = state.device

    @property
    def device_name(self) -> str:
        """The model name of the GPU or the CPU."""
        if self.device.type == "cuda":
            return torch.cuda.get_device_name(self.device)
        if self.device.type != "cpu":
            return self.device.type
        with contextlib.suppress(OSError):
            if found := re.search(r"^model name\s*: (.+)", Path("/proc/cpuinfo").read_text(), re.MULTILINE):
                return found[1].strip()
        return platform.processor() or platform.machine()

    @property
    def threads(self) -> int:
        """The number of CPU threads that torch uses. It changes the order of sums, and so the weights' last bits."""
        return torch.get_num_threads()

    def autocast(self, enabled: bool = True) -> contextlib.AbstractContextManager[object]:
        """A context that computes in bfloat16 on a GPU that supports it, and changes nothing elsewhere."""
        if self.has_bf16:
            return torch.autocast("cuda", dtype=torch.bfloat16, enabled=enabled)
        return contextlib.nullcontext()

    def sum(self, tensor: Tensor) -> Tensor:
        """The sum of a tensor over all processes, on the tensor's device. The argument is not changed."""
        if self.world_size == 1:
            return tensor
        total = tensor.detach().to(self._group_device, copy=True).contiguous()
        torch.distributed.all_reduce(total)
        return total.to(tensor.device)

    def sum_gradients(self, parameters: Iterable[Tensor]) -> None:
        """Replace each gradient by its sum over all processes. A gradient that no process has stays `None`."""
        if self.world_size == 1:
            return
        parameters = list(parameters)
        holders = self.sum(torch.tensor([each.grad is not None for each in parameters], dtype=torch.int32))
        for parameter, count in zip(parameters, holders.tolist(), strict=True):
            if count and parameter.grad is None:
                parameter.grad = torch.zeros_like(parameter)
        gradients = [each.grad for each in parameters if each.grad is not None]
        for gradient in gradients:
            if gradient.numel() > _SMALL_GRADIENT:
                gradient.copy_(self.sum(gradient))
        if small := [each for each in gradients if each.numel() <= _SMALL_GRADIENT]:
            totals = self.sum(torch.cat([each.flatten() for each in small])).split([each.numel() for each in small])
            for gradient, total in zip(small, totals, strict=True):
                gradient.copy_(total.view_as(gradient))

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
        """Call a function on the main process while the others wait. Every process gets its result or its error."""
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
