"""An environment in a user's own project. Its guide, which `tests/test_docs.py` runs, shows the ways to use one."""

import sys

import gymnasium
import pytest

import agentbench
from agentbench import UsageError, register_env
from agentbench.cli import main
from agentbench.core import registry
from tests.toy import Count

MODULE = "import agentbench, tests.toy\nagentbench.register_env(tests.toy.Count)\n"


def forget():
    sys.modules.pop("my_count", None)
    while registry._OWN_ENTRIES:
        del gymnasium.registry[registry._OWN_ENTRIES.popitem()[0]]


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "my_count.py").write_text(MODULE)
    yield
    forget()


def test_only_the_variable_makes_a_command_import_a_module(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("AGENTBENCH_IMPORT", "json, my_count")
    assert main(["eval", "toy/count", "--agent", "oracle", "--out", "run"]) == 0
    forget()
    assert main(["export", "run", "--out", "first.jsonl"]) == 0
    forget()
    monkeypatch.delenv("AGENTBENCH_IMPORT")
    assert main(["export", "run", "--out", "second.jsonl"]) == 2
    assert "name it in AGENTBENCH_IMPORT" in capsys.readouterr().err
    for name in ("my_count:toy/Count-v0", "my_count:Count"):
        with pytest.raises(UsageError, match="no environment"):
            registry.make(name, {})
    assert "my_count" not in sys.modules


def test_a_short_name_is_the_latest_version_and_hides_none_of_ours():
    for version in (10, 2, 2):
        register_env(type("Mine", (Count,), {"id": f"toy/Knapsack-v{version}"}))
    assert registry.resolve("toy/knapsack").id == "toy/Knapsack-v10"
    assert registry.resolve("knapsack").id == "agentbench/Knapsack-v0"
    assert all(entry.id.startswith("agentbench/") for entry in agentbench.list_envs())


def test_a_registered_environment_is_listed_and_suggested(capsys):
    register_env(Count)
    assert main(["list"]) == 0
    assert "toy/count" in capsys.readouterr().out
    for name in ("toy/Count-v1", "count"):
        assert main(["eval", name, "--agent", "random"]) == 2
        assert "did you mean 'toy/Count-v0'?" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["Count-v0", "toy/Count", "agentbench/SearchQA-v0", "AgentBench/New-v0", None])
def test_an_id_needs_a_namespace_of_its_own_and_a_version(name):
    with pytest.raises(UsageError, match="a namespace of your own"):
        register_env(type("Mine", (Count,), {"id": name}))


def test_only_a_class_of_ours_is_registered():
    with pytest.raises(UsageError, match="takes a subclass"):
        register_env(Count())
