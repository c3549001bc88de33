"""One of two processes that train together: unbroken, and with a resume. Each keeps its own final weights."""

import os
import sys
from pathlib import Path

from safetensors.torch import save_file

import agentbench
from agentbench.baselines.metta import learner
from agentbench.baselines.training import loop
from tests.baselines.metta.conftest import QUICK, SHORT

folder, built = Path(sys.argv[1]), []
loop.draw_curve = learner.draw_results = lambda *_: None
learner.build = lambda setup: built.append(learner.MettaLearner(setup)) or built[-1]
for out, updates in (("unbroken", 3), ("broken", 2), ("broken", 3)):
    options = {**QUICK, "trials": 7, "segment": "attempt", "cool_down": 0, "updates": updates}
    agentbench.train("metta", "metapointmaze", env_options=SHORT, options=options, device="cpu", out=folder / out)
    save_file(built[-1].policy.state_dict(), folder / f"{out}.{os.environ['RANK']}")
