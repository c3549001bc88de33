"""Upstream's recordings, and the oracle, on 774 real games, and on 274 of them in the released form."""

import json
import lzma
import random
import re
import shutil

import pytest

from agentbench import DeadEndError
from agentbench.envs.alfworld import rules
from agentbench.envs.alfworld.house import build_house
from agentbench.envs.alfworld.oracle import best_command
from agentbench.envs.alfworld.problem import KINDS, LIGHT, TREATMENTS, Goal, Problem, Variant
from agentbench.graders import household_success
from tests.envs.alfworld.support import archived, finish, make, wander


@pytest.fixture(scope="module")
def old_games(real_data, tmp_path_factory):
    """A folder of the 774 games in the put dialect. Those in the released form have the same ids."""
    folder = tmp_path_factory.mktemp("games")
    for name in ("train_300", "valid_seen", "valid_train", "valid_unseen"):
        shutil.copy(real_data / f"alfworld/{name}.tar.xz", folder)
    return folder


def test_recorded_train_episodes_replay(real_data, old_games):
    env = make(data=old_games, max_turns=500)
    episodes = archived(real_data / "alfworld/train_300.tar.xz", "gt_traj.json")
    assert len(episodes) == 300
    for task, messages in episodes.items():
        texts = [message["value"] for message in messages]
        seen = [env.reset(options={"task": task})[0], *(env.step(action)[0] for action in texts[1::2])]
        seen = [text.partition(". ")[2] if text.startswith("You arrive at loc") else text for text in seen]
        assert seen[: len(texts[::2])] == texts[::2]
        assert env.snapshot().success


def recorded(path):
    with lzma.open(path) as lines:
        return [json.loads(line) for line in lines]


def assert_replays(env, trace):
    text, info = env.reset(options={"task": "/".join(trace["game"].split("/")[1:3])})
    for step in trace["steps"]:
        if step["action"] is not None:
            env.restore(env.snapshot()._replace(terminated=False))  # The recordings go on after a win.
            text, *_, info = env.step(step["action"])
        assert (text, list(info["admissible_actions"])) == (step["observation"], step["admissible"])
        assert info["success"] == step["won"]


@pytest.mark.filterwarnings("ignore:.*dialect")
def test_upstream_traces_replay(real_data, old_games):
    traces = recorded(real_data / "alfworld/upstream_traces.jsonl.xz")
    envs = {d: make(data=old_games, split="all", dialect=d, max_turns=99) for d in ("put", "move")}
    assert len(traces) == 34
    for trace in traces:
        assert_replays(envs[trace["dialect"]], trace)


@pytest.mark.filterwarnings("ignore:.*dialect")
def test_upstream_traces_of_released_games_replay(real_data):
    traces = recorded(real_data / "alfworld/released_form_traces.jsonl.xz")
    env = make(data=real_data / "alfworld/released_form.tar.xz", split="all")
    assert [any(step["action"] == "help" for step in trace["steps"]) for trace in traces] == [True] * 3
    for trace in traces:
        assert_replays(env, trace)


def test_adapts_log_of_text_davinci_003_replays(real_data):
    with lzma.open(real_data / "alfworld/adapt_davinci003_134_episodes.json.xz") as file:
        log = json.load(file)
    published = log.pop("overall")
    episodes = {task: episode for of_type in log.values() for task, episode in of_type.items()}
    # ADaPT gives each sub-task a turn budget of its own.
    env = make(data=real_data / "alfworld/valid_unseen.tar.xz", split="test", max_turns=500)
    wins = observations = 0
    for task, episode in episodes.items():
        opening, _ = env.reset(options={"task": task})
        assert "\n".join(opening.split("\n\n")[1:]) == episode["problem"]
        lines = [line for each in episode["trace"].splitlines() if (line := each.removeprefix(">").strip())]
        for action, logged in zip(lines[::2], lines[1::2], strict=True):
            if not action.startswith("think:"):
                assert re.sub(r"loc \d+", "the location", env.step(action)[0]) == logged
                observations += 1
        assert env.snapshot().success == episode["reward"]
        wins += env.snapshot().success
    assert (wins, len(episodes), observations) == (107, 134, 1_456)
    assert wins == sum(published["success"])


@pytest.mark.parametrize(
    ("archive", "arguments", "fingerprint"),
    [
        ("valid_seen", {}, "45b7534e26811b743b4f87818905fe01dd89a248b88a3a3abde05a114bf9e07d"),
        ("valid_unseen", {}, "986a451dcf20433abeb942f800579aea89a199955f25f48d6c9566eb8bd9f92b"),
        ("valid_unseen", {"dialect": "move"}, "a5337745b295b90ab7714f61cb0e145958db683ab66fe90045e86b3c00db66ff"),
        ("valid_unseen", {"backend": "textworld"}, "1ed39fb33b603bb63266b2fa0df426b4c18964760dcf28e78177f8e1b6bf4b5f"),
        ("valid_train", {}, "0bb5fb42994eb6552ebb432f225746d9ce95a0794e06b27abeadee5bb4919b30"),
        ("train_300", {}, "f8df6837552d0a7462c39d139d4763491c76e282c05e51c3b6f6a7aa172dbc68"),
        ("released_form", {}, "5ce3c7cf91c378cb15f67d49831b6306f2f22283e5488994bdf0766a06ebd81c"),
        ("released_form", {"backend": "textworld"}, "c83d325c8bf1abb20b7a7de7904c58440ef04b77d420e9ad9695065ad9d2a52d"),
    ],
)
@pytest.mark.slow
def test_fingerprints_never_change(real_data, archive, arguments, fingerprint):
    """Stored runs name their games by these."""
    assert make(data=real_data / f"alfworld/{archive}.tar.xz", split="all", **arguments).fingerprint == fingerprint


@pytest.mark.parametrize("kind", ["upstream", "strict"])
def test_the_oracle_wins_from_the_start_and_after_random_moves(old_games, kind):
    """Report 128: upstream's expert crashes after moves that are not its own."""
    env, rng, stuck = make(data=old_games, split="all", rules=kind), random.Random(0), []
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


def test_235_real_games_have_a_thing_that_nothing_accepts(old_games):
    tasks = make(data=old_games, split="all")._tasks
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
