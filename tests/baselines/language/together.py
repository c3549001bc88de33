"""One of two processes of `agentbench train`. The first one's episodes end after a turn; each keeps what it saw."""

import json
import os
import sys
from pathlib import Path

import psutil
from safetensors.torch import save_model

import agentbench
from agentbench.baselines.language import learner
from agentbench.baselines.training import loop
from agentbench.cli import main

rank, lengths, built = os.environ["RANK"], [], []
advance = agentbench.Env.advance


class Watched(learner.LanguageLearner):
    def update(self, number, progress):
        if rank == "0":
            agentbench.Env.advance = ending_at_once
        metrics = super().update(number, progress)
        lengths.append([len(row.advantages) for row in self._latest_credit])
        return metrics


def ending_at_once(game, snapshots, actions):
    return [(now._replace(terminated=True), reward) for now, reward in advance(game, snapshots, actions)]


loop.draw_curve = lambda *_: None
learner.build = lambda setup: built.append(Watched(setup)) or built[-1]
assert main(sys.argv[2:]) == 0
(folder := Path(sys.argv[1], rank)).mkdir()
save_model(built[0]._actor.model, folder / "model.safetensors")
sockets = [each for process in (psutil.Process(), psutil.Process().parent()) for each in process.net_connections()]
addresses = [end.ip.removeprefix("::ffff:") for each in sockets for end in (each.laddr, each.raddr) if end]
(folder / "seen.json").write_text(json.dumps({"lengths": lengths, "addresses": addresses}))
