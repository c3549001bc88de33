import gymnasium
import pytest

from agentbench import UsageError
from agentbench.graders import crafting_success


@pytest.mark.parametrize(
    ("inventory", "expected"),
    [
        ({"oak planks": 4, "sand": 1}, 1),
        ({"minecraft:Oak_Planks": 1}, 1),
        ({"oak planks": 0}, 0),
        ({"dark oak planks": 4}, 0),
        ({}, 0),
        ("Inventory: [sand] (1) [oak planks] (10) ", 1),
        ("Inventory: [oak planks] (0) [dark oak planks] (4)", 0),
        ("Inventory: You are not carrying anything.", 0),
    ],
)
def test_the_goal_must_be_held(inventory, expected):
    for goal in ("oak planks", "oak_planks", "minecraft:oak_planks"):
        assert crafting_success(inventory, goal) == expected


@pytest.mark.parametrize(
    "inventory",
    ["Could not execute Inventory: [stick] (1)", "Inventory: stick", ["stick"], {"stick": -1}, {"stick": "1"}],
)
def test_anything_but_an_inventory_is_refused(inventory):
    with pytest.raises(UsageError, match="inventory"):
        crafting_success(inventory, "stick")


def test_an_empty_goal_is_refused():
    with pytest.raises(UsageError, match="goal"):
        crafting_success({"stick": 1}, " ")


def test_it_agrees_with_the_environment_at_every_turn():
    game = gymnasium.make("agentbench/TextCraft-v0", split="dev")
    for task in game.task_ids[:10]:
        game.reset(options={"task": task})
        while not game.snapshot().done:
            reward = game.step(game.oracle_action())[1]
            assert crafting_success(dict(game.snapshot().state.inventory), task) == reward
