"""The code in the manual runs."""

import re
import runpy

import pytest

from agentbench import list_envs
from tests.conftest import ROOT

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page):
    """A block marked `python notest` needs something that the tests lack, such as the reader's own files."""
    return re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if page.exists() and examples(page)], ids=lambda page: page.name
)
def test_a_pages_python_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(compile("\n".join(examples(page)), page.name, "exec"), {"__name__": "example"})


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_demo_ends_in_a_row_for_each_environment_and_agent(capsys):
    runpy.run_path(str(ROOT / "examples" / "demo.py"))
    rows = re.findall(r"^(\w+) +(\w+) +\d+ +[\d.]+ \[[\d.]+, [\d.]+\]", capsys.readouterr().out, re.MULTILINE)
    names = [entry.name for entry in list_envs() if not entry.extra]
    assert rows == [(name, agent) for name in names for agent in ("random", "heuristic", "oracle")]
