import pytest

pytestmark = pytest.mark.slow


def test_matrices_move_along_their_orthogonalised_gradient_and_the_rest_as_under_adam(torch, device):
    from agentbench.baselines.training.optimizers import Muon

    generator = torch.Generator().manual_seed(0)
    tall, unused, vector, twin = (torch.zeros(shape, device=device) for shape in ((16, 4), (16, 4), 5, 5))
    muon, adam = Muon([tall, unused], [vector], lr=0.1), torch.optim.Adam([twin], lr=0.1, betas=(0.9, 0.99))
    tall.grad = (torch.randn(16, 4, generator=generator) * torch.tensor([1, 3, 9, 27])).to(device)
    left, _, right = torch.linalg.svd(tall.grad, full_matrices=False)
    for _ in range(5):
        vector.grad = twin.grad = torch.randn(5, generator=generator).to(device)
        muon.step()
        adam.step()
        tall.grad = None
    along = left.T @ tall @ right.T / (-0.1 * 0.2 * 4)
    torch.testing.assert_close(along, torch.eye(4, device=device), atol=0.35, rtol=0)
    torch.testing.assert_close(vector, twin)
    assert not unused.any()
