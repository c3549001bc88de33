"""Pickling for workers. An environment travels as its arguments, and each worker loads the data for itself."""

import contextlib
import io
import pickle
from pathlib import Path
from typing import Any

import cloudpickle

from agentbench.core.env import AnyEnv, Env
from agentbench.core.errors import DataError, UsageError, describe

_PICKLE_HOOKS = ("__reduce_ex__", "__reduce__", "__getstate__")
"""An environment that overrides one of these is pickled in its own way."""


def pickle_for_workers(value: object) -> bytes:
    """Pickle a value that may hold agents and environments. Unpickling it checks each environment's fingerprint."""
    try:
        with io.BytesIO() as file:
            _Pickler(file).dump(value)
            return file.getvalue()
    except Exception as error:
        cause = f"the agent and environment cannot be sent to workers ({describe(error, 200)})"
        raise UsageError(f"{cause}; name the agent as package.module:Class, or use one worker") from error


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: object) -> Any:
        if not isinstance(value, Env) or any(getattr(type(value), h) is not getattr(Env, h) for h in _PICKLE_HOOKS):
            return super().reducer_override(value)
        state = value.__getstate__()
        # A pickled corpus holds no passages, only the name of their store in the cache.
        corpus = getattr(getattr(value, "retriever", None), "corpus", None)
        from_file = isinstance(path := state["arguments"].get("corpus"), str) and Path(path).is_absolute()
        return _load_env, (type(value), state, pickle.dumps(corpus) if corpus and from_file else None)


def _load_env(env_class: type[AnyEnv], state: dict[str, Any], corpus: bytes | None) -> AnyEnv:
    """Make an environment on a worker. A corpus whose file is missing there is taken from the worker's cache."""
    if corpus is not None and not Path(state["arguments"]["corpus"]).exists():
        with contextlib.suppress(DataError, UsageError):
            return _make_checked(
                env_class, state | {"arguments": state["arguments"] | {"corpus": pickle.loads(corpus)}}
            )
    return _make_checked(env_class, state)


def _make_checked(env_class: type[AnyEnv], state: dict[str, Any]) -> AnyEnv:
    env, wanted = object.__new__(env_class), state["fingerprint"]
    try:
        env.__setstate__(dict(state))
    except DataError:
        if (found := getattr(env, "fingerprint", wanted)) == wanted:
            raise
        places = (state["arguments"].get(name) for name in env.options.locations)
        sources = " and ".join(place for place in places if isinstance(place, str)) or env.options.data
        cause = f"its {env.id} from {sources} has the fingerprint {found[:12]}, not {wanted[:12]}"
        raise DataError(f"{cause}; give it the same data") from None
    return env
