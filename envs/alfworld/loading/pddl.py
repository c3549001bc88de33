"""Parsing PDDL, and reading the problem of a game file.

Text that is not a valid problem raises `DataError`. A valid problem that the native engine cannot play raises
`UnsupportedError`.
"""

import itertools
import re
from collections import Counter
from collections.abc import Iterable
from typing import Any

from agentbench.core.errors import DataError, brief
from agentbench.envs.alfworld.problem import LIGHT, SIMPLE, TREATMENTS, TWO, Goal, Problem, UnsupportedError

Fact = tuple[str, ...]
Tree = list[Any]
"""A parsed list, whose items are words and further lists."""

_QUALITIES = "pickupable moveable toggleable sliceable isreceptacleobject ison istoggled issliced"
SIGNATURES: dict[str, tuple[str, ...]] = {
    "atlocation": ("agent", "location"),
    "receptacleatlocation": ("receptacle", "location"),
    "objectatlocation": ("object", "location"),
    "inreceptacle": ("object", "receptacle"),
    "inreceptacleobject": ("object", "object"),
    "receptacletype": ("receptacle", "rtype"),
    "objecttype": ("object", "otype"),
    "cancontain": ("rtype", "otype"),
    **dict.fromkeys(("openable", "opened"), ("receptacle",)),
    **dict.fromkeys(_QUALITIES.split(), ("object",)),
    **{predicate: ("object",) for each in TREATMENTS.values() for predicate in (each.able, each.done)},
}
"""The predicates that `:init` may state, with the types of their arguments."""

_SECTIONS = {"problem", ":domain", ":requirements", ":objects", ":init", ":goal", ":metric"}
_DEEPEST = 64
_NAMEABLE = re.compile(r"(?:(?!_(?:bar|minus|plus|dot|comma)_)[a-z0-9_-]){1,50}_bar_[!-~]*")
_VARIABLES = {"agent": ("?a",), "location": ("?l",), "receptacle": ("?r",), "object": ("?o", "?p")}


def tokens(text: str) -> list[str]:
    """The tokens of a PDDL text in lower case, without comments."""
    text = re.sub(r";[^\r\n]*", "", text.lstrip("\ufeff"))
    lower = text.lower() if text.isascii() else re.sub("[A-Z]+", lambda found: found[0].lower(), text)
    return lower.replace("(", " ( ").replace(")", " ) ").replace("?", " ?").split()


def parse(words: Iterable[str], what: str) -> Tree:
    """The parts of a `(define ...)`, as nested lists. `what` names the text in errors."""
    stack: list[Tree] = []
    current: Tree = []
    for word in words:
        if word == "(":
            if len(stack) == _DEEPEST:
                raise DataError(f"{what} nests over {_DEEPEST} levels deep")
            stack.append(current)
            current.append(current := [])
        elif word != ")":
            current.append(word)
        elif stack:
            current = stack.pop()
        else:
            raise DataError(f"{what} has a ) that closes nothing")
    if stack:
        raise DataError(f"{what} ends inside a parenthesis")
    if len(current) != 1 or current[0][:1] != ["define"] or not all(has_head(part) for part in current[0][1:]):
        raise DataError(f"{what} is not one PDDL (define ...)")
    return list(current[0][1:])


def read_problem(text: str, sentence: str) -> Problem:
    """The problem in a game file. Its facts are sorted and unique."""
    parts = parse(tokens(text), "pddl_problem")
    counts = Counter(part[0] for part in parts)
    for name in (":objects", ":init", ":goal"):
        if counts[name] != 1:
            raise DataError(f"pddl_problem has {counts[name] or 'no'} {name} sections")
    sections = {part[0]: part[1:] for part in parts}
    if unknown := sorted(set(sections) - _SECTIONS):
        raise UnsupportedError(f"the problem's section {brief(unknown[0])}")
    declared = set(typed(sections[":objects"]))
    facts = _read_facts(sections[":init"], declared)
    _require_plain_room(facts, declared)
    goal = _read_goal(sections[":goal"])
    if missing := sorted({goal.object, goal.target} - {name for name, _ in declared}):
        raise DataError(f"the goal names {brief(missing[0])}, which :objects does not declare")
    unplaced = {fact[1] for fact in facts if fact[0] == "receptacletype" and fact[2] == goal.target}
    unplaced -= {fact[1] for fact in facts if fact[0] == "receptacleatlocation"}
    if unplaced and any(fact[0] == "inreceptacle" and fact[2] in unplaced for fact in facts):
        raise UnsupportedError("a goal receptacle that holds something but has no location")
    return Problem(facts, goal, sentence)


def has_head(node: object) -> bool:
    """Whether a node is a list that starts with a word."""
    return isinstance(node, list) and bool(node) and isinstance(node[0], str)


def typed(words: Tree) -> list[tuple[str, str]]:
    """The (name, type) pairs of a typed list such as `a b - type c - other`."""
    if not all(isinstance(word, str) for word in words):
        raise UnsupportedError("a compound type")
    pairs: list[tuple[str, str]] = []
    names: list[str] = []
    rest = iter(words)
    for word in rest:
        if word == "-":
            kind = next(rest, "object")
            pairs += [(name, kind) for name in names]
            names.clear()
        else:
            names.append(word)
    return pairs + [(name, "object") for name in names]


def _read_facts(nodes: Tree, declared: set[tuple[str, str]]) -> tuple[Fact, ...]:
    if not all(map(has_head, nodes)):
        raise DataError(f":init holds {brief(next(n for n in nodes if not has_head(n)))}, which is not a fact")
    try:
        # Costs and distances only guide upstream's planner, and what is not stated is false anyway.
        facts = sorted({tuple(node) for node in nodes if node[0] not in ("=", "not")})
        denied = {tuple(fact) for node in nodes if node[0] == "not" for fact in node[1:]}
    except TypeError:
        raise UnsupportedError("a compound fact in :init") from None
    if both := denied.intersection(facts):
        raise DataError(f":init both states and denies {brief(' '.join(min(both)), 200)}")
    for fact in facts:
        signature = SIGNATURES.get(fact[0])
        if signature is None:
            raise UnsupportedError(f"the predicate {brief(fact[0])} in :init")
        if len(signature) != len(fact) - 1:
            raise DataError(f"the fact {brief(' '.join(fact), 200)} needs {len(signature)} arguments")
        if not declared.issuperset(pairs := list(zip(fact[1:], signature, strict=True))):
            name, kind = next(pair for pair in pairs if pair not in declared)
            if all(name != known for known, _ in declared):
                raise DataError(f":init names {brief(name, 200)}, which :objects does not declare")
            raise UnsupportedError(f"{brief(name, 200)} in the place of a {kind}")
    return tuple(facts)


def _require_plain_room(facts: tuple[Fact, ...], declared: set[tuple[str, str]]) -> None:
    """Refuse a room unless it has one agent, and each thing has one id, at most one type and at most one location."""
    stated = Counter(fact[:2] for fact in facts)
    agents = [name for name, kind in declared if kind == "agent"]
    if len(agents) != 1 or stated["atlocation", agents[0]] != 1:
        raise UnsupportedError("anything but one agent at one location")
    needs = {"object": ("objecttype",), "receptacle": ("receptacletype", "receptacleatlocation"), "location": ()}
    used = {name for fact in facts for name in fact[1:]}
    things = sorted(pair for pair in declared if pair[1] in needs and pair[0] in used)
    for (name, kind), (following, _) in itertools.pairwise([*things, ("", "")]):
        if name == following or not _NAMEABLE.fullmatch(name):
            raise UnsupportedError(f"the id {brief(name, 200)}, which is not one thing's NAME_bar_...")
        for predicate in needs[kind]:
            # A few official games have a thing without a type, such as the cracked form of an egg.
            if stated[predicate, name] > 1:
                raise UnsupportedError(f"{stated[predicate, name]} {predicate} facts for {brief(name, 200)}")


def goal_conditions(goal: Goal) -> set[Fact]:
    """The facts that make up a goal, about objects `?o` and `?p`, receptacle `?r`, location `?l` and agent `?a`."""
    if goal.kind == LIGHT:
        lamp = {("objecttype", "?p", goal.target), ("toggleable", "?p"), ("istoggled", "?p")}
        near = {("inreceptacle", "?p", "?r"), ("receptacleatlocation", "?r", "?l"), ("atlocation", "?a", "?l")}
        return {("objecttype", "?o", goal.object), ("holds", "?a", "?o"), *lamp, *near}
    conditions: set[Fact] = {("receptacletype", "?r", goal.target)}
    for thing in ("?o", "?p") if goal.kind == TWO else ("?o",):
        conditions |= {("objecttype", thing, goal.object), ("inreceptacle", thing, "?r")}
    for treatment in TREATMENTS.values():
        if treatment.kind == goal.kind:
            conditions |= {(treatment.able, "?o"), (treatment.done, "?o")}
    return conditions | {("distinct", "?o", "?p")} if goal.kind == TWO else conditions


def _read_goal(nodes: Tree) -> Goal:
    """Recognise a goal by its meaning: nesting, order and the names of variables do not count."""
    for objects in itertools.permutations(_VARIABLES["object"]):
        free = {kind: list(objects if kind == "object" else names) for kind, names in _VARIABLES.items()}
        found = set(_conjuncts(["and", *nodes], {}, free))
        types = {fact[1]: fact[2] for fact in sorted(found) if len(fact) == 3 and fact[0].endswith("type")}
        for kind in (SIMPLE, LIGHT, TWO, *(treatment.kind for treatment in TREATMENTS.values())):
            goal = Goal(kind, types.get("?o", ""), types.get("?p" if kind == LIGHT else "?r", ""))
            if found == goal_conditions(goal):
                return goal
    raise UnsupportedError("a goal that is none of the six task types")


def _conjuncts(node: Any, bound: dict[str, str], free: dict[str, list[str]]) -> list[Fact]:
    """A goal formula as a flat list of facts. Each quantified variable takes a standard name from `free`."""
    match node:
        case ["and", *parts]:
            return [fact for part in parts for fact in _conjuncts(part, bound, free)]
        case ["exists", list(variables), body]:
            bound = dict(bound)
            for name, kind in typed(variables):
                if not free.get(kind):
                    return [("unknown",)]
                bound[name] = free[kind][0] if kind == "agent" else free[kind].pop()
            return _conjuncts(body, bound, free)
        case ["not", ["=", str(left), str(right)]]:
            return [("distinct", *sorted((bound.get(left, ""), bound.get(right, ""))))]
        case [str(predicate), *names] if all(isinstance(name, str) for name in names):
            return [(predicate, *(bound.get(name, "") if name.startswith("?") else name for name in names))]
    return [("unknown",)]
