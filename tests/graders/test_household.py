import pytest

from agentbench import UsageError
from agentbench.graders import household_success

ROOM = "objectType a1 Egg, objectType a2 Egg, receptacleType r1 Shelf, receptacleType r2 Shelf, heatable a1"
LAMP = "objectType l Lamp, toggleable l, inReceptacle l r1, receptacleAtLocation r1 x"


@pytest.mark.parametrize(
    ("kind", "target", "needed"),
    [
        ("pick_and_place_simple", "Shelf", "inReceptacle a2 r2"),
        ("pick_heat_then_place_in_recep", "Shelf", "inReceptacle a1 r1, isHot a1"),
        ("pick_cool_then_place_in_recep", "Shelf", "inReceptacle a1 r1, isCool a1, coolable a1"),
        ("pick_clean_then_place_in_recep", "Shelf", "inReceptacle a1 r1, isClean a1, cleanable a1"),
        ("pick_two_obj_and_place", "Shelf", "inReceptacle a1 r1, inReceptacle a2 r1"),
        ("look_at_obj_in_light", "Lamp", f"{LAMP}, isToggled l, holds me a1, atLocation me x"),
    ],
)
def test_every_condition_is_needed(kind, target, needed):
    room, facts = ([fact.split() for fact in text.split(",")] for text in (ROOM, needed))
    assert household_success(room + facts, (kind, "egg", target))
    assert not any(household_success(room + [f for f in facts if f != out], (kind, "egg", target)) for out in facts)


def test_two_objects_must_share_a_receptacle():
    facts = [fact.split() for fact in f"{ROOM}, inReceptacle a1 r1, inReceptacle a2 r2".split(",")]
    assert not household_success(facts, ("pick_two_obj_and_place", "Egg", "Shelf"))


def test_bad_input_is_named():
    with pytest.raises(UsageError, match="did you mean 'pick_and_place_simple'"):
        household_success([], ("pick_and_place", "a", "b"))
    with pytest.raises(UsageError, match="a fact is"):
        household_success(["(holds me a1)"], ("pick_and_place_simple", "a", "b"))
