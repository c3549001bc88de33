"""Importing users' objects by their `package.module:object` names, and our own exports on first use."""

import functools
import importlib
import inspect
import re
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

from agentbench.core.errors import UsageError, describe


def is_import_string(name: str) -> bool:
    """Whether a name has the form `package.module:object`."""
    return re.fullmatch(r"[^\W\d][\w.]*:[^\W\d][\w.]*", name) is not None


def import_own(name: str) -> ModuleType:
    """Import a user's module, searching the working directory first.

    Afterwards the directory stays at the end of `sys.path`, where it cannot shadow an installed package.
    """
    here = str(Path.cwd())
    sys.path.insert(0, here)
    try:
        return importlib.import_module(name)
    except Exception as error:
        hint = "; leave out the .py" if name.endswith(".py") else ""
        raise UsageError(f"cannot import {name!r}: {describe(error)}{hint}") from error
    finally:
        sys.path.remove(here)
        if here not in sys.path:
            sys.path.append(here)


def load_object(name: str) -> Any:
    """Import `package.module:object`."""
    module_name, _, path = name.partition(":")
    module = (importlib.import_module if module_name.startswith("agentbench.") else import_own)(module_name)
    try:
        return functools.reduce(getattr, path.split("."), module)
    except AttributeError:
        raise UsageError(f"the module {module_name!r} has no {path!r}") from None


def qualified_name(thing: object) -> str:
    """The `module:name` of a function or class, or of an instance's class."""
    named: Any = thing if hasattr(thing, "__qualname__") else type(thing)
    return f"{named.__module__}:{named.__qualname__}"


def load_named(thing: object) -> tuple[str, object]:
    """A user's function, class or object with its name. It may be given itself, or as `package.module:object`."""
    if isinstance(thing, str):
        return thing, load_object(thing)
    return load_named(thing.func)[0] if isinstance(thing, functools.partial) else qualified_name(thing), thing


def check_call(
    name: str, function: Callable[..., object], arguments: tuple[str, ...], options: Mapping[str, object]
) -> None:
    """Refuse a user's function that cannot be called with these arguments, before any work is done."""
    try:
        inspect.signature(function, follow_wrapped=False).bind(*arguments, **options)
    except TypeError as error:
        raise UsageError(f"{name} cannot be called with ({', '.join((*arguments, *options))}): {error}") from None
    except ValueError as error:
        # A partial whose keywords do not fit has no signature; neither have some built-in callables, which may fit.
        if isinstance(error.__cause__, TypeError):
            raise UsageError(f"{name} cannot take these options: {error.__cause__}") from None


def lazy_exports(
    namespace: dict[str, Any], modules: Mapping[str, str]
) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """Make a package's `__getattr__` and `__dir__`, given its globals and the submodule of each lazy name."""

    def find(name: str) -> Any:
        if name not in modules:
            raise AttributeError(f"module {namespace['__name__']!r} has no attribute {name!r}")
        value = namespace[name] = getattr(importlib.import_module(f"{namespace['__name__']}.{modules[name]}"), name)
        return value

    return find, lambda: sorted({*namespace, *namespace["__all__"]})
