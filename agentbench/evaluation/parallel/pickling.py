"""Pickling for workers. An environment travels as its arguments, and each worker loads the data for itself."""

import contextlib
import io
import pickle
from pathlib import Path
from typing import Any

import cloudpickle

from agentbench.core.env import AnyEnv, Env
from agentbench.core.errors import DataError, UsageError, describe
from agentbench.data.cache import cache_dir, writing
from agentbench.evaluation.copies import VARIABLE, Original

_HOOKS = ("__reduce_ex__", "__reduce__", "__getstate__")
"""An environment that overrides one of these is pickled in its own way."""


def pack(value: object, *, remote: bool) -> bytes:
    """What `pickle.loads` gives back. For a `remote` worker, environments also say what their files hold."""
    try:
        with io.BytesIO() as file:
            _Packer(file, remote).dump(value)
            return file.getvalue()
    except DataError:
        raise
    except Exception as error:
        cause = f"the agent and environment cannot be sent to workers ({describe(error, 200)})"
        raise UsageError(f"{cause}; name the agent as package.module:Class, or use one worker") from error


class _Packer(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO, remote: bool) -> None:
        super().__init__(file)
        self._remote = remote

    def reducer_override(self, value: Any) -> Any:
        if not isinstance(value, Env) or any(getattr(type(value), name) is not getattr(Env, name) for name in _HOOKS):
            return super().reducer_override(value)
        state = value.__getstate__()
        paths = {
            name: Path(place)
            for name, known in value.Options.locations.items()
            if self._remote and isinstance(place := state["arguments"].get(name), str) and place not in known
        }
        originals = {name: Original.of(path) for name, path in paths.items() if path.exists()}
        store = _store_of(paths["corpus"]) if "corpus" in originals else None
        return _remake, (type(value), state, originals, store)


def _store_of(corpus: Path) -> bytes:
    """A pickled corpus finds its store in a worker's cache, and then needs no file."""
    from agentbench.envs.retrieval import Corpus

    return pickle.dumps(Corpus.open(corpus))


def _remake(kind: type[AnyEnv], state: dict[str, Any], originals: dict[str, Original], store: bytes | None) -> AnyEnv:
    """The environment from the same paths if they give its fingerprint, and else from copies."""
    places: dict[str, Any] = {name: original.path for name, original in originals.items()}
    if store is not None:
        with contextlib.suppress(DataError):
            places["corpus"] = pickle.loads(store)
    sought = {name: original for name, original in originals.items() if places[name] == original.path}
    if sought and all(Path(original.path).exists() for original in sought.values()):
        with contextlib.suppress(DataError):
            return _made(kind, state, places)
    return _made(kind, state, places | {name: _found(original) for name, original in sought.items()})


def _made(kind: type[AnyEnv], state: dict[str, Any], places: dict[str, Any]) -> AnyEnv:
    game = object.__new__(kind)
    try:
        game.__setstate__(state | {"arguments": state["arguments"] | places})
    except DataError:
        if (found := getattr(game, "fingerprint", state["fingerprint"])) == state["fingerprint"]:
            raise
        sources = " and ".join(map(str, places.values())) or game.options.data
        cause = f"its {kind.id} from {sources} has the fingerprint {found[:12]}, not {state['fingerprint'][:12]}"
        raise DataError(f"{cause}; give it the same data") from None
    return game


def _found(original: Original) -> str:
    """A copy, or else whatever has the original's path: the fingerprint will judge it."""
    name = Path(original.path).name
    if (copy := next(original.copies(), None)) is None:
        if Path(original.path).exists():
            return original.path
        raise DataError(f"it has no copy of {original.path}; put one there, or in a folder that its {VARIABLE} lists")
    if copy.name == name:
        return str(copy)
    # A file's name can be part of its tasks' ids, so a renamed copy is read through a link.
    link = cache_dir() / "links" / original.digest[:32] / name
    with writing(link):
        if link.resolve() != copy.resolve():
            link.unlink(missing_ok=True)
            link.symlink_to(copy)
    return str(link)
