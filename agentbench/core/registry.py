"""The registered environments, and how names resolve to them."""

import importlib.util
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import gymnasium
from gymnasium.envs.registration import load_env_creator

from agentbench.core.errors import UsageError, suggest

if TYPE_CHECKING:
    from agentbench.core.env import AnyEnv


class EnvEntry(NamedTuple):
    """A registered environment."""

    id: str
    name: str
    """The short name, such as `searchqa`."""
    family: str
    """Its folder under `envs/`, and its module under `baselines/scripted/`."""
    summary: str
    extra: str | None = None
    """The extra that it needs, named like the package that it installs."""

    @property
    def installed(self) -> bool:
        """Whether this install can make it."""
        return self.extra is None or importlib.util.find_spec(self.extra) is not None


_ENTRIES: dict[str, EnvEntry] = {}


def register(
    name: str, *, version: int, family: str, summary: str, vector: bool = False, extra: str | None = None
) -> None:
    """Register a class of a family's `env.py`: `Name` for version 0, `NameV1` for version 1, and so on.

    No wrapper is added, since they hold state that breaks `restore`. With `vector`, `gymnasium.make_vec` defaults to
    the class `NameVector` (or `NameV1Vector`) of the family's `vector.py`.
    """
    entry = EnvEntry(f"agentbench/{name}-v{version}", name.lower(), family, summary, extra)
    _ENTRIES[entry.id] = entry
    package, kind = f"agentbench.envs.{family}", f"{name}V{version}" if version else name
    gymnasium.register(
        entry.id,
        entry_point=f"{package}.env:{kind}",
        vector_entry_point=f"{package}.vector:{kind}Vector" if vector else None,
        order_enforce=False,
        disable_env_checker=True,
    )


def list_envs() -> list[EnvEntry]:
    """Every environment, installed or not, in the order of registration."""
    return list(_ENTRIES.values())


def lookup(name: str) -> EnvEntry | None:
    """The entry for a full id or a short name in any case. Without a version it is the latest."""
    wanted = name.lower().removeprefix("agentbench:").removeprefix("agentbench/")
    for entry in reversed(_ENTRIES.values()):
        if wanted in (entry.name, entry.id.lower().removeprefix("agentbench/")):
            return entry
    return None


def resolve(name: str) -> EnvEntry:
    """As `lookup`, but an unknown name is an error."""
    if entry := lookup(name):
        return entry
    raise UsageError(f"no environment {name!r}; {suggest(name.lower(), (entry.name for entry in list_envs()))}")


def env_class(name: str) -> "type[AnyEnv]":
    """The class behind a name."""
    return cast("type[AnyEnv]", load_env_creator(str(gymnasium.spec(resolve(name).id).entry_point)))


def make(name: str, arguments: Mapping[str, Any]) -> "AnyEnv":
    """The environment of a name, with nothing around it."""
    return env_class(name)(**arguments)


def unwrap(env: gymnasium.Env[Any, Any]) -> "AnyEnv":
    """`env` as one of ours. Wrappers are refused, since playing from snapshots would silently bypass them."""
    from agentbench.core.env import Env

    if isinstance(env, Env):
        return env
    if isinstance(env, gymnasium.Wrapper) and isinstance(env.unwrapped, Env):
        raise UsageError(f"the wrapper {type(env).__name__} would have no effect here; pass env.unwrapped")
    raise UsageError(f"expected an agentbench environment, not {type(env).__name__}")
