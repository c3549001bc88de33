"""The built-in shop."""

import functools
import re
import statistics
from collections import Counter, defaultdict

import gymnasium
import pytest

import agentbench
from agentbench.core.digest import digest
from agentbench.envs.webshop import generate
from agentbench.envs.webshop.generate.departments import AISLES
from agentbench.graders import shopping_reward
from agentbench.graders.shopping import count_upstream, similar

WEBSHOP = "agentbench/WebShop-v0"
WORLDS = [(seed, kind) for seed in (0, 1) for kind in generate.KINDS]

goals_of = functools.cache(generate.goals)


class FirstHit:
    """Searches for the instruction and buys the first hit, with whichever of the goal's options it offers."""

    privileged = True

    def __init__(self, affordable=False):
        self.affordable = affordable

    def act(self, turns):
        return [self.action(turn) for turn in turns]

    def action(self, turn):
        goal = turn.env.goal()
        if not turn.history:
            return f"search[{goal.text}]"
        if len(turn.history) == 1:
            rows = re.findall(r"\[SEP\] (\w{10}) \[SEP\] .*? \[SEP\] \$([\d.]+)", turn.observation)
            cheap = [asin for asin, price in rows if not self.affordable or float(price) <= goal.price_upper]
            return f"click[{(cheap or rows[0])[0].lower()}]"
        done = [step.reply.action for step in turn.history]
        wanted = [f"click[{value}]" for _, value in goal.options]
        return next((a for a in wanted if a in turn.info["admissible_actions"] and a not in done), "click[buy now]")


def reward(goal, target, product, rules):
    """The reward for buying the product with those of the goal's values that it offers."""
    values = [value for _, value in goal.options]
    wanted = {
        **target._asdict(),
        "name": target.title,
        "attributes": goal.attributes,
        "price_upper": goal.price_upper,
        "goal_options": dict(goal.options) if goal.options[0][0] else values,
    }
    chosen = {group: value for group, offered in product.options for value in offered if value in values}
    return shopping_reward(wanted, product._asdict(), chosen, price=product.pricing[0], rules=rules)["reward"]


def lines(seed):
    found = defaultdict(list)
    for product in generate.products(seed):
        found[product.query].append(product)
    return found


@pytest.mark.slow
def test_a_seed_always_gives_the_same_shop():
    """If this fails, raise `VERSION`, which keys the cached catalogue, and register a new version of the id."""
    made = [
        [list(generate.products(0)), *(goals_of(0, kind)[split] for split in ("test", "dev", "train"))]
        for kind in generate.KINDS
    ]
    assert (generate.VERSION, digest(repr(made))[:16]) == ("1", "de019967ba2ec8a7")
    assert not {product.asin for product in generate.products(0)} & {product.asin for product in generate.products(1)}


def test_the_catalogue_is_large_and_varied():
    products = list(generate.products(0))
    assert len({product.asin for product in products}) == len(products) > 3000
    assert all(re.fullmatch("B0[0-9A-Z]{8}", product.asin) for product in products)
    assert all(len(product.pricing) == 1 and product.options for product in products)
    assert len({product.product_category.split(" › ")[1] for product in products}) == 100
    assert len(lines(0)) == 500


@pytest.mark.parametrize("seed", [0, 1])
def test_the_text_claims_exactly_the_attributes_and_the_title_none(seed):
    features = {aisle.path: [feature.text for feature in aisle.features] for aisle in AISLES}
    for product in generate.products(seed):
        known = features[product.product_category.split(" › ")[0]]
        text = " ".join((product.description, *product.bullets)).lower()
        assert sorted(feature for feature in known if feature in text) == list(product.attributes)
        assert not any(feature in f"{product.title} {product.bullets[0]}".lower() for feature in known)


def test_no_feature_passes_for_another_and_every_option_can_be_matched():
    product = next(iter(generate.products(0)))
    for aisle in AISLES:
        texts = [feature.text for feature in aisle.features]
        assert [(a, b) for a in texts for b in texts if a in b or similar(a, b)] == [(a, a) for a in texts]
        values = [(group, value) for group, values in aisle.options for value in values]
        assert len({value for _, value in values}) == len(values)
        stocked = product._replace(options=aisle.options)
        for option in values:
            goal = generate.Goal(0, "", (), (option,), 1e6)
            assert reward(goal, stocked, stocked, "upstream") == 1, option


@pytest.mark.parametrize(("seed", "kind"), [(0, "synthetic"), (1, "human")])
def test_splits_share_no_product_line_and_begin_with_a_fair_sample(seed, kind):
    products, goals = list(generate.products(seed)), goals_of(seed, kind)
    assert {split: len(found) for split, found in goals.items()} == {"train": 4500, "dev": 500, "test": 500}
    asked = [{products[goal.product].query for goal in found} for found in goals.values()]
    assert sum(map(len, asked)) == len(set.union(*asked)) == 500
    assert len({products[goal.product].product_category.split(" › ")[1] for goal in goals["test"][:100]}) == 100
    everything = [goal for found in goals.values() for goal in found]
    assert len({goal.text for goal in everything}) == len(everything)
    for goal in everything:
        assert all(wish in goal.text for wish in (*goal.attributes, *(value for _, value in goal.options)))
        assert goal.text.endswith(f", and price lower than {goal.price_upper:.2f} dollars")
        assert goal.text.startswith("Find me ") == all(group for group, _ in goal.options) == (kind == "synthetic")


@pytest.mark.parametrize("kind", generate.KINDS)
@pytest.mark.parametrize("rules", ["upstream", "strict"])
def test_of_its_line_only_the_target_wins_and_a_trap_fails_on_price_alone(kind, rules):
    products, by_line = list(generate.products(0)), lines(0)
    for goal in goals_of(0, kind)["test"][:50]:
        target = products[goal.product]
        line = by_line[target.query]
        assert [product for product in line if reward(goal, target, product, rules) == 1] == [target]
        traps = [product for product in line if product.pricing[0] > goal.price_upper]
        assert {reward(goal, target, trap._replace(pricing=(1.0,)), rules) for trap in traps} == {1}


@pytest.mark.slow
@pytest.mark.parametrize(("seed", "kind"), WORLDS)
def test_every_goal_is_winnable_under_both_rules(seed, kind):
    products = list(generate.products(seed))
    for goal in (goal for found in goals_of(seed, kind).values() for goal in found):
        target = products[goal.product]
        assert reward(goal, target, target, "upstream") == reward(goal, target, target, "strict") == 1


@pytest.mark.parametrize("kind", generate.KINDS)
def test_no_wrong_option_passes_for_the_right_one(kind):
    products = list(generate.products(0))
    assert min(len(values) for product in products for _, values in product.options) >= 2
    for goal in goals_of(0, kind)["test"]:
        for group, value in goal.options:
            wanted = {group: value} if group else [value]
            offered = [(name, each) for name, values in products[goal.product].options for each in values]
            assert [each for name, each in offered if count_upstream(wanted, {name: each})] == [value]


def test_few_goals_can_be_won_with_another_product():
    products, contested = list(generate.products(0)), 0
    for goal in goals_of(0, "synthetic")["test"]:
        able = [
            each for each in products if each.pricing[0] <= goal.price_upper and goal.attributes[0] in each.attributes
        ]
        able = [each for each in able if set(goal.attributes) <= set(each.attributes)]
        contested += sum(reward(goal, products[goal.product], each, "upstream") == 1 for each in able) > 1
    assert contested == 47


def test_nothing_but_reading_tells_the_target_from_its_affordable_rivals():
    products, by_line = list(generate.products(0)), lines(0)
    place = {product.asin: number for number, product in enumerate(products)}
    clues = {
        "asin": lambda product: product.asin,
        "position": lambda product: place[product.asin],
        "price": lambda product: (product.pricing, product.asin),
        "title": lambda product: (len(product.title), product.asin),
    }
    ends, chance = Counter(), []
    for goal in goals_of(0, "synthetic")["test"] + goals_of(0, "synthetic")["dev"]:
        target = products[goal.product]
        rivals = [product for product in by_line[target.query] if product.pricing[0] <= goal.price_upper]
        chance.append(1 / len(rivals))
        ends.update(
            (name, end) for name, clue in clues.items() for end in (min, max) if end(rivals, key=clue) is target
        )
    assert len(ends) == 8
    assert all(abs(count / len(chance) - statistics.fmean(chance)) < 0.03 for count in ends.values())


def check_that_reading_pays(seed, kind, limit):
    env = gymnasium.make(WEBSHOP, split="test", world_seed=seed, goals=kind)
    assert agentbench.evaluate(env, FirstHit(), limit=limit).summary.success.mean < 0.35
    assert agentbench.evaluate(env, "oracle", limit=limit).summary.success.mean == 1
    products = list(generate.products(seed))
    found = 0
    for task in env.task_ids[:limit]:
        env.reset(options={"task": task})
        goal = env.goal()
        target = products[goal.product]
        assert target.asin in env.step(f"search[{target.query}]")[0]
        found += target.asin in env.step(f"search[{goal.text}]")[0]
    assert found >= 0.98 * limit - 1


@pytest.mark.parametrize(("seed", "kind"), [(0, "synthetic"), (1, "human")])
def test_the_first_hit_loses_and_the_oracle_wins(seed, kind):
    check_that_reading_pays(seed, kind, 150)


@pytest.mark.slow
@pytest.mark.parametrize(("seed", "kind"), WORLDS)
def test_the_first_hit_loses_and_the_oracle_wins_on_all_test_goals(seed, kind):
    check_that_reading_pays(seed, kind, 500)


def test_an_unknown_kind_of_goal_is_named():
    with pytest.raises(agentbench.UsageError, match="did you mean 'human'"):
        generate.goals(0, "humans")
