"""What the files that agentbench stores have in common: a format number, a pydantic model and the versions in use."""

import json
import platform
import sys
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from agentbench.core import VERSION
from agentbench.core.errors import DataError
from agentbench.core.validation import explain_invalid


class Stored(BaseModel):
    """The base of stored models. They are frozen, and ignore keys that a later release may add."""

    model_config = ConfigDict(frozen=True, defer_build=True)


S = TypeVar("S", bound=Stored)


def check_format(content: object, newest: int, source: object) -> None:
    """Refuse parsed JSON whose `format` is above `newest`, the latest that this release reads."""
    if isinstance(content, dict) and isinstance(number := content.get("format"), int) and number > newest:
        raise DataError(f"{source}: has format {number}, which needs a newer agentbench")


def read_versioned(path: Path, newest: int) -> Any:
    """The content of a JSON file whose `format`, if it has one, is at most `newest`."""
    try:
        content = json.loads(path.read_bytes())
    except OSError as error:
        raise DataError(f"{path}: cannot be read: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise DataError(f"{path}: is damaged: {error}") from None
    check_format(content, newest, path)
    return content


def read_stored(path: Path, model: type[S], newest: int, what: str) -> S:
    """The main file of a folder, such as `run.json`. `what` is the kind of folder, such as "run"."""
    if not path.exists():
        raise DataError(f"{path.parent}: is not a {what} folder, since it has no {path.name}")
    try:
        return model.model_validate(read_versioned(path, newest))
    except ValidationError as error:
        raise DataError(f"{path}: is not a {what} of agentbench; {explain_invalid(error)}") from None


def versions(*packages: str) -> dict[str, str]:
    """The versions of agentbench, of Python, and of the imported packages that may affect a result."""
    relevant = ("gymnasium", "numpy", "torch", "transformers", "openai", "mujoco", *packages)
    loaded = {name: str(getattr(sys.modules[name], "__version__", "")) for name in relevant if name in sys.modules}
    return {"agentbench": VERSION, "python": platform.python_version(), **loaded}
