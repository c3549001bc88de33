import json
import re
import statistics
import tarfile
from collections import Counter, defaultdict
from functools import cache
from itertools import product

import gymnasium
import pytest

from agentbench import UsageError
from agentbench.envs.alfworld.generate import objects
from agentbench.envs.alfworld.generate.task_sampler import SIZES, generate_problem, task_id

ID = re.compile(r"([a-z_]+)-([A-Za-z]+)-None-([A-Za-z]+)-(\d+)/trial_\w+")
STYLES = ("kitchen", "living room", "bedroom", "bathroom")
SAMPLES = [(0, "train"), (0, "dev"), (0, "test"), (7, "dev"), (7, "test")]


def index(facts):
    table = defaultdict(list)
    for predicate, *arguments in facts:
        table[predicate].append(tuple(arguments) if len(arguments) > 1 else arguments[0])
    return table


@cache
def ids(seed, split):
    return [task_id(seed, split, number) for number in range(SIZES[split])]


def scene(task):
    return int(ID.fullmatch(task)[4])


def style(task):
    hundreds = scene(task) // 100
    return STYLES[hundreds - 5 if hundreds > 4 else max(hundreds - 1, 0)]


def sizes(facts):
    """Receptacles, those that start closed, the spots they stand at, and the things in them."""
    spots = {spot for _, spot in facts["receptacleatlocation"]}
    return len(facts["receptacletype"]), len(facts["openable"]), len(spots), len(dict(facts["inreceptacle"]))


def layouts(seed, split):
    numbers = {scene(task): number for number, task in enumerate(ids(seed, split))}
    rooms = {room: index(generate_problem(seed, split, number).facts) for room, number in numbers.items()}
    return {room: Counter(kind for _, kind in facts["receptacletype"]) for room, facts in rooms.items()}


@pytest.fixture(scope="module")
def official(real_data):
    """The facts of real games by task id, read without the engine."""
    games = {}
    for name in ("train_300", "valid_seen"):
        with tarfile.open(real_data / "alfworld" / f"{name}.tar.xz") as archive:
            for member in archive:
                if member.name.endswith("game.tw-pddl"):
                    text = json.load(archive.extractfile(member))["pddl_problem"].lower()
                    facts = re.findall(r"\(([^()]+)\)", text[text.index("(:init") : text.index("(:goal")])
                    games["/".join(member.name.split("/")[-3:-1])] = index(map(str.split, facts))
    return games


def test_ids_are_unique_and_of_the_official_shape():
    assert SIZES == {"train": 3553, "dev": 140, "test": 134}
    every = [task for sample in SAMPLES for task in ids(*sample)]
    assert len(set(every)) == len(every)
    assert all(ID.fullmatch(task) and "movable" not in task and "Sliced" not in task for task in every)


def test_every_prefix_has_the_splits_mix():
    for split in SIZES:
        kinds = [task.partition("-")[0] for task in ids(0, split)]
        assert len(set(kinds[:8])) == 6
        for count, (kind, total) in product((12, 40, 100), Counter(kinds).items()):
            assert abs(kinds[:count].count(kind) - count * total / len(kinds)) < 1.5


@pytest.mark.parametrize("seed", [0, 7])
def test_dev_rooms_are_training_rooms_and_test_rooms_are_far_from_them(seed):
    train, dev, test = (layouts(seed, split) for split in SIZES)
    assert dev.items() <= train.items()
    assert (len(train), len({frozenset(layout.items()) for layout in train.values()})) == (108, 108)
    assert {style(task) for task in ids(seed, "test")} == set(STYLES)
    assert min(((a - b) + (b - a)).total() for a, b in product(train.values(), test.values())) >= 3


def test_the_seed_changes_the_rooms_and_a_game_does_not_depend_on_what_came_before():
    first = generate_problem(0, "test", 5)
    assert not any(layout in layouts(0, "test").values() for layout in layouts(7, "test").values())
    for seed in range(1, 10):  # More worlds than are cached.
        assert generate_problem(seed, "test", 5) != first
    assert generate_problem(0, "test", 5) == first


@pytest.mark.parametrize(("seed", "split"), SAMPLES)
def test_every_game_is_sound(seed, split):
    states = {"clean": "isclean", "heat": "ishot", "cool": "iscool"}
    wordings, games = set(), set()
    for number, task in enumerate(ids(seed, split)):
        raw, goal, sentence = generate_problem(seed, split, number)
        kind, thing, target, _ = ID.fullmatch(task.lower().replace("-none-", "-None-")).groups()
        assert goal == (kind, f"{thing}type", f"{target}type")
        wordings.add(re.sub(rf"\b({thing}|{target})\b", "_", sentence))
        games.add(hash((raw, goal)))

        facts = index(raw)
        types, fits = dict(facts["objecttype"] + facts["receptacletype"]), set(facts["cancontain"])
        places = dict(facts["inreceptacle"])
        assert len(places) == len(facts["inreceptacle"]) == len(facts["objecttype"])
        # No dead end: each thing can go back where it was.
        assert all((types[places[name]], types[name]) in fits for name in facts["pickupable"])

        wanted = [name for name in facts["pickupable"] if types[name] == goal.object]
        assert len(wanted) >= 1 + ("two" in kind)
        done = [name for name in wanted if types[places[name]] == goal.target]
        if state := states.get(kind.split("_")[1]):
            done = [name for name in done if name in facts[state]]
        assert not done
    assert len(wordings) == 12
    assert len(games) == SIZES[split]


@pytest.mark.parametrize(("seed", "split"), SAMPLES)
def test_the_oracle_wins_every_game_within_15_turns(seed, split):
    env = gymnasium.make("agentbench/ALFWorld-v0", split=split, world_seed=seed, max_turns=15)
    assert list(env.task_ids) == ids(seed, split)
    step = 7 if split == "train" else 1  # `test_the_oracle_wins_the_whole_train_split` plays the rest.
    assert all(oracle_wins(env, task) for task in ids(seed, split)[::step])


@pytest.mark.slow
@pytest.mark.parametrize("seed", [0, 7])
def test_the_oracle_wins_the_whole_train_split(seed):
    env = gymnasium.make("agentbench/ALFWorld-v0", world_seed=seed, max_turns=15)
    assert all(oracle_wins(env, task) for task in ids(seed, "train"))


def oracle_wins(env, task):
    env.reset(options={"task": task})
    verbs = []
    while not env.snapshot().done:
        verbs.append((action := env.oracle_action()).split()[0])
        env.step(action)
    treated = all(verb in verbs for verb in ("clean", "heat", "cool") if task.startswith(f"pick_{verb}"))
    return env.snapshot().success and env.snapshot().turn >= 3 and treated


def test_rooms_are_of_official_size(official):
    ours = {
        task: index(generate_problem(0, "train", number).facts) for number, task in enumerate(ids(0, "train")[:600])
    }
    for name in STYLES:
        real, made = (
            [statistics.mean(column) for column in zip(*(sizes(f) for t, f in games.items() if style(t) == name))]  # noqa: B905
            for games in (official, ours)
        )
        assert made == pytest.approx(real, rel=0.2), name


def test_fits_and_abilities_agree_with_the_official_games(official):
    met, fits, able, things = set(), set(), defaultdict(set), set()
    for facts in official.values():
        types = dict(facts["objecttype"])
        things.update(types.values())
        met.update(product({kind for _, kind in facts["receptacletype"]}, set(types.values())))
        fits.update(facts["cancontain"])
        for ability in (*objects.ABILITIES, "pickupable"):
            able[ability].update(types.get(name) for name in facts[ability])

    known = set(map(objects.pddl_type, (*objects.START_ODDS, *objects.FIXTURES)))
    assert known <= things
    ours = {(objects.pddl_type(r), objects.pddl_type(o)) for r, each in objects.FITS.items() for o in each}
    assert ours & met == {pair for pair in fits & met if pair[1] in known}
    for ability, names in {**objects.ABILITIES, "pickupable": objects.START_ODDS}.items():
        assert set(map(objects.pddl_type, names)) == able[ability] & known


@pytest.mark.slow
def test_fits_equal_upstreams_own_table(tmp_path, monkeypatch):
    """This covers the pairs that meet in no official game."""
    monkeypatch.setenv("ALFWORLD_DATA", str(tmp_path))
    from alfworld.gen.constants import VAL_RECEPTACLE_OBJECTS

    for place, things in objects.FITS.items():
        assert set(things) == set(VAL_RECEPTACLE_OBJECTS.get(place, ())) & set(objects.START_ODDS), place


@pytest.mark.parametrize("function", [generate_problem, task_id])
def test_a_game_that_does_not_exist_is_refused(function):
    for split, number, message in (("tset", 0, "did you mean 'test'"), ("dev", 140, "0 to 139"), ("dev", -1, "not -1")):
        with pytest.raises(UsageError, match=message):
            function(0, split, number)
