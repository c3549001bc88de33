"""Evaluation and verification on a real Dask cluster. Its workers have a cache and a working directory of their own."""

import contextlib
import gc
import json
import os
import signal
import socket
import subprocess
import sys
import time

import psutil
import pytest

from agentbench import AgentBenchError, Run, UsageError, evaluate, verify
from agentbench.cli import main
from agentbench.evaluation.parallel import pool
from tests.evaluation.parallel.cluster import HOST, Cluster
from tests.evaluation.parallel.test_executors import Lucky, questions, solve_later
from tests.leaderboard.packing import TINY, entry, episodes
from tests.toy import Count

pytestmark = pytest.mark.slow

HANGING = """
import os, pathlib, time
from agentbench.baselines.agents.scripted.searchqa import Random

class Agent(Random):
    batch_size = 3

    def act(self, turns):
        if any(turn.key[1:] == ("test-0014", 0) for turn in turns):
            try:
                pathlib.Path(__file__).with_name("trap").unlink()
            except FileNotFoundError:
                pass
            else:
                pathlib.Path(__file__).with_name(f"caught.{os.getpid()}").touch()
                time.sleep(300)
        return super().act(turns)
"""
GUARDED = (
    "import sys; from tests.evaluation.parallel.cluster import stay_on_loopback; sys.addaudithook(stay_on_loopback);"
    "from agentbench.cli import main; sys.exit(main())"
)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with contextlib.closing(Cluster(tmp_path_factory.mktemp("cluster"))) as running:
        yield running


@pytest.fixture(scope="module")
def connected(cluster):
    from distributed import Client

    with Client(cluster.address, set_as_default=False) as client:
        yield client


@pytest.fixture
def client(cluster, connected):
    if not connected.nthreads():
        cluster.add_worker(threads=2).stdout.readline()
    return connected


@pytest.fixture
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    return tmp_path


@contextlib.contextmanager
def launched(*arguments):
    variables = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    # A test run in the background ignores Ctrl-C, and so would its children.
    heeding = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler);"
    command = [sys.executable, "-c", heeding + GUARDED, *arguments]
    pipes = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=variables, **pipes) as run:
        try:
            yield run
        finally:
            run.kill()


def wait_for(condition):
    deadline = time.monotonic() + 180
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return found


def lines(folder):
    return path.read_bytes() if (path := folder / "episodes.jsonl").exists() else b""


def test_the_same_bytes_on_one_process_on_workers_and_on_dask_with_a_worker_killed(here, cluster, connected):
    (here / "hanging.py").write_text(HANGING)
    command = ["eval", "searchqa", "--agent", "hanging:Agent", "--limit", "30", "--repeats", "2", "--out"]
    assert main([*command, "one"]) == main([*command, "local", "--workers", "2"]) == 0
    (here / "trap").touch()
    assert not connected.nthreads(), "this test must come first"
    with launched(*command, "dask", "--scheduler", cluster.address) as run:
        assert "has no workers. Waiting for one" in run.stderr.readline()
        doomed = cluster.add_worker()
        assert run.stderr.readline() == "A worker has joined.\n"
        wait_for((here / f"caught.{doomed.pid}").exists)
        cluster.add_worker(threads=2).stdout.readline()
        wait_for(lambda: lines(here / "dask").count(b"\n") >= 33)
        assert lines(here / "dask").count(b"\n") < 60
        doomed.kill()
        assert run.wait(180) == 0
        assert "Dask lost tcp://127.0.0.1:" in run.stderr.read()
    assert lines(here / "one") == lines(here / "local") == lines(here / "dask")
    assert Run.open("dask").summary == Run.open("one").summary
    assert Run.open("dask").summary.episodes == 60


def test_a_suite_through_the_clients_executor_leaves_nothing_behind(client):
    run = evaluate(TINY, "random", executor=client.get_executor())
    assert evaluate(Count(), Lucky, executor=client).complete
    assert list(run.episodes()) == list(evaluate(TINY, "random").episodes())
    client.run(gc.collect)
    assert list(client.run(lambda: len(Lucky.alive)).values()) == [0]
    wait_for(lambda: not any(client.has_what().values()))
    assert client.submit(abs, -1).result() == 1


def test_every_socket_is_on_the_loopback_address(cluster, client):
    alive = [psutil.Process(process.pid) for process in cluster.processes if process.poll() is None]
    assert {each.laddr.ip for process in alive for each in process.net_connections()} == {HOST}


def test_verdicts_are_those_of_one_process(client, cluster, here, capsys):
    content = entry(seeds=2)
    (here / "true.json").write_text(json.dumps(content))
    episodes(content, "tour", 1)[2]["score"] += 1
    (here / "false.json").write_text(json.dumps(content))
    for name, status in (("true.json", "verified"), ("false.json", "rejected")):
        verdict = verify(name, suite=TINY, executor=client).to_dict()
        assert verdict == verify(name, suite=TINY).to_dict()
        assert verdict["status"] == status
    panels = [panel.model_dump(exclude_defaults=True) for panel in TINY.panels]
    (here / "tiny.json").write_text(json.dumps({"name": "tiny", "panels": panels}))
    command = ["verify", "true.json", "false.json", "--suite", "tiny.json"]
    printed = [
        (main([*command, *flags]), capsys.readouterr().out)
        for flags in ([], ["--workers", "2"], ["--scheduler", cluster.address])
    ]
    assert printed == [(1, printed[0][1])] * 3


def test_a_worker_reads_the_same_paths_and_plays_an_async_agent(client, here):
    options = {name: path.relative_to(here) for name, path in questions(here / "mine").items()}
    for env, agent, more in (("searchqa", "heuristic", {"env_options": options}), (Count(size=150), solve_later, {})):
        expected = list(evaluate(env, agent, **more).episodes())
        assert list(evaluate(env, agent, executor=client, **more).episodes()) == expected


def test_a_worker_refuses_another_release(client, monkeypatch):
    monkeypatch.setattr(pool, "VERSION", "0.0.0")
    with pytest.raises(UsageError, match=r"refuses this work: it has agentbench .*, not agentbench 0.0.0"):
        evaluate(Count(), Lucky, executor=client)


def test_an_agent_that_exits_leaves_the_workers_alive(client):
    workers = set(client.nthreads())
    with pytest.raises(UsageError, match=r"called sys.exit\(3\)"):
        evaluate(Count(), lambda observation, info: sys.exit(3), executor=client)
    assert set(client.nthreads()) == workers


def test_an_unreachable_scheduler_is_one_line_and_makes_no_folder(here, capsys):
    import dask

    with socket.socket() as silent, dask.config.set({"distributed.comm.timeouts.connect": "0.2s"}):
        silent.bind((HOST, 0))
        for address, message in (
            (f"tcp://{HOST}:{silent.getsockname()[1]}", "error: no Dask scheduler answers at tcp://127.0.0.1:"),
            *((wrong, "is not a scheduler's address") for wrong in ("", HOST, ":1", "inproc://a:1", f"{HOST}:99999")),
        ):
            assert main(["eval", "pctsp", "--agent", "random", "--limit", "1", "--scheduler", address]) == 2
            (line,) = capsys.readouterr().err.splitlines()
            assert message in line
    assert not (here / "runs").exists()


def test_ctrl_c_and_a_lost_scheduler_lose_nothing(client, cluster, here):
    """It ends the cluster, so it comes last."""
    (here / "stuck.py").write_text(HANGING)
    command = ["eval", "searchqa", "--agent", "stuck:Agent", "--limit", "30", "--out"]
    for stop, status, message in (
        (lambda run: run.send_signal(signal.SIGINT), 130, "Stopped. The same command resumes broken."),
        (lambda run: cluster.scheduler.kill(), 2, f"error: lost the Dask scheduler at {cluster.address}"),
    ):
        (here / "trap").touch()
        with launched(*command, "broken", "--scheduler", cluster.address) as run:
            wait_for(lambda: not (here / "trap").exists() and lines(here / "broken").count(b"\n") >= 12)
            stop(run)
            assert run.wait(180) == status
            printed = run.stderr.read()
        assert [line[: len(message)] for line in printed.splitlines() if not line.startswith("Resum")] == [message]
        assert 12 <= Run.open("broken").summary.episodes < 30
    assert main([*command, "broken"]) == main([*command, "whole"]) == 0
    assert lines(here / "broken") == lines(here / "whole")
    with pytest.raises(AgentBenchError, match="lost the Dask scheduler"):
        evaluate(Count(), Lucky, executor=client)
