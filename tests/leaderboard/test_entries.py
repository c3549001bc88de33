"""The project's own entries. They also show that what was stored in format 1 still verifies."""

import pytest

import agentbench
from tests.conftest import ROOT

OURS = [
    *(f"core-v0-{name}" for name in ("random", "heuristic", "oracle")),
    *(f"meta-v0-{name}" for name in ("metta", "memoryless", "rl2", "transformer")),
    "combinatorial-v0-rwpo",
]


@pytest.mark.slow
@pytest.mark.parametrize("name", OURS)
def test_an_entry_verifies(name):
    verdict = agentbench.verify(ROOT / "submissions" / f"{name}.json.gz")
    assert (verdict.status, verdict.reasons) == ("verified", ())
    assert verdict.facts.privileged == name.endswith("oracle")
