"""Goals, ids, splits and the table of nouns."""

import gzip
import json
import pickle
import random
import tracemalloc
from collections import Counter

import pytest

from agentbench import DataError, UsageError
from agentbench.envs.webshop.goals import UpstreamRandom
from tests.envs.webshop.support import ITEMS, finish, item, make, make_real, play, task_of, write_shop

NOUNS = {listing["asin"]: listing["name"].lower().split()[-1:] for listing, _, _ in ITEMS}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_shop(tmp_path_factory.mktemp("shop"), ITEMS)


def goals(env):
    return [env.goal(task) for task in env.task_ids]


def test_the_draws_are_those_of_upstreams_python():
    draws, order = UpstreamRandom(233), list(range(10))
    draws.shuffle(order)
    found = (order, draws.uniform(9.0, 2.0), [draws.two_of((1, 2, 3, 4)[:count]) for count in (2, 3, 4, 4, 4)])
    assert found == ([5, 9, 0, 1, 4, 7, 6, 3, 8, 2], 7.11932792784763, [(1, 2), (3, 1), (2, 3), (3, 1), (4, 2)])


def test_goal_texts(data):
    synthetic, human = goals(make(data=data)), goals(make(data=data, goals="human"))
    assert Counter(goal.product for goal in synthetic) == {0: 6, 1: 4, 2: 1}
    cap = human[0].price_upper
    assert cap in (40, 50, 60)
    assert any(
        goal.text == f"a red lamp, please, and price lower than {goal.price_upper:.2f} dollars" for goal in human
    )
    assert [(goal.text, goal.price_upper) for goal in synthetic if goal.product == 2] == [("Find me a vase", 1e6)]


def test_the_world_seed_alone_draws_prices_and_caps(data, tmp_path, monkeypatch):
    def drawn(seed):
        env = make(data=data, world_seed=seed)
        return env.price(0), goals(env)

    price, first = drawn(0)
    other_price, other = drawn(1)
    assert price != other_price
    assert [(goal.product, goal.options) for goal in first] == [(goal.product, goal.options) for goal in other]
    monkeypatch.setenv("AGENTBENCH_CACHE", str(tmp_path))
    random.random()
    before = random.getstate()
    assert drawn(0) == (price, first)
    assert random.getstate() == before


def test_ids_are_positions_and_nothing_else_is_a_task(data):
    env = make(data=data)
    assert (env.task_ids[:2], env.task_ids[-1]) == (("synthetic-0", "synthetic-1"), "synthetic-10")
    for wrong in ("synthetic-11", "synthetic-01", "synthetic--1", "human-0", "synthetic-" + "9" * 5000, "0", 0):
        assert wrong not in env.task_ids
        with pytest.raises(UsageError, match="no task"):
            env.reset(options={"task": wrong})


def test_the_start_does_not_give_the_target_away():
    env = make(split="test")
    for task in env.task_ids[:100]:
        target = env.catalogue[env.goal(task).product]
        shown = repr(play(env, task)).lower()
        assert target.asin.lower() not in shown
        assert target.title.lower() not in shown


def test_every_built_in_department_has_advice():
    env = make()
    assert {product.category for product in env.catalogue} == set(env.chat.skills) - {""}


def test_goals_take_no_memory_until_they_are_asked_for(tmp_path):
    options = {group: [f"{group}{number}" for number in range(50)] for group in "abc"}
    folder = write_shop(tmp_path / "shop", [item("DESK", "Oak Desk", options=options, wish="Find me a desk")])
    make(data=folder, split="test")
    tracemalloc.start()
    env = make(data=folder, split="train")
    _, info = env.reset(options={"task": "synthetic-124999"})
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert (len(env.task_ids), info["task"]) == (125_000 - 1500, "synthetic-124999")
    assert held < 125_000
    finish(env)


def test_too_many_goals_are_refused(tmp_path):
    options = {group: [f"{group}{number}" for number in range(50)] for group in "abcdef"}
    with pytest.raises(DataError, match=r"options of DESK take the catalogue over .* set goals=human"):
        make(data=write_shop(tmp_path / "shop", [item("DESK", "Oak Desk", options=options, wish="A desk")]))


@pytest.mark.parametrize("split", [None, "train", "dev"])
def test_a_split_without_goals_says_what_to_set(data, split):
    with pytest.raises(
        UsageError, match=f"11 synthetic goals leave none for the {split or 'train'} split; set split=all"
    ):
        make(data=data, split=split)


def test_strict_rules_leave_out_a_goal_that_its_product_cannot_meet(data):
    upstream, strict = (make(data=data, goals="human", rules=name) for name in ("upstream", "strict"))
    assert len(upstream.task_ids) == 2
    assert list(strict.task_ids) == [task_of(upstream, "red")]


def test_only_strict_splits_share_no_product(real_data):
    def targets(name):
        envs = [make_real(real_data, split=split, rules=name) for split in ("test", "dev", "train")]
        return envs, [Counter(goal.product for goal in goals(env)) for env in envs]

    _, (test, dev, train) = targets("upstream")
    assert sum(count for product, count in test.items() if product in dev or product in train) == 481
    envs, (test, dev, train) = targets("strict")
    assert len(test) + len(dev) + len(train) == len(test | dev | train) == 415
    assert (len(test), len(dev), test.total()) == (61, 64, 500)
    everything = make_real(real_data, rules="strict")
    assert sorted(everything.task_ids) == sorted(task for env in envs for task in env.task_ids)
    upstream = make_real(real_data)
    assert all(upstream.goal(task) == envs[0].goal(task) for task in envs[0].task_ids)
    assert envs[1].task_ids[0] not in envs[0].task_ids


def test_nouns_decide_the_type_and_enter_the_fingerprint_by_content(data, tmp_path):
    plain, packed = tmp_path / "nouns.json", tmp_path / "table"
    plain.write_text(json.dumps(NOUNS, indent=1), "utf-8-sig")
    packed.write_bytes(gzip.compress(json.dumps({"OTHER": [], **dict(reversed(NOUNS.items()))}).encode()))
    same = [make(data=data, nouns=source) for source in (NOUNS, plain, str(packed))]
    alike = make(data=data, nouns={**NOUNS, "RUG": ("Lamp",)})
    assert len({env.fingerprint for env in same}) == 1
    assert len({env.fingerprint for env in (same[0], alike, make(data=data))}) == 3
    factors = []
    for env in (same[1], pickle.loads(pickle.dumps(alike))):
        play(env, task_of(env, "lamp"), "search[rug]", "click[rug]", "click[buy now]")
        factors.append(env.reward_parts()["r_type"])
    assert factors == [0, 1]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (json.dumps({"LAMP": ["lamp"]}).encode(), "has no entry for RUG, product 2 of the catalogue"),
        (json.dumps({**NOUNS, "RUG": "rug"}).encode(), "the entry for 'RUG' must be a list of words, not 'rug'"),
        (json.dumps({**NOUNS, "RUG": [1]}).encode(), "must be a list of words"),
        (json.dumps(NOUNS).encode()[:-9], "not valid JSON at line 1"),
        (b"", "not valid JSON"),
        (b'[["LAMP", ["lamp"]]]', "is no table of nouns"),
        (b"[" * 100_000, "is no table of nouns"),
        (gzip.compress(json.dumps(NOUNS).encode(), mtime=0)[:-30], "nouns.json"),
    ],
    ids=["partial", "text", "number", "cut", "empty", "list", "deep", "cut-gzip"],
)
def test_a_bad_file_of_nouns(data, tmp_path, content, message):
    (tmp_path / "nouns.json").write_bytes(content)
    with pytest.raises(DataError, match=message) as caught:
        make(data=data, nouns=tmp_path / "nouns.json")
    assert str(tmp_path) in str(caught.value)
    assert "\n" not in str(caught.value)


def test_other_bad_nouns(data, tmp_path):
    for nouns, error, message in (
        ({}, DataError, "nouns: has no entry for LAMP"),
        ({**NOUNS, "RUG": None}, DataError, "must be a list of words"),
        (tmp_path, DataError, "is a folder"),
        (tmp_path / "absent.json", DataError, "no such file"),
        (3, UsageError, "path of a JSON file, or a mapping"),
    ):
        with pytest.raises(error, match=message):
            make(data=data, nouns=nouns)


def test_each_own_argument_changes_the_fingerprint(data):
    changes = ({}, {"goals": "human"}, {"observation": "text_rich"}, {"show_attrs": True})
    assert len({make(data=data, **change).fingerprint for change in changes}) == 4


def test_a_product_is_in_one_strict_split_for_both_kinds_of_goals(real_data):
    homes = {}
    for kind in ("synthetic", "human"):
        for split in ("train", "dev", "test"):
            env = make(data=real_data / "webshop", rules="strict", goals=kind, split=split)
            assert all(homes.setdefault(env.goal(task).product, split) == split for task in env.task_ids)


@pytest.mark.parametrize("product", [-1, 10**9, "B06Y3VLDFB"])
def test_a_price_needs_a_products_number(product):
    with pytest.raises(UsageError, match="no product has the number"):
        make().price(product)
