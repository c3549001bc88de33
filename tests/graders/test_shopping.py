"""WebShop's reward."""

import difflib
import json
import lzma
import math
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agentbench import UsageError
from agentbench.graders import shopping_reward
from agentbench.graders.shopping import similar, title_words
from tests.conftest import ROOT

SHIRT = {
    "asin": "A",
    "title": "Acme Linen Shirt",
    "description": "Easy to MACHINE WASH.",
    "bullets": ("Has a chest", "pocket"),
    "options": (("color", ("black", "black2626", "tan", "titanium")), ("size", ("large", "x-large"))),
    "attributes": ("slim fit",),
    "query": "shirts",
    "product_category": "Clothing › Men › Shirts",
}
GOAL = {
    "asin": "A",
    "name": "Acme Linen Shirt",
    "query": "shirts",
    "product_category": "Clothing › Men › Shirts",
    "attributes": ["slim fit"],
    "price_upper": 30.0,
    "goal_options": {},
}


def grade(goal=(), product=(), options=(), **arguments):
    return shopping_reward(GOAL | dict(goal), SHIRT | dict(product), dict(options), **{"price": 20.0, **arguments})


def test_the_reward_is_the_share_of_wishes_met():
    goal = {"attributes": ["slim fit", "waterproof"], "goal_options": {"color": "black", "size": "large"}}
    assert grade(goal, options={"color": "black"}, price=30.0) == {
        "reward": 3 / 5,
        "r_type": 1.0,
        "r_att": 0.5,
        "w_att": 2 / 5,
        "r_option": 0.5,
        "w_option": 2 / 5,
        "r_price": True,
        "w_price": 1 / 5,
        "query_match": True,
        "category_match": True,
        "title_score": 1.0,
    }
    assert grade(price=30.01)["reward"] == 0.5
    assert "r_option" not in grade()
    assert grade({"attributes": []})["reward"] == 1


@pytest.mark.parametrize(
    ("attribute", "met"),
    [("fit slim", 1), ("slim fits", 1), ("machine wash", 1), ("chest pocket", 1), ("linen", 1), ("loose fit", 0)],
)
def test_an_attribute_is_listed_or_in_the_text(attribute, met):
    assert grade({"attributes": [attribute]})["r_att"] == met


@pytest.mark.parametrize(
    ("shared", "count", "query", "path", "factor"),
    [
        (0, 10, "shirts", "Clothing › Men", 0.0),
        (1, 11, "shirts", "Clothing › Men", 0.1),
        (1, 10, "other", "Clothing › Women", 0.5),
        (2, 10, "other", "Clothing › Women", 0.5),
        (1, 10, "shirts", "Toys", 1.0),
        (1, 10, "other", "Men›Clothing", 1.0),
        (3, 10, "other", "Toys", 1.0),
        (0, 0, "other", "Toys", 0.5),
    ],
)
def test_the_type_factor(shared, count, query, path, factor):
    nouns = {"A": [f"w{n}" for n in range(count)], "B": [f"w{n}" for n in range(shared)]}
    assert grade(product={"asin": "B", "query": query, "product_category": path}, nouns=nouns)["reward"] == factor


def test_a_title_that_repeats_itself_costs_its_own_target_only_upstream():
    title = "shirt " * 11
    rewards = [grade({"name": title}, {"title": title}, rules=rules)["reward"] for rules in ("upstream", "strict")]
    assert rewards == [0.1, 1.0]


def test_the_default_nouns():
    assert title_words("The 3-in-1 Café T-Shirt for MEN, men") == ["caf", "shirt", "men", "men"]


@pytest.mark.parametrize(
    ("wanted", "selected", "upstream", "strict"),
    [
        ({"color": "black2626"}, {"color": "black2626"}, 0, 1),
        ({"color": "titanium"}, {"color": "titanium"}, 0, 1),
        ({"color": "black"}, {"color": "black2626"}, 1, 0),
        ({"color": "tan"}, {"color": "titanium"}, 1, 0),
        ({"size": "x-large"}, {"size": "large"}, 1, 0),
        ({"size": "large"}, {"color": "large"}, 1, 0),
        ({"size": "large"}, {}, 0, 0),
        (["x-large"], {"size": "large"}, 1, 0),
        (["titanium"], {"color": "tan"}, 1, 0),
        (["black2626"], {"color": "black2626"}, 1, 1),
        (["X Large"], {"size": "x-large"}, 1, 1),
        (["jet black"], {"color": "black"}, 1, 1),  # The target lists nothing closer.
        (["large", "x-large"], {"size": "large"}, 1, 1),  # One group cannot hold both.
    ],
)
def test_options_on_the_target(wanted, selected, upstream, strict):
    found = [grade({"goal_options": wanted}, options=selected, rules=rules) for rules in ("upstream", "strict")]
    assert [parts["r_option"] for parts in found] == [upstream, strict]


@pytest.mark.parametrize(
    ("wanted", "value", "met"),
    [
        ("120ml", "120 ml", 1),
        ("grey", "b3-gray", 1),
        ("-", "-", 1),
        ("-", "?", 0),
        ("dark blue", "blue", 0),
        ("8", "8.5", 0),
        ("8x10", "10x8", 0),
        ("black 2 pack", "black 4 pack", 0),
        ("x-large", "large", 0),
        ("tan", "titanium", 0),
    ],
)
def test_strict_options_on_another_product(wanted, value, met):
    other = {"asin": "B", "options": {"style": [value]}}
    for goal_options in ([wanted], {"kind": wanted}):
        assert grade({"goal_options": goal_options}, other, {"style": value}, rules="strict")["r_option"] == met


@given(st.dictionaries(st.text(max_size=5), st.lists(st.text(max_size=8), min_size=1, max_size=3), max_size=3))
def test_any_target_with_its_own_options_earns_1_under_strict_rules(groups):
    own = {group: values[-1] for group, values in groups.items()}
    for wanted in (own, list(own.values())):
        assert grade({"goal_options": wanted}, {"options": groups}, own, rules="strict")["reward"] == 1


def plain_ratio(first, second):
    left, right = (set(re.sub(r"\W", " ", re.sub("[\x80-\xff]", "", text)).lower().split()) for text in (first, second))
    if not left or not right:
        return 0
    both, one, other = (" ".join(sorted(left & right) + sorted(side - (left & right))) for side in (set(), left, right))
    pairs = ((both, one), (both, other), (one, other))
    return max(round(100 * difflib.SequenceMatcher(None, *pair).ratio()) for pair in pairs)


@settings(max_examples=200)
@given(*(st.text("abcD é-_", max_size=size) for size in (14, 3, 3, 14)))
def test_the_shortcuts_of_the_fuzzy_match_change_nothing(start, one, other, end):
    first, second = start + one + end, start + other + end
    assert similar(first, second) == (plain_ratio(first, second) > 85)


def test_letters_newer_than_unicode_14_are_not_letters_on_any_python():
    assert not similar("\U00011f04", "\U00011f04")
    assert similar("北京", "北京")
    # Python 3.11 escapes this one in a repr, and upstream then compares the escape.
    assert grade({"goal_options": {"k": "\U0001fae8"}}, options={"k": "u0001fae8"})["r_option"] == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"rules": "strikt"}, "did you mean 'strict'"),
        ({"goal": {"name": None}}, "goal's 'name' must be text"),
        ({"goal": {"attributes": "slim fit"}}, "'attributes' must be a list"),
        ({"goal": {"goal_options": "red"}}, "'goal_options' must map"),
        ({"goal": {"price_upper": "30"}}, "'price_upper' must be a number"),
        ({"product": {"bullets": [1]}}, "product's 'bullets'"),
        ({"product": {"options": ["red"]}, "rules": "strict"}, "pair each group"),
        ({"options": {"size": 9}}, "options must map"),
        ({"price": math.nan}, "price must be a number"),
        ({"price": True}, "price must be a number"),
        ({"nouns": ["shirt"]}, "nouns must map"),
        ({"nouns": {"B": []}}, "no list of words for 'A'"),
    ],
)
def test_bad_input_is_named(arguments, message):
    with pytest.raises(UsageError, match=message):
        grade(**arguments)


@pytest.fixture(scope="module")
def recorded(real_data):
    def read(name):
        with lzma.open(real_data / "webshop" / f"{name}.xz") as lines:
            return [json.loads(line) for line in lines] if name.endswith("l") else json.load(lines)

    renamed = {"Title": "title", "Description": "description", "BulletPoints": "bullets", "Attributes": "attributes"}
    products = {row["asin"]: {renamed.get(k, k): v for k, v in row.items()} for row in read("products_loaded.jsonl")}

    def regrade(row, **arguments):
        return shopping_reward(row["goal"], products[row["asin"]], row["options"], price=row["price"], **arguments)

    return read, products, regrade


def test_every_recorded_reward_and_part_is_matched_bit_for_bit(recorded):
    read, _, regrade = recorded
    rows, nouns = read("rewards.jsonl"), read("title_nouns_sm380.json")
    assert len(rows) == 3197
    for row in rows:
        assert repr(regrade(row, nouns=nouns)) == repr({"reward": row["reward"], **row["parts"]})


def test_the_docs_state_what_the_default_noun_rule_changes(recorded):
    read, _, regrade = recorded
    pairs = [(regrade(row)["reward"], row["reward"]) for row in read("rewards.jsonl")]
    changed = sum(ours != theirs for ours, theirs in pairs)
    flipped = sum((ours == 1) != (theirs == 1) for ours, theirs in pairs)
    shift = math.fsum(ours - theirs for ours, theirs in pairs) / len(pairs)
    row = f"| {changed} ({changed / len(pairs):.1%}) | {flipped} ({flipped / len(pairs):.2%}) | {shift:.3f} |"
    assert row in (ROOT / "docs" / "graders.md").read_text(encoding="utf-8")


def test_strict_rules_make_every_real_goal_winnable(recorded):
    read, products, _ = recorded
    goals = read("goals_synthetic_seed0.jsonl")
    lost = [goal for goal in goals if goal["target_purchase_reward"] < 1]
    assert len(lost) == 458
    for goal in [*lost, *goals[::5], *read("goals_human_seed0.jsonl")]:
        product, own = products[goal["asin"]], goal["goal_options"]
        if isinstance(own, list):
            own = {group: value for group, values in product["options"].items() for value in values if value in own}
        assert shopping_reward(goal, product, own, price=0, rules="strict")["reward"] == 1


def test_strict_rules_give_nothing_for_a_value_that_the_product_does_not_offer():
    parts = grade(
        {"goal_options": {"color": "red"}}, {"options": {"color": ["blue"]}}, {"color": "red"}, rules="strict"
    )
    assert parts["r_option"] == 0
