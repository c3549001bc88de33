"""Running a command as the two processes of one training, on the loopback address."""

import contextlib
import os
import socket
import subprocess
import sys

import psutil

from tests.conftest import ROOT

ONE_THREAD = {**os.environ, "OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""}
LOOPBACK = ONE_THREAD | {"GLOO_SOCKET_IFNAME": socket.if_indextoname(1)}


def in_two_processes(command):
    """Without a launcher, which saves its start."""
    import torch

    # As under torchrun, the launcher holds the store. This one listens on the loopback address only.
    listener = socket.create_server(("127.0.0.1", 0))
    port = listener.getsockname()[1]
    store = torch.distributed.TCPStore("127.0.0.1", port, is_master=True, master_listen_fd=listener.detach())
    shared = LOOPBACK | {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(store.port), "WORLD_SIZE": "2"}
    shared |= {"TORCHELASTIC_USE_AGENT_STORE": "True"}
    _finish([subprocess.Popen(command, cwd=ROOT, env=shared | {"RANK": rank, "LOCAL_RANK": rank}) for rank in "01"])


def under_accelerate(module, *arguments):
    """As the manual says: `--multi_gpu` is what starts several processes, also on a CPU."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    flags = ["--multi_gpu", "--num_processes", "2", "--main_process_port", str(port), "-m", module]
    command = [sys.executable, "-m", "tests.baselines.loopback_accelerate", "launch", *flags, *arguments]
    # The home holds the user's own configuration of accelerate.
    _finish([subprocess.Popen(command, cwd=ROOT, env=LOOPBACK | {"HF_HOME": os.devnull, "HF_HUB_OFFLINE": "1"})])


def _finish(processes):
    try:
        assert [process.wait(300) for process in processes] == [0] * len(processes)
    finally:
        for process in (each for each in processes if each.poll() is None):
            with contextlib.suppress(psutil.NoSuchProcess):
                for child in psutil.Process(process.pid).children(recursive=True):
                    child.kill()
            process.kill()
