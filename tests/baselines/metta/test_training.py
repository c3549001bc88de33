import json
import sys
from collections import Counter

import gymnasium
import numpy as np
import pytest
from matplotlib.image import imread

import agentbench
from agentbench import DataError, Episode, Training, Turn, UsageError
from agentbench.cli import main
from agentbench.envs.meta.tasks import MAZES
from agentbench.rollout.driver import rollout
from agentbench.rollout.resolve import resolve_agent
from tests.baselines.metta.conftest import METHODS, SHORT, weights
from tests.baselines.processes import in_two_processes

pytestmark = pytest.mark.slow

MAZE = "agentbench/MetaPointMaze-v0"


def test_later_attempts_beat_the_first_and_without_memory_they_cannot(learner, device):
    found = {}
    for method, updates in (("metta", 30), ("memoryless", 10)):
        made = learner(method, device=device, env_options={"episodes": 3}, options={"trials": 96})
        for number in range(1, updates + 1):
            made.update(number, (number - 1) / updates)
        found[method] = made.validate()
    assert found["memoryless"]["attempt_1"] == found["memoryless"]["attempt_3"] > 0
    assert found["metta"]["attempt_3"] > 0.1 + max(found["metta"]["attempt_1"], found["memoryless"]["attempt_3"])


@pytest.mark.parametrize("method", METHODS)
def test_the_agent_acts_as_in_training_and_its_slow_weights_stay(torch, policy, tmp_path, method):
    from agentbench.baselines.metta.network import save_policy
    from agentbench.baselines.metta.rollouts import play

    made, env = policy(method), gymnasium.make(MAZE, episodes=3, horizon=5)
    made.states.add(np.random.default_rng(0).normal(2, 3, (9, 4)), lambda tensor: tensor)
    save_policy(made, tmp_path, env)
    player, episodes = resolve_agent(tmp_path, env, {}), [Episode(env, task) for task in env.task_ids[:2]]
    rollout(player, episodes)
    played, actions = play(made, env, np.arange(2)), np.array([step.reply.action for step in episodes[1].steps])
    assert np.allclose(actions, played.actions[1, played.layout.acting[1]].clamp(-1, 1), atol=1e-3)
    assert np.allclose(actions[:5], actions[5:10]) == (method == "memoryless")
    assert all(each.equal(made.state_dict()[name]) for name, each in player.agent.policy.state_dict().items())
    assert (player.act([Turn(episodes[1].branch(7), 0)])[0] == actions[7]).all()


def test_a_training_draws_its_pictures_and_its_checkpoint_plays_longer_trials(train, device):
    training = train(draw=True, device=device)
    assert all(imread(training.path / f"{name}.png").std() > 0.05 for name in ("curve", "attempts", "paths"))
    assert {"attempt_3", "coverage", "overlap"} < set(training.summary.last.metrics)
    assert 3 * 6 * 3 < training.summary.spent <= 3 * 6 * 3 * 8

    def actions(**options):
        arguments = {"env_options": {"episodes": 6, "horizon": 2}, "limit": 1, "repeats": 2}
        run = agentbench.evaluate(
            MAZE, training.path / "last", agent_options={"device": device, **options}, **arguments
        )
        return [record.actions for record in run.episodes()]

    (first, second), sampled = actions(), actions(sample=True)
    assert len(first) == 12
    assert first == second != sampled[0] != sampled[1]
    assert sampled == actions(sample=True)


@pytest.mark.parametrize("options", [{}, {"optimizer": "adam", "segment": "attempt"}])
def test_a_resumed_training_ends_in_the_same_weights(train, options):
    options = {"cool_down": 0, **options}
    unbroken = train(out="unbroken", options=options)
    train(options={**options, "updates": 2})
    resumed = train(options=options)
    assert weights(resumed.path / "last") == weights(unbroken.path / "last") != weights(resumed.path / "start")


def test_each_option_changes_the_result(train):
    changes = [{}, {"online": False}, {"chunk": 2}, {"segment": "attempt"}, {"gamma": 0.5}, {"entropy_weight": 1}]
    changes += [{"summaries": "average"}, {"summaries": "average", "blend": 0.1}, {"value_weight": 5}]
    runs = [train(out=str(number), options={"updates": 1, **options}) for number, options in enumerate(changes)]
    assert len({weights(run.path / "last") for run in runs}) == len(runs)


def test_an_update_plays_its_own_tasks_and_feeds_the_statistics(learner, monkeypatch, tmp_path):
    from agentbench.baselines.metta import learner as module

    play, seen = module.play, []
    monkeypatch.setattr(module, "play", lambda *given: seen.append((given[2], play(*given))) or seen[-1][1])
    made = learner(options={"trials": 7, "minibatch": 3, "epochs": 2})
    rows = [made.update(number, progress) for number, progress in ((1, 0.0), (2, 0.75))]
    assert [row["learning_rate"] for row in rows] == pytest.approx([8e-3, 4e-3])
    assert [tasks.tolist() for tasks, _ in seen] == [
        made.train_tasks(draws).tolist() for draws in (range(7), range(7, 14))
    ]
    state, states = made.state_dict(), np.concatenate([played.raw[played.layout.present] for _, played in seen])[:, :4]
    assert np.allclose(state["policy.states.mean"], states.mean(0))
    assert state["returns.count"] == sum(row["spent"] for row in rows)
    assert {int(each) for name, each in state.items() if name.endswith(".step")} == {2 * 2 * 3}

    made.policy.states.count.fill_(10**6)
    made.export(tmp_path)
    assert learner(model=str(tmp_path)).policy.states.count == 10_000


def test_targets_ignore_the_scale_of_rewards_and_can_be_standardised_by_family(learner):
    from agentbench.baselines.metta.config import MettaOptions
    from agentbench.baselines.metta.loss import make_targets
    from agentbench.baselines.metta.network import RunningMoments
    from agentbench.baselines.metta.rollouts import play

    def targets(scale, **options):
        scaled = played._replace(rewards=scale * played.rewards)
        return make_targets(scaled, tasks % 2, 2, RunningMoments(1), MettaOptions(**options), lambda tensor: tensor)

    tasks, first = np.arange(8), learner()
    played = play(first.policy, first.train_env, tasks)
    played = played._replace(rewards=played.layout.acting * (1.0 + tasks[:, None] % 2))
    assert np.allclose(targets(1).returns, targets(1000).returns, atol=1e-4)
    odd = played.layout.acting & (tasks[:, None] % 2 == 1)
    assert targets(1).advantages[odd].mean() > 0.3
    assert targets(1, normalise="family").advantages[odd].mean() == pytest.approx(0, abs=1e-5)


def test_the_deviation_stays_within_its_bounds(train):
    rows = list(train(options={"entropy_weight": 100, "learning_rate": 0.2, "max_std": 1.25}).rows("train"))
    assert rows[-1]["std"] == pytest.approx(1.25)


def test_training_goes_on_from_a_model_in_the_other_maze(train):
    base = train(options={"width": 16})
    tuned = train(out="tuned", model=base.path / "last", env_options={"maze": "paper", **SHORT})
    assert weights(tuned.path / "start") == weights(base.path / "last") != weights(tuned.path / "last")
    with pytest.warns(UserWarning, match="was trained with maze 'paper', not 'easy'"):
        agentbench.evaluate(MAZE, tuned.path, env_options=SHORT, limit=1)
    with pytest.warns(UserWarning, match="was trained with action_seconds"):
        agentbench.evaluate(MAZE, base.path, env_options={"action_seconds": 0.2, **SHORT}, limit=1)
    agentbench.evaluate(MAZE, base.path, env_options={"action_seconds": 0.1, **SHORT}, limit=1)
    with pytest.raises(UsageError, match="the model has width=16, which training cannot change"):
        train(out="wider", model=base.path, options={"width": 32})
    with pytest.raises(UsageError, match="holds a policy of metta"):
        train("rl2", out="other", model=base.path)


def test_a_training_without_any_reward_stops_and_goes_on_with_more_patience(train, tmp_path, caplog):
    arguments = {"env_options": {"maze": "paper", **SHORT}}
    with pytest.raises(agentbench.AgentBenchError, match=r"288 steps have earned no reward at all.*action_seconds"):
        train(options={"patience": 200}, **arguments)
    assert "144 steps have earned no reward" in caplog.text
    assert Training.open(tmp_path / "a").summary.status == "failed"
    assert train(**arguments).summary.update == 3
    assert train(out="rewarded", env_options={}, options={"patience": 1, "trials": 32}).summary.update == 3


def test_trials_double_in_length_and_an_update_keeps_its_attempts(learner, monkeypatch):
    from agentbench.baselines.metta import learner as module

    play, shapes = module.play, []
    monkeypatch.setattr(
        module, "play", lambda *given: shapes.append((len(given[2]), given[1].episodes)) or play(*given)
    )
    options = {"trials": 2, "epochs": 1, "first_attempts": 3}
    made = learner(env_options={"maze": "long", "episodes": 12, "horizon": 2}, options=options)
    assert {made.update(1, progress)["spent"] for progress in (0, 0.33, 0.34, 0.67, 0.99)} == {48}
    assert shapes == [(8, 3), (8, 3), (4, 6), (2, 12), (2, 12)]


def test_options_that_are_off_are_not_recorded(learner):
    unused = {"view", "first_attempts", "demonstrations", "clone_steps", "clone_rate", "patience"}
    assert unused.isdisjoint(learner().settings)
    assert learner(env_options={"maze": "long"}).settings["first_attempts"] == 6
    assert learner(preset="paper", env_options={"maze": "paper"}).env_options == {"maze": "paper"}


def test_the_next_command_plays_what_a_preset_trained_on(torch, tmp_path, capsys):
    options = [f"--opt={pair}" for pair in ("updates=1", "trials=2", "epochs=1", "dev_tasks=1")]
    sizes = ["--set", "episodes=2", "--set", "horizon=3"]
    assert main(["train", "rl2", "metapointmaze", "--preset=paper", *options, *sizes, f"--out={tmp_path}"]) == 0
    assert capsys.readouterr().out.endswith(f" --set maze=long {' '.join(sizes)}\n")


def test_the_papers_preset_has_its_settings(learner):
    shared = {"layers": 2, "chunk": 128, "minibatch": 10, "learning_rate": 3e-4, "segment": "attempt", "gamma": 0.99}
    shared |= {"gae_lambda": 0.95, "clip": 0.2, "value_weight": 0.5, "entropy_weight": 0, "optimizer": "adam"}
    shared |= {"head_width": 64, "min_std": 0.5, "max_std": 1.5, "summaries": "attention", "inner": "mlp"}
    for name, trials, epochs, episodes in (
        ("PointMaze", 25, 5, 10),
        ("WorldML10", 50, 10, 5),
        ("WorldML45", 180, 10, 5),
    ):
        made = learner(env=f"agentbench/Meta{name}-v0", preset="paper")
        assert (shared | {"trials": trials, "epochs": epochs}).items() <= made.settings.items()
        env = made.train_env
        paid = np.zeros(env.state_size + env.action_size + 2)
        paid[-2] = 1 if name == "PointMaze" else 10
        assert made.policy.normalize(paid)[-2] == 1
        assert (env.episodes, env.horizon) == (episodes, 32 if name == "PointMaze" else 500)
        assert (
            len(set(Counter(env.task_types[task] for task in made.train_tasks(range(2 * trials, 3 * trials))).values()))
            == 1
        )
        assert len(set(made.train_tasks(range(2 * trials)))) == 2 * trials


@pytest.mark.parametrize("env", ["metaworldml10", "metaworldml45"])
def test_metta_trains_and_is_scored_on_real_metaworld(train, env):
    pytest.importorskip("metaworld")
    short = {"episodes": 2, "horizon": 10}
    training = train(env=env, env_options=short, options={"updates": 2, "trials": 2, "minibatch": 2, "dev_tasks": 1})
    assert training.summary.spent == 2 * 2 * 2 * 10
    assert weights(training.path / "last") != weights(training.path / "start")
    run = agentbench.evaluate(env, training.path / "last", env_options=short, limit=1)
    assert (run.complete, run.summary.turns, run.summary.invalid_turns) == (True, 20, 0)
    with pytest.raises(UsageError, match="cannot play agentbench/MetaPointMaze-v0"):
        agentbench.evaluate(MAZE, training.path)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"env": "textcraft"}, "metta cannot train on agentbench/TextCraft-v0; choose from metapointmaze"),
        ({"method": "rwpo"}, "rwpo cannot train on agentbench/MetaPointMaze-v0"),
        ({"preset": "papr"}, "no preset 'papr'.*paper"),
        ({"tokens": 5}, "counts steps, not tokens"),
        ({"model": "Qwen/Qwen2.5-3B"}, "is not a folder"),
        ({"env_options": {"split": "test"}}, "leave split out"),
        ({"env_options": {"max_turns": 5}}, "whole trials"),
        ({"method": "rl2", "options": {"chunk": 4}}, "chunk is an option of metta, not of rl2"),
        ({"options": {"blend": 0.2}}, "summaries=average"),
        ({"options": {"online": False, "chunk": 4}}, "chunk has no effect"),
        ({"options": {"heads": 3}}, "3 heads need equal shares"),
        ({"options": {"min_std": 2}}, "above max_std"),
    ],
)
def test_mistakes_are_refused_before_a_folder_is_made(train, tmp_path, arguments, message):
    with pytest.raises(UsageError, match=message):
        train(**arguments)
    assert not (tmp_path / "a").exists()


def test_a_rate_that_blows_the_weights_up_ends_in_one_line(train):
    with pytest.raises(agentbench.AgentBenchError, match="lower the learning rate"):
        train(options={"learning_rate": 1e30})


def test_a_damaged_policy_is_named(policy, tmp_path):
    from agentbench.baselines.metta.network import save_policy

    save_policy(policy(), tmp_path, gymnasium.make(MAZE))
    stored = json.loads((tmp_path / "policy.json").read_text())
    shapes = ({**stored["architecture"], **change} for change in ({"heads": 3}, {"width": 16}, {"chunk": 0}, {"x": 1}))
    for change in ({"method": ["metta"]}, {"method": "rl2"}, *({"architecture": shape} for shape in shapes)):
        (tmp_path / "policy.json").write_text(json.dumps(stored | change))
        with pytest.raises(DataError, match="damaged"):
            agentbench.evaluate(MAZE, tmp_path)
    with pytest.raises(UsageError, match="cannot play agentbench/Knapsack-v0"):
        agentbench.evaluate("knapsack", tmp_path)


def test_exploration_counts_cells_and_leaves_the_start_out(torch):
    from agentbench.baselines.metta.results import exploration

    maze = MAZES["paper"]
    paths = [np.array(path) + 0.5 for path in ([(1, 1), (2, 1), (3, 1)], [(1, 1), (2, 1), (1, 1), (1, 2)], [(1, 1)])]
    assert exploration(maze, paths) == pytest.approx((4 / len(maze.cells("o")), (1 / 3 + 0) / 2))


def test_two_processes_keep_equal_weights_and_resume(torch, tmp_path):
    in_two_processes([sys.executable, "-m", "tests.baselines.metta.together", tmp_path])
    assert len({(tmp_path / f"{out}.{rank}").read_bytes() for out in ("unbroken", "broken") for rank in "01"}) == 1
    assert Training.open(tmp_path / "broken").summary.spent > 3 * 4 * 3 * 8
