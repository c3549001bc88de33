import pytest

from agentbench import AgentBenchError, DataError

pytestmark = pytest.mark.slow


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.mark.parametrize(("max_norm", "moved"), [(1.0, [-0.6, -0.8]), (10.0, [-3, -4]), (None, [-3, -4])])
def test_a_step_clips_and_clears_the_gradients(torch, max_norm, moved):
    from agentbench.baselines.training.distributed import Distributed
    from agentbench.baselines.training.optimizers import checked_step

    weights, unused = torch.zeros(2, requires_grad=True), torch.zeros(1, requires_grad=True)
    optimizer = torch.optim.SGD([weights, unused], lr=1)
    weights.grad = torch.tensor([3.0, 4.0])
    assert checked_step(optimizer, 0.0, max_norm, Distributed("cpu")) == 5
    assert weights.grad is None
    weights.grad = torch.tensor([1.0, torch.nan])
    with pytest.raises(AgentBenchError, match="norm is nan"):
        checked_step(optimizer, 0.0, max_norm, Distributed("cpu"))
    assert weights.tolist() == pytest.approx(moved)


def test_an_optimizer_comes_back_from_its_own_prefix_only(torch):
    from agentbench.baselines.training.checkpoint import load_optimizer_state, optimizer_state

    def make(count=3):
        parameters = [torch.ones(2, requires_grad=True) for _ in range(count)]
        return parameters, torch.optim.AdamW([{"params": [each]} for each in parameters])

    (parameters, optimizer), (copies, restored) = make(), make()
    (parameters[0] * parameters[2] * 3).sum().backward()
    optimizer.step()
    tensors = optimizer_state(optimizer, "adam") | {"adam2.1.step": torch.tensor(9.0)}
    load_optimizer_state(restored, tensors, "adam")
    assert copies[1] not in restored.state
    torch.testing.assert_close(restored.state_dict()["state"], optimizer.state_dict()["state"], rtol=0, atol=0)
    with pytest.raises(DataError, match="fits no parameter"):
        load_optimizer_state(make(2)[1], tensors, "adam")


def test_muon_moves_a_matrix_along_its_orthogonalised_gradient(torch, device):
    from agentbench.baselines.training.optimizers import Muon

    tall, unused = (torch.zeros(16, 4, device=device) for _ in range(2))
    gradient = torch.randn(16, 4, generator=torch.Generator().manual_seed(0)) * torch.tensor([1, 3, 9, 27])
    tall.grad = gradient.to(device)
    left, _, right = torch.linalg.svd(tall.grad, full_matrices=False)
    Muon([tall, unused], lr=0.1).step()
    along = left.T @ tall @ right.T / (-0.1 * 0.2 * 4)
    torch.testing.assert_close(along, torch.eye(4, device=device), atol=0.35, rtol=0)
    assert not unused.any()


def test_muon_and_adam_are_clipped_together_and_take_the_state_of_format_1(torch):
    from agentbench.baselines.training.distributed import Distributed
    from agentbench.baselines.training.networks import NetworkOptimizer

    layer = torch.nn.Linear(2, 2)
    stored = {
        "optimizer.0.momentum": torch.full((2, 2), 1.0),
        "optimizer.1.mean": torch.full((2,), 2.0),
        "optimizer.1.square": torch.full((2,), 3.0),
        "optimizer.1.step": torch.tensor(7),
    }
    optimizer = NetworkOptimizer("muon", layer, [layer.weight])
    optimizer.load_state_dict(stored)
    layer.weight.grad, layer.bias.grad = torch.full((2, 2), 2.0), torch.tensor([3.0, 0.0])
    assert optimizer.step(0.0, 0.1, 1.0, Distributed("cpu")) == 5
    assert {name: float(tensor.flatten()[0]) for name, tensor in optimizer.state_dict().items()} == pytest.approx(
        {
            "muon.0.momentum": 0.95 * 1 + 0.4,
            "adam.0.exp_avg": 0.9 * 2 + 0.1 * 0.6,
            "adam.0.exp_avg_sq": 0.99 * 3 + 0.01 * 0.6**2,
            "adam.0.step": 8,
        }
    )
