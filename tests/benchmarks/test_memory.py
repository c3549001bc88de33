"""The peak memory of the process that runs an evaluation, at 10,000 and at 100,000 episodes."""

import contextlib
import hashlib
import subprocess
import sys

import pytest

from tests.conftest import ROOT
from tests.evaluation.parallel.cluster import Cluster

SIZES = (10_000, 100_000)
# A child's peak starts at the size of its parent, so a small process stands between it and pytest.
BETWEEN = "import subprocess, sys; sys.exit(subprocess.call(sys.argv[1:]))"
MEASURED = "import sys; from tests.benchmarks.idle import measure; measure(*sys.argv[1:])"


def peak(folder, episodes, tasks, where):
    python, arguments = [sys.executable, "-c"], map(str, (folder, tasks, episodes // tasks, *where))
    printed = subprocess.check_output([*python, BETWEEN, *python, MEASURED, *arguments], cwd=ROOT)
    with (folder / "episodes.jsonl").open("rb") as file:
        return int(printed), hashlib.file_digest(file, "sha256").digest()


@pytest.fixture(scope="module")
def digests():
    return {}


@pytest.mark.parametrize(
    ("more", "where"), [("repeats", "one process"), ("tasks", "one process"), ("tasks", "2 workers"), ("tasks", "Dask")]
)
def test_memory_by_episodes(more, where, tmp_path, report, digests):
    with contextlib.ExitStack() as stack:
        arguments = [2 if where == "2 workers" else 1]
        if where == "Dask":
            cluster = stack.enter_context(contextlib.closing(Cluster(tmp_path)))
            for _ in range(2):
                cluster.add_worker().stdout.readline()
            arguments.append(cluster.address)
        (small, _), (large, digest) = (
            peak(tmp_path / str(size), size, size if more == "tasks" else 100, arguments) for size in SIZES
        )
    assert digests.setdefault(more, digest) == digest
    each = (large - small) / (SIZES[1] - SIZES[0])
    figures = f"{small / 1e6:.1f} -> {large / 1e6:.1f} MB ({large / small:.3f}x, {each:.0f} B an episode)"
    report(f"peak RSS from 10,000 to 100,000 episodes, more {more}, {where}", figures, "flat")
