"""Telling two versions of a user's code apart: by its modules' files, and by what it holds in memory."""

import contextlib
import dis
import functools
import hashlib
import importlib.util
import inspect
import itertools
import os
import re
import site
import sys
import sysconfig
import types
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from agentbench.core.digest import digest
from agentbench.core.imports import qualified_name
from agentbench.core.redaction import without_credentials

_MAIN = ("__main__", "__mp_main__")
_MAX_VALUES = 100_000
_MAX_DEPTH = 40
_OPERATIONAL = ("batch_size", "concurrency", "device", "workers")

_loaded: dict[str, tuple[object, str | None]] = {}
"""Each module's spec, with the digest that its file had when it was first seen. A reload makes a new spec."""


class ModuleWatch:
    """Reports the user's modules as this process loads them, so that lazy and computed imports count too.

    A module is the user's unless it is Python's, agentbench's or installed. The top-level `packages` are in any case.
    """

    def __init__(self, packages: Collection[str]) -> None:
        self._packages = {name for name in packages if name not in sys.stdlib_module_names}
        self._reported: set[str] = set()
        self._count = 0

    def new_modules(self) -> dict[str, str]:
        """The digest of each module that no earlier call returned."""
        if len(sys.modules) == self._count:
            return {}
        self._count, found = len(sys.modules), {}
        for name, module in sys.modules.copy().items():
            package = name.partition(".")[0]
            if name in self._reported or package in (*_MAIN, "agentbench") or not (file := _file_of(module)):
                continue
            self._reported.add(name)
            if (package in self._packages or not _is_installed(file)) and (value := module_digest(name)):
                found[name] = value
        return found


def module_digest(name: str) -> str | None:
    """A digest of the code that a module has in this process, or would have if it were imported, which it is not."""
    if file := _file_of(module := sys.modules.get(name)):
        spec = vars(module).get("__spec__") or module
        if name not in _loaded or _loaded[name][0] is not spec:
            _loaded[name] = spec, _file_digest(Path(file))
        return _loaded[name][1]
    package, *inner = name.split(".")
    try:
        found = importlib.util.find_spec(package)
    except (ImportError, ValueError):
        return None
    if found is None or not inner:
        return _file_digest(Path(found.origin)) if found and found.origin else None
    places = [Path(folder, *inner) for folder in found.submodule_search_locations or ()]
    files = (file for place in places for file in (place / "__init__.py", place.with_suffix(".py")))
    return next(filter(None, map(_file_digest, files)), None)


def _file_of(module: object) -> str | None:
    # Reading an attribute in the usual way would make a lazy module load.
    is_module = issubclass(type(module), types.ModuleType)
    file = object.__getattribute__(module, "__dict__").get("__file__") if is_module else None
    return file if isinstance(file, str) else None


def _file_digest(file: Path) -> str | None:
    try:
        return hashlib.sha256(file.read_bytes().replace(b"\r\n", b"\n")).hexdigest()[:16]
    except OSError:
        return None


@functools.cache
def _library_folders() -> tuple[str, ...]:
    folders = [sysconfig.get_path("stdlib"), sysconfig.get_path("platstdlib"), *site.getsitepackages()]
    return tuple(os.path.join(folder, "") for folder in folders)  # noqa: PTH118


def _is_installed(file: str) -> bool:
    return file.startswith(_library_folders()) or "site-packages" in file or "dist-packages" in file


class Contents:
    """What a function or an object holds that no module's file shows.

    That is the code of lambdas, closures, scripts and notebooks, and the values in their cells, defaults, global
    variables and attributes. Of a module with a file, the global numbers and texts count that the code reads, since
    they may have been set from outside; its containers are taken for caches. An object of an installed library is known
    by its class, its weights and its server.
    """

    def __init__(self, root: object) -> None:
        self.code: set[str] = set()
        """A digest of each function whose name and module leave open what its code is."""
        self.values: list[object] = []
        self.models: list[object] = []
        """What identifies the models that it holds: digests of arrays and tensors, and servers' addresses."""
        self.is_whole = True
        """Whether everything that it holds could be read."""
        self._own_packages = {type(root).__module__.partition(".")[0]} - sys.stdlib_module_names
        self._seen: dict[int, object] = {}
        self._visits = 0
        self._visit(root, 0)

    def _visit(self, thing: Any, depth: int) -> None:
        self._visits += 1
        if depth > _MAX_DEPTH:
            self.is_whole = False
        elif thing is None or isinstance(thing, str | bytes | int | float | np.number | np.bool_):
            self.values.append(thing)
        elif isinstance(thing, os.PathLike | re.Pattern):
            self.values.append(thing.pattern if isinstance(thing, re.Pattern) else os.fspath(thing))
        elif isinstance(thing, np.ndarray) and thing.dtype.kind in "biuf":
            self.models.append(digest(thing))
        elif isinstance(thing, Mapping | list | tuple | set | frozenset) or id(thing) not in self._seen:
            self._seen[id(thing)] = thing
            try:
                for part in self._parts(thing):
                    if self._visits > _MAX_VALUES:
                        self.is_whole = False
                        break
                    self._visit(part, depth + 1)
            except Exception:
                # Reading a user's object runs the user's code, and an agent that can play must not fail here.
                self.is_whole = False

    def _parts(self, thing: Any) -> Iterable[object]:
        if thing is os.environ or inspect.ismodule(thing):
            return ()
        if isinstance(thing, Mapping | list | tuple | set | frozenset):
            self.values.append(len(thing))
            if isinstance(thing, Mapping):
                return thing.items()
            return sorted(thing, key=repr) if isinstance(thing, set | frozenset) else thing
        if isinstance(thing, functools.partial):
            return thing.func, thing.args, *_without_operational(thing.keywords)
        if isinstance(thing, types.MethodType | staticmethod | classmethod):
            return thing.__func__, getattr(thing, "__self__", None)
        if isinstance(thing, property):
            return (thing.fget,)
        if inspect.isfunction(thing):
            return self._parts_of_function(thing)
        if inspect.isclass(thing):
            self.values.append([qualified_name(thing)])
            if _is_library(thing.__module__):
                return ()
            members = [(name, value) for name, value in vars(thing).items() if name not in _OPERATIONAL]
            own = [value for name, value in members if inspect.isfunction(value) or not name.startswith(("__", "_abc"))]
            is_in_a_file = "<" not in thing.__qualname__ and _has_file(thing.__module__)
            return [*(filter(_is_code_or_constant, own) if is_in_a_file else own), *thing.__bases__]
        return self._parts_of_object(thing)

    def _parts_of_function(self, function: types.FunctionType) -> Iterable[object]:
        self.values.append([qualified_name(function)])
        if function.__module__ is None or _is_library(function.__module__):
            return (getattr(function, "__wrapped__", None),)
        codes = _nested_codes(function.__code__)
        # A decorator's wrapper takes the name of the function that it wraps, but its code keeps its own.
        if "<" in function.__code__.co_qualname or not _has_file(function.__module__):
            self.code.add(digest(list(map(_bytecode, codes))))
        steps = [step for code in codes for step in dis.get_instructions(code)]
        variables = {}
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):  # The cell is empty.
                variables[name] = cell.cell_contents
        for step, following in itertools.pairwise(steps):
            if step.opname != "LOAD_GLOBAL" or (name := step.argval) not in function.__globals__:
                continue
            value, is_in_a_file = function.__globals__[name], _has_file(function.__module__)
            if inspect.ismodule(value) and following.opname in ("LOAD_ATTR", "LOAD_METHOD"):
                if _is_library(value.__name__):
                    continue
                name, value, is_in_a_file = f"{name}.{following.argval}", vars(value).get(following.argval), True
            if not is_in_a_file or _is_code_or_constant(value):
                variables[name] = value
        # A variable that the function assigns is its working state, and says nothing of which agent it is.
        assigned = {step.argval for step in steps if step.opname in ("STORE_DEREF", "STORE_GLOBAL")}
        kept = (value for name, value in variables.items() if name not in assigned)
        return function.__defaults__, function.__kwdefaults__, *kept

    def _parts_of_object(self, thing: Any) -> Iterable[object]:
        kind = type(thing)
        if (torch := sys.modules.get("torch")) and isinstance(thing, torch.nn.Module):
            return kind, *thing.state_dict().values()
        if torch and isinstance(thing, torch.Tensor):
            content = thing.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy()
            self.models.append(hashlib.sha256(content).hexdigest())
            return ()
        is_own = not _is_library(kind.__module__) or kind is types.SimpleNamespace or kind.__module__ == "argparse"
        if is_own or kind.__module__.partition(".")[0] in self._own_packages:
            slots = [name for name, member in inspect.getmembers(kind, inspect.ismemberdescriptor) if name[:2] != "__"]
            held = {**getattr(thing, "__dict__", {}), **{name: getattr(thing, name, None) for name in slots}}
            return kind, *_without_operational(held)
        # Python's own objects, such as locks and files, do not make another agent.
        self.is_whole &= kind.__module__.partition(".")[0] in sys.stdlib_module_names
        if hasattr(kind, "base_url"):
            self.models.append(without_credentials(str(thing.base_url)))
        return kind, getattr(thing, "__dict__", {}).get("__wrapped__")


def _without_operational(values: Mapping[str, object]) -> list[object]:
    return [value for name, value in values.items() if name not in _OPERATIONAL]


def _has_file(module: str) -> bool:
    return module not in _MAIN and _file_of(sys.modules.get(module)) is not None


def _is_library(module: str) -> bool:
    file = _file_of(sys.modules.get(module))
    is_known = module.partition(".")[0] in (*sys.stdlib_module_names, "agentbench")
    return module not in _MAIN and (is_known or (file is not None and _is_installed(file)))


def _is_code_or_constant(value: object) -> bool:
    return isinstance(value, str | int | float | type | types.FunctionType | staticmethod | classmethod | property)


def _nested_codes(code: types.CodeType) -> list[types.CodeType]:
    inner = (each for each in code.co_consts if isinstance(each, types.CodeType))
    return [code, *(nested for each in inner for nested in _nested_codes(each))]


def _bytecode(code: types.CodeType) -> object:
    """What a code object does, whatever its file and its line are."""
    constants = (each for each in code.co_consts if not isinstance(each, types.CodeType))
    spelled = [sorted(map(repr, each)) if isinstance(each, frozenset) else repr(each) for each in constants]
    return code.co_code, code.co_names, spelled
