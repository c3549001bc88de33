"""Validated keyword options, for environments and agents alike. Text from the command line converts to each type.

pydantic's core does the checking. Its model classes would add a tenth of a second to every process's first `make`.
"""

import ast
import copy
import dataclasses
import inspect
import itertools
import os
import re
import textwrap
import types
import typing
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, ClassVar, Literal, Self, TypeVar, dataclass_transform

from pydantic_core import SchemaValidator, ValidationError, core_schema

from agentbench.core.errors import UsageError, brief, suggest

T = TypeVar("T")


def option(default: T, **bounds: float) -> T:
    """A field with bounds (`ge`, `gt`, `le`), or with a mutable default."""
    return dataclasses.field(default_factory=lambda: copy.copy(default), metadata=bounds)


def _schema(kind: Any, bounds: Mapping[str, Any]) -> core_schema.CoreSchema:
    origin, parts = typing.get_origin(kind) or kind, typing.get_args(kind)
    if origin in (types.UnionType, typing.Union):
        choices: list[Any] = [_schema(part, bounds) for part in parts if part is not types.NoneType]
        either = choices[0] if len(choices) == 1 else core_schema.union_schema(choices)
        return core_schema.nullable_schema(either) if types.NoneType in parts else either
    if origin is Literal:
        return core_schema.literal_schema(list(parts))
    simple: dict[object, core_schema.CoreSchema] = {
        Any: core_schema.any_schema(),
        bool: core_schema.bool_schema(),
        int: core_schema.int_schema(**bounds),
        float: core_schema.float_schema(allow_inf_nan=False, **bounds),
        str: core_schema.str_schema(coerce_numbers_to_str=True),
    }
    return simple.get(origin) or core_schema.is_instance_schema(origin)


@dataclass_transform(kw_only_default=True, frozen_default=True)
@dataclasses.dataclass(frozen=True, kw_only=True)
class Options:
    """A frozen set of options, made by `parse`. The docstring under a field is its help text.

    A subclass may override `prepare`, and check options against each other by raising `ValueError` in `__post_init__`.
    """

    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(frozen=True, kw_only=True)(cls)

    @classmethod
    def parse(cls, owner: str, values: Mapping[str, Any]) -> Self:
        """Validate the values, or raise a `UsageError` that says what `owner` expects."""
        fields = {field.name: field for field in dataclasses.fields(cls)}
        checked = {}
        for name, value in values.items():
            if name not in fields:
                raise UsageError(f"{owner} has no option {name!r}; {suggest(name, fields)}")
            validator = SchemaValidator(_schema(fields[name].type, fields[name].metadata))
            try:
                checked[name] = validator.validate_python(cls.prepare(name, value))
            except ValueError as error:
                cause = (
                    error.errors()[0]["msg"].replace("Input", "it", 1) if isinstance(error, ValidationError) else error
                )
                raise UsageError(f"{owner} cannot take {name}={brief(value)}: {cause}") from None
        try:
            return cls(**checked)
        except ValueError as error:
            raise UsageError(f"{owner}: {error}") from None

    @classmethod
    def prepare(cls, name: str, value: Any) -> Any:
        """A given value as its type check should see it. Raise `ValueError` to refuse it."""
        return value

    @classmethod
    def defaults(cls) -> dict[str, Any]:
        """Every option with its default."""
        return vars(cls())

    @classmethod
    def help(cls, name: str) -> str:
        """An option's help text: its own, or that of the field which it overrides."""
        for base in cls.__mro__[: cls.__mro__.index(Options)]:
            for node in ast.walk(ast.parse(textwrap.dedent(inspect.getsource(base)))):
                for pair in itertools.pairwise(node.body if isinstance(node, ast.ClassDef) else ()):
                    match pair:
                        case ast.AnnAssign(target=ast.Name(id=field)), ast.Expr(value=ast.Constant(value=str(text))):
                            if field == name:
                                return " ".join(text.split())
        return ""

    def changed(self) -> dict[str, Any]:
        """The options that differ from their defaults."""
        defaults = self.defaults()
        return {name: value for name, value in vars(self).items() if value != defaults[name]}


class EnvOptions(Options):
    """The arguments that every environment takes. A version's defaults are frozen: fingerprints leave them out."""

    locations: ClassVar[Mapping[str, Collection[str]]] = {"data": ("builtin",)}
    """Each option that says where data is, with its known names. Any other text is a path."""

    by_content: ClassVar[Collection[str]] = ()
    """Further options that reach the fingerprint through the environment's `content`, not by their value."""

    data: str = "builtin"
    """`builtin` (generated, offline), a known name, or a path to a file, folder or archive."""
    split: str | None = None
    """`train`, `dev`, `test`, the upstream's own names, or `all`. Data without splits is taken whole."""
    world_seed: int = option(0, ge=0)
    """Fixes all generated data."""
    max_turns: int = option(50, ge=1)
    """How many `step` calls an episode may take."""
    rules: Literal["upstream", "strict"] = "upstream"
    """`upstream` behaves as the original, so that scores compare; `strict` mends its faults."""
    render_mode: str | None = None
    """How `render` draws."""

    @classmethod
    def prepare(cls, name: str, value: Any) -> Any:
        """Make paths absolute, so that a pickled environment finds its data from any working directory."""
        names = cls.locations.get(name)
        if names is None or not isinstance(value, str | os.PathLike) or (isinstance(value, str) and value in names):
            return value
        if value == "":
            raise ValueError("it is empty")
        path = Path(value).expanduser()
        if isinstance(value, str) and re.fullmatch(r"[\w-]+", value) and names and not path.exists():
            raise ValueError(f"it is neither a known name nor an existing path; {suggest(value, names)}")
        return str(path.absolute())

    def hashed(self) -> dict[str, Any]:
        """The changed options that enter the fingerprint by value. Those that select data enter as content."""
        skipped = {"split", "world_seed", "render_mode", *self.locations, *self.by_content}
        return {name: value for name, value in self.changed().items() if name not in skipped}
