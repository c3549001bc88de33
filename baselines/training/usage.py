"""The CPU time and the peak memory of a training."""

import contextlib
import ctypes
import os
import re
import sys
from pathlib import Path


def cpu_seconds() -> float:
    """The CPU time of this process, and of its child processes that have ended."""
    return sum(os.times()[:4])


def reset_peak_memory() -> None:
    """Measure the peak anew from here, without the memory that earlier work has freed and the allocator has kept."""
    if sys.platform == "linux":
        with contextlib.suppress(AttributeError):  # Only glibc has this function.
            ctypes.CDLL(None).malloc_trim(0)
        with contextlib.suppress(OSError):
            Path("/proc/self/clear_refs").write_text("5")


def peak_memory(pid: int | None = None) -> int:
    """This or another process's largest resident size in bytes, or 0 on a system that cannot measure it anew."""
    with contextlib.suppress(OSError):
        status = Path(f"/proc/{pid or 'self'}/status").read_bytes()
        if found := re.search(rb"^VmHWM:\s*(\d+) kB", status, re.MULTILINE):
            return 1024 * int(found[1])
    return 0
