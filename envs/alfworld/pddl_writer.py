"""Writing a problem as the PDDL text that upstream's planner reads."""

from agentbench.envs.alfworld.errands import KINDS, LOOK, TWO
from agentbench.envs.alfworld.pddl import SIGNATURES
from agentbench.envs.alfworld.problem import Goal, Problem

_NAMING = ("atlocation", "objectatlocation", "objecttype", "receptacleatlocation", "receptacletype", "cancontain")
_SORTS = {predicate: SIGNATURES[predicate] for predicate in _NAMING}
"""The sorts of the arguments of enough predicates to name every entity."""

_STATES = {"cleanable": "isClean", "heatable": "isHot", "coolable": "isCool"}


def problem_text(name: str, problem: Problem) -> str:
    """The `pddl_problem` of a game file."""
    sorts = {
        entity: sort
        for predicate, *entities in problem.facts
        if predicate in _SORTS
        for entity, sort in zip(entities, _SORTS[predicate], strict=True)
    }
    objects = "".join(f"\n    {entity} - {sort}" for entity, sort in sorted(sorts.items()))
    facts = "".join(f"\n    ({' '.join(fact)})" for fact in problem.facts)
    return (
        f"(define (problem plan_{name})\n  (:domain alfred)\n  (:objects{objects}\n  )\n  (:init{facts}\n  )\n"
        f"  (:goal (and {_condition(problem.goal)}))\n)\n"
    )


def _condition(goal: Goal) -> str:
    """The goal, with its terms in the official files' order, for readers that match it as text."""
    kind, thing, target = goal
    if kind == LOOK:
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
    elif ability := KINDS[kind].ability:
        treated = f"({_STATES[ability]} ?o) (inReceptacle ?o ?r)"
        placed = _exists("?o - object", f"({ability} ?o) (objectType ?o {thing})", place, treated)
    else:
        placed = _exists("?o - object", f"(inReceptacle ?o ?r) (objectType ?o {thing})", place)
    return f"(exists (?r - receptacle) {placed})"


def _exists(variables: str, *terms: str) -> str:
    return f"(exists ({variables}) (and {' '.join(terms)}))"
