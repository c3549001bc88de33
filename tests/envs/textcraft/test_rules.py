"""Replies and reasons under both kinds of rules."""

import time

import pytest

from agentbench.envs.textcraft import rules
from tests.envs.textcraft.support import make, play

PLANKS = ("get 3 oak logs", "craft 4 oak planks using 1 oak logs")
NO_RECIPE = "Could not find a valid recipe for ItemTagWithCount(item_tag=ItemTag(tag={}, item_id={}), count=1)"
STICK = NO_RECIPE.format(None, "'minecraft:stick'")
LACKING = "Could not find enough items to craft minecraft:stick"


@pytest.mark.parametrize(
    ("action", "reply", "reason"),
    [
        ("get 0 sand", "Got 0 sand", ""),
        ("get 007 iron_ingot\nand more", "Got 7 iron_ingot", ""),
        ("get 1 gold nugget", "Got 1 gold nugget", ""),
        ("get 1 honey block", "Got 1 honey block", ""),
        ("get 1 gold ingot", "Could not find gold ingot", rules.MUST_BE_CRAFTED),
        ("get 1 planks", "Could not find planks", rules.GENERIC_ITEM),
        ("get 1 sand ", "Could not find sand ", rules.UNKNOWN_ITEM),
        ("Get 1 sand", "Could not execute Get 1 sand", rules.NOT_A_COMMAND),
        ("inventory please", "Inventory: [oak logs] (2) [oak planks] (4) ", ""),
        ("craft 99 stick using 2 oak planks", "Crafted 4 minecraft:stick", ""),
        ("craft stick using 9 sand, planks", "Wrong item format: planks", rules.NO_COUNT),
        ("craft stick using 2 planks", LACKING, rules.GENERIC_INGREDIENT),
        ("craft stick using 2 plonks", LACKING, rules.UNKNOWN_INGREDIENT),
        ("craft stick using 2 bamboo", LACKING, rules.NOT_HELD),
        ("craft stick using 4 oak planks", STICK, rules.WRONG_COUNTS),
        ("craft stick using 2 oak logs", STICK, rules.WRONG_INGREDIENTS),
        ("craft planks using 1 oak logs", NO_RECIPE.format("'minecraft:planks'", None), rules.GENERIC_ITEM),
        ("craft sand using 1 oak logs", NO_RECIPE.format(None, "'minecraft:sand'"), rules.MUST_BE_FETCHED),
        ("craft é\U0001fae8 using 1 oak logs", NO_RECIPE.format(None, r"'minecraft:é\U0001fae8'"), rules.UNKNOWN_ITEM),
    ],
)
def test_upstream_replies(action, reply, reason):
    observation, info = play(make(), "chest", *PLANKS, action)
    assert (observation, info["reason"]) == (reply, reason)


@pytest.mark.parametrize(
    ("action", "reply", "reason"),
    [
        ("  > GET  2x minecraft:Iron_Ingots.\n", "Got 2 iron ingot", ""),
        ("get sand", "Got 1 sand", ""),
        ("Inventory", "Inventory: [oak logs] (2) [oak planks] (4)", ""),
        ("craft sticks using 2 planks", "Crafted 4 stick", ""),
        ("craft 8 stick using 4 oak plank", "Crafted 8 stick", ""),
        ("craft 8 planks using 2 oak logs", "Crafted 8 oak planks", ""),
        ("get 0 sand", "at least 1", rules.COUNT_ZERO),
        ("get 1 stick", "it must be crafted", rules.MUST_BE_CRAFTED),
        ("get 1 planks", "Craft one of: acacia planks, birch planks", rules.GENERIC_ITEM),
        ("get 1 " + "z" * 999, 'zzz..."', rules.UNKNOWN_ITEM),
        ("get 1 sand\nget 1 dirt", "one command per turn", rules.SEVERAL_LINES),
        ("inventoryx", "The commands are", rules.NOT_A_COMMAND),
        ("craft 2 sand using 1 oak logs", "get 2 sand", rules.MUST_BE_FETCHED),
        ("craft stick", "list the ingredients", rules.NO_INGREDIENTS),
        ("craft stick using", "list the ingredients", rules.NO_INGREDIENTS),
        ("craft stick using 2 plonks", 'no item "plonks"', rules.UNKNOWN_INGREDIENT),
        ("craft stick using 6 planks", "it takes 6 planks, and you have 4", rules.NOT_HELD),
        ("craft stick using 4 planks, 2 oak planks", "it takes 4 planks, and you have 2", rules.NOT_HELD),
        ("craft stick using 3 planks", "craft 4 stick using 2 planks", rules.WRONG_COUNTS),
        ("craft 8 stick using 2 planks", "craft 4 stick using 2 planks", rules.WRONG_COUNTS),
        ("craft torch using 2 coal, 1 stick", "craft 4 torch using", rules.WRONG_COUNTS),
        ("craft stick using 2 planks, 1 oak logs", "These count as planks: acacia", rules.WRONG_INGREDIENTS),
    ],
)
def test_strict_replies(action, reply, reason):
    env = make(rules="strict")
    observation, info = play(env, "chest", *PLANKS, action)
    assert info["reason"] == reason
    assert reply in observation if reason else reply == observation
    assert len(observation) < 300
    if reason:
        assert env.step("inventory")[0] == "Inventory: [oak logs] (2) [oak planks] (4)"


def test_an_oak_log_makes_planks_under_strict_rules_only():
    for used in ("oak log", "oak logs"):
        actions = ("get 1 oak log", f"craft 4 oak planks using 1 {used}")
        assert not play(make(), "oak_planks", *actions)[1]["valid"]
        assert play(make(rules="strict"), "oak_planks", *actions)[1]["success"]


def test_a_generic_name_takes_the_members_that_were_gained_first():
    birch = ("get 1 birch logs", "craft 4 birch planks using 1 birch logs")
    actions = (*PLANKS, *birch, "craft 12 stick using 6 planks", "inventory")
    assert (
        play(make(rules="strict"), "chest", *actions)[0] == "Inventory: [oak logs] (2) [birch planks] (2) [stick] (12)"
    )


@pytest.mark.parametrize("rules", ["upstream", "strict"])
def test_only_the_goal_is_rewarded_and_it_may_come_on_the_last_turn(rules):
    env = make(rules=rules, max_turns=3)
    env.reset(options={"task": "stick"})
    results = [env.step(action)[1:4] for action in (*PLANKS, "craft 4 stick using 2 oak planks")]
    assert results == [(0, False, False), (0, False, False), (1, True, False)]


@pytest.mark.parametrize("rules", ["upstream", "strict"])
def test_parsing_is_linear(rules):
    """A quadratic parser would need minutes for any of these."""
    env, start = make(rules=rules), time.process_time()
    for head, piece in [("craft ", " using "), ("craft ", "9"), ("get ", "9"), ("craft stick using ", "1 sand,")]:
        assert not play(env, "stick", head + piece * (400_000 // len(piece)))[1]["valid"]
    assert time.process_time() - start < 5


def test_strict_rules_let_fetched_oak_logs_pay_for_an_oak_log():
    env = make(split="all", rules="strict")
    env.reset(options={"task": "oak_planks"})
    env.step("get 2 oak logs")
    assert env.step("craft 4 oak planks using 1 oak log")[1] == 1
