import pytest

from agentbench.core.rng import Rng
from agentbench.envs.textcraft import oracle
from agentbench.envs.textcraft.tasks import load_tasks
from tests.envs.textcraft.support import finish, make, play, shapeless, write

BOOK, TASKS = load_tasks("builtin", "all", None)


def test_it_wins_every_goal_in_the_planned_turns_and_only_netherite_block_needs_over_30():
    env, strict, long = make(max_turns=60), make(max_turns=60, rules="strict"), {}
    for task in TASKS:
        play(env, task.id)
        play(strict, task.id)
        turns = len(finish(env))
        assert len(finish(strict)) <= turns == oracle.shortest_plan(BOOK, task.goal).turns
        assert env.snapshot().success
        assert strict.snapshot().success
        if turns > 30:
            long[task.id] = (turns, task.split)
    assert long == {"netherite_block": (48, "train")}


@pytest.mark.parametrize("rules", ["upstream", "strict"])
@pytest.mark.parametrize("split", ["dev", "test"])
def test_it_wins_within_30_turns_after_random_moves(split, rules):
    env = make(split=split, rules=rules, max_turns=50)
    for task in env.tasks:
        rng, ways = (
            Rng("wander", task.id),
            [way for one in BOOK.reachable(task.goal) for way in BOOK.variants[one.output]],
        )
        play(env, task.id)
        for _ in range(10):
            recipe = rng.choice(ways)
            for action in (f"get {rng.between(1, 9)} {rng.choice(recipe.inputs)[0]}", recipe.command()):
                if not env.snapshot().done:
                    env.step(action)
        assert len(finish(env)) <= 30
        assert env.snapshot().success


def test_it_uses_what_is_held_even_of_mixed_kinds():
    held = (("oak planks", 2), ("birch planks", 3))
    assert oracle.shortest_plan(BOOK, "ladder", held).turns == 3
    assert (
        oracle.best_command(BOOK, "chest", (("birch logs", 2),), in_bulk=True)
        == "craft 8 birch planks using 2 birch logs"
    )
    assert oracle.best_command(BOOK, "bucket", (("iron ingot", 1),), in_bulk=False) == "get 2 iron ingot"


def fewest_turns(goal, inventory):
    """Breadth-first search over inventories. A base item is fetched in plenty, since the amount is free."""
    ways = [way for item in {one.output for one in BOOK.reachable(goal)} for way in BOOK.variants[item]]
    level, turns = {frozenset(inventory)}, 0
    while True:
        following, turns = set(), turns + 1
        for held in map(dict, level):
            for way in ways:
                lacking = [name for name, count in way.inputs if held.get(name, 0) < count]
                following |= {frozenset({**held, name: 99}.items()) for name in lacking if name in BOOK.base}
                if not lacking and way.output == goal:
                    return turns
                if not lacking:
                    after = {**held, **{name: held[name] - count for name, count in way.inputs}}
                    following.add(frozenset({**after, way.output: held.get(way.output, 0) + way.amount}.items()))
        level = following


def test_no_plan_is_shorter():
    small = [task.goal for task in TASKS if len(BOOK.reachable(task.goal)) <= 6]
    small = [goal for goal in small if oracle.shortest_plan(BOOK, goal).turns <= 8]
    assert len(small) > 200
    for goal in small:
        rng = Rng("held", goal)
        names = dict.fromkeys(name for recipe in BOOK.reachable(goal) for name, _ in recipe.inputs)
        inventory = tuple((name, rng.between(1, 3)) for name in names if rng.below(2))
        assert oracle.shortest_plan(BOOK, goal, inventory).turns == fewest_turns(goal, inventory), goal


def test_it_still_wins_when_the_search_is_cut_short(monkeypatch):
    monkeypatch.setattr(oracle, "MAX_EXPANSIONS", 2)
    env = make(max_turns=99)
    play(env, "magenta_banner")
    finish(env)
    assert env.snapshot().success


def test_a_very_long_plan_costs_no_more_than_a_short_one(tmp_path):
    chain = [shapeless(f"tier{tier + 1}", *[f"tier{tier}"] * 9) for tier in range(20)]
    env = make(data=write(tmp_path, *chain))
    play(env, "tier20")
    assert env.oracle_action() == f"get {9**20} tier0"
    assert {task.split for task in env.tasks if task.depth > 2} == {"train"}
