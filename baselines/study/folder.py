"""A study's folder: `study.json`, and under `runs/` a file for each finished training and each scored agent.

A run is found by what decides it, and never by a label or a place in the study's file.
"""

import json
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from agentbench.baselines.study.design import AgentRow, Recipe, key_of
from agentbench.baselines.study.file import Test
from agentbench.baselines.training.schema import DevResult
from agentbench.data.folders import atomic_write, first_difference
from agentbench.data.stored import Stored, read_stored

FORMAT = 1
"""The format of the folder and of each file in it."""
STUDY_FILE = "study.json"


class Header(Stored):
    """The content of `study.json`."""

    format: int = FORMAT


class TestResult(Stored):
    """A score on the test split."""

    policy: str
    """`best` or `last`, or the name of an agent that needs no training."""
    fingerprint: str
    tasks: int
    score: float
    success: float
    by_attempt: list[float]


class RunResult(Stored):
    """A finished training."""

    format: int = FORMAT
    identity: dict[str, Any]
    """The seed, the resolved settings, the fingerprints of the data, and the digest of a user's method."""
    budget: dict[str, Any]
    versions: dict[str, str]
    hardware: dict[str, Any]
    higher_is_better: bool
    updates: int
    spent: int | float
    seconds: float
    cpu_seconds: float
    peak_memory: int
    """In bytes, or 0 where it cannot be measured."""
    breakdown: str | None
    """Why the training ended before its budget, as after a loss that was not finite."""
    playable: bool
    """False after a breakdown that left no policy which can play."""
    dev: list[DevResult]
    tests: dict[str, TestResult] = {}
    """By `test_key`."""

    def difference(self, identity: Mapping[str, Any]) -> str | None:
        """How this run differs from what its recipe stands for now. An option that only one side has is none."""
        shared = [name for name in self.identity if name in identity and name != "seed"]
        return first_difference(
            {name: self.identity[name] for name in shared}, {name: identity[name] for name in shared}
        )


class AgentResult(Stored):
    """The test of an agent that needs no training."""

    format: int = FORMAT
    identity: dict[str, Any]
    """The agent's settings, with the digest of its weights or of a user's code, and the test's fingerprint."""
    versions: dict[str, str]
    higher_is_better: bool
    test: TestResult


def test_key(test: Test) -> str:
    """The name under which a run stores its score in a test."""
    return key_of(test.policy, test.env_options, test.options, test.limit, test.repeats)


class StudyFolder:
    """The runs in a study's folder."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._read: dict[Path, RunResult] = {}
        if (path / STUDY_FILE).exists():
            read_stored(path / STUDY_FILE, Header, FORMAT, "study")

    def create(self) -> None:
        """Mark the folder as a study's."""
        _write(self.path / STUDY_FILE, Header())

    def training(self, recipe: Recipe, seed: int) -> Path:
        """The folder of what is kept of a training, beside the file of its results."""
        return self.path / "runs" / recipe.name / f"seed-{seed}"

    def result(self, recipe: Recipe, seed: int) -> RunResult | None:
        """A run, if it is finished."""
        path = self.training(recipe, seed).with_suffix(".json")
        if path not in self._read and path.exists():
            self._read[path] = read_stored(path, RunResult, FORMAT, "run of a study")
        return self._read.get(path)

    def add(self, recipe: Recipe, seed: int, result: RunResult) -> None:
        """Store a run."""
        path = self.training(recipe, seed).with_suffix(".json")
        _write(path, result)
        self._read[path] = result

    def agent_file(self, row: AgentRow) -> Path:
        """The file of an agent's result."""
        return self.path / "runs" / row.name / "agent.json"

    def agent_result(self, row: AgentRow) -> AgentResult | None:
        """An agent's result, if it has played."""
        path = self.agent_file(row)
        return read_stored(path, AgentResult, FORMAT, "run of a study") if path.exists() else None

    def add_agent(self, row: AgentRow, result: AgentResult) -> None:
        """Store an agent's result."""
        _write(self.agent_file(row), result)

    def remove(self, name: str) -> None:
        """Delete all runs of the recipe or the agent with this name."""
        shutil.rmtree(self.path / "runs" / name)
        self._read.clear()


def _write(path: Path, content: Stored) -> None:
    with atomic_write(path) as file:
        file.write(json.dumps(content.model_dump(), separators=(",", ":")).encode() + b"\n")
