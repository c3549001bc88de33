"""One of two processes that train together: unbroken, and with a resume. Each keeps its own final weights."""

import os
import sys
from pathlib import Path

from safetensors.torch import save_file

import agentbench
from agentbench.baselines.rwpo import learner
from agentbench.baselines.training import loop
from tests.baselines.rwpo.conftest import QUICK, SMALL, TINY

folder, built = Path(sys.argv[1]), []
loop.draw_curve = lambda *_: None
learner.build = lambda setup: built.append(learner.RwpoLearner(setup)) or built[-1]
for out, updates in (("unbroken", 4), ("broken", 2), ("broken", 4)):
    options = {**TINY, **QUICK, "batch": 5, "cool_down": 0, "updates": updates}
    agentbench.train("rwpo", "pctsp", env_options=SMALL, options=options, device="cpu", out=folder / out)
    save_file(built[-1].network.state_dict(), folder / f"{out}.{os.environ['RANK']}")
