"""`check`: test whether an environment's episodes depend only on their seeds and actions."""

import functools
import os
import pickle
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Collection, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import cloudpickle
import gymnasium

from agentbench.core import registry
from agentbench.core.digest import encode
from agentbench.core.errors import UsageError, brief, describe, require_count, suggest
from agentbench.core.imports import import_own, is_import_string, load_object, qualified_name
from agentbench.core.rng import keyed
from agentbench.data.folders import naming_full_disk
from agentbench.evaluation.determinism.probe import EXCEPTION, Conditions, EpisodeSpec, Fields
from agentbench.rollout.resolve import AgentLike

_DAY = 86400
_VARIANTS = (
    Conditions(hash_seed=1, global_seed=1, clock_shift=33 * _DAY + 18_433.37),
    Conditions(hash_seed=2, global_seed=2, clock_shift=-405 * _DAY - 47_122.71, reuse=True),
    Conditions(hash_seed=3, global_seed=3, clock_shift=3 * _DAY + 26_201.13, rewind=True),
)
_CAUSES = {
    "hash_seed": "the hash seed: look for iteration over a set, or a call of hash()",
    "global_seed": "a global random generator: draw from self.np_random, or from a generator seeded in reset",
    "clock_shift": "the clock",
    "reuse": "state that survives a reset, in the environment or in its module",
    "rewind": "state that a snapshot does not hold",
}
_UNKNOWN_CAUSE = (
    "something that differs in every process: a precise clock, an unseeded generator or an object's address"
)
_CHILD = "import sys, agentbench.evaluation.determinism.probe as probe; probe.main(*sys.argv[1:])"

CheckTarget = str | Callable[..., gymnasium.Env[Any, Any]]


@dataclass(frozen=True)
class Difference:
    """The first place at which two plays of one episode differ. Turn 0 is the reset."""

    seed: int
    turn: int
    field: str
    first: str
    second: str
    cause: str = ""

    def __str__(self) -> str:
        place = f"turn {self.turn} of the episode with seed {self.seed}"
        return f"{self.field} differs at {place}: {self.first} against {self.second}. It depends on {self.cause}."


@dataclass(frozen=True)
class CheckResult:
    """The result of `check`, which is true if no difference was found."""

    env: str
    episodes: int
    turns: int
    processes: int
    difference: Difference | None

    def __bool__(self) -> bool:
        return self.difference is None

    def __str__(self) -> str:
        if self.difference:
            return f"{self.env} is not deterministic: {self.difference}"
        return f"{self.env} passed: {self.episodes} episodes, {self.turns} turns, equal in {self.processes} processes"


def check(
    env: CheckTarget,
    *,
    env_options: Mapping[str, Any] | None = None,
    agent: AgentLike | None = None,
    episodes: int = 8,
    turns: int = 100,
    ignore: Collection[str] = (),
    timeout: float = 600,
) -> CheckResult:
    """Play episodes in one fresh process, replay them in three others, and compare every field of every turn.

    The replays have other hash seeds, other states of the global generators and other clocks, and one reuses its
    environment. If one differs, each of these is tried alone to name the cause.

    Args:
        env: Any Gymnasium id, a short name of ours, or a class or function that makes the environment, itself or
            as `package.module:object`.
        env_options: The environment's arguments.
        agent: Chooses the actions, as a function of (observation, info). By default they are drawn from
            `info["admissible_actions"]`, an `action_mask` or the action space.
        episodes: How many reset seeds to try.
        turns: The most steps of an episode.
        ignore: Fields that may differ, such as `"info.elapsed"`.
        timeout: Seconds that one process may take.
    """
    require_count("episodes", episodes)
    require_count("turns", turns)
    ignore = (ignore,) if isinstance(ignore, str) else tuple(ignore)
    name, make = _env_factory(env, env_options or {})
    if isinstance(agent, str) and is_import_string(agent) and not registry.lookup(name):
        agent = load_object(agent)
    seeds = (0, *(keyed("check", number) % 100_000 for number in range(1, episodes)))
    run = functools.partial(_run_probe, name, _pickle(EpisodeSpec(make, agent, seeds, turns)), time.time(), timeout)
    recorded, actions = run(Conditions(), None)
    for seed, trace in zip(seeds, recorded, strict=True):
        if EXCEPTION in trace[-1]:
            place = f"turn {len(trace) - 1} with seed {seed}"
            raise UsageError(f"{name} raised at {place}: {trace[-1][EXCEPTION]}; mend that, or give an agent")

    def compare(conditions: Conditions) -> Difference | None:
        return _first_difference(seeds, recorded, run(conditions, actions)[0], ignore)

    with ThreadPoolExecutor(os.cpu_count()) as threads:
        failed = [
            (each, found) for each, found in zip(_VARIANTS, threads.map(compare, _VARIANTS), strict=True) if found
        ]
        difference = None
        if failed:
            variant, difference = min(failed, key=lambda pair: (seeds.index(pair[1].seed), pair[1].turn))
            # To find the cause, vary one condition at a time, beside a control that varies none.
            suspects = [field for field in _CAUSES if getattr(variant, field)]
            alone = [Conditions()._replace(**{field: getattr(variant, field)}) for field in suspects]
            control, *trials = threads.map(compare, [Conditions(), *alone])
            causes = [_CAUSES[field] for field, trial in zip(suspects, trials, strict=True) if trial]
            difference = replace(
                difference, cause=_UNKNOWN_CAUSE if control or not causes else "; and on ".join(causes)
            )
    return CheckResult(name, episodes, sum(len(trace) - 1 for trace in recorded), 1 + len(_VARIANTS), difference)


def _env_factory(env: CheckTarget, options: Mapping[str, Any]) -> tuple[str, Callable[[], gymnasium.Env[Any, Any]]]:
    """The environment's name, and a picklable function that makes it in a fresh process."""
    if isinstance(env, gymnasium.Env) or not (isinstance(env, str) or callable(env)):
        raise UsageError("check makes the environment in fresh processes, so give its id, its class or a function")
    if not isinstance(env, str):
        return qualified_name(env), functools.partial(env, **options)
    if entry := registry.lookup(env):
        if entry.family != registry.OWN:
            return entry.id, functools.partial(gymnasium.make, f"agentbench:{entry.id}", **options)
        env = entry.id
    if env in gymnasium.registry:
        # The child has not run the code that registered it.
        return env, functools.partial(gymnasium.make, gymnasium.spec(env), **options)
    if ":" not in env:
        names = [entry.name for entry in registry.list_envs()]
        hint = suggest(env, [*names, *gymnasium.registry])
        hint = hint if hint.endswith("?") else f"write module:Name-v0 or module:Class, or {suggest(env, names)}"
        raise UsageError(f"no environment {env!r}; {hint}")
    return env, functools.partial(_make_imported, env, options)


def _make_imported(name: str, options: Mapping[str, Any]) -> gymnasium.Env[Any, Any]:
    """Make the environment that `module:Class`, or Gymnasium's `module:Name-v0`, names."""
    if not is_import_string(name):
        module, _, registered = name.partition(":")
        import_own(module)
        return gymnasium.make(registered, **options)
    env: gymnasium.Env[Any, Any] = load_object(name)(**options)
    return env


def _pickle(spec: EpisodeSpec) -> bytes:
    try:
        pickled: bytes = cloudpickle.dumps(spec)
    except Exception as error:
        cause = f"the environment or agent cannot be sent to a fresh process ({describe(error, 200)})"
        raise UsageError(f"{cause}; name it as package.module:object") from error
    return pickled


def _run_probe(
    name: str, spec: bytes, now: float, timeout: float, conditions: Conditions, actions: bytes | None
) -> tuple[list[list[Fields]], bytes]:
    """Play the episodes in a child process. Returns the fields of each episode's turns, and the pickled actions."""
    with tempfile.TemporaryDirectory() as folder:
        request, answer = Path(folder, "request"), Path(folder, "answer")
        with naming_full_disk(request):
            request.write_bytes(pickle.dumps((sys.path, now, conditions, spec, actions)))
        variables = os.environ | {"PYTHONHASHSEED": str(conditions.hash_seed), "PYTHONPATH": _python_path()}
        command = [sys.executable, "-P", "-c", _CHILD, str(request), str(answer)]
        try:
            child = subprocess.run(
                command, env=variables, stdin=subprocess.DEVNULL, capture_output=True, timeout=timeout, check=False
            )
        except subprocess.TimeoutExpired:
            raise UsageError(f"{name} took over {timeout:g} s; ask for fewer episodes, or a longer timeout") from None
        if not answer.exists():
            last = child.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            raise UsageError(f"{name} ended its process with status {child.returncode}: {last or 'no message'}")
        result: tuple[list[list[Fields]], bytes] | str = pickle.loads(answer.read_bytes())
    if isinstance(result, str):
        raise UsageError(f"cannot check {name}: {result}")
    return result


def _python_path() -> str:
    """A search path on which the child finds this very package, installed or not."""
    return os.pathsep.join(filter(None, (os.environ.get("PYTHONPATH"), str(Path(__file__).parents[3]))))


def _first_difference(
    seeds: tuple[int, ...], recorded: list[list[Fields]], replayed: list[list[Fields]], ignore: tuple[str, ...]
) -> Difference | None:
    for seed, first_turns, second_turns in zip(seeds, recorded, replayed, strict=True):
        for turn, (first, second) in enumerate(zip(first_turns, second_turns, strict=False)):
            if EXCEPTION in second:
                return Difference(seed, turn, EXCEPTION, "none", second[EXCEPTION])
            for field in {**first, **second}:
                if any(field == name or field.startswith(name + ".") for name in ignore):
                    continue
                if field not in first or field not in second:
                    shown = (brief(fields[field]) if field in fields else "absent" for fields in (first, second))
                    return Difference(seed, turn, field, *shown)
                if encode(first[field]) != encode(second[field]):
                    return Difference(seed, turn, field, *_excerpts(first[field], second[field]))
    return None


def _excerpts(first: Any, second: Any) -> list[str]:
    """Both values around the first character at which they differ."""
    texts = [repr(value.tolist() if hasattr(value, "tolist") else value) for value in (first, second)]
    if texts[0] == texts[1]:
        texts = [f"{text} ({getattr(value, 'dtype', '')})" for text, value in zip(texts, (first, second), strict=True)]
    shared = next(
        (at for at, (one, other) in enumerate(zip(*texts, strict=False)) if one != other), min(map(len, texts))
    )
    start = max(0, shared - 20)
    return [
        ("..." if start else "") + text[start : start + 60] + ("..." if text[start + 60 :] else "") for text in texts
    ]
