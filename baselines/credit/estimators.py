"""How a method's name, or a user's object, becomes an estimator whose answers are checked."""

import functools
import inspect
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from agentbench.baselines.credit.arrays import Floats, as_floats
from agentbench.baselines.credit.context import Context
from agentbench.baselines.credit.group import Group
from agentbench.baselines.credit.method import Method, State
from agentbench.core.env import AnyEnv
from agentbench.core.errors import DataError, UsageError, brief, describe, suggest
from agentbench.core.imports import is_import_string, load_object, qualified_name
from agentbench.core.jsonable import to_jsonable

METHODS = {
    "hpo": "agentbench.baselines.credit.hpo:HPO",
    "agentopsd": "agentbench.baselines.credit.agentopsd:AgentOPSD",
    "twice": "agentbench.baselines.credit.twice:TWICE",
    "grpo": "agentbench.baselines.credit.grpo:GRPO",
    "ppo": "agentbench.baselines.credit.ppo:PPO",
    "gigpo": "agentbench.baselines.credit.gigpo:GiGPO",
    "vineppo": "agentbench.baselines.credit.vineppo:VinePPO",
}


class Estimator:
    """A built-in method or a user's, behind one interface. All but `estimate` is optional in the user's."""

    def __init__(self, name: str, method: Any, options: Mapping[str, Any]) -> None:
        self.name = name
        self.method = method
        self.needs_skill = bool(getattr(method, "needs_skill", False))
        self._options = dict(options)

    @property
    def settings(self) -> dict[str, Any]:
        """Every option with its value, as plain data."""
        declared = getattr(self.method, "settings", None)
        settings: dict[str, Any] = to_jsonable({**self._options, **(declared if isinstance(declared, Mapping) else {})})
        return settings

    def prepare(self, game: AnyEnv, env_name: Any, env_arguments: Mapping[str, Any]) -> None:
        """Call once before work, with the name (or class) and the arguments that `game` was made from."""
        if hasattr(self.method, "prepare"):
            self.method.prepare(game, env_name, env_arguments)

    def estimate(self, groups: Sequence[Group], context: Context) -> list[list[Floats]]:
        """A finite advantage for each group, episode and turn."""
        if not groups:
            return []
        if hasattr(self.method, "estimate"):
            batch = self.method.estimate(groups, context)
        else:
            batch = [self.method(group, context, **self._options) for group in groups]
        pairs = zip(groups, self._listed(batch, len(groups), "group"), strict=True)
        return [self._checked(group, rows) for group, rows in pairs]

    def state_dict(self) -> dict[str, NDArray[Any]]:
        """A copy of all that is carried from batch to batch, as numeric arrays."""
        state = self.method.state_dict() if hasattr(self.method, "state_dict") else {}
        arrays = {key: np.array(value, order="C") for key, value in state.items()}
        for key, array in arrays.items():
            if not isinstance(key, str) or array.dtype.kind not in "biuf":
                raise UsageError(f"{self.name}.state_dict must map text to numeric arrays, and {brief(key)} does not")
        return arrays

    def load_state_dict(self, state: State) -> None:
        """Go on from a `state_dict`, bit for bit."""
        if hasattr(self.method, "load_state_dict"):
            try:
                self.method.load_state_dict({key: np.array(value) for key, value in state.items()})
            except (KeyError, ValueError) as error:
                cure = "resume with the method and options that saved it"
                raise DataError(f"{self.name} cannot load this state ({describe(error, 200)}); {cure}") from error
        elif state:
            raise UsageError(f"{self.name} has a saved state but no load_state_dict; add one, or start afresh")

    def _checked(self, group: Group, rows: Any) -> list[Floats]:
        pairs = zip(self._listed(rows, len(group.episodes), "episode"), group.lengths, strict=True)
        return [
            as_floats(f"{self.name}'s per-turn advantages for episode {number} of {group.task}", row, length).copy()
            for number, (row, length) in enumerate(pairs)
        ]

    def _listed(self, items: Any, count: int, each: str) -> list[Any]:
        listed = list(items) if np.iterable(items) and not isinstance(items, str | Mapping) else None
        if listed is None or len(listed) != count:
            got = brief(items) if listed is None else len(listed)
            raise UsageError(f"{self.name} must return one sequence for each {each}: {count}, not {got}")
        return listed


def option_names(method: str | object) -> Collection[str]:
    """The options that a method takes. For a user's class or function, these are its own parameters."""
    return tuple(_defaults(_resolve(method)[1]))


def make_estimator(method: str | object, options: Mapping[str, Any]) -> Estimator:
    """Resolve a name, `module:object`, a function of (group, context), or a class or object with `estimate`."""
    name, found = _resolve(method)
    if inspect.isclass(found) and issubclass(found, Method):
        return Estimator(name, found(**options), {})
    if not (hasattr(found, "estimate") or (callable(found) and not inspect.isclass(found))):
        forms = "a function of (group, context), or have estimate(groups, context)"
        raise UsageError(f"{name} is no estimator: it must be {forms}")
    if hasattr(found, "estimate") and not inspect.isclass(found):
        if options:
            raise UsageError(f"{name} is already built, so it cannot take the option {next(iter(options))!r}")
        _check_call(f"{name}.estimate", found.estimate, ("groups", "context"), {})
        return found if isinstance(found, Estimator) else Estimator(name, found, {})
    _check_call(name, found, () if inspect.isclass(found) else ("group", "context"), options)
    defaults = {key: value for key, value in _defaults(found).items() if value is not inspect.Parameter.empty}
    if inspect.isclass(found):
        built: Any = found(**options)
        _check_call(f"{name}.estimate", built.estimate, ("groups", "context"), {})
        return Estimator(name, built, {**defaults, **options})
    return Estimator(name, found, {**defaults, **options})


def _resolve(method: str | object) -> tuple[str, Any]:
    if isinstance(method, Estimator):
        return method.name, method
    if not isinstance(method, str):
        name = qualified_name(method.func if isinstance(method, functools.partial) else method)
        return next((short for short, full in METHODS.items() if full == name), name), method
    if method.lower() in METHODS:
        return method.lower(), load_object(METHODS[method.lower()])
    if is_import_string(method):
        return method, load_object(method)
    raise UsageError(f"no credit method {brief(method)}; {suggest(method, [*METHODS, 'package.module:object'])}")


def _defaults(found: Any) -> dict[str, Any]:
    """Each option with its default, or with `Parameter.empty`."""
    if inspect.isclass(found) and issubclass(found, Method):
        return dict(found.Options.defaults())
    if not inspect.isclass(found) and (hasattr(found, "estimate") or not callable(found)):
        return {}
    try:
        parameters = list(inspect.signature(found).parameters.values())
    except ValueError:
        return {}
    given = 0 if inspect.isclass(found) else 2
    return {
        each.name: each.default
        for place, each in enumerate(parameters)
        if each.kind is each.KEYWORD_ONLY or (each.kind is each.POSITIONAL_OR_KEYWORD and place >= given)
    }


def _check_call(name: str, function: Any, arguments: tuple[str, ...], options: Mapping[str, Any]) -> None:
    try:
        inspect.signature(function).bind(*arguments, **options)
    except (TypeError, ValueError) as error:
        raise UsageError(f"{name} cannot be called with ({', '.join((*arguments, *options))}): {error}") from None
