import itertools
import math
import statistics

import pytest

pytestmark = pytest.mark.slow

FORMS = [{"ordered": ordered, "per_instance": own} for ordered in (False, True) for own in (False, True)]
TILT = {"reward_weight": 1.0, "reference_weight": 0.25, "temperature": 0.7}


@pytest.fixture
def losses(torch):
    from agentbench.baselines.rwpo import loss

    return loss


@pytest.fixture
def batch(torch):
    """Likelihoods, rewards with a tie and unequal spreads, and spare starts: one instance has a single rollout."""
    generator = torch.Generator().manual_seed(0)
    likelihood = -30 * torch.rand(4, 5, generator=generator, dtype=torch.float64)
    reward = torch.rand(4, 5, generator=generator, dtype=torch.float64) * torch.tensor([[1], [9], [3], [1]])
    reward[0, 1] = reward[0, 3]
    return likelihood.requires_grad_(), reward, torch.arange(5) < torch.tensor([[5], [3], [5], [1]])


def double_loop(likelihood, steps, reward, valid, *, ordered, per_instance):
    pairs = [(b, i, j) for b, row in enumerate(valid) for i, j in itertools.permutations(range(sum(row)), 2)]
    terms = []
    for b, i, j in pairs:
        gap = reward[b][i] - reward[b][j]
        mean = statistics.fmean(abs(reward[c][k] - reward[c][m]) for c, k, m in pairs if c == b or not per_instance)
        margin = likelihood[b][i] / steps[b][i] ** 0.3 - likelihood[b][j] / steps[b][j] ** 0.3
        if gap > 0 or not ordered:
            terms.append((1 + 0.5 * max(gap, 0) / (mean + 1e-8)) * math.log(1 + math.exp(-0.05 * margin)))
    return statistics.fmean(terms)


@pytest.mark.parametrize("form", FORMS, ids=str)
def test_the_preference_loss_equals_a_double_loop(torch, losses, batch, form):
    likelihood, reward, valid = batch
    steps = torch.arange(1, 21).view(4, 5)
    adjusted = losses.length_adjusted(likelihood, steps, 0.3)
    loss = losses.preference_loss(adjusted, reward, valid, alpha=0.05, gap_weight=0.5, **form)
    expected = double_loop(*(each.tolist() for each in (likelihood, steps, reward, valid)), **form)
    assert loss.item() == pytest.approx(expected, rel=1e-12)
    loss.backward()
    assert not likelihood.grad[~valid].any()


@pytest.mark.parametrize("form", FORMS, ids=str)
def test_only_relative_gaps_matter(torch, losses, batch, form):
    likelihood, reward, valid = batch

    def loss(rewards):
        return losses.preference_loss(likelihood, rewards, valid, alpha=0.05, gap_weight=0.5, **form).item()

    each = torch.tensor([[1.0], [70.0], [3.0], [5.0]])
    assert loss(reward - each) == pytest.approx(loss(reward), rel=1e-7)
    assert loss(reward * 1000) == pytest.approx(loss(reward), rel=1e-7)
    assert (loss(reward * each) == pytest.approx(loss(reward), rel=1e-7)) == form["per_instance"]


@pytest.mark.parametrize("form", FORMS, ids=str)
def test_ties_give_finite_gradients_and_no_preference(torch, losses, batch, form):
    likelihood, reward, valid = batch
    tied = torch.full_like(reward, 0.3)
    tied[:, 0] = 0.1 + 0.2
    losses.preference_loss(likelihood, tied, valid, alpha=0.05, gap_weight=0.5, **form).backward()
    assert likelihood.grad.isfinite().all()
    assert bool(likelihood.grad.any()) != form["ordered"]


@pytest.mark.parametrize("gap_weight", [0.5, 3.0])
def test_the_all_pair_loss_is_least_at_the_papers_margin(torch, losses, gap_weight):
    from scipy.optimize import minimize_scalar

    def loss(margin):
        adjusted, reward = torch.tensor([[[margin, 0.0]], [[7.0, 4.0]]], dtype=torch.float64)
        return losses.preference_loss(adjusted, reward, reward > 0, alpha=0.05, gap_weight=gap_weight).item()

    assert minimize_scalar(loss).x == pytest.approx(math.log(1 + gap_weight) / 0.05, rel=1e-5)


def test_pomo_pushes_each_rollout_by_its_lead_over_its_instances_mean(losses, batch):
    likelihood, reward, valid = batch
    losses.pomo_loss(likelihood, reward, valid).backward()
    for gradient, rewards, count in zip(likelihood.grad.tolist(), reward.tolist(), valid.sum(1).tolist(), strict=True):
        leads = [each - statistics.fmean(rewards[:count]) for each in rewards[:count]]
        assert gradient == pytest.approx([-lead / 14 for lead in leads] + [0] * (5 - count))


def test_tilt_weights_follow_the_papers_formula(losses, batch):
    reference, reward, valid = batch
    found = losses.tilt_weights(reward, reference, valid, **TILT)

    def z(row):
        return [(each - statistics.fmean(row)) / (statistics.pstdev(row) + 1e-8) for each in row]

    for row, count in enumerate(valid.sum(1).tolist()):
        both = zip(z(reward[row, :count].tolist()), z(reference[row, :count].tolist()), strict=True)
        raw = [math.exp((earned + 0.25 * likely) / 0.7) for earned, likely in both]
        assert found[row].tolist() == pytest.approx([each / sum(raw) for each in raw] + [0] * (5 - count))
    likelihood = reference.detach().requires_grad_()
    losses.tilt_loss(likelihood, found).backward()
    assert likelihood.grad.allclose(-found / 4)
    assert reference.grad is None


def test_tilt_weights_are_uniform_on_ties_and_else_ordered_like_rewards(torch, losses, batch):
    reference, reward, valid = batch
    tied = losses.tilt_weights(torch.full_like(reward, 0.1), torch.full_like(reward, -7.3), valid, **TILT)
    assert tied.allclose(valid.double() / valid.sum(1, keepdim=True))
    plain = losses.tilt_weights(reward, reference, valid, **TILT | {"reference_weight": 0.0})
    assert plain[2].argsort().tolist() == reward[2].argsort().tolist()


@pytest.mark.parametrize("name", ["all", "ordered", "pomo", "tilt"])
def test_the_shares_of_two_processes_add_up_to_the_loss_of_one(losses, batch, name):
    def loss(rows, all_reduce):
        likelihood, reward, valid = (each[rows] for each in batch)
        if name == "pomo":
            return losses.pomo_loss(likelihood, reward, valid, all_reduce=all_reduce)
        if name == "tilt":
            return losses.tilt_loss(
                likelihood, losses.tilt_weights(reward, likelihood, valid, **TILT), all_reduce=all_reduce
            )
        ordered = name == "ordered"
        return losses.preference_loss(
            likelihood, reward, valid, alpha=1, gap_weight=1, ordered=ordered, all_reduce=all_reduce
        )

    def share(own, other):
        sent = []
        loss(other, lambda each: sent.append(each) or each)
        return loss(own, lambda each: each + sent.pop(0)).item()

    assert share([0], [1, 2, 3]) + share([1, 2, 3], [0]) == pytest.approx(loss(slice(4), lambda each: each).item())
