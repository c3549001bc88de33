"""ALFWorld's goal check, on the PDDL facts of a state."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from agentbench.core.errors import UsageError, brief, suggest

_LIGHT, _TWO = "look_at_obj_in_light", "pick_two_obj_and_place"
_CONDITIONS = {
    "pick_and_place_simple": (),
    _LIGHT: (),
    "pick_clean_then_place_in_recep": ("cleanable", "isclean"),
    "pick_heat_then_place_in_recep": ("heatable", "ishot"),
    "pick_cool_then_place_in_recep": ("coolable", "iscool"),
    _TWO: (),
}
_PAIRS = ("objecttype", "receptacletype", "inreceptacle", "holds", "atlocation", "receptacleatlocation")


def household_success(facts: Iterable[Sequence[str]], goal: Sequence[str]) -> bool:
    """Whether facts such as `("inReceptacle", "apple 1", "fridge 1")` meet a goal. Case does not count.

    The goal is the task type, the object's type, and the type of the receptacle or lamp, as in
    `("pick_and_place_simple", "AppleType", "FridgeType")`.
    """
    if isinstance(goal, str) or len(goal) != 3:
        raise UsageError(f"a goal is (task type, object type, target type), not {brief(goal)}")
    kind, wanted, target = (part.lower() for part in goal)
    if kind not in _CONDITIONS:
        raise UsageError(f"no task type {brief(kind)}; {suggest(kind, _CONDITIONS)}")
    true: defaultdict[str, set[tuple[str, ...]]] = defaultdict(set)
    for fact in facts:
        if isinstance(fact, str) or not fact or (fact[0].lower() in _PAIRS and len(fact) != 3):
            raise UsageError(f"a fact is a predicate followed by its arguments, not {brief(fact)}")
        true[fact[0].lower()].add(tuple(word.lower() for word in fact[1:]))

    def things(of_type: str, *conditions: str) -> set[str]:
        typed = (thing for thing, its_type in true["objecttype"] if its_type == of_type)
        return {thing for thing in typed if all((thing,) in true[condition] for condition in conditions)}

    fit = things(wanted, *_CONDITIONS[kind])
    if kind == _LIGHT:
        lit, here = things(target, "toggleable", "istoggled"), {place for _, place in true["atlocation"]}
        near = {receptacle for receptacle, place in true["receptacleatlocation"] if place in here}
        holding = any(thing in fit for _, thing in true["holds"])
        return holding and any(lamp in lit and receptacle in near for lamp, receptacle in true["inreceptacle"])
    counts = Counter(receptacle for thing, receptacle in true["inreceptacle"] if thing in fit)
    needed = 2 if kind == _TWO else 1
    return any(count >= needed and (place, target) in true["receptacletype"] for place, count in counts.items())
