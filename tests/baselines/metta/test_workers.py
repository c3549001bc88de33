import contextlib
import os
import sys

import gymnasium
import numpy as np
import pytest

import agentbench
from agentbench import UsageError
from agentbench.baselines.training.checkpoint import read_loop_state
from agentbench.baselines.training.learner import TrainingError
from agentbench.cli import main
from agentbench.core import registry
from agentbench.envs.meta.pool import TrialPool
from tests.baselines.metta.conftest import METHODS, weights
from tests.envs.meta.drift import Drift, SteadyDrift, is_alive


def log(training):
    return [{name: value for name, value in row.items() if name != "seconds"} for row in training.rows()]


def test_a_method_without_simulators_refuses_workers(tmp_path, capsys):
    (config := tmp_path / "a.toml").write_text("workers = 2")
    for given in (["--workers", "2"], ["--config", str(config)]):
        assert main(["train", "rwpo", "pctsp", *given]) == 2
        assert "simulators of metta, rl2, transformer, memoryless, and rwpo has none" in capsys.readouterr().err
    with pytest.raises(UsageError, match="workers must be a whole number from 1"):
        agentbench.train("metta", "metapointmaze", workers=0)


def test_torchs_threads_are_told_to_sleep_before_it_is_imported(monkeypatch):
    monkeypatch.setattr(os, "environ", {})
    monkeypatch.delitem(sys.modules, "torch", raising=False)
    monkeypatch.setattr("agentbench.baselines.training.train.find_spec", lambda _: None)
    for workers, policy in ((1, None), (2, "passive")):
        with pytest.raises(UsageError, match="needs the train extra"):
            agentbench.train("metta", "metaworldml10", workers=workers)
        assert os.environ.get("OMP_WAIT_POLICY") == policy


@pytest.mark.slow
def test_a_training_survives_a_workers_death_and_does_not_depend_on_their_number(train, monkeypatch):
    monkeypatch.setattr(registry, "_OWN_ENTRIES", {})
    monkeypatch.setitem(gymnasium.registry, Drift.id, None)
    agentbench.register_env(Drift)
    arguments = {"env": Drift.id, "env_options": {}, "options": {"save_every": 1, "dev_tasks": 9}}
    alone, real, pids = train(**arguments), TrialPool.batch, []

    def batch(pool, env, tasks):
        """Kills a worker in the second update, which follows a dev score and the first."""
        pids.append(pool.pids)
        if len(pids) == 3:
            pool._workers[0].process.terminate()
        return real(pool, env, tasks)

    monkeypatch.setattr(TrialPool, "batch", batch)
    monkeypatch.setenv("DRIFT", "torch")
    with pytest.raises(TrainingError, match=r"a worker process died \(signal 15\).*last checkpoint in .* is whole"):
        train(out="b", workers=2, **arguments)
    assert agentbench.Training.open(alone.path.parent / "b").summary.update == 1

    monkeypatch.setattr("agentbench.baselines.training.usage.cpu_seconds", lambda: 0.0)
    monkeypatch.setattr("agentbench.baselines.training.usage.peak_memory", lambda pid=None: 10**12)
    before = read_loop_state(alone.path.parent / "b").cpu_seconds
    resumed = train(out="b", workers=3, **arguments)
    assert (log(resumed), weights(resumed.path / "last")) == (log(alone), weights(alone.path / "last"))
    state = read_loop_state(resumed.path)
    assert state.cpu_seconds > before + 0.1, "the workers' time counts"
    assert state.peak_memory == 4 * 10**12
    assert [len(each) for each in pids] == [0, 2, 2, 0, 3, 3]
    assert not any(is_alive(pid) for each in pids for pid in each)


@pytest.mark.slow
def test_workers_that_act_play_the_same_trials_bit_for_bit(torch, monkeypatch):
    from agentbench.baselines.metta.config import Architecture
    from agentbench.baselines.metta.network import Policy
    from agentbench.baselines.metta.rollouts import play
    from agentbench.baselines.training.learner import NotFiniteError
    from agentbench.baselines.training.threads import torch_threads

    def played(policy, tasks, seed, pool):
        generator = None if seed is None else torch.Generator().manual_seed(seed)
        layout, *fields = play(policy, env, tasks, generator, pool)
        after = generator.get_state() if generator else 0
        return [np.asarray(each).tobytes() for each in (*layout, *fields, after)]

    env = SteadyDrift()
    with contextlib.closing(TrialPool(2)) as pool, torch_threads(2):
        monkeypatch.setattr(pool, "batch", None)
        for method in METHODS:
            torch.manual_seed(0)
            policy = Policy(method, Architecture(layers=2, width=64, heads=4, chunk=4), 1, 1, 1.0)
            for trials, seed in ((1, 0), (7, None), (181, 1)):
                tasks = np.arange(trials) * 5 % 9
                assert played(policy, tasks, seed, pool) == played(policy, tasks, seed, None), (method, trials)
        assert (len(pool.pids), torch.get_num_threads()) == (2, 2)
        policy.embed.bias.data.fill_(np.nan)
        with pytest.raises(NotFiniteError, match="an action is nan"):
            played(policy, tasks, 0, pool)
