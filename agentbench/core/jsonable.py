"""Options and actions as plain values that strict JSON can hold, with secrets left out."""

import math
import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from agentbench.core.imports import qualified_name
from agentbench.core.redaction import ADDRESS, MASK, SECRET_NAME, public_url, texts_in, without_credentials

OBJECT = "$object"
"""The key under which a stored option names an object that JSON cannot hold."""
FLOAT = "$float"
"""The key under which a stored action spells a number that JSON cannot hold."""
HIDDEN = "(hidden)"
"""What stands for a value whose name says that it is a secret."""


def to_jsonable(value: Any) -> Any:
    """Typed options as JSON holds them. Replay needs them, so they lose only the secrets that can be recognised."""
    if isinstance(value, Mapping):
        return {str(key): HIDDEN if SECRET_NAME.search(str(key)) else to_jsonable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_jsonable(item) for item in value]
    if isinstance(value, str) and ADDRESS.match(value):
        return public_url(value)
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, np.generic):
        return value.item()
    return value if value is None or isinstance(value, str | int | float) else {OBJECT: qualified_name(value)}


def lacks_a_secret(stored: Any) -> bool:
    """Whether `to_jsonable` left out a part of a value, without which it is of no use."""
    return any(text == HIDDEN or (text.endswith(MASK) and ADDRESS.match(text)) for text in texts_in(stored))


def was_stored_as(value: Any, stored: Any) -> bool:
    """Whether the first release, which withheld only named secrets, credentials and queries, stored a value so."""
    if stored == HIDDEN:
        return True
    if isinstance(value, Mapping) and isinstance(stored, Mapping):
        named = {str(key): item for key, item in value.items()}
        return named.keys() == stored.keys() and all(was_stored_as(named[key], stored[key]) for key in named)
    if isinstance(value, list | tuple) and isinstance(stored, list):
        return len(value) == len(stored) and all(map(was_stored_as, value, stored))
    if isinstance(value, str):
        return stored in (value, without_credentials(value).partition("?")[0])
    return bool(to_jsonable(value) == stored)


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
