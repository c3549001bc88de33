"""Pages and actions under both rules. Each of upstream's faults is shown, and shown mended."""

import copy
import pickle
import re
import time

import pytest
from gymnasium.error import ResetNeeded
from hypothesis import given, settings
from hypothesis import strategies as st

from agentbench import UsageError
from agentbench.envs.webshop import rules
from tests.envs.webshop.support import ITEMS, make, play, task_of, write_shop

OPEN_LAMP, OPEN_RUG = ("search[lamp]", "click[lamp]"), ("search[rug]", "click[rug]")


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_shop(tmp_path_factory.mktemp("shop"), ITEMS)


@pytest.fixture
def upstream(data):
    return make(data=data)


@pytest.fixture
def strict(data):
    return make(data=data, rules="strict")


@pytest.fixture(params=["upstream", "strict"])
def either(data, request):
    return make(data=data, rules=request.param)


def after(env, *actions):
    return play(env, task_of(env, "lamp", "red", "small"), *actions)


def listed(observation):
    return re.findall(r"MUG\d\d|LAMP|RUG|VASE", observation)


def test_a_purchase(either):
    observation, info = after(either)
    assert (info["has_search_bar"], info["task_type"]) == (True, "garden")
    assert observation.startswith("WebShop [SEP] Instruction: [SEP] Find me a lamp with color: red, and size: small, ")
    with pytest.raises(UsageError, match="nothing has been bought"):
        either.reward_parts()
    rewards = [either.step(action)[1] for action in (*OPEN_LAMP, "click[Red]", "click[large]", "click[Buy Now]")]
    assert rewards == [0, 0, 0, 0, 0.75]
    bought = either.snapshot()
    assert (bought.terminated, bought.success, bought.score) == (True, False, 0.75)
    with pytest.raises(ResetNeeded):
        either.step("click[buy now]")
    assert after(either, *OPEN_LAMP, "click[large]", "click[red]", "click[small]", "click[buy now]")[1]["success"]
    assert (either.reward_parts()["r_option"], either.reward_parts(bought)["r_option"]) == (1, 0.5)


def test_what_each_way_back_keeps(either):
    def bought(*detour):
        observation, _ = after(either, *OPEN_LAMP, "click[red]", *detour, "click[buy now]")
        return re.search(r"\{.*\}", observation)[0]

    assert bought("click[features]", "click[< prev]") == '{"color": "red"}'
    assert bought("click[< prev]", "click[lamp]") == bought(*OPEN_LAMP) == "{}"
    assert "Page 2 " in after(either, "search[mug]", "click[next >]", "click[mug10]", "click[< prev]")[0]
    assert after(either, *OPEN_LAMP, "click[back to search]")[0] == after(either)[0]


def test_sub_pages(data):
    env = make(data=data, observation="text_rich", show_attrs=True)
    bodies = {
        name: after(env, *OPEN_LAMP, f"click[{name}]")[0].partition("< Prev [button_]\n")[2]
        for name in ("description", "features", "reviews", "attributes")
    }
    assert bodies == {
        "description": "Lights a desk.\n",
        "features": " Heavy base\n \n Long cord\n",
        "reviews": "",
        "attributes": " sturdy\ngarden\nlamp\nHome › Lamp\n",
    }


@settings(max_examples=400)
@given(st.lists(st.sampled_from(["search", "click", "[", "]", "\n", " ", "A", "\r"]), max_size=8).map("".join))
def test_parsing_equals_upstreams_pattern(action):
    found = re.match(r"(.+)\[(.+)\]", action)
    verb, argument, reason = rules.Rules.parse(action)
    expected = (found[1], found[2].lower()) if found and found[1] in ("search", "click") else ("", "")
    assert (verb, argument, not reason) == (*expected, bool(verb))


@pytest.mark.parametrize(
    ("before", "action", "reason", "strict_reason"),
    [
        ((), "buy now", rules.MALFORMED, rules.MALFORMED),
        ((), "search[lamp", rules.MALFORMED, rules.MALFORMED),
        ((), "think[hmm]", rules.UNKNOWN_VERB, rules.UNKNOWN_VERB),
        ((), "search[]", rules.NOTHING_INSIDE, rules.NOTHING_INSIDE),
        ((), "search[ ]", "", rules.NOTHING_INSIDE),
        ((), " Search [lamp]", rules.MISSPELT_VERB, ""),
        ((), "search[a [b] c]", rules.BRACKET_INSIDE, ""),
        ((), "click[search]", rules.SEARCH_BUTTON, rules.SEARCH_BUTTON),
        ((), "search[<a> sturdy]", rules.NO_ATTRIBUTE_SEARCH, rules.NO_ATTRIBUTE_SEARCH),
        ((), "search[<c>]", rules.NO_CATEGORY, rules.NO_CATEGORY),
        (OPEN_LAMP[:1], "click[rug]", rules.NOT_ON_PAGE, rules.NOT_ON_PAGE),
        (OPEN_LAMP[:1], "click[< prev]", rules.FIRST_PAGE, rules.FIRST_PAGE),
        (OPEN_LAMP[:1], "click[next >]", "", rules.LAST_PAGE),
        (OPEN_LAMP[:1], "click[buy now]", rules.NOTHING_TO_BUY, rules.NOTHING_TO_BUY),
        (OPEN_LAMP, "click[attributes]", rules.NOT_ON_PAGE, rules.NOT_ON_PAGE),
        (OPEN_LAMP, "click[ red ]", rules.SPACED_LABEL, ""),
        ((*OPEN_LAMP, "click[features]"), "click[red]", rules.NOT_ON_PAGE, rules.NOT_ON_PAGE),
    ],
)
def test_an_invalid_action_has_a_reason_which_only_strict_pages_show(
    upstream, strict, before, action, reason, strict_reason
):
    for env, expected, notice in (
        (upstream, reason, ""),
        (strict, strict_reason, f"Invalid action: {strict_reason}. [SEP] "),
    ):
        page, _ = after(env, *before)
        state = env.snapshot().state
        observation, reward, _, _, info = env.step(action)
        assert (info["reason"], reward) == (expected, 0)
        if expected:
            assert (observation, env.snapshot().state) == (notice + page, state)


@pytest.mark.parametrize(
    "query",
    [" ".join(f"w{number}" for number in range(5000)) + " lamp", "lamp " * 200_000, "<q> " + "x" * 900_000],
    ids=["distinct", "repeated", "shelf"],
)
def test_a_huge_query_is_searched_and_not_kept(either, query):
    observation, info = after(either, f"search[{query}]")
    assert (info["valid"], listed(observation)) == (True, ["LAMP"] * ("lamp" in query))
    assert len(pickle.dumps(either.snapshot())) < 500


def test_brackets_are_parsed_in_linear_time(either):
    start = time.process_time()
    for action in ("[" * 900_000, "a[" * 400_000, "]" * 900_000):
        assert not after(either, action)[1]["valid"]
    assert time.process_time() - start < 5  # Upstream's pattern takes minutes on the first.


def test_shelves_are_in_file_order_and_have_no_limit(either):
    assert "(Total results: 50)" in after(either, "search[mug]")[0]
    for query in ("<c> kitchen and more", "<q> mug "):
        observation, _ = after(either, f"search[{query}]", *["click[next >]"] * 5)
        assert "Page 6 (Total results: 60)" in observation
        assert listed(observation) == [f"MUG{number}" for number in range(50, 60)]
    assert "(Total results: 0)" in after(either, "search[<c> attic]")[0]


def test_random_results_are_keyed_and_only_upstream_redraws_them(data, upstream, strict):
    turn = ("search[<r>]", "click[next >]", "click[< prev]")
    first = listed(after(upstream, turn[0])[0])
    assert len(set(first)) == 10
    assert listed(after(make(data=data), turn[0])[0]) == listed(after(strict, *turn)[0]) == first
    assert listed(after(upstream, *turn)[0]) != first
    assert listed(after(upstream, turn[0], turn[0])[0]) != first
    assert listed(play(upstream, task_of(upstream, "vase"), turn[0])[0]) != first


def test_paging_ends_only_under_strict_rules(upstream, strict):
    actions = ("search[mug]", *["click[next >]"] * 7)
    observation, info = after(upstream, *actions)
    assert observation.endswith("Page 8 (Total results: 50) [SEP] < Prev [SEP] Next >")
    observation, info = after(strict, *actions)
    assert ("Page 5 " in observation, len(listed(observation)), "Next >" in observation) == (True, 10, False)
    assert "click[next >]" not in info["admissible_actions"]


def test_a_word_in_the_query_misleads_only_upstreams_prev(upstream, strict):
    actions = ("search[lamp search_results]", "click[lamp]", "click[< prev]")
    assert after(upstream, *actions)[0].endswith("Page 0 (Total results: 1) [SEP] Next >")
    assert listed(after(upstream, *actions, "click[next >]")[0]) == listed(after(strict, *actions)[0]) == ["LAMP"]


def test_the_option_pair_bug(upstream, strict):
    actions = (*OPEN_LAMP, "click[black2626]", "click[small]", "click[buy now]")
    scores = [play(env, task_of(env, "black2626", "small"), *actions)[1]["score"] for env in (upstream, strict)]
    assert scores == [0.75, 1]


def test_only_strict_pages_show_the_true_price(upstream, strict):
    price = upstream.price(0)
    assert 21 < price < 28
    assert 0 < price - strict.price(0) < 0.01
    assert strict.price(0) == round(strict.price(0), 2)
    for actions in (OPEN_LAMP[:1], OPEN_LAMP):
        assert "$21.0 to $28.0 [SEP]" in after(upstream, *actions)[0] + " [SEP]"
        assert f"${strict.price(0)} [SEP]" in after(strict, *actions)[0] + " [SEP]"
    for turns in range(4):
        assert str(price)[:5] not in repr(after(upstream, *(*OPEN_LAMP, "click[buy now]")[:turns]))


def test_only_strict_text_shows_the_selection(upstream, strict):
    choose = (*OPEN_LAMP, "click[small]", "click[red]")
    assert after(upstream, *choose)[0] == after(upstream, *OPEN_LAMP)[0]
    assert "[SEP] Selected: nothing [SEP]" in after(strict, *OPEN_LAMP)[0]
    assert "[SEP] Selected: color: red; size: small [SEP]" in after(strict, *choose)[0]


@pytest.mark.parametrize(("name", "marked"), [("upstream", False), ("strict", True)])
def test_a_value_with_quotes_shows_as_selected_only_under_strict_rules(data, name, marked):
    env = make(data=data, observation="text_rich", rules=name)
    observation, _ = after(env, *OPEN_LAMP, 'click[CAFÉ <"noir">]')
    assert ('[clicked button] café <"noir"> [clicked button_]' in observation) is marked
    assert r'{"color": "caf\u00e9 \u003c\"noir\"\u003e"}' in env.step("click[buy now]")[0]


def test_only_strict_rules_let_every_option_be_selected(upstream, strict):
    def selectable(env):
        _, info = after(env, *OPEN_RUG)
        ends = env.advance([env.snapshot()] * len(info["admissible_actions"]), info["admissible_actions"])
        return {choice for end, _ in ends for choice in end.state.selected}

    assert selectable(upstream) == {("length", "3 m"), ("width", "2 m")}
    assert selectable(strict) == {(group, value) for group, values in strict.catalogue[1].options for value in values}
    assert {"click[length: 2 m]", "click[extra: description]"} < set(after(strict, *OPEN_RUG)[1]["admissible_actions"])


def test_only_strict_search_finds_an_asin(upstream, strict):
    assert [listed(after(env, "search[mug59]")[0]) for env in (upstream, strict)] == [[], ["MUG59"]]


def test_only_upstream_lists_a_click_that_does_nothing(upstream, strict):
    assert [after(env)[1]["admissible_actions"] for env in (upstream, strict)] == [("click[search]",), ()]


def test_environments_share_no_episode_and_keep_nothing_of_old_ones(data, upstream):
    other = make(data=data)
    start = after(upstream)
    size = len(pickle.dumps(upstream))
    page = after(other, *OPEN_LAMP, "click[red]")
    assert upstream.observe(upstream.snapshot()) == start
    for seed in range(100):
        assert upstream.reset(seed=seed)[1]["task"] == upstream.task_ids[seed % len(upstream.task_ids)]
        upstream.step("search[<r>]")
    assert other.observe(other.snapshot()) == page
    assert after(upstream) == start
    assert len(pickle.dumps(upstream)) < size + 500  # Gymnasium's generator.
    assert copy.deepcopy(upstream).catalogue is other.catalogue
