"""The native engine beside the real packages."""

import copy
import pickle
import random
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from agentbench import Batch, NoOracleError
from agentbench.envs.alfworld import backends
from agentbench.envs.alfworld.generate.export import game_file
from agentbench.envs.alfworld.problem import SIMPLE, Goal, Problem
from tests.envs.alfworld.support import archived, finish, make, wander, write

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("dialect", "seed", "real"), [*((("put", "move")[seed % 2], seed, True) for seed in range(6)), ("put", 1, False)]
)
def test_random_play_agrees(real_data, dialect, seed, real):
    """The first six real games are one of each type."""
    data, rng, argv = real_data / "alfworld/valid_unseen.tar.xz" if real else "builtin", random.Random(0), sys.argv[:]
    ours, theirs = (make(data=data, dialect=dialect, backend=backend) for backend in ("native", "textworld"))
    _, info = start = ours.reset(seed=seed)
    assert theirs.reset(seed=seed) == start
    while not ours.snapshot().done:
        turn = info["turn"]
        action = ("help", "Look")[turn] if turn < 2 else wander(info, rng) if turn < 25 else theirs.oracle_action()
        *_, info = result = ours.step(action)
        assert theirs.step(action) == result
    assert (info["success"], sys.argv) == (True, argv)


def test_an_unknown_grammar_plays_and_branches(real_data, tmp_path, monkeypatch):
    game = min(archived(real_data / "alfworld/valid_unseen.tar.xz").items())[1]
    path = write(tmp_path / "game.tw-pddl", game | {"grammar": game["grammar"].replace("You arrive", "You land")})
    monkeypatch.setattr(backends, "MAX_INTERPRETERS", limit := len(backends._interpreters) + 2)
    env = make(data=path, backend="textworld")
    env.reset()
    assert env.step("go to desk 1")[0].startswith("You land at loc")
    twins = [env, copy.deepcopy(env), pickle.loads(pickle.dumps(env))]
    with ThreadPoolExecutor(3) as threads:
        assert len(set(threads.map(lambda twin: twin.step("go to bed 1")[0], twins))) == 1
    with pytest.raises(NoOracleError, match="this grammar"):
        finish(env)
    batch = Batch(env, env.task_ids, group_size=2)
    batch.step(["go to bed 1", "look"])
    assert batch.active[0].observation == env.observe(env.snapshot())[0]
    assert len(backends._interpreters) == limit


def test_an_unknown_domain_predicate_and_goal_are_won(tmp_path):
    facts = (("atlocation", "agent1", "loc_bar_1"), ("receptacleatlocation", "bin_bar_1", "loc_bar_2"))
    facts += (("receptacletype", "bin_bar_1", "bintype"), ("full", "bin_bar_1"))
    game = game_file(Problem(facts, Goal(SIMPLE, "eggtype", "bintype"), "reach the bin."))
    game["pddl_domain"] = game["pddl_domain"].replace("(not (isHot ?o))", "")
    game["pddl_problem"] = game["pddl_problem"].partition("(:goal")[0] + "(:goal (atLocation agent1 loc_bar_2)))"
    env = make(data=write(tmp_path / "game.tw-pddl", game | {"solvable": True}), backend="textworld", dialect="put")
    env.reset()
    assert env.step("dance")[4]["reason"] == "the command is not admissible here"
    assert env.step("go to bin 1")[:3] == ("You arrive at loc 1. On the bin 1, you see nothing.", 1.0, True)


def test_odd_corners_agree(tmp_path):
    """A start at a receptacle, things in two places, a table that is nowhere, a sink that cleans, indented help."""
    egg, knife, sink, table, here = "egg_bar_1", "knife_bar_1", "sink_bar_1", "table_bar_1", "loc_bar_1"
    facts = [("atlocation", "agent1", here), ("objectatlocation", egg, here), ("iscool", egg), ("sliceable", egg)]
    facts += [("cleanable", egg), ("cleanable", knife), ("receptacletype", "bin_bar_1", "bintype")]
    facts += [("receptacleatlocation", "bin_bar_1", "loc_bar_2"), ("cancontain", "bintype", "eggtype")]
    facts += [("receptacletype", "table_bar_2", "tabletype"), ("inreceptacle", egg, "table_bar_2")]
    for place in (sink, table):
        facts += [("receptacletype", place, f"{place[:-6]}type"), ("receptacleatlocation", place, here)]
    for thing in (egg, knife):
        facts += [("objecttype", thing, f"{thing[:-6]}type"), ("pickupable", thing)]
        facts += [("inreceptacle", thing, sink), ("inreceptacle", thing, table)]
        facts += [("cancontain", kind, f"{thing[:-6]}type") for kind in ("sinktype", "tabletype")]
    game = game_file(Problem(tuple(facts), Goal(SIMPLE, "eggtype", "bintype"), "bin an egg."))
    game["pddl_domain"] = game["pddl_domain"].replace(";(receptacleType ?r SinkType)", "(receptacleType ?r SinkType)")
    game["grammar"] = game["grammar"].replace("\\nAvailable", "\\n\\n   Available")
    path = write(tmp_path / "game.tw-pddl", game | {"solvable": True})
    ours, theirs = (make(data=path, backend=backend) for backend in ("native", "textworld"))
    assert ours.reset() == theirs.reset()
    script = """help, take knife 1 from sink 1, slice egg 1 with knife 1, move knife 1 to table 2, look,
        take egg 1 from sink 1, examine egg 1, clean egg 1 with sink 1, examine egg 1, move egg 1 to table 2, look,
        take egg 1 from table 2, look, go to bin 1, move egg 1 to bin 1"""
    for action in script.split(","):
        assert (result := ours.step(action)) == theirs.step(action)
        assert result[4]["valid"]
