"""Validated keyword options, for environments and agents alike. Text from the command line converts to each type."""

import ast
import inspect
import itertools
import os
import re
import textwrap
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator
from pydantic_core.core_schema import ValidationInfo

from agentbench.core.errors import UsageError, brief, suggest


class Options(BaseModel):
    """A frozen set of options. The docstring under a field is its help text."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        arbitrary_types_allowed=True,
        coerce_numbers_to_str=True,
        defer_build=True,
    )

    @classmethod
    def parse(cls, owner: str, values: Mapping[str, Any]) -> Self:
        """Validate the values, or raise a `UsageError` that says what `owner` expects."""
        for name in values:
            if name not in cls.model_fields:
                raise UsageError(f"{owner} has no option {name!r}; {suggest(name, cls.model_fields)}")
        try:
            return cls(**values)
        except ValidationError as error:
            problem = error.errors()[0]
            cause = re.sub(r"^Value error, |^Assertion failed, ", "", problem["msg"]).replace("Input", "it", 1)
            if not problem["loc"]:
                raise UsageError(f"{owner}: {cause}") from None
            name = str(problem["loc"][0])
            raise UsageError(f"{owner} cannot take {name}={brief(values.get(name))}: {cause}") from None

    @classmethod
    def help(cls, name: str) -> str:
        """An option's help text: its own, or that of the field which it overrides."""
        # Read here and not by pydantic's `use_attribute_docstrings`, which would parse the source at every import.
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
        fields = type(self).model_fields
        return {name: value for name, value in self if value != fields[name].default}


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
    world_seed: int = Field(default=0, ge=0)
    """Fixes all generated data."""
    max_turns: int = Field(default=50, ge=1)
    """How many `step` calls an episode may take."""
    rules: Literal["upstream", "strict"] = "upstream"
    """`upstream` behaves as the original, so that scores compare; `strict` mends its faults."""
    render_mode: str | None = None
    """How `render` draws."""

    @field_validator("*", mode="before")
    @classmethod
    def _anchor_paths(cls, value: Any, info: ValidationInfo) -> Any:
        """Make paths absolute, so that a pickled environment finds its data from any working directory."""
        names = cls.locations.get(info.field_name or "")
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
