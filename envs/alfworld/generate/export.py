"""Writing the built-in games as upstream's folder tree of PDDL files, for code that runs on the `alfworld` package."""

import importlib.util
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from agentbench.core import registry
from agentbench.core.env import AnyEnv
from agentbench.core.errors import DataError, UsageError, missing_extra, require_count
from agentbench.core.options import Options
from agentbench.core.progress import progress
from agentbench.core.splits import canonical_split, select_splits
from agentbench.data.folders import atomic_write
from agentbench.envs.alfworld.generate.task_sampler import SIZES, TASK_TYPES, VERSION, generate_problem, sample_task
from agentbench.envs.alfworld.loading.pddl import SIGNATURES
from agentbench.envs.alfworld.problem import LIGHT, TWO, Goal, Problem

_FOLDERS = {"train": "train", "dev": "valid_seen", "test": "valid_unseen"}
_TASK_SLOT = "UNKNOWN GOAL."
_FILES = ("game.tw-pddl", "traj_data.json")

_NAMING = ("atlocation", "objectatlocation", "objecttype", "receptacleatlocation", "receptacletype", "cancontain")
_ARGUMENT_TYPES = {predicate: SIGNATURES[predicate] for predicate in _NAMING}
"""The argument types of a few predicates, whose facts together name every thing in a room."""

_DONE_PREDICATES = {"cleanable": "isClean", "heatable": "isHot", "coolable": "isCool"}


class _Selection(Options):
    """The arguments of the environment that choose among built-in games."""

    split: str = "all"
    world_seed: int = 0


class _DomainAndGrammar(NamedTuple):
    domain: str
    grammar: str


class _ExportedGame(NamedTuple):
    env: AnyEnv
    split: str
    number: int
    folder: Path


def export(directory: Path, settings: Mapping[str, Any], *, limit: int | None = None) -> dict[str, int]:
    """Write the first `limit` games of each selected split, and return the number of games in each split's folder.

    `settings` may hold `split` (by default all) and `world_seed`. Nothing is overwritten. An existing file that equals
    the one to be written is kept, so an interrupted export can be run again. Any other existing file stops the export
    before it writes anything.
    """
    selection = _Selection.parse("the ALFWorld export", settings)
    if limit is not None:
        require_count("limit", limit)
    wanted = canonical_split(selection.split)
    splits = select_splits({folder: split for split, folder in _FOLDERS.items()}.get(wanted, wanted), SIZES)
    games: list[_ExportedGame] = []
    for split in splits:
        env = registry.make("alfworld", {"split": split, "world_seed": selection.world_seed, "dialect": "move"})
        root = directory / "json_2.1.1" / _FOLDERS[split]
        games += [
            _ExportedGame(env, split, number, root / task) for number, task in enumerate(list(env.task_ids)[:limit])
        ]
    shared = _installed_texts()
    try:
        _write([game for game in games if not _already_written(game, shared)], shared)
    except OSError as error:
        raise UsageError(f"cannot export to {directory}: {error.strerror}; choose another folder") from error
    return {_FOLDERS[split]: sum(game.split == split for game in games) for split in splits}


def game_file(problem: Problem) -> dict[str, str]:
    """The three texts with which upstream plays a generated game, under their keys in `game.tw-pddl`."""
    return _texts(problem, _installed_texts(), "generated")


def _texts(problem: Problem, shared: _DomainAndGrammar, name: str) -> dict[str, str]:
    grammar = shared.grammar.replace(_TASK_SLOT, problem.sentence)
    return {"pddl_domain": shared.domain, "grammar": grammar, "pddl_problem": _problem_text(name, problem)}


def _installed_texts() -> _DomainAndGrammar:
    """The domain and grammar of the `alfworld` package. An import of it would make a folder in the user's home."""
    spec = importlib.util.find_spec("alfworld")
    if spec is None or spec.origin is None:
        raise missing_extra("exporting ALFWorld games", "textworld")
    data = Path(spec.origin).parent / "data"
    try:
        shared = _DomainAndGrammar(
            *((data / name).read_text(encoding="utf-8") for name in ("alfred.pddl", "alfred.twl2"))
        )
    except (OSError, UnicodeDecodeError) as error:
        raise DataError(f"{data}: the domain or grammar cannot be read; reinstall the textworld extra") from error
    if _TASK_SLOT not in shared.grammar or "You move the " not in shared.grammar:
        raise DataError(f"{data}: this is not the grammar of alfworld 0.4; reinstall the textworld extra")
    return shared


def _already_written(game: _ExportedGame, shared: _DomainAndGrammar) -> bool:
    present = [game.folder / name for name in _FILES if os.path.lexists(game.folder / name)]
    contents = _contents(game, shared) if present else {}
    for path in present:
        if not path.is_file() or path.read_bytes() != contents[path.name]:
            raise UsageError(f"{path} exists and differs from the exported file; remove it or choose another folder")
    return len(present) == len(_FILES)


def _write(games: list[_ExportedGame], shared: _DomainAndGrammar) -> None:
    with progress("Exporting", total=len(games), unit="game") as bar:
        for game in games:
            for name, content in _contents(game, shared).items():
                with atomic_write(game.folder / name) as file:
                    file.write(content)
            bar.update()


def _contents(game: _ExportedGame, shared: _DomainAndGrammar) -> dict[str, bytes]:
    key = (game.env.options.world_seed, game.split, game.number)
    problem, task = generate_problem(*key), sample_task(*key)
    playable = {
        **_texts(problem, shared, game.folder.name),
        "solvable": True,
        "walkthrough": _walkthrough(game.env, game.number),
    }
    # Upstream's loader lists only folders that have this file, and its hand-coded expert reads the task from it.
    trajectory = {
        "task_id": game.folder.name,
        "task_type": task.kind,
        "pddl_params": {
            "object_target": task.thing,
            "parent_target": "" if task.kind == LIGHT else task.target,
            "toggle_target": task.target if task.kind == LIGHT else "",
            "mrecep_target": "",
            "object_sliced": False,
        },
        "generator": {"name": "agentbench", "version": VERSION, "world_seed": key[0]},
    }
    return {name: json.dumps(value).encode() for name, value in zip(_FILES, (playable, trajectory), strict=True)}


def _walkthrough(env: AnyEnv, number: int) -> list[str]:
    env.reset(seed=number)
    actions: list[str] = []
    while not env.snapshot().done:
        actions.append(env.oracle_action())
        env.step(actions[-1])
    return actions


def _problem_text(name: str, problem: Problem) -> str:
    """The `pddl_problem` of a game file."""
    types = {
        entity: pddl_type
        for predicate, *entities in problem.facts
        if predicate in _ARGUMENT_TYPES
        for entity, pddl_type in zip(entities, _ARGUMENT_TYPES[predicate], strict=True)
    }
    objects = "".join(f"\n    {entity} - {pddl_type}" for entity, pddl_type in sorted(types.items()))
    facts = "".join(f"\n    ({' '.join(fact)})" for fact in problem.facts)
    return (
        f"(define (problem plan_{name})\n  (:domain alfred)\n  (:objects{objects}\n  )\n  (:init{facts}\n  )\n"
        f"  (:goal (and {_condition(problem.goal)}))\n)\n"
    )


def _condition(goal: Goal) -> str:
    """The goal formula. Its terms are in the official files' order, for programs that match it as text."""
    kind, thing, target = goal
    if kind == LIGHT:
        lamp = _exists(
            "?ot - object ?r - receptacle ?a - agent ?l - location",
            f"(objectType ?ot {target}) (toggleable ?ot) (isToggled ?ot)",
            "(receptacleAtLocation ?r ?l) (atLocation ?a ?l) (inReceptacle ?ot ?r)",
        )
        return f"{lamp} {_exists('?o - object ?a - agent', f'(objectType ?o {thing}) (holds ?a ?o)')}"
    place = f"(receptacleType ?r {target})"
    if kind == TWO:
        second = _exists("?o2 - object", f"(not (= ?o1 ?o2)) (objectType ?o2 {thing})", place, "(inReceptacle ?o2 ?r)")
        placed = _exists("?o1 - object", f"(objectType ?o1 {thing})", place, "(inReceptacle ?o1 ?r)", second)
    elif ability := TASK_TYPES[kind].ability:
        treated = f"({_DONE_PREDICATES[ability]} ?o) (inReceptacle ?o ?r)"
        placed = _exists("?o - object", f"({ability} ?o) (objectType ?o {thing})", place, treated)
    else:
        placed = _exists("?o - object", f"(inReceptacle ?o ?r) (objectType ?o {thing})", place)
    return f"(exists (?r - receptacle) {placed})"


def _exists(variables: str, *terms: str) -> str:
    return f"(exists ({variables}) (and {' '.join(terms)}))"
