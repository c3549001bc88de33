"""A whole learner in a few lines: a line fitted by Adam. `FAULTS` lets a test act at a chosen moment."""

import json

import torch
from safetensors.torch import load_file, save_file

from agentbench.baselines.policies import write_policy
from agentbench.baselines.training.checkpoint import load_optimizer_state, optimizer_state
from agentbench.baselines.training.learner import Schedule
from agentbench.baselines.training.optimizers import checked_step

FAULTS = {}
"""`"begin"`, `"validate"` or an update's number, with a function to call then. What it returns scales the loss."""


class ToyOptions(Schedule):
    updates: int = 6
    validate_every: int = 2
    save_every: int = 3
    rate: float = 0.1
    unit: str = "tokens"
    higher_is_better: bool = True
    scores: list | None = None
    """The dev score after each update, in place of the real one."""


class Toy:
    memory_hint = "lower the toy's batch"

    def __init__(self, setup):
        self.schedule = options = ToyOptions.parse("the toy", setup.options)
        self.settings, self.unit, self.higher_is_better = vars(options), options.unit, options.higher_is_better
        self.fingerprints = {"train": json.dumps(setup.env_options)}
        self.setup, self.distributed = setup, setup.distributed
        self.weights = torch.zeros(4, requires_grad=True, device=self.distributed.device)
        self.optimizer = torch.optim.Adam([self.weights], lr=options.rate)
        self.random = torch.Generator().manual_seed(100 * setup.seed + self.distributed.rank)
        self.number, self.env_options = 0, setup.env_options

    def begin(self):
        for step in range(2):
            self.weights.data += 0.125
            yield {"loss": 1 / (step + 1)}
            fault("begin")

    def resume(self, start, tensors):
        assert load_file(start / "weights.safetensors")["weights"].tolist() == [0.25] * 4
        self.weights.data.copy_(tensors["weights"])
        load_optimizer_state(self.optimizer, tensors, "adam")
        self.random.set_state(tensors["local.random"])
        self.number = int(tensors["number"])

    def update(self, number, progress):
        self.number, scale, total = number, fault(number) or 1, 0
        for _ in range(1 + self.distributed.rank):
            inputs = torch.randn(8, 4, generator=self.random).to(self.weights.device)
            loss = scale * (inputs @ (self.weights - 1)).square().mean()
            loss.backward()
            total += loss.item()
        checked_step(self.optimizer, total, 1.0, self.distributed)
        spent = self.distributed.sum(torch.tensor(10 * (1 + self.distributed.rank)))
        return {"spent": spent, "score": -total, "progress": progress, "undefined": float("nan")}

    def validate(self):
        fault("validate")
        scores = self.schedule.scores
        return {"score": float(scores[self.number]) if scores else -(self.weights - 1).square().sum().item()}

    def state_dict(self):
        own = {"weights": self.weights, "tied": self.weights, "number": torch.tensor(self.number)}
        return {**own, "local.random": self.random.get_state(), **optimizer_state(self.optimizer, "adam")}

    def export(self, folder):
        write_policy(folder, "toy", method="toy", env=self.setup.env)
        save_file(
            {"weights": self.weights.detach(), "number": torch.tensor(self.number)}, folder / "weights.safetensors"
        )
        (folder / "vocabulary.txt").write_text("never changes")

    def report(self, folder):
        (folder / "report.txt").write_text(str(self.number))


def fault(moment):
    return FAULTS[moment]() if moment in FAULTS else None
