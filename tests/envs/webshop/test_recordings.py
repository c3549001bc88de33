"""The environment against what upstream's own code recorded on the 1,000 real products."""

import pytest

from tests.envs.webshop.support import make_real, recorded


@pytest.mark.parametrize("mode", ["text", "text_rich"])
def test_all_episodes(real_data, mode):
    episodes, steps = recorded(real_data, "episodes.jsonl"), 0
    envs = {
        (kind, shown): make_real(real_data, goals=kind, show_attrs=shown, observation=mode)
        for kind in ("synthetic", "human")
        for shown in (False, True)
    }

    def compare(observation, info, expected):
        assert observation == expected[mode]
        assert info["admissible_actions"] == tuple(f"click[{label}]" for label in expected["available"]["clickables"])
        assert info["has_search_bar"] is expected["available"]["has_search_bar"]

    for episode in episodes:
        env = envs[episode["goal_set"], episode["show_attrs"]]
        compare(*env.reset(options={"task": f"{episode['goal_set']}-{episode['goal_index']}"}), episode["reset"])
        for step in episode["steps"]:
            observation, reward, terminated, _, info = env.step(step["action"])
            compare(observation, info, step)
            assert (reward, info["score"], terminated) == (step["reward"], step["reward"], step["done"])
            assert (info["success"], info["task_type"]) == (reward == 1, episode["goal"]["category"])
            assert dict(env.snapshot().state.selected) == step["options"]
            if terminated:
                assert env.reward_parts() == {"reward": reward, **step["reward_parts"]}
            steps += 1
    assert (len(episodes), steps) == (260, 1690)


@pytest.mark.parametrize(("kind", "count"), [("synthetic", 6910), ("human", 13)])
def test_all_goals_in_upstreams_order(real_data, kind, count):
    env, expected = make_real(real_data, goals=kind), recorded(real_data, f"goals_{kind}_seed0.jsonl")
    assert len(env.task_ids) == len(expected) == count
    for task, theirs in zip(env.task_ids, expected, strict=True):
        goal = env.goal(task)
        options = dict(goal.options) if kind == "synthetic" else [value for _, value in goal.options]
        assert (env.catalogue[goal.product].asin, goal.text) == (theirs["asin"], theirs["instruction_text"])
        assert (list(goal.attributes), options) == (theirs["attributes"], theirs["goal_options"])
        assert goal.price_upper == theirs["price_upper"]


@pytest.mark.parametrize("kind", ["synthetic", "human"])
def test_all_true_prices(real_data, kind):
    env = make_real(real_data, goals=kind)
    prices = {product.asin: env.price(number) for number, product in enumerate(env.catalogue)}
    assert prices == recorded(real_data, "prices_seed0.json")


def test_a_third_partys_result_pages(real_data):
    env, pages = make_real(real_data), recorded(real_data, "third_party_search_pages.jsonl")
    assert len(pages) == 442
    for page in pages:
        env.reset(seed=0)
        ours = env.step(page["action"])[0]
        assert ours[ours.index("Back to Search") :] == page["text"][page["text"].index("Back to Search") :]


def test_the_splits_are_upstreams_positions(real_data):
    everything = make_real(real_data).task_ids
    for split, ids in (("test", everything[:500]), ("dev", everything[500:1500]), ("train", everything[1500:])):
        assert tuple(make_real(real_data, split=split).task_ids) == ids


@pytest.mark.parametrize(
    ("kind", "tagger", "fingerprint"),
    [
        ("synthetic", None, "49d691c8c7b6ab314eb8c9779eca444c6959aa934aaf176e73dd9812224bc993"),
        ("synthetic", "sm380", "a5300b6dda93d7cbac938c06284a0d67edf047638201770088d82f2fafabd5c5"),
        ("synthetic", "sm340", "87b456e52926e06f830bc22f563e404f6bc302bf7a3ddcef7a83fb68253d4fa5"),
        ("synthetic", "lg340", "814cfcbb9ef6c58277be4c00ef4016bed4d449d20dbaceae8eaa479f3b540c5c"),
        ("human", None, "763f8c42901b05d5aef3d2968130a5b26db00060a08810a4a3e22a243f682ba9"),
        ("human", "sm380", "81d109046d9ef767b91ee1e48f3f7764071c836b5ae584262f9dccb86c130385"),
        ("human", "sm340", "e4d858f6c42615de47639e642f80786caa3899963bb965e2f7dba4fc0460be85"),
        ("human", "lg340", "4f05999d4769d6b77a1cd9118df72aade02cea02be8fd859a8d31a055fe9f3d8"),
    ],
)
def test_the_real_shop_keeps_the_fingerprints_that_stored_runs_hold(real_data, kind, tagger, fingerprint):
    nouns = tagger and real_data / "webshop" / f"title_nouns_{tagger}.json.xz"
    assert make_real(real_data, goals=kind, nouns=nouns).fingerprint == fingerprint
