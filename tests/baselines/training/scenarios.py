"""What the tests run in processes of their own: `python -m tests.baselines.training.scenarios NAME FOLDER`."""

import atexit
import itertools
import json
import os
import signal
import sys
from pathlib import Path

import torch

import agentbench
from agentbench import AgentBenchError
from agentbench.baselines.training import distributed, logging, loop
from agentbench.baselines.training.train import METHODS
from tests.baselines.training import toy

UPS_AND_DOWNS = {"updates": 5, "scores": [1, 0, 3, 0, 2, 2]}


def train(out, **arguments):
    return agentbench.train("toy", "textcraft", device="cpu", out=out, **arguments)


def killed(root):
    """Kill a training before its first file is moved into place, another before its second, and so on to the end."""
    # What is slow the first time, once for all children.
    torch.optim.Adam([torch.zeros(1, requires_grad=True)]).step()
    logging.Log(root.with_name("warm"), 0).close()
    for moment in itertools.count():
        if not (child := os.fork()):
            os.replace = dying(os.replace, moment)
            train(root / str(moment), options=UPS_AND_DOWNS)
            os._exit(0)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        if status != -signal.SIGKILL:
            sys.exit(status)


def dying(function, moment):
    calls = itertools.count()
    return lambda *given: os.kill(os.getpid(), signal.SIGKILL) if next(calls) == moment else function(*given)


def together(root):
    """One of two processes. It writes down what it sees."""
    atexit.register(fail_if_gloo_still_runs)
    here = distributed.Distributed("cpu")
    both, second, neither = parameters = [torch.ones(size, requires_grad=True) for size in (2, 1 << 20, 1)]
    both.sum().backward()
    for _ in range(2 * here.rank):
        (both.sum() + 5 * second.sum()).backward()
    here.sum_gradients(parameters)
    seen = {
        "gradients": [both.grad.tolist(), second.grad.unique().tolist(), neither.grad],
        "gathered": here.gather(f"from {here.rank}"),
        "broadcast": here.broadcast(here.rank + 7),
    }
    train(root / "unbroken")
    toy.FAULTS[6] = lambda: float("nan") if here.rank == 1 else 1
    for name, arguments in (("nan", {}), ("refused", {"seed": 1})):
        try:
            train(root / "broken", **arguments)
        except AgentBenchError as error:
            seen[name] = str(error)
    toy.FAULTS.clear()
    seen["spent"] = train(root / "broken").summary.spent
    (root / f"{here.rank}.json").write_text(json.dumps(seen))


def fail_if_gloo_still_runs():
    """Its threads abort a process now and then, if they outlive the interpreter."""
    if any("gloo" in name.read_text() for name in Path("/proc/self/task").glob("*/comm")):
        os._exit(3)


if __name__ == "__main__":
    METHODS["toy"] = "tests.baselines.training.toy:Toy"
    loop.draw_curve = lambda *_: None
    {"killed": killed, "together": together}[sys.argv[1]](Path(sys.argv[2]))
