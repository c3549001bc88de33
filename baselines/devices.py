"""Choosing the device that a model runs on."""

from agentbench.core.errors import UsageError, describe, missing_extra

try:
    import torch
except ImportError as error:
    raise missing_extra("training or playing a neural model", "train") from error


def choose_device(name: str) -> torch.device:
    """The named device, once a tensor could be made on it. `auto` takes CUDA where there is one."""
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        device = torch.device(name)
        torch.empty(0, device=device)
    except (RuntimeError, AssertionError, ImportError) as error:
        raise UsageError(f"the device {name!r} cannot be used ({describe(error, 120)}); try cpu") from error
    return device


def has_bf16(device: torch.device) -> bool:
    """Whether the device is a GPU that computes in bfloat16 natively."""
    return device.type == "cuda" and torch.cuda.get_device_capability(device)[0] >= 8
