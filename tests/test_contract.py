"""What every registered environment promises. A new family inherits these tests by being registered."""

import copy
import json
import os
import pickle
import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import gymnasium
import numpy as np
import pytest
from gymnasium.error import ResetNeeded
from gymnasium.utils.env_checker import check_env
from hypothesis import given
from hypothesis import strategies as st

import agentbench
from agentbench.core.digest import digest, encode
from agentbench.core.jsonable import action_from_json, action_to_json
from agentbench.core.registry import lookup
from agentbench.core.text_env import TextSpace
from agentbench.rollout.replay import replay
from tests.conftest import ROOT
from tests.golden import GOLDEN, golden_digests
from tests.matrix import vector_paths

IDS = [pytest.param(entry.id, marks=[pytest.mark.slow] if entry.extra else []) for entry in agentbench.list_envs()]
SMALL = {f"agentbench/MetaWorld{name}-v0": {"episodes": 2, "horizon": 3} for name in ("ML1", "ML10", "ML45")}
"""Arguments for the ids whose own episodes take thousands of steps."""
INFO_TYPES = {"task": str, "task_type": str, "reason": str, "turn": int, "valid": bool, "success": bool, "score": float}
NON_ASCII = ["<search>Röntgen 北京 “x” 🙂</search>", "search[café ™]", "go to é\u2028\ud800"]


def small(env_id, **arguments):
    return SMALL.get(env_id, {}) | arguments


def make(env_id, **arguments):
    return gymnasium.make(env_id, **small(env_id, **arguments))


def evaluate(env_id, agent, **arguments):
    return agentbench.evaluate(env_id, agent, env_options=small(env_id), **arguments)


def simulates(env_id):
    """Whether it runs on MuJoCo: its oracle can fail, and its pictures need OpenGL."""
    return lookup(env_id).extra == "metaworld"


@pytest.fixture(params=IDS, scope="module")
def env_id(request):
    return request.param


@pytest.fixture
def game(env_id):
    return make(env_id, split="test")


@pytest.fixture(scope="module")
def scripts(env_id):
    """(task, actions) of whole episodes: won, lost and out of turns."""
    runs = [evaluate(env_id, agent, limit=4) for agent in ("oracle", "heuristic", "random")]
    return [(record.task, record.actions) for run in runs for record in run.episodes()]


def play(env, task, actions):
    return encode([env.reset(options={"task": task}), *map(env.step, actions)])


def text_only(game):
    if not isinstance(game.action_space, TextSpace):
        pytest.skip("not a text environment")


def continuous_only(game):
    if not isinstance(game.action_space, gymnasium.spaces.Box):
        pytest.skip("its actions are not continuous")


def optimises(env_id):
    """Whether any feasible solution is a success, the test set is a published one, and the train split is vast."""
    return lookup(env_id).family == "combinatorial"


def test_make_adds_no_wrapper_and_passes_gymnasiums_checker(env_id):
    env = gymnasium.make(f"agentbench:{env_id}")
    assert env is env.unwrapped
    assert env.id == env_id
    check_env(env, skip_render_check=simulates(env_id))


def test_task_ids_are_unique_text_and_splits_are_disjoint(env_id):
    def listed(**arguments):
        ids = make(env_id, **arguments).task_ids
        return [*ids[:30_000], *ids[-30_000:]] if optimises(env_id) and len(ids) > 60_000 else list(ids)

    splits = {split: listed(split=split) for split in ("train", "dev", "test", "all")}
    assert all(type(task) is str and task for task in splits["all"])
    assert len(set(splits["all"])) == len(splits["all"])
    parts = splits["train"] + splits["dev"] + splits["test"]
    if optimises(env_id):
        *each, everything = (make(env_id, split=split).task_ids for split in splits)
        assert sum(map(len, each)) == len(everything)
        assert len(set(parts)) == len(parts)
        assert set(splits["all"]) <= set(parts)
        assert all(task in everything for task in parts[::97])
    else:
        assert sorted(parts) == sorted(splits["all"])
    assert listed() == splits["train"]


def test_a_task_is_the_same_in_every_split_that_holds_it(env_id, game, scripts):
    everything = make(env_id, split="all")
    assert all(play(everything, *script) == play(game, *script) for script in scripts)


def test_the_seed_only_chooses_the_task(game):
    count = len(game.task_ids)
    for seed in (0, 3, count + 3, 2**70):
        assert encode(game.reset(seed=seed)) == encode(game.reset(options={"task": game.task_ids[seed % count]}))


@pytest.mark.parametrize("rules", ["upstream", "strict"])
def test_info_has_one_type_per_key_and_observations_fit_the_space(env_id, scripts, rules):
    game = make(env_id, split="test", rules=rules)
    kinds = set()
    for task, actions in scripts:
        observation, info = game.reset(options={"task": task if task in game.task_ids else game.task_ids[0]})
        for turn, action in enumerate([*actions, None]):
            assert observation in game.observation_space
            assert {key: type(info[key]) for key in INFO_TYPES} == INFO_TYPES
            assert (info["turn"], info["valid"]) == (turn, not info["reason"])
            kinds.add(tuple((key, type(value)) for key, value in info.items()))
            if action is None or game.snapshot().done:
                break
            observation, reward, terminated, truncated, info = game.step(action)
            assert (type(reward), type(terminated), type(truncated)) == (float, bool, bool)
    assert len(kinds) == 1


def test_snapshot_and_restore_at_every_turn(env_id, game, scripts):
    other = make(env_id, split="test")
    for task, actions in scripts:
        seen, saved, results = [game.reset(options={"task": task})], [game.snapshot()], []
        for action in actions:
            results.append(game.step(action))
            seen.append((results[-1][0], results[-1][4]))
            saved.append(game.snapshot())
        for turn in reversed(range(len(saved))):
            hash(saved[turn])  # It holds nothing mutable.
            stored = pickle.dumps(saved[turn])
            assert len(stored) < 16_000
            assert encode(other.restore(pickle.loads(stored))) == encode(seen[turn])
            assert encode([other.step(action) for action in actions[turn:]]) == encode(results[turn:])


@pytest.mark.parametrize("rules", ["upstream", "strict"])
def test_equal_state_keys_have_equal_futures(env_id, scripts, rules):
    """Episodes that stray from a script by its own actions meet often, and must then go on alike."""
    game, rng, met = make(env_id, split="test", rules=rules), random.Random(0), 0
    for task, actions in [script for script in scripts if script[0] in game.task_ids][:3]:
        first = {}
        for _ in range(8):
            now, script = game.begin(task), list(actions[:12])
            while script and not now.done and now.turn + 2 < game.max_turns:
                other = first.setdefault(game.state_key(now), now)
                action = rng.choice(actions[:12]) if rng.random() < 0.3 else script.pop(0)
                (now, reward), (twin, twins_reward) = game.advance([now, other], [action] * 2)
                assert reward == pytest.approx(twins_reward, abs=1e-12)
                assert (now.terminated, now.success, now.reason) == (twin.terminated, twin.success, twin.reason)
                assert now.terminated or game.state_key(now) == game.state_key(twin)
                met += now != twin
    assert met or isinstance(game.action_space, gymnasium.spaces.Box)


def test_state_keys_leave_out_the_turn_and_the_path_but_not_the_task(env_id, game, scripts):
    def key(task, actions):
        game.reset(options={"task": task})
        for action in actions:
            game.step(action)
        return game.state_key(pickle.loads(pickle.dumps(game.snapshot())))

    task, actions = scripts[0]
    assert len({key(task, []), key(task, actions), key(scripts[1][0], [])}) == 3
    if isinstance(game.action_space, TextSpace):
        assert key(task, ["", *actions[:-1]]) == key(task, actions[:-1])
    elif optimises(env_id):
        assert key(task, [actions[0], *actions[:2]]) == key(task, actions[:2])
    else:
        # Two first attempts that fail in different ways are followed by the same second attempt.
        pushes = [[np.full(game.action_space.shape, force)] * game.horizon for force in (0.0, 0.01)]
        assert key(task, pushes[0][:1]) != key(task, pushes[1][:1])
        assert key(task, pushes[0]) == key(task, pushes[1])


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
def test_a_copy_keeps_the_episode_and_goes_its_own_way(game, scripts, clone):
    task, actions = scripts[0]
    game.reset(seed=5)
    game.reset(options={"task": task})
    game.step(actions[0])
    twin = clone(game)
    assert encode([twin.step(action) for action in actions[1:]]) == encode([game.step(a) for a in actions[1:]])
    assert encode(twin.reset()) == encode(game.reset())
    assert len(pickle.dumps(game)) < 30_000


def test_a_pickle_and_a_snapshot_work_in_another_process(game, scripts, tmp_path):
    task, actions = scripts[0]
    game.reset(options={"task": task})
    start = game.snapshot()
    game.step(actions[0])
    (tmp_path / "sent").write_bytes(pickle.dumps((game, start, actions)))
    expected = digest([game.step(action) for action in actions[1:]], game.restore(start))
    code = (
        "import pickle; from agentbench.core.digest import digest;"
        "game, start, actions = pickle.load(open('sent', 'rb'));"
        "print(digest([game.step(action) for action in actions[1:]], game.restore(start)))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True).strip() == expected


def test_threads_do_not_disturb_each_other(env_id, game, scripts):
    expected = [play(game, *script) for script in scripts]
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(8) as threads:
            found = list(threads.map(lambda script: play(make(env_id, split="test"), *script), scripts * 3))
    finally:
        sys.setswitchinterval(interval)
    assert found == expected * 3


@pytest.mark.parametrize("mode", ["sync", "async"])
def test_vector_environments_equal_single_ones(env_id, game, mode):
    text = isinstance(game.action_space, TextSpace)
    extra = {"shared_memory": False, "context": "spawn"} if mode == "async" else {}
    arguments = small(env_id, split="test", max_turns=3)
    vector = gymnasium.make_vec(env_id, 2, vectorization_mode=mode, vector_kwargs=extra, **arguments)
    singles = [make(env_id, **arguments) for _ in range(2)]
    try:
        observations, _ = vector.reset(seed=7)
        expected = [single.reset(seed=7 + slot)[0] for slot, single in enumerate(singles)]
        game.action_space.seed(0)
        for turn in range(9):
            assert encode(list(gymnasium.vector.utils.iterate(vector.observation_space, observations))) == encode(
                expected
            )
            actions = tuple(NON_ASCII[(turn + slot) % 3] if text else game.action_space.sample() for slot in range(2))
            observations, rewards, _, _, infos = vector.step(actions)
            for slot, single in enumerate(singles):
                result = (*single.reset(), 0.0) if single.snapshot().done else single.step(actions[slot])
                expected[slot], info = result[0], single.observe(single.snapshot())[1]
                assert [infos[key][slot] for key in INFO_TYPES] == [info[key] for key in INFO_TYPES]
                assert rewards[slot] == (result[1] if len(result) == 5 else 0)
    finally:
        vector.close()


@pytest.mark.slow
def test_gymnasiums_torch_wrappers_convert_numbers_and_keep_text(env_id, game):
    import torch

    def plain(value):
        if isinstance(value, dict):
            return {key: plain(each) for key, each in value.items()}
        value = value.tolist() if hasattr(value, "tolist") else value
        value = np.float32(value) if isinstance(value, float) else value  # As torch holds Python's floats.
        return [plain(each) for each in value] if isinstance(value, list | tuple) else value

    arguments, same_step = small(env_id, split="test", max_turns=1), {"autoreset_mode": "SameStep"}
    makers = [lambda: make(env_id, **arguments), lambda: gymnasium.make_vec(env_id, 2, "sync", same_step, **arguments)]
    if game.spec.vector_entry_point:
        makers.append(lambda: gymnasium.make_vec(env_id, 2, **same_step, **arguments))
    for build in makers[: 1 if simulates(env_id) else None]:
        bare = build()
        wrappers = gymnasium.wrappers if isinstance(bare, gymnasium.Env) else gymnasium.wrappers.vector
        wrapped, options = wrappers.NumpyToTorch(build()), {"task": game.task_ids[1]}
        assert plain(wrapped.reset(seed=0, options=options)) == plain(bare.reset(seed=0, options=options))
        bare.action_space.seed(0)
        action = bare.action_space.sample()
        result = wrapped.step(action if isinstance(action, str | tuple) else torch.as_tensor(action))
        assert plain(result) == plain(bare.step(action))
        assert isinstance(result[4]["score"], torch.Tensor)


@pytest.mark.parametrize("rules", ["upstream", "strict"])
def test_any_text_is_a_safe_action(env_id, scripts, rules):
    game = make(env_id, split="test", rules=rules)
    text_only(game)
    real = sorted({action for _, actions in scripts for action in actions})
    pieces = sorted({piece for action in real for piece in (*action.split(), action[:8], action[-9:])})
    anything = st.text(st.characters(), max_size=30)
    mixed = st.lists(st.sampled_from(pieces) | anything | st.sampled_from([" ", "9" * 5000, "-1"]), max_size=6)
    actions = anything | st.sampled_from(real) | mixed.map("".join) | mixed.map(" ".join)

    @given(st.integers(0, 10_000), st.lists(actions, max_size=8))
    def run(seed, script):
        game.reset(seed=seed)
        for turn, action in enumerate(script, 1):
            saved = game.snapshot()
            observation, reward, terminated, truncated, info = result = game.step(action)
            assert (type(observation), info["turn"]) == (str, turn)
            assert np.isfinite(reward)
            assert not (terminated and truncated)
            game.restore(saved)
            assert game.step(action) == result
            if terminated or truncated:
                break

    run()


def test_an_empty_or_huge_text_uses_up_a_turn(game, scripts):
    text_only(game)
    task, (good, *_) = scripts[0]
    for action, reason in (("", ""), (good + " " * 2**20, "1 MiB"), (good + "é" * 2**19, "1 MiB")):
        game.reset(options={"task": task})
        _, reward, terminated, _, info = game.step(action)
        assert (reward, terminated, info["valid"], info["turn"]) == (0, False, False, 1)
        assert reason in info["reason"]


def test_any_numbers_are_a_safe_action_and_replay_as_stored(game):
    continuous_only(game)
    (size,) = game.action_space.shape
    numbers = st.floats() | st.floats(-1, 1) | st.integers(-2, 2) | st.sampled_from([1e39, -1e-46, 10**400])

    @given(st.integers(0, 3), st.lists(st.lists(numbers, min_size=size, max_size=size), max_size=5))
    def run(seed, script):
        game.reset(seed=seed)
        for turn, action in enumerate(script, 1):
            saved = game.snapshot()
            observation, reward, terminated, truncated, info = result = game.step(action)
            assert observation in game.observation_space
            assert np.isfinite(reward)
            assert (info["turn"], info["valid"]) == (turn, all(number == number for number in action))
            game.restore(saved)
            stored = json.loads(json.dumps(action_to_json(action), allow_nan=False))
            assert encode(game.step(action_from_json(stored))) == encode(result)
            if terminated or truncated:
                break

    run()


def test_continuous_actions_are_clipped_and_narrowed_and_nan_does_nothing(game):
    continuous_only(game)

    def after(first, rest=0.25, dtype=np.float64):
        action = np.array([first, *[rest] * (game.action_space.shape[0] - 1)], dtype)
        given = action.tobytes()
        game.reset(seed=0)
        *result, info = game.step(action)
        assert action.tobytes() == given
        assert info["valid"] == ("NaN" not in info["reason"]) == (not np.isnan(first))
        return encode(result)

    assert after(np.inf) == after(1e300) == after(1.5) == after(1) != after(0.999)
    assert after(-np.inf) == after(-7) == after(-1) != after(1)
    assert after(0.1) == after(0.1, dtype=np.float32) != after(0.1001)
    assert after(np.nan) == after(0, 0) == after(0, 0, np.int64) != after(0)


def test_a_continuous_action_of_the_wrong_shape_or_type_raises(game):
    continuous_only(game)
    (size,) = game.action_space.shape
    game.reset(seed=0)
    shapes = [0.5, [], np.zeros(size + 1), np.zeros((1, size)), np.zeros((size, 1)), [[0.0], *[0.0] * (size - 1)]]
    for wrong in (*shapes, "0" * size, ["0"] * size, [None] * size, np.zeros(size, complex), set(range(size))):
        with pytest.raises(TypeError, match=f"{size} numbers"):
            game.step(wrong)
    assert game.snapshot().turn == 0


def test_a_stored_run_of_wild_continuous_actions_replays(env_id, game, tmp_path):
    continuous_only(game)
    wild = np.random.default_rng(0).normal(size=(game.max_turns, *game.action_space.shape))
    wild[1:4, 0] = np.nan, np.inf, -np.inf
    evaluate(env_id, lambda _, info: wild[info["turn"]], limit=2, out=tmp_path)
    records = list(agentbench.Run.open(tmp_path).episodes())
    assert [record.valid[:4] for record in records] == [[True, False, True, True]] * 2
    assert [replay(game, record).digest for record in records] == [record.digest for record in records]


def test_misuse_raises(game, scripts):
    task, actions = scripts[0]
    with pytest.raises(ResetNeeded):
        game.step(actions[0])
    game.reset(options={"task": task})
    for wrong in (None, b"look", {"a": 1}):
        with pytest.raises(TypeError):
            game.step(wrong)
    assert game.snapshot().turn == 0
    for action in actions:
        game.step(action)
    with pytest.raises(ResetNeeded):
        game.step(actions[0])
    with pytest.raises(agentbench.UsageError, match="no task 'nowhere'"):
        game.reset(options={"task": "nowhere"})


def test_max_turns_truncates(env_id, game):
    nonsense = "nonsense" if isinstance(game.action_space, TextSpace) else float("nan")
    if isinstance(game.action_space, gymnasium.spaces.Box):
        nonsense = np.full(game.action_space.shape, np.nan)
    short = make(env_id, max_turns=2)
    short.reset(seed=0)
    assert [short.step(nonsense)[2:4] for _ in range(2)] == [(False, False), (False, True)]


def test_the_fingerprint_follows_what_decides_episodes(env_id, game):
    def fingerprint(**arguments):
        return make(env_id, **{"split": "test", **arguments}).fingerprint

    same = ({"render_mode": game.metadata["render_modes"][0]}, {"max_turns": game.max_turns}, {"data": "builtin"})
    assert {fingerprint(**arguments) for arguments in same} == {game.fingerprint}
    others = ({"split": "dev"}, {"max_turns": game.max_turns + 1}, {"rules": "strict"}, {"world_seed": 1})
    if optimises(env_id):
        assert fingerprint(world_seed=1) == game.fingerprint
        assert fingerprint(world_seed=1, split="train") != fingerprint(split="train")
        others = (*others[:3], {"size": 100})
    assert len({game.fingerprint, *(fingerprint(**arguments) for arguments in others)}) == 5
    game.reset(seed=0)
    with pytest.raises(agentbench.UsageError, match="fingerprint"):
        make(env_id, split="dev").restore(game.snapshot())


def test_wrong_arguments_are_named(env_id):
    for arguments, message in (
        ({"max_turn": 3}, "did you mean 'max_turns'"),
        ({"max_turns": 0}, "max_turns=0"),
        ({"split": "tset"}, "no split 'tset'"),
        ({"rules": "loose"}, "'upstream' or 'strict'"),
        ({"data": "/no/such/file"}, "/no/such/file"),
    ):
        with pytest.raises(agentbench.AgentBenchError, match=message):
            make(env_id, **arguments)


def test_every_argument_has_help(game):
    assert all(game.Options.help(name) for name in game.Options.defaults())


def test_the_global_generators_are_left_alone(env_id, scripts):
    before = random.getstate(), np.random.get_state()[1].tobytes()  # noqa: NPY002
    play(make(env_id, split="test"), *scripts[-1])
    assert (random.getstate(), np.random.get_state()[1].tobytes()) == before  # noqa: NPY002


def test_the_oracle_beats_the_heuristic_which_beats_chance(env_id):
    if optimises(env_id):
        sign = 1 if make(env_id).higher_is_better else -1
        runs = [evaluate(env_id, name, limit=8).summary for name in ("random", "heuristic", "oracle")]
        assert sign * runs[0].score.mean < sign * runs[1].score.mean <= sign * runs[2].score.mean + 1e-12
        assert [(run.success.mean, run.invalid_turns) for run in runs] == [(1, 0)] * 3
        return
    if simulates(env_id):
        options = {"episodes": 1, "horizon": 150}
        runs = [agentbench.evaluate(env_id, name, env_options=options, limit=4) for name in ("random", "oracle")]
        assert runs[0].summary.success.mean < 0.75 <= runs[1].summary.success.mean
        return
    rates = [evaluate(env_id, name, limit=40).summary.success.mean for name in ("random", "heuristic", "oracle")]
    assert rates[0] < rates[1] <= rates[2] == 1


def test_chat_shows_each_layout_and_reads_its_own_replies(game, scripts):
    text_only(game)
    task, actions = scripts[0]
    for layout in ("turns", "rebuild", "continue"):
        game.chat = game.chat.replace(layout=layout)
        batch = agentbench.Batch(game, [task], group_size=1)
        opening = batch.active[0].observation
        for action in actions:
            shown = "".join(message["content"] for message in batch.messages()[0])
            assert opening.strip() in shown
            assert batch.active[0].observation.strip() in shown
            reply = game.chat.text(agentbench.Reply(action)) + " and so on"
            batch.step([agentbench.Reply(game.chat.action(reply), text=reply)])
        assert batch.groups[0][0].info["success"]
    assert game.chat.skill(batch.groups[0][0].info["task_type"])


def test_the_determinism_check_passes(env_id):
    assert agentbench.check(env_id, env_options=small(env_id), episodes=2 if simulates(env_id) else 4, turns=20)


def test_golden_digests(env_id):
    """If this fails, the environment changed: keep the old behaviour under this id, and register a new version."""
    assert golden_digests(env_id) == json.loads(GOLDEN.read_text())[env_id]


def test_golden_digests_from_a_cold_cache_another_hash_seed_and_no_vector_instructions(env_id, tmp_path):
    variables = {"PYTHONHASHSEED": "4242", "NPY_DISABLE_CPU_FEATURES": " ".join(vector_paths())}
    variables |= {"AGENTBENCH_CACHE": str(tmp_path), "LC_ALL": "C", "PYTHONUTF8": "0"}
    command = [sys.executable, "-m", "tests.golden", "--print", env_id]
    printed = subprocess.check_output(command, cwd=ROOT, env=os.environ | variables)
    assert json.loads(printed) == json.loads(GOLDEN.read_text())[env_id]
