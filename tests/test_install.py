"""The package as users get it, away from this checkout."""

import json
import os
import re
import shutil
import subprocess
import sys
import venv
import zipfile
from pathlib import Path

import pytest

from tests.conftest import ROOT

pytestmark = pytest.mark.slow

MAPPED = ("envs", "graders", "baselines", "leaderboard")
SHIPPED = (".py", ".typed", ".html", ".css", ".js", ".json", ".safetensors", ".csv", ".npz")


def run(*command, cwd=None, **more):
    # Modules are compiled when first imported, which spares pip the many that never are.
    unset = ("PYTHONPATH", "PYTHONDONTWRITEBYTECODE")
    variables = {name: value for name, value in os.environ.items() if name not in unset} | more
    result = subprocess.run(command, cwd=cwd, env=variables, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree as a fresh git repository, so that no build leaves files in the real one."""
    folder = tmp_path_factory.mktemp("repository")
    for name in run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT).split("\0"):
        if name and os.path.lexists(ROOT / name):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(ROOT / name, folder / name, follow_symlinks=False)
    run("git", "init", "-q", cwd=folder)
    run("git", "add", ".", cwd=folder)
    run("git", "-c", "user.name=test", "-c", "user.email=test@example.invalid", "commit", "-qm", "Copy", cwd=folder)
    return folder


@pytest.fixture(scope="module")
def wheel(repository, tmp_path_factory):
    """Built by way of the source distribution, which is thereby tested too."""
    folder = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "build", "--outdir", folder, repository)
    return next(folder.glob("*.whl"))


@pytest.fixture(scope="module")
def scripts(tmp_path_factory):
    folder = tmp_path_factory.mktemp("venv")
    venv.create(folder, with_pip=True)
    return folder / "bin"


def test_the_wheel_holds_every_module_under_one_name(wheel):
    sources = [path.relative_to(ROOT) for folder in MAPPED for path in (ROOT / folder).rglob("*")]
    expected = {Path("agentbench", path) for path in sources}
    expected |= {
        Path(folder, name).relative_to(ROOT) for folder, _, names in os.walk(ROOT / "agentbench") for name in names
    }
    names = [name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name]
    assert set(map(Path, names)) == {path for path in expected if path.suffix in SHIPPED}


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_readme_runs_in_a_project_with_its_own_envs_package(source, wheel, repository, scripts, tmp_path):
    run(scripts / "pip", "uninstall", "-y", "agentbench")
    run(
        scripts / "pip",
        "install",
        "--no-compile",
        "-c",
        ROOT / "constraints.txt",
        wheel if source == "wheel" else f"git+{repository.as_uri()}",
    )
    for package in MAPPED:
        (tmp_path / package).mkdir()
        (tmp_path / package / "__init__.py").write_text("OWNER = 'the user'\n")
    example = "\n".join(re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL))
    after = "\nimport envs, importlib.util\nprint(envs.OWNER, importlib.util.find_spec('torch'), agentbench.__file__)"
    (tmp_path / "example.py").write_text(example + after)
    assert f"the user None {scripts.parent}" in run(scripts / "python", "example.py", cwd=tmp_path)
    assert "success" in run(
        scripts / "agentbench", "eval", "searchqa", "--agent", "random", "--workers=2", cwd=tmp_path
    )
    hint = subprocess.run(
        [scripts / "agentbench", "eval", "searchqa", "--agent", "hf:x"], capture_output=True, check=False
    )
    assert (hint.returncode, hint.stderr.count(b"\n"), b'pip install ".[train]"' in hint.stderr) == (2, 1, True)
    if source == "wheel":
        enter_the_leaderboard(scripts / "agentbench", tmp_path)


def enter_the_leaderboard(agentbench, folder):
    run(agentbench, "eval", "smoke", "--agent", "random", "--out", "run", cwd=folder, PYTHONHASHSEED="1")
    entry = "submissions/chance.json.gz"
    said = run(agentbench, "submit", "run", "--name", "Pure chance", "--out", entry, cwd=folder, PYTHONHASHSEED="2")
    assert "git add submissions/smoke-v0-pure-chance.json.gz" in said
    (verdict,) = json.loads(run(agentbench, "verify", entry, "--json", cwd=folder, PYTHONHASHSEED="3"))
    played = json.loads((folder / "run" / "run.json").read_text())["summary"]
    assert verdict["status"] == "verified"
    assert {name: panel["summary"] for name, panel in verdict["panels"].items()} == played
    run(agentbench, "board", "submissions", "--out", "site", cwd=folder)
    assert any("Pure chance" in page.read_text() for page in (folder / "site").glob("*.html"))
