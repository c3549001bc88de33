"""A state told as PDDL facts, as the grader reads them."""

from agentbench.envs.alfworld.house import NOTHING, House, State, display_names
from agentbench.envs.alfworld.problem import Problem

_FLAGS = {"isclean": "clean", "ishot": "hot", "iscool": "cool", "istoggled": "used", "issliced": "sliced"}
_CHANGING = {"atlocation", "opened", "inreceptacle", "objectatlocation", "ison", *_FLAGS}


def true_facts(problem: Problem, house: House, state: State) -> tuple[tuple[str, ...], ...]:
    """The facts that hold, sorted, with things named as the agent sees them."""
    names = display_names(problem)
    agent = next(fact[1] for fact in problem.facts if fact[0] == "atlocation")
    facts = {tuple(names.get(word, word) for word in fact) for fact in problem.facts if fact[0] not in _CHANGING}
    facts.add(("atlocation", agent, house.locations[state.at]))
    if state.held != NOTHING:
        facts.add(("holds", agent, house.objects[state.held]))
    for number, name in enumerate(house.receptacles):
        facts.update(("inreceptacle", house.objects[thing], name) for thing in state.inside[number])
        if state.opened >> number & 1:
            facts.add(("opened", name))
    for thing, name in enumerate(house.objects):
        facts.update((predicate, name) for predicate, field in _FLAGS.items() if getattr(state, field) >> thing & 1)
        places = state.lying[thing]
        facts.update(("objectatlocation", name, place) for at, place in enumerate(house.locations) if places >> at & 1)
    return tuple(sorted(facts))
