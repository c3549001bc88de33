"""Loading a user's object by its `package.module:object` name."""

import functools
import importlib
import re
import sys
from pathlib import Path
from typing import Any

from agentbench.core.errors import UsageError, describe


def is_import_string(name: str) -> bool:
    """Whether a name has the form `package.module:object`."""
    return re.fullmatch(r"[^\W\d][\w.]*:[^\W\d][\w.]*", name) is not None


def search_working_directory() -> None:
    """Let imports find modules in the working directory, after the installed ones."""
    if (here := str(Path.cwd())) not in sys.path:
        sys.path.append(here)


def load_object(name: str) -> Any:
    """Import `package.module:object`. The working directory is searched too."""
    module_name, _, path = name.partition(":")
    search_working_directory()
    try:
        module = importlib.import_module(module_name)
    except Exception as error:
        cure = "; leave out the .py" if module_name.endswith(".py") else ""
        raise UsageError(f"cannot import {module_name!r} for {name!r}: {describe(error)}{cure}") from error
    try:
        return functools.reduce(getattr, path.split("."), module)
    except AttributeError:
        raise UsageError(f"the module {module_name!r} has no {path!r}") from None


def qualified_name(thing: object) -> str:
    """The `module:name` of a function or class, or of an instance's class."""
    named: Any = thing if hasattr(thing, "__qualname__") else type(thing)
    return f"{named.__module__}:{named.__qualname__}"
