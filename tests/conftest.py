import gc
import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

ROOT = Path(__file__).parent.parent

os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
os.environ["HF_HUB_DISABLE_UPDATE_CHECK"] = "1"
os.environ["AGENTBENCH_PROGRESS"] = "0"

# With torch and thousands of tests in memory, Python's default spends much of the time on looking for cycles.
gc.set_threshold(50_000, 20)

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=60, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def shared_cache(tmp_path_factory):
    """One cache for the whole run, shared among xdist's workers, so that the user's own is never touched."""
    base = tmp_path_factory.getbasetemp()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AGENTBENCH_CACHE", str((base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "cache"))
        yield


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    """A cache of this test's own."""
    monkeypatch.setenv("AGENTBENCH_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def no_waiting(monkeypatch):
    """Retries follow one another at once."""
    monkeypatch.setattr("agentbench.data.http.FIRST_WAIT_SECONDS", 0.0)


@pytest.fixture(scope="session")
def real_data():
    """The folder of real data. Tests that use it get the `real_data` mark."""
    if os.environ.get("AGENTBENCH_TEST_DATA") == "none":
        pytest.skip("AGENTBENCH_TEST_DATA is none")
    folder = Path(os.environ.get("AGENTBENCH_TEST_DATA") or ROOT.parent / "shared" / "data").absolute()
    if not folder.is_dir():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"no real data at {folder}; set AGENTBENCH_TEST_DATA")
    return folder


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not pytest.importorskip("torch").cuda.is_available():
        pytest.skip("no CUDA device")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "real_data" in item.fixturenames:
            item.add_marker("real_data")
        if ROOT / "tests" / "benchmarks" in item.path.parents:
            item.add_marker("bench")
