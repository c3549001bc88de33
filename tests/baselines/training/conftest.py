import pytest

import agentbench
from agentbench.baselines.training.train import METHODS


@pytest.fixture
def faults(monkeypatch):
    """Registers the method `toy`, and gives its faults."""
    pytest.importorskip("torch")
    from tests.baselines.training import toy

    monkeypatch.setitem(METHODS, "toy", "tests.baselines.training.toy:Toy")
    monkeypatch.setattr(toy, "FAULTS", {})
    return toy.FAULTS


@pytest.fixture
def train(faults, tmp_path, monkeypatch):
    """Trains the toy into a folder below `tmp_path`. It draws no curve, which would take most of the time."""
    monkeypatch.setattr("agentbench.baselines.training.loop.draw_curve", lambda *_: None)

    def run(out="a", env="textcraft", **arguments):
        return agentbench.train("toy", env, out=tmp_path / out, **{"device": "cpu", **arguments})

    return run
