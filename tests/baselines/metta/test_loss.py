from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest

from tests.baselines.metta.conftest import METHODS

pytestmark = pytest.mark.slow


@pytest.fixture
def ppo(torch):
    from agentbench.baselines.metta import loss

    return loss


@pytest.fixture
def env():
    return gymnasium.make("agentbench/MetaPointMaze-v0", episodes=3)


def rollouts(torch, made, env, **arguments):
    from agentbench.baselines.metta.rollouts import play

    played = play(made, env, np.arange(40), torch.Generator(made.log_std.device).manual_seed(0), **arguments)
    assert 0 < played.successes.mean() < 1
    return played


def test_advantages_run_across_attempts_and_skip_their_last_tokens(ppo):
    acting = np.array([[1, 1, 0, 1, 1, 0, 0], [1, 0, 1, 1, 1, 1, 0]], bool)
    rewards, values = np.random.default_rng(0).normal(size=(2, *acting.shape))
    found, sums = ppo.gae(rewards, values, acting, 0.9, 0.8), []
    for row, acts in enumerate(acting):
        r, v = rewards[row, acts], np.append(values[row, acts], 0)
        surprises = r + 0.9 * v[1:] - v[:-1]
        assert found[row, acts] == pytest.approx([surprises[t:] @ 0.72 ** np.arange(len(r) - t) for t in range(len(r))])
        sums += [r[: t + 1] @ 0.9 ** np.arange(t, -1, -1) for t in range(len(r))]
    assert ppo.running_returns(rewards, acting, 0.9) == pytest.approx(sums)


def test_advantages_are_standardised_over_the_steps_of_each_group(ppo):
    random, groups = np.random.default_rng(0), np.array([2, 0, 2, 0])
    acting, advantages = random.random((4, 9)) < 0.7, random.normal(size=(4, 9)) * (1 + 9 * groups[:, None]) + 3
    found = ppo.standardize(advantages, acting, groups, 3, lambda tensor: tensor)
    for group in (0, 2):
        steps = found[acting & (groups == group)[:, None]]
        assert (steps.mean(), steps.std()) == pytest.approx((0, 1), abs=1e-6)


def test_running_moments_equal_those_of_all_rows(torch):
    from agentbench.baselines.metta.network import RunningMoments

    rows, moments = np.random.default_rng(0).normal(5, [1, 0, 9], (50, 3)), RunningMoments(3)
    for part in np.split(rows, [1, 20]):
        moments.add(part, lambda tensor: tensor)
    assert np.allclose(moments.mean, rows.mean(0))
    assert np.allclose(moments.variance, rows.var(0))


def test_tokens_hold_what_the_environment_gave_on_either_kind_of_batch(torch, policy, env):
    from agentbench.envs.meta.vector import SnapshotBatch

    played = rollouts(torch, policy(), env)
    for task in range(40):
        seen, _ = env.reset(seed=task)
        expected = [[*seen["state"], 0, 0, 0, 0]]
        for action in played.actions[task, played.layout.acting[task]].numpy():
            seen, reward, over, _, info = env.step(action)
            expected.append(
                [*seen["final_state" if seen["done"] else "state"], *action.clip(-1, 1), reward, seen["done"]]
            )
            expected += [[*seen["state"], 0, 0, 0, 0]] if seen["done"] and not over else []
        assert played.raw[task, played.layout.present[task]].tolist() == np.array(expected, float).tolist()
        assert (info["successes"], sum(info["successes"])) == (
            tuple(played.successes[task]),
            played.rewards[task].sum(),
        )
    again = rollouts(torch, policy(), env, pool=SimpleNamespace(batch=SnapshotBatch))
    assert all((getattr(again, name) == getattr(played, name)).all() for name in ("raw", "rewards", "successes"))


@pytest.mark.parametrize("method", METHODS)
def test_before_the_first_step_every_ratio_is_1_and_attempts_add_up(torch, ppo, policy, env, device, method):
    from agentbench.baselines.metta.config import MettaOptions

    made = policy(method).double().to(device)
    played, rows = rollouts(torch, made, env), np.arange(39, 0, -2)
    targets = ppo.Targets(torch.ones_like(played.values), played.values + 2)
    # With so tight a clip, any ratio that is not 1 is counted.
    options, steps = MettaOptions(clip=1e-9), played.layout.acting[rows].sum()
    loss, figures = ppo.ppo_loss(made, played, targets, rows, range(3), options)
    assert figures.tolist() == pytest.approx([-steps, 4 * steps, 0, 0, steps], abs=1e-6)
    parts = [ppo.ppo_loss(made, played, targets, rows, range(e, e + 1), options)[0] for e in range(3)]
    assert sum(parts).item() == pytest.approx(loss.item())


def test_a_later_attempts_loss_has_gradients_through_earlier_summaries(torch, ppo, policy, env):
    from agentbench.baselines.metta.config import MettaOptions

    made = policy()
    played = rollouts(torch, made, env)
    played.tokens.requires_grad_()
    targets = ppo.Targets(torch.ones_like(played.values), played.values + 1)
    ppo.ppo_loss(made, played, targets, np.arange(4), range(2, 3), MettaOptions())[0].backward()
    touched, attempt = played.tokens.grad.abs().amax(-1).numpy()[:4] > 0, played.layout.attempt[:4]
    assert touched[attempt < 2].all()
    assert not touched[attempt > 2].any()
    assert all(each.grad.any() for each in made.memory.parameters())


def test_the_clip_stops_the_gradient_only_on_the_side_that_gains(torch, ppo, policy, env):
    from agentbench.baselines.metta.config import MettaOptions

    made = policy()
    played = rollouts(torch, made, env)
    likelier = played._replace(logprobs=played.logprobs - 1)
    for sign, moves in ((1, False), (-1, True)):
        targets = ppo.Targets(sign * torch.ones_like(played.values), played.values)
        loss, _ = ppo.ppo_loss(made, likelier, targets, np.arange(4), range(3), MettaOptions())
        assert bool(torch.autograd.grad(loss, made.actor[-1].bias)[0].any()) == moves
