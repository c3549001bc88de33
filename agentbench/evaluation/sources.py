"""Whether a worker runs the caller's code: agentbench itself, and every module that is no installed library."""

import contextlib
import hashlib
import sys
import sysconfig
import weakref
from collections.abc import Mapping
from pathlib import Path
from types import ModuleType

from agentbench.core.errors import UsageError

_first_seen: weakref.WeakKeyDictionary[ModuleType, str] = weakref.WeakKeyDictionary()


def source_digests() -> dict[str, str]:
    """The digest of each such module that is loaded, as its file is now. A script travels as code, and is left out."""
    library, found = sysconfig.get_path("stdlib"), {}
    for name, module in sys.modules.copy().items():
        file = vars(module).get("__file__") if type(module) is ModuleType else None
        if not isinstance(file, str) or not file.endswith(".py") or name in ("__main__", "__mp_main__"):
            continue
        installed = file.startswith(library) or "site-packages" in file or "dist-packages" in file
        if name.partition(".")[0] == "agentbench" or not installed:
            with contextlib.suppress(OSError):
                found[name] = hashlib.sha256(Path(file).read_bytes().replace(b"\r\n", b"\n")).hexdigest()[:16]
    return found


def require_sources(wanted: Mapping[str, str]) -> None:
    """Refuse modules that differ from the caller's. A worker outlives a run, so its first sight of them counts."""
    here = {name: _first_seen.setdefault(sys.modules[name], found) for name, found in source_digests().items()}
    if other := next((name for name in sorted(here) if wanted.get(name, here[name]) != here[name]), None):
        raise UsageError(f"it has another version of the module {other}; give it the same file, and restart it")
