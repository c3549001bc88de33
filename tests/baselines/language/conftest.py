import pytest

import agentbench
from agentbench.baselines.credit import trim, twice
from tests.baselines.language.estimators import QUICK
from tests.baselines.tiny import save_tiny


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    return save_tiny(tmp_path_factory.mktemp("tiny"))


@pytest.fixture(autouse=True)
def _no_curve(monkeypatch):
    """The picture takes as long as a training here. The loop's own tests look at it."""
    monkeypatch.setattr("agentbench.baselines.training.loop.draw_curve", lambda *_: None)


@pytest.fixture
def train(tiny, tmp_path, monkeypatch):
    """A few updates of a random model. It never wins, so the default estimator rewards something else.

    The check of replay is left out: it starts four processes, and `test_contract.py` makes it on every environment.
    """
    for module in (trim, twice):
        monkeypatch.setattr(module, "require_exact_replay", lambda *_: None)

    def run(out="run", method="tests.baselines.language.estimators:by_letters", env="textcraft", **arguments):
        named = {name: arguments.pop(name) for name in ("model", "device", "seed", "preset") if name in arguments}
        env_options = {"max_turns": 3, **arguments.pop("env_options", {})}
        named = {"model": tiny, "device": "cpu", "out": tmp_path / out, **named}
        return agentbench.train(method, env, env_options=env_options, options=QUICK | arguments, **named)

    return run
