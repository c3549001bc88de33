"""The warm start on Meta-World, and the view and the varied scenes that go with it."""

import json

import gymnasium
import numpy as np
import pytest

import agentbench
from agentbench import UsageError
from agentbench.envs.meta.vector import make_batch
from tests.baselines.metta.conftest import weights

pytest.importorskip("metaworld")
pytestmark = pytest.mark.slow

ML1 = "agentbench/MetaWorldML1-v0"
ML10 = "agentbench/MetaWorldML10-v0"
CLONE = {"view": "relative", "demonstrations": 2, "clone_steps": 3, "trials": 2, "dev_tasks": 1}


@pytest.fixture
def env():
    return gymnasium.make(ML10, protocol="metta", episodes=2, horizon=6).unwrapped


def test_the_relative_view_forgets_where_a_scene_is(torch):
    from agentbench.baselines.metta.arm import relative_view

    state = torch.zeros(39, dtype=torch.float64)
    state[3], state[4], state[38] = 0.7, 0.05, 0.15
    diagonal = 0.025**0.5 + 0.05
    expected = [0.7, 0.5, 0, 0, -0.05 / diagonal, 0, 0.15 / diagonal, 0, 0, 0.75, 0.5, 0.5, 0]
    assert relative_view(state).tolist() == pytest.approx(expected)
    state[7:36] = 9
    for start in (0, 4, 36):
        state[start : start + 3] += torch.tensor([0.3, -0.2, 0.1])
    assert relative_view(state).tolist() == pytest.approx(expected)


def test_an_action_turns_with_its_scene(torch):
    from agentbench.baselines.metta.arm import vary_scenes

    states = torch.randn(40, 2, 39, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    varied, actions = vary_scenes(states, states[..., :4], torch.Generator().manual_seed(0))
    assert varied[..., :4].equal(actions)
    assert torch.allclose(varied[..., :3].norm(dim=-1), states[..., :3].norm(dim=-1))
    assert varied[..., 2:4].equal(states[..., 2:4])
    mirrored = varied[..., :2].det() * states[..., :2].det() < 0
    assert 10 < mirrored.sum() < 30


def test_demonstrations_are_tokens_as_a_policy_reads_them(torch, env, learner):
    from agentbench.baselines.metta.cloning import demonstrate
    from agentbench.baselines.metta.rollouts import play

    tasks = np.arange(2)
    shown = demonstrate(env, tasks, torch.Generator().manual_seed(0), make_batch)
    played = play(learner(env=ML10).policy, env, tasks)
    assert (shown.tokens[..., -1].numpy() == played.layout.last).all()
    assert (shown.tokens[:, [0, 7]].numpy() == played.raw[:, [0, 7]]).all()
    assert np.allclose(shown.labels[:, 0], make_batch(env, tasks).oracle_actions(tasks).clip(-1, 1))
    assert not np.allclose(shown.labels[:, 0], shown.tokens[:, 1, 39:43])


def test_cloning_learns_and_meets_only_train_tasks(learner, monkeypatch):
    from agentbench.envs.meta.metaworld.env import MetaWorld

    reset, met = MetaWorld._reset_attempt, set()
    monkeypatch.setattr(
        MetaWorld, "_reset_attempt", lambda env, *given: met.add(env.options.split) or reset(env, *given)
    )
    options = {"demonstrations": 4, "clone_steps": 60, "clone_minibatch": 4}
    rows = list(learner(env=ML1, env_options={"episodes": 1, "horizon": 20}, options=options).begin())
    assert rows[-1]["cloning_loss"] < 0.2 * rows[0]["cloning_loss"]
    assert (len(rows), rows[-1]["demonstrated_steps"], met) == (60, 80, {"train"})


def test_the_relative_view_needs_a_goal_that_is_shown(learner):
    with pytest.raises(UsageError, match="needs a goal that is shown"):
        learner(env=ML10, options={"view": "relative"})


def test_a_study_says_which_methods_began_by_cloning(tmp_path):
    methods = [{"method": "memoryless", "label": "Clone", "options": {"demonstrations": 1, "clone_steps": 1}}]
    environments = [{"env": "metaworldml1", "env_options": {"episodes": 1, "horizon": 2}, "updates": 1}]
    file = {"seeds": 1, "methods": methods, "environments": environments, "test": {"limit": 1}}
    (tmp_path / "study.json").write_text(json.dumps(file))
    agentbench.study(tmp_path / "study.json", out=tmp_path / "out")
    table = (tmp_path / "out/report/metaworldml1/table.md").read_text(encoding="utf-8")
    assert "began by cloning scripted policies, whose steps are outside the budget: Clone." in table
    assert "| heuristic |" in table


def test_a_cloned_training_says_so_resumes_and_plays(train):
    arguments = {"env": "metaworldml10", "env_options": {"protocol": "metta", "episodes": 2, "horizon": 4}}
    options = {**CLONE, "cool_down": 0, "updates": 2}
    unbroken = train(out="unbroken", options=options, **arguments)
    train(options={**options, "updates": 1}, **arguments)
    resumed = train(options=options, **arguments)
    assert weights(resumed.path / "last") == weights(unbroken.path / "last") != weights(resumed.path / "start")
    assert resumed.summary.settings["demonstrations"] == 2
    assert json.loads((resumed.path / "policy.json").read_text())["architecture"]["view"] == "relative"
    run = agentbench.evaluate(ML10, resumed.path, env_options=arguments["env_options"], limit=1)
    assert (run.summary.turns, run.summary.invalid_turns) == (8, 0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"demonstrations": 5}, "only Meta-World has policies to clone"),
        ({"view": "relative"}, "view=relative is for Meta-World"),
        ({"clone_steps": 5}, "clone_steps has no effect without demonstrations"),
    ],
)
def test_what_cannot_apply_is_refused(train, options, message):
    with pytest.raises(UsageError, match=message):
        train(options=options)
