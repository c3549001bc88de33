"""A real Dask scheduler with worker processes, all on 127.0.0.1. Run as a module, it is one of those processes."""

import asyncio
import contextlib
import ipaddress
import os
import socket
import subprocess
import sys
from pathlib import Path

HOST = "127.0.0.1"
ROOT = Path(__file__).parents[3]


class Cluster:
    """`folder` is the working directory of its processes, and holds their logs and the workers' own cache."""

    def __init__(self, folder):
        self.folder, self.processes = folder, []
        self.scheduler = self._start("scheduler")
        self.address = self.scheduler.stdout.readline().decode().strip()
        assert self.address.startswith(f"tcp://{HOST}:"), self.log()

    def add_worker(self, threads=1):
        return self._start("worker", self.address, str(threads))

    def log(self):
        return (self.folder / "log").read_text()

    def close(self):
        for process in self.processes:
            process.kill()
            process.communicate()
        assert "not the loopback" not in self.log()

    def _start(self, *arguments):
        variables = {"PYTHONPATH": str(ROOT), "OMP_NUM_THREADS": "1"}
        variables |= {"AGENTBENCH_CACHE": str(self.folder / "cache"), "DASK_TEMPORARY_DIRECTORY": str(self.folder)}
        with (self.folder / "log").open("ab") as log:
            command = [sys.executable, "-P", "-m", "tests.evaluation.parallel.cluster", *arguments]
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": log}
            self.processes.append(subprocess.Popen(command, cwd=self.folder, env=os.environ | variables, **pipes))
        return self.processes[-1]


def stay_on_loopback(event, arguments):
    """An audit hook. Dask finds an address that it was not given by pointing a socket at a public one."""
    if event in ("socket.bind", "socket.connect") and arguments[0].family in (socket.AF_INET, socket.AF_INET6):
        with contextlib.suppress(ValueError):
            if ipaddress.ip_address(arguments[1][0]).is_loopback:
                return
        print(f"{arguments[1]} is not the loopback address", file=sys.stderr, flush=True)
        raise RuntimeError("not the loopback address")


async def _serve(role, *arguments):
    from distributed import Scheduler, Worker

    # Each has an HTTP server even without a dashboard, and by default that listens on every interface.
    common = {"host": HOST, "port": 0, "dashboard": False, "dashboard_address": f"{HOST}:0"}
    node = Scheduler(**common) if role == "scheduler" else Worker(arguments[0], nthreads=int(arguments[1]), **common)
    await node
    print(node.address, flush=True)
    await asyncio.to_thread(sys.stdin.read)
    os._exit(0)


if __name__ == "__main__":
    sys.addaudithook(stay_on_loopback)
    asyncio.run(_serve(*sys.argv[1:]))
