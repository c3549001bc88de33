"""What a page holds, read without a browser."""

import json

import numpy as np
import pytest

import agentbench
from agentbench import ServerError
from agentbench.core import registry
from agentbench.envs.meta.rules import GOAL_RADIUS
from agentbench.leaderboard.viewer.page import BLOCK_CHARACTERS, Section, fragment, write_viewer
from agentbench.rollout.replay import replay
from tests.leaderboard.viewer.samples import credited, drawn, mixed, played, unpacked
from tests.toy import Count


@pytest.fixture
def show(tmp_path):
    def write(env, records):
        written = write_viewer(tmp_path / "a.html", "A", {"toy": Section(env, records)})
        (section,), episodes = unpacked(tmp_path / "a.html")
        assert written == (len(episodes), sum("seen" not in episode for episode in episodes))
        return section["columns"], episodes

    return write


def first_episode(name, agent, **arguments):
    env = registry.make(name, {"split": "test", **arguments})
    (record,) = agentbench.evaluate(env, agent, limit=1).episodes()
    return env, record, replay(env, record)


@pytest.mark.parametrize("characters", [1, 300, BLOCK_CHARACTERS])
def test_a_page_holds_every_turn_however_it_is_cut_into_blocks(characters, show, monkeypatch):
    monkeypatch.setattr("agentbench.leaderboard.viewer.page.BLOCK_CHARACTERS", characters)
    columns, episodes = show(Count(), mixed(Count()))
    assert columns["outcome"] == ["success", "failure", "success", "error", "success"]
    assert (columns["score"], columns["invalid"]) == ([1, 0, 1, None, 1], [0, 0, 2, 0, 0])
    assert episodes[0]["seen"] == ["at 0 of 1", "at 1 of 1", "at 1 of 1"]
    assert (episodes[0]["replies"], episodes[0]["rewards"]) == (["One is enough.", "Done."], [0, 1])
    assert episodes[2]["reasons"] == {2: "unknown command", 4: "unknown command"}
    assert episodes[3]["error"] == "RuntimeError: out of memory"
    assert episodes[4]["actions"] == ["up", "up", "stop"]


@pytest.mark.parametrize("env", [Count(), None])
def test_reasoning_and_metadata_stand_apart_from_the_action(show, env):
    moves = [
        agentbench.Reply(text="<think>Not <do>stop</do> yet.</think>\n<do>up</do>", metadata={"cost": [1], "by": "a"}),
        agentbench.Reply(text="<do>stop</do>", reasoning="Enough."),
    ]
    _, (episode,) = show(env, [played(Count(), "t0", moves)])
    assert episode["reasoning"] == ["Not <do>stop</do> yet.", "Enough."]
    assert (episode["replies"], episode["actions"]) == (["<do>up</do>", "<do>stop</do>"], ["up", "stop"])
    assert episode["metadata"] == ["cost: [1]\nby: a", ""]


def test_reasoning_that_an_action_keeps_is_shown_once(show):
    env = registry.make("searchqa", {"split": "test"})
    reply = agentbench.Reply(text="<answer>no</answer>", reasoning="Say <answer>yes</answer>?")
    _, (episode,) = show(env, [played(env, env.task_ids[0], [reply])])
    assert (episode["reasoning"], episode["actions"]) == (["Say <answer>yes</answer>?"], ["<answer>no</answer>"])


def test_a_line_that_recurs_is_stored_once(tmp_path):
    noise = np.random.default_rng(0).bytes(50_000).hex()  # Too long for deflate to find it again.
    env, sizes = Count(), []
    for count in (1, 40):
        records = [played(env, "t0", [agentbench.Reply("stop", text=f"{noise}\n{n}")], n) for n in range(count)]
        write_viewer(tmp_path / "a.html", "A", {"toy": Section(env, records)})
        sizes.append((tmp_path / "a.html").stat().st_size)
    assert sizes[1] < sizes[0] + 2000


def test_an_episode_that_does_not_replay_is_shown_as_stored_and_says_why(show):
    records = mixed(Count())
    records[2] = records[2].model_copy(update={"digest": "0"})
    columns, episodes = show(Count(), records)
    assert ["seen" in episode for episode in episodes] == [True, True, False, True, True]
    assert "another digest" in episodes[2]["note"]
    assert (episodes[2]["actions"][1], list(episodes[2]["reasons"]), columns["invalid"][2]) == ("jump", [2, 4], 2)


def test_a_server_that_fails_is_asked_once(show):
    class Remote(Count):
        asked = 0

        def _advance(self, now, action):
            self.asked += 1
            raise ServerError("the retriever does not answer")

    env = Remote()
    with pytest.warns(UserWarning, match="replay stops at task 't0': the retriever does not answer"):
        _, episodes = show(env, mixed(Count()))
    assert (env.asked, [episode["note"][:12] for episode in episodes]) == (1, ["Not replayed"] * 5)


def test_credit_stands_beside_the_rewards_that_training_saw(show):
    won, lost, stumbled, *_ = mixed(Count())
    rows = [
        credited(stumbled, 5, rewards=[0, -0.1, 0, -0.1, 0, 1], advantages=[np.nan, *range(5)]),
        credited(played(Count(), "t1", ["x", "y"]), 10),
        credited(lost, 10, success=True),
        credited(won, 10, rewards=[0.5, 1]),
        credited(won, 10, actions=["stop", "stop"]),
    ]
    columns, episodes = show(Count(), rows)
    assert (columns["update"], columns["type"][0], columns["invalid"][:2]) == ([5, 10, 10, 10, 10], "even", [2, 2])
    assert episodes[0]["rewards"] == [0, -0.1, 0, -0.1, 0, 1]
    assert episodes[0]["credit"] == [["advantage", [None, 0, 1, 2, 3, 4]], ["belief", [0.1, 0.2, 0.3, 0.4, 0.5, 0.6]]]
    assert "gave this episode up" in episodes[1]["note"]
    assert ["seen" in episode for episode in episodes] == [True, True, False, False, False]


@pytest.mark.parametrize("name", ["orienteering", "pctsp", "stochasticpctsp", "knapsack"])
def test_a_solution_is_drawn_as_it_stood_at_each_turn(name, show):
    env, record, episode = first_episode(name, "random")
    _, (shown,) = show(env, [record])
    nodes = drawn(shown["picture"], 0, "dots", "faint")
    for turn, now in enumerate(episode.snapshots):
        legal = [] if now.done else np.flatnonzero(env.observe(now)[0]["action_mask"])
        assert drawn(shown["picture"], turn, "dots", "taken") == [nodes[each] for each in env.solution(now)]
        assert drawn(shown["picture"], turn, "dots", "open") == [nodes[each] for each in legal]
        if name != "knapsack":
            stops = [0, *env.solution(now), *[0] * now.done]
            assert drawn(shown["picture"], turn, "line", "taken") == [nodes[each][:2] for each in stops]
    if name == "knapsack":
        load = 1 - episode.observation["remaining"][0] / episode.observation["capacity"][0]
        assert drawn(shown["picture"], len(record.actions), "boxes", "taken")[-1][2] == round(1000 * load)
    else:
        coords = episode.observation["coords"]
        expected = (coords - [coords[:, 0].min(), coords[:, 1].max()]) * [1000, -1000] / np.ptp(coords, axis=0).max()
        assert np.array(nodes)[:, :2] == pytest.approx(expected, abs=0.501)


def test_what_the_turn_limit_adds_is_drawn_at_the_last_turn(show):
    env = registry.make("pctsp", {"split": "test", "max_turns": 2})
    record = played(env, env.task_ids[0], [3, 3])
    _, (shown,) = show(env, [record])
    solution = env.solution(replay(env, record).snapshots[-1])
    assert [len(drawn(shown["picture"], turn, "dots", "taken")) for turn in range(3)] == [0, 1, len(solution)]
    assert len(solution) > 2


def test_a_mapping_shows_only_the_entries_that_changed(show):
    env, record, episode = first_episode("orienteering", "heuristic")
    _, (shown,) = show(env, [record])
    assert ", …] (21×2)\n" in shown["seen"][0]
    after = episode.steps[1].observation
    assert shown["seen"][1].split("\n") == [
        f"remaining {after['remaining'][0]:.4g}",
        f"unvisited {after['unvisited'].sum()} of 21",
        f"action_mask {after['action_mask'].sum()} of 21",
        f"current {record.actions[0]}",
    ]


def test_each_attempt_in_a_maze_is_a_path_from_the_start(show):
    env, record, episode = first_episode("metapointmaze", "heuristic")
    columns, (shown,) = show(env, [record])
    picture, successes = shown["picture"], episode.info["successes"]
    assert columns["attempts"] == ["".join(str(int(each)) for each in successes)]
    assert len(shown["attemptEnds"]) == env.episodes
    scale, layout = 1000 / max(env.maze.walls.shape), env.layout(record.task)
    assert len(drawn(picture, 0, "boxes", "faint")) == env.maze.walls.sum()
    for before, end, success in zip([0, *shown["attemptEnds"]], shown["attemptEnds"], successes, strict=False):
        path = np.array(drawn(picture, end, "line", "taken")) / scale
        assert (len(path), tuple(path[0])) == (end - before + 1, pytest.approx(layout.start, abs=0.01))
        assert (np.linalg.norm(path[-1] - layout.goal) < GOAL_RADIUS + 0.01) == success
    earlier = [layer["tone"] for layer in picture["layers"] if layer["tone"] in ("good", "bad")]
    assert earlier == ["good" if success else "bad" for success in successes[:-1]]
    assert {"good", "bad"} == set(earlier)


def test_numbers_that_json_cannot_hold_are_spelled(show):
    env = registry.make("metapointmaze", {"max_turns": 1})
    _, (shown,) = show(env, [played(env, env.task_ids[0], [[np.nan, np.inf]])])
    assert (shown["actions"], "NaN" in shown["reasons"][1]) == (["[nan, inf]"], True)
    json.dumps(shown, allow_nan=False)


def test_a_fragment_quotes_its_names():
    assert fragment(env="a/b", task="x&y=#\0", repeat=0) == "#env=a%2Fb&task=x%26y%3D%23%5Cx00&repeat=0"
