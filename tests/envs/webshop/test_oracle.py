"""The oracle wins what can be won, from wherever it is asked."""

import itertools

import pytest

from agentbench import DeadEndError
from agentbench.core.rng import Rng
from agentbench.graders import shopping_reward
from tests.envs.webshop.support import ITEMS, finish, item, make, make_real, play, recorded, task_of, write_shop

SEARCHES = ("search[<r>]", "search[<c> fashion]", "search[shirt search_results]", "search[table]", "nonsense")


def wander(env, task, moves):
    """Take random moves that buy nothing. Half of the walks start on the oracle's way."""
    rng = Rng("wander", task)
    _, info = play(env, task)
    for _ in range(rng.below(2) * 2):
        info = env.step(env.oracle_action())[4]
    for _ in range(moves):
        clicks = [action for action in info["admissible_actions"] if action != "click[buy now]"]
        info = env.step(rng.choice(clicks if clicks and rng.below(5) else SEARCHES))[4]


@pytest.mark.parametrize("rules", ["upstream", "strict"])
@pytest.mark.parametrize("kind", ["synthetic", "human"])
def test_built_in_goals(kind, rules):
    env = make(goals=kind, rules=rules)
    for task in env.task_ids[:: len(env.task_ids) // 40]:
        play(env, task)
        assert len(finish(env)) <= 3 + len(env.goal().options)
        wander(env, task, 6)
        finish(env)


@pytest.mark.parametrize("rules", ["upstream", "strict"])
@pytest.mark.parametrize("kind", ["synthetic", "human"])
def test_real_goals(real_data, kind, rules):
    env, rows = make_real(real_data, goals=kind, rules=rules), recorded(real_data, f"goals_{kind}_seed0.jsonl")
    for task in env.task_ids[:80]:
        if rules == "strict" or rows[int(task.partition("-")[2])].get("target_purchase_reward", 1) == 1:
            play(env, task)
            finish(env)
            wander(env, task, 6)
            finish(env)


@pytest.mark.slow
@pytest.mark.parametrize(("rules", "dead_ends"), [("upstream", 458), ("strict", 0)])
def test_every_real_goal(real_data, rules, dead_ends):
    env, rows, lost = make_real(real_data, rules=rules), recorded(real_data, "goals_synthetic_seed0.jsonl"), []
    for task in env.task_ids:
        play(env, task)
        try:
            finish(env)
        except DeadEndError:
            lost.append(rows[int(task.partition("-")[2])]["target_purchase_reward"])
    assert len(lost) == dead_ends
    assert 1 not in lost


def test_real_dead_ends_are_so_by_trying_every_purchase(real_data):
    env, rows = make_real(real_data), recorded(real_data, "goals_synthetic_seed0.jsonl")
    nouns, products, checked = recorded(real_data, "title_nouns_sm380.json"), list(env.catalogue), 0
    for position in [position for position, row in enumerate(rows) if row["target_purchase_reward"] < 1][:3]:
        play(env, env.task_ids[position])
        try:
            finish(env)
        except DeadEndError:
            checked += 1
            for number, product in enumerate(products):
                arguments = {"price": env.price(number), "nouns": nouns}
                bare = shopping_reward(rows[position], product._asdict(), {}, **arguments)
                if bare["r_type"] == bare["r_att"] == bare["r_price"] == 1:
                    for values in itertools.product(*(values for _, values in product.options)):
                        selected = {group: value for (group, _), value in zip(product.options, values, strict=True)}
                        assert shopping_reward(rows[position], product._asdict(), selected, **arguments)["reward"] < 1
    assert checked


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_shop(tmp_path_factory.mktemp("shop"), ITEMS)


def test_awkward_options_are_dead_ends_only_under_upstreams_rules(data):
    upstream, strict = make(data=data), make(data=data, rules="strict")
    for words in (("black2626",), ("rug", "narrow")):
        play(upstream, task_of(upstream, *words))
        with pytest.raises(DeadEndError):
            upstream.oracle_action()
    assert len(strict.task_ids) == len(upstream.task_ids)
    for task in strict.task_ids:
        play(strict, task)
        finish(strict)


def test_every_value_can_be_asked_for_under_strict_rules(tmp_path):
    options = {"shade": ["a b", "a  b", "a b (2)", "a b", "★", "", "search", "two\nlines"], "size": ["★", "buy now"]}
    folder = write_shop(tmp_path / "shop", [item("A", "Oak Desk", options=options, wish="Find me a desk")])
    env = make(data=folder, rules="strict")
    assert len(env.task_ids) == 16
    for task in env.task_ids:
        play(env, task)
        finish(env)


def test_it_mends_a_selection_and_keeps_what_is_right(data):
    env = make(data=data)
    task = task_of(env, "red", "small")
    play(env, task, "search[lamp]", "click[lamp]", "click[red]", "click[large]", "click[reviews]")
    assert finish(env) == ["click[< prev]", "click[small]", "click[buy now]"]
    play(env, task, "search[lamp search_results]", "click[lamp]", "click[red]", "click[reviews]")
    assert finish(env)[0].startswith("search[")


def test_it_buys_another_product_where_the_target_cannot_win(tmp_path):
    """No search for the wish or the target's title finds the other one."""
    items = [
        item("A", "Oak Desk", options={"finish": ["tan9"]}, wish="Find me a table"),
        item("B", "Bureau", options={"kind": ["matt", "finish"]}),
        *(item(f"C{number}", "Tan9 Finish Table") for number in range(50)),
    ]
    nouns = {listing["asin"]: ["desk"] for listing, _, _ in items}
    env = make(data=write_shop(tmp_path / "shop", items), nouns=nouns)
    env.reset(seed=0)
    assert finish(env) == ["search[Bureau]", "click[b]", "click[finish]", "click[buy now]"]


def test_it_takes_a_cheaper_selection_when_turns_are_short(tmp_path):
    options = {"length": ["9 cm long"], "width": ["9 cm"]}
    folder = write_shop(tmp_path / "shop", [item("A", "Oak Desk", options=options, wish="Find me a desk")])
    clicks = []
    for turns in (15, 4):
        env = make(data=folder, max_turns=turns)
        env.reset(seed=0)
        clicks.append(finish(env)[2:-1])
    assert clicks == [["click[9 cm long]", "click[9 cm]"], ["click[9 cm]"]]


def hidden(count, **fields):
    """A desk behind `count` others that read the same and cost too much."""
    decoys = [item(f"A{number:03}", "Oak Desk", price="$900.00") for number in range(count)]
    return [*decoys, item("TARGET", "Oak Desk", wish="Find me a desk", **fields)]


@pytest.mark.parametrize(
    ("items", "rules", "search", "pages"),
    [
        (hidden(25), "upstream", "Find me a desk", 2),
        (hidden(60, full_description="Waxed"), "upstream", "Oak Desk Waxed", 0),
        (hidden(60), "upstream", "<q> desk", 6),
        (hidden(200), "strict", "TARGET", 0),
    ],
)
def test_it_finds_a_target_that_its_title_does_not(tmp_path, items, rules, search, pages):
    env = make(data=write_shop(tmp_path / "shop", items), rules=rules)
    env.reset(seed=0)
    assert finish(env) == [f"search[{search}]", *["click[next >]"] * pages, "click[target]", "click[buy now]"]
