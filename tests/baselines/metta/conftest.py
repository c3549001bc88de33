import pytest

import agentbench

METHODS = ("metta", "rl2", "transformer", "memoryless")
SHORT = {"episodes": 3, "horizon": 8}
QUICK = {"updates": 3, "trials": 6, "minibatch": 3, "dev_tasks": 8}


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def train(torch, tmp_path, monkeypatch):
    """Trains briefly on short trials. It draws nothing unless asked, since that would take most of the time."""

    def run(method="metta", env="metapointmaze", out="a", options=None, draw=False, **arguments):
        with monkeypatch.context() as patch:
            for name in () if draw else ("training.loop.draw_curve", "metta.learner.draw_results"):
                patch.setattr(f"agentbench.baselines.{name}", lambda *_: None)
            arguments = {"device": "cpu", "env_options": SHORT, **arguments}
            return agentbench.train(method, env, options={**QUICK, **(options or {})}, out=tmp_path / out, **arguments)

    return run


@pytest.fixture
def learner(torch):
    from agentbench.baselines.metta.learner import build
    from agentbench.baselines.training.distributed import Distributed
    from agentbench.baselines.training.learner import Setup

    def make(method="metta", env="agentbench/MetaPointMaze-v0", device="cpu", **given):
        given = {"env_options": {}, "options": {}, "model": None, "preset": None, "seed": 0, **given}
        return build(Setup(method=method, env=env, distributed=Distributed(device), **given))

    return make


@pytest.fixture
def policy(torch):
    """Makes a small maze policy whose every weight matters."""
    from agentbench.baselines.metta.config import Architecture
    from agentbench.baselines.metta.network import Policy

    def make(method="metta", **shape):
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            made = Policy(method, Architecture(**{"layers": 2, "width": 8, "heads": 2, "chunk": 3, **shape}), 4, 2, 1.0)
            for parameter in made.parameters():
                parameter.detach().add_(0.2 * torch.randn_like(parameter))
        return made

    return make


def weights(folder):
    return (folder / "model.safetensors").read_bytes()
