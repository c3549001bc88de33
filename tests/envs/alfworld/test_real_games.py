"""Upstream's recordings, and the oracle, on 774 real games."""

import json
import lzma
import random

import pytest

from agentbench import DeadEndError
from agentbench.envs.alfworld import rules
from agentbench.envs.alfworld.dialects import Variant
from agentbench.envs.alfworld.house import build_house
from agentbench.envs.alfworld.oracle import best_command
from agentbench.envs.alfworld.problem import KINDS, LIGHT, TREATMENTS, Goal, Problem
from agentbench.graders import household_success
from tests.envs.alfworld.support import archived, finish, make, wander


def test_recorded_train_episodes_replay(real_data):
    env = make(data=real_data / "alfworld", max_turns=500)
    episodes = archived(real_data / "alfworld/train_300.tar.xz", "gt_traj.json")
    assert len(episodes) == 300
    for task, messages in episodes.items():
        texts = [message["value"] for message in messages]
        seen = [env.reset(options={"task": task})[0], *(env.step(action)[0] for action in texts[1::2])]
        seen = [text.partition(". ")[2] if text.startswith("You arrive at loc") else text for text in seen]
        assert seen[: len(texts[::2])] == texts[::2]
        assert env.snapshot().success


@pytest.mark.filterwarnings("ignore:.*dialect")
def test_upstream_traces_replay(real_data):
    with lzma.open(real_data / "alfworld/upstream_traces.jsonl.xz") as lines:
        traces = [json.loads(line) for line in lines]
    envs = {d: make(data=real_data / "alfworld", split="all", dialect=d, max_turns=99) for d in ("put", "move")}
    assert len(traces) == 34
    for trace in traces:
        env = envs[trace["dialect"]]
        text, info = env.reset(options={"task": "/".join(trace["game"].split("/")[1:3])})
        for step in trace["steps"]:
            if step["action"] is not None:
                env.restore(env.snapshot()._replace(terminated=False))  # The recordings go on after a win.
                text, *_, info = env.step(step["action"])
            assert (text, list(info["admissible_actions"])) == (step["observation"], step["admissible"])
            assert info["success"] == step["won"]


@pytest.mark.parametrize("kind", ["upstream", "strict"])
def test_the_oracle_wins_from_the_start_and_after_random_moves(real_data, kind):
    """Report 128: upstream's expert crashes after moves that are not its own."""
    env, rng, stuck = make(data=real_data / "alfworld", split="all", rules=kind), random.Random(0), []
    assert len(env.task_ids) == 774
    for seed in range(774):
        env.reset(seed=seed)
        assert finish(env) <= 15
        _, info = env.reset(seed=seed)
        while info["turn"] < 20 and not info["success"]:
            info = env.step(wander(info, rng))[4]
        try:
            assert finish(env) <= 15
        except DeadEndError as error:
            stuck.append(str(error).split()[-2])
        if seed % 10 == 0:
            assert household_success(*env.problem()[:2]) == env.snapshot().success
    assert bool(stuck) == (kind == "upstream")
    assert set(stuck) <= {"papertowelroll", "teddybear"}


def test_235_real_games_have_a_thing_that_nothing_accepts(real_data):
    tasks = make(data=real_data / "alfworld", split="all")._tasks
    traps = []
    for house in map(tasks.house, range(774)):
        loose = {thing for things in house.start.inside for thing in things if house.pickupable >> thing & 1}
        traps.append({house.objects[n].split()[0] for n in loose if not any(fits >> n & 1 for fits in house.accepts)})
    assert (sum(map(bool, traps)), set().union(*traps)) == (235, {"papertowelroll", "teddybear"})


def odd_house(rng, kind, strict):
    """A tiny room in which things may be in two places, fit nowhere, or lack their appliance."""
    treatment = next((each for each in TREATMENTS.values() if each.kind == kind), TREATMENTS["heat"])
    places = {f"r_bar_{n}": t for n, t in enumerate(["shelf", "bed", rng.choice(["shelf", treatment.appliance])])}
    things = {"egg_bar_1": "egg", "egg_bar_2": "egg", "lamp_bar_1": "lamp"}
    facts = [("atlocation", "me", "loc_bar_9"), ("toggleable", "lamp_bar_1"), ("openable", "r_bar_0")]
    for place, its_type in places.items():
        facts += [("receptacletype", place, its_type), ("receptacleatlocation", place, f"loc_bar_{rng.randrange(2)}")]
        facts += [("cancontain", its_type, thing) for thing in ("egg", "lamp") if rng.random() < 0.5]
    for thing, its_type in things.items():
        facts += [("objecttype", thing, its_type), ("pickupable", thing), (treatment.able, thing)]
        facts += [("inreceptacle", thing, place) for place in rng.sample(list(places), rng.choice([1, 1, 2]))]
    goal = Goal(kind, "egg", "lamp" if kind == LIGHT else "shelf")
    return build_house(Problem(tuple(facts), goal, ""), Variant(), strict=strict)


@pytest.mark.parametrize("strict", [False, True])
def test_dead_ends_are_those_of_an_exhaustive_search(strict):
    rng, verdicts = random.Random(1), set()
    for kind in KINDS * 2:
        house = odd_house(rng, kind, strict)
        moves, queue = {}, [house.start]
        while queue:
            if (state := queue.pop()) not in moves:
                commands = () if rules.is_won(house, state) else rules.admissible(house, state)
                moves[state] = {c: rules.apply(house, state, c)[0]._replace(taken=(), lying=(0,) * 3) for c in commands}
                queue += moves[state].values()
        winnable = {state for state in moves if not moves[state]}
        while more := {s for s in moves.keys() - winnable if not winnable.isdisjoint(moves[s].values())}:
            winnable |= more
        assert not (strict and house.start in winnable and len(winnable) < len(moves))
        for state in rng.sample(list(moves), min(60, len(moves))):
            verdicts.add(state in winnable)
            if state not in winnable:
                with pytest.raises(DeadEndError):
                    best_command(house, state)
                continue
            for _ in range(15):
                state = moves[state][best_command(house, state)] if moves[state] else state
            assert rules.is_won(house, state)
    assert verdicts == {False, True}
