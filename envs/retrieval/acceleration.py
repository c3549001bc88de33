"""When and how the compiled kernel is loaded. It changes no result, so only speed depends on this module."""

import contextlib
import functools
import os
import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

from agentbench.core.digest import digest
from agentbench.core.errors import DataError, UsageError, brief, describe, missing_extra
from agentbench.core.memo import Memo
from agentbench.data.cache import cached_folder, sha256_file

Kernel = Callable[..., Any]

VARIABLE = "AGENTBENCH_NUMBA"
PAYS_FROM_SECONDS = 3.0
"""How long a process searches with NumPy before it loads the kernel: several times what loading takes."""

_spent = 0.0
_kernel = Memo[Kernel](1)


def forced() -> bool | None:
    """Whether the environment demands the kernel, forbids it, or neither. A demand loads it."""
    value = os.environ.get(VARIABLE, "")
    if value not in ("", "0", "1"):
        raise UsageError(f"{VARIABLE} cannot be {brief(value)}; set it to 1 for numba or 0 for NumPy, or unset it")
    if value == "1":
        load()
    return value == "1" if value else None


def if_it_pays(seconds: float) -> Kernel | None:
    """The kernel, if it can be had and is worth loading, for a search that would take NumPy about so long."""
    global _spent
    _spent += seconds
    return _if_installed() if _spent >= PAYS_FROM_SECONDS else None


def expect_many_searches() -> None:
    """Load the kernel now, if it is installed and not forbidden, so that no later search waits for it."""
    if forced() is None:
        if_it_pays(PAYS_FROM_SECONDS)


@functools.cache
def _if_installed() -> Kernel | None:
    try:
        return load()
    except UsageError as error:
        if not isinstance(error.__cause__, ModuleNotFoundError):
            warnings.warn(f"{error}; BM25 goes on with NumPy", stacklevel=1)
        return None


@functools.cache
def load() -> Kernel:
    """The kernel, which one process compiles into the cache while the others wait."""
    try:
        return _kernel.get("kernel", _load)
    except ModuleNotFoundError as error:
        raise missing_extra(f"{VARIABLE}=1", "fast") from error
    except Exception as error:
        raise UsageError(f"numba does not work ({describe(error, 200)}); mend it, or set {VARIABLE}=0") from error


def _load() -> Kernel:
    import llvmlite.binding
    import numba

    from agentbench.envs.retrieval import kernel

    if numba.config.DISABLE_JIT:
        raise RuntimeError("NUMBA_DISABLE_JIT is set")

    def jit(folder: Path | None) -> Kernel:
        # numba has no argument for the place of one function's cache.
        usual, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(folder or "")
        try:
            compiled: Kernel = numba.njit(kernel.SIGNATURE, nogil=True, cache=bool(folder))(kernel.search)
        finally:
            numba.config.CACHE_DIR = usual
        return compiled

    # All that numba tells its own entries apart by, so that it never adds one to a sealed folder.
    cpu = llvmlite.binding.get_host_cpu_name(), llvmlite.binding.get_host_cpu_features().flatten()
    chosen = numba.config.CPU_NAME, numba.config.CPU_FEATURES
    here = Path(kernel.__file__).parent
    source = str(here), [sha256_file(file) for file in sorted(here.glob("*.py"))]
    key = digest(source, numba.__version__, sys.version, cpu, chosen)[:32]
    built: list[Kernel] = []
    with contextlib.suppress(DataError, RuntimeError):
        folder = cached_folder("kernels", key, lambda draft: built.append(jit(draft)))
        return built[0] if built else jit(folder)
    # The cache cannot be written.
    return built[0] if built else jit(None)
