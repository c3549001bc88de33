"""WebShop's scripted agents."""

import math

import gymnasium
import pytest

import agentbench
from agentbench.baselines.agents.scripted.webshop import choose_options, read_page, read_request, stems
from tests.conftest import ROOT
from tests.envs.webshop.test_generate import WEBSHOP, FirstHit


def play(agent, limit, **arguments):
    return list(agentbench.evaluate(gymnasium.make(WEBSHOP, split="test", **arguments), agent, limit=limit).episodes())


def mean(episodes, field):
    return math.fsum(getattr(episode, field) for episode in episodes) / len(episodes)


def assert_tidy(episodes):
    assert all(all(episode.valid) and episode.actions[-1] == "click[buy now]" for episode in episodes)


@pytest.mark.parametrize("goals", ["synthetic", "human"])
def test_the_heuristic_reads_goes_back_and_wins(goals):
    episodes = play("heuristic", 40, goals=goals)
    assert_tidy(episodes)
    assert mean(episodes, "success") > 0.85
    assert {"click[features]", "click[description]"} <= {action for episode in episodes for action in episode.actions}
    assert any(sum(action.startswith("click[b0") for action in episode.actions) > 2 for episode in episodes)


@pytest.mark.parametrize(
    "arguments", [{"observation": "text_rich"}, {"rules": "strict"}, {"rules": "strict", "observation": "text_rich"}]
)
def test_the_heuristic_plays_alike_in_every_mode(arguments):
    expected = [episode.actions for episode in play("heuristic", 10)]
    assert [episode.actions for episode in play("heuristic", 10, **arguments)] == expected


@pytest.mark.parametrize("max_turns", [3, 4, 5, 7, 10, 12, 40])
def test_the_heuristic_buys_before_the_turns_run_out(max_turns):
    assert_tidy(play("heuristic", 8, max_turns=max_turns, goals="human"))


@pytest.mark.parametrize("rules", ["upstream", pytest.param("strict", marks=pytest.mark.slow)])
def test_the_heuristic_beats_the_first_hit_on_real_products(real_data, rules):
    arguments = {"data": str(real_data / "webshop"), "rules": rules}
    episodes = play("heuristic", 60, observation="text_rich" if rules == "strict" else "text", **arguments)
    assert_tidy(episodes)
    first = play(FirstHit(), 60, **arguments)
    assert mean(episodes, "score") > mean(first, "score")
    assert mean(episodes, "success") > mean(first, "success")


def test_the_heuristic_follows_most_instructions_that_people_wrote(real_data):
    env = gymnasium.make(WEBSHOP, data=str(real_data / "webshop"), goals="human", split="all")
    episodes = list(agentbench.evaluate(env, "heuristic").episodes())
    assert_tidy(episodes)
    assert (sum(episode.success for episode in episodes), len(episodes)) == (9, 13)


@pytest.mark.parametrize("rules", ["upstream", "strict"])
def test_random_searches_with_the_instructions_words_and_is_repeatable(rules):
    episodes = play("random", 20, rules=rules)
    assert episodes == play("random", 20, rules=rules)
    assert all(all(episode.valid) for episode in episodes)
    assert 0 < mean(episodes, "score") < 0.5
    env = gymnasium.make(WEBSHOP, split="test", rules=rules)
    for episode in episodes:
        assert stems(episode.actions[0].removeprefix("search")) <= stems(env.goal(episode.task).text)


def test_a_synthetic_instruction_is_taken_apart():
    request = read_request(
        "Find me slim fit men's tops, tees & blouses with long sleeve with color: [a] red, white, and blue, "
        "and fit type: youth, and price lower than 40.00 dollars"
    )
    assert request.options == (("color", "[a] red, white, and blue"), ("fit type", "youth"))
    assert (request.cap, request.features) == (40, stems("slim fit long sleeve"))
    assert "[" not in request.query
    assert read_request("Find me oak desks").cap == math.inf


@pytest.mark.parametrize(
    ("text", "values", "chosen"),
    [
        ("i need an x-large coat", ("large", "x-large", "xx-large"), ("x-large",)),
        ("boots in size 10.5", ("10", "5", "10.5"), ("10.5",)),
        ("a 120 ml mask", ("60ml", "120ml"), ("120ml",)),
        ("a pack of 12", ("pack of 2", "pack of 6"), ()),
        ("charcoal shorts", ("navy", "heather charcoal"), ("heather charcoal",)),
    ],
)
def test_free_text_chooses_the_value_that_it_names(text, values, chosen):
    assert choose_options(read_request(text), (("group", values),))[0] == chosen


def test_a_price_range_is_read_by_its_lower_end():
    pieces = ["Instruction:", "x", "Back to Search", "Page 1 (Total results: 1)", "B1", "Mug", "$11.5 to $3.78"]
    page = read_page(" [SEP] ".join(pieces), ("click[back to search]", "click[b1]"))
    assert page.listings == (("b1", "Mug", 3.78),)


@pytest.mark.slow
def test_the_docs_give_the_measured_results(real_data):
    columns = ({}, {"goals": "human"}, {"data": str(real_data / "webshop")})
    agents = {
        "`random`": "random",
        "First hit": FirstHit(),
        "First affordable hit": FirstHit(affordable=True),
        "`heuristic`": "heuristic",
        "`oracle`": "oracle",
    }
    rows = []
    for name, agent in agents.items():
        runs = [play(agent, 500, **arguments) for arguments in columns]
        cells = [f"{100 * mean(run, 'score'):.1f} / {100 * mean(run, 'success'):.1f}" for run in runs]
        rows.append(f"| {name} | {' | '.join(cells)} |")
    print(table := "\n".join(rows))
    assert table in (ROOT / "docs" / "webshop-builtin.md").read_text(encoding="utf-8")
