"""Validated keyword options, for environments, agents and methods alike.

A set of options is a frozen dataclass, which pydantic validates. pydantic is imported only once a value is given,
since loading it is a good part of a process's first `make`.
"""

import copy
import dataclasses
import functools
import json
import os
import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self, TypeVar, dataclass_transform

from agentbench.core.errors import UsageError, brief, suggest

if TYPE_CHECKING:
    from pydantic import ConfigDict, TypeAdapter

T = TypeVar("T")


def option(default: T, **bounds: float) -> T:
    """Declare an option with bounds (`ge`, `gt`, `le`), or with a mutable default."""
    return dataclasses.field(default_factory=lambda: copy.copy(default), metadata=bounds)


@dataclass_transform(kw_only_default=True, frozen_default=True)
@dataclasses.dataclass(frozen=True, kw_only=True)
class Options:
    """A frozen set of options, made by `parse`. The docstring under a field is its help text.

    A subclass may override `prepare`, and check options against each other by raising `ValueError` in `__post_init__`.
    """

    __pydantic_config__: ClassVar["ConfigDict"] = {
        "allow_inf_nan": False,
        "arbitrary_types_allowed": True,
        "coerce_numbers_to_str": True,
    }

    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(frozen=True, kw_only=True)(cls)

    @classmethod
    def parse(cls, owner: str, values: Mapping[str, Any]) -> Self:
        """Convert the values to their options' types, also from text, or raise a `UsageError` that names `owner`."""
        names = [field.name for field in dataclasses.fields(cls)]
        prepared = {}
        for name, value in values.items():
            if name not in names:
                raise UsageError(f"{owner} has no option {name!r}; {suggest(name, names)}")
            try:
                prepared[name] = cls.prepare(name, value)
            except ValueError as error:
                raise UsageError(f"{owner} cannot take {name}={brief(value)}: {error}") from None
        kind: type = cls
        try:
            options: Self = _adapter(kind).validate_python(prepared) if prepared else cls()
        except ValueError as error:
            raise UsageError(_refusal(owner, values, error)) from None
        return options

    @classmethod
    def prepare(cls, name: str, value: Any) -> Any:
        """Convert a given value before its type is checked. Raise `ValueError` to refuse it."""
        return value

    @classmethod
    def defaults(cls) -> dict[str, Any]:
        """Every option with its default."""
        return vars(cls())

    @classmethod
    def help(cls, name: str) -> str:
        """An option's help text: its own, or that of the field which it overrides."""
        texts = (_docstrings(base).get(name) for base in cls.__mro__ if Options in base.__mro__)
        return " ".join(next(filter(None, texts), "").split())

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


def parse_pairs(owner: str, pairs: Sequence[str] | None) -> dict[str, Any]:
    """Parse `key=value` texts, or raise a `UsageError` that names `owner`. A value is read as JSON, or else as text."""
    values: dict[str, Any] = {}
    for pair in pairs or ():
        key, equals, text = pair.partition("=")
        key = key.strip().replace("-", "_")
        if not key or not equals:
            raise UsageError(f"{owner} takes KEY=VALUE, not {pair!r}")
        if key in values:
            raise UsageError(f"{owner} gives {key} twice; keep one")
        try:
            values[key] = json.loads(text, parse_constant=str)
        except (ValueError, RecursionError):
            values[key] = {"None": None, "True": True, "False": False}.get(text, text)
    return values


@functools.cache
def _adapter(kind: type) -> "TypeAdapter[Any]":
    from pydantic import TypeAdapter

    return TypeAdapter(kind)


@functools.cache
def _docstrings(kind: type) -> dict[str, str]:
    """The docstrings that a class itself, and not a base of it, has under its fields."""
    from pydantic import TypeAdapter
    from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue

    class AnyType(GenerateJsonSchema):
        """Gives options whose types JSON lacks an empty schema, in place of an error."""

        ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}

        def handle_invalid_for_json_schema(self, schema: object, error_info: str) -> JsonSchemaValue:
            return {}

    # Only this stand-in has its source read. Validation must not parse source: in Python 3.11, `ast.parse` can fail
    # when two threads call it at once, as those of a worker do.
    place = {key: value for key, value in vars(kind).items() if key in ("__module__", "__firstlineno__")}
    config = {**Options.__pydantic_config__, "use_attribute_docstrings": True}
    stand_in = type(kind.__name__, (kind,), {**place, "__qualname__": kind.__qualname__, "__pydantic_config__": config})
    fields = TypeAdapter(stand_in).json_schema(schema_generator=AnyType)["properties"]
    return {name: field.get("description", "") for name, field in fields.items()}


def _refusal(owner: str, values: Mapping[str, Any], error: ValueError) -> str:
    """The message for options that failed validation or `__post_init__`."""
    from pydantic import ValidationError

    from agentbench.core.validation import explain_invalid

    if not isinstance(error, ValidationError):
        return f"{owner}: {error}"
    cause = explain_invalid(error, name=lambda at: ", ".join(f"item {key}" for key in at if isinstance(key, int)))
    name = str(next(iter(error.errors()[0]["loc"]), ""))
    if name not in values:
        return f"{owner}: {cause}"
    return f"{owner} cannot take {name}={brief(values[name])}: {cause}"
