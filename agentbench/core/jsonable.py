"""Options and actions as plain values that strict JSON can hold, with secrets left out."""

import math
import os
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from agentbench.core.imports import qualified_name

OBJECT = "$object"
"""The key under which a stored option names an object that JSON cannot hold."""
FLOAT = "$float"
"""The key under which a stored action spells a number that JSON cannot hold."""

_SECRET = re.compile(
    r"^(keys?|tokens?)$|(api|access|secret|auth|bearer|hf|hub)[_-]?(key|token)s?$"
    r"|(secret|password|authorization|cookie|credential)s?$",
    re.IGNORECASE,
)


def public_url(url: str) -> str:
    """A URL without its user name, password and query, fit to be shown or stored."""
    return re.sub(r"(?<=://)[^/]*@", "", url).partition("?")[0]


def to_jsonable(value: Any) -> Any:
    """Options as JSON holds them, without secrets: neither an `api_key` nor the password in a URL."""
    if isinstance(value, Mapping):
        return {str(key): "(hidden)" if _SECRET.search(str(key)) else to_jsonable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_jsonable(item) for item in value]
    if isinstance(value, str) and value.startswith(("http://", "https://")):
        return public_url(value)
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, np.generic):
        return value.item()
    return value if value is None or isinstance(value, str | int | float) else {OBJECT: qualified_name(value)}


def action_to_json(action: Any) -> Any:
    """An action as strict JSON holds it. NaN becomes `{"$float": "nan"}`, and the infinities likewise."""
    if isinstance(action, str):
        return str(action)
    return action if type(action) is int else _spell_non_finite(np.asarray(action).tolist())


def action_from_json(action: Any) -> Any:
    """The inverse of `action_to_json`, with lists for arrays."""
    if isinstance(action, list):
        return [action_from_json(item) for item in action]
    return float(action[FLOAT]) if isinstance(action, dict) and action.get(FLOAT) in ("nan", "inf", "-inf") else action


def _spell_non_finite(value: Any) -> Any:
    if isinstance(value, list):
        return [_spell_non_finite(item) for item in value]
    return {FLOAT: str(value)} if isinstance(value, float) and not math.isfinite(value) else value
