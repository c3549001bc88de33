"""Finding the `metaworld` package, and importing it at the first reset rather than at `make`."""

import importlib.util
from typing import Any

from agentbench.core.errors import UsageError, describe, missing_extra


def require(feature: str) -> None:
    """Refuse to go on without the package."""
    if importlib.util.find_spec("metaworld") is None:
        raise missing_extra(feature, "metaworld")


def load() -> Any:
    """The package, with its scripted policies."""
    try:
        import metaworld.policies
    except Exception as error:  # MuJoCo raises all sorts when MUJOCO_GL names a library that is not there.
        cure = "unset MUJOCO_GL if it is set, or install the metaworld extra again"
        raise UsageError(f"the metaworld package cannot be imported ({describe(error, 200)}); {cure}") from error
    return metaworld


def full_name(family: str) -> str:
    """What the package calls a family."""
    return f"{family}-v3"
