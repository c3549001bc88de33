"""The tasks that are trained on, and those that choose the checkpoint. Neither are those that `eval` plays."""

import copy
import logging
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from agentbench.baselines.models.prompts import require_text
from agentbench.core import registry
from agentbench.core.env import AnyEnv
from agentbench.core.errors import DataError, UsageError
from agentbench.core.rng import permuted
from agentbench.core.splits import canonical_split

_AGENTGYM = ("agentgym_train", "agentgym_heldout")
"""TextCraft's second way to split its goals. Each of these has goals of `train`, `dev` and `test`."""


class Splits:
    """Splits go by many names, and one may stand in for another, so they are told apart by their fingerprints."""

    def __init__(self, env: str, arguments: Mapping[str, Any], dev_split: str, dev_tasks: int) -> None:
        self.arguments = {**arguments, "split": arguments.get("split") or "train"}
        self.train = registry.make(env, self.arguments)
        require_text(self.train, "language")
        test = _if_present(env, arguments, "test")
        tested = test and test.fingerprint
        named = canonical_split(dev_split) != "dev"
        dev = registry.make(env, {**arguments, "split": dev_split}) if named else _if_present(env, arguments, "dev")

        split = canonical_split(self.arguments["split"])
        if split in ("all", "agentgym_heldout") or (split != "train" and self.train.fingerprint == tested):
            raise UsageError(f"the split {split} holds test tasks, which are never trained on; leave split out")
        if dev and named and (canonical_split(dev_split) in ("all", *_AGENTGYM) or dev.fingerprint == tested):
            raise UsageError("checkpoints are never chosen on test tasks; name another dev_split")
        if named and split == "agentgym_train":
            raise UsageError("checkpoints are never chosen on the goals of agentgym_heldout; leave dev_split out")
        if self.train.fingerprint == tested:
            warnings.warn("the data has no splits, so only other data can test what is trained on it", stacklevel=2)

        self._count = len(self.train.task_ids)
        if dev and split != "agentgym_train" and dev.fingerprint not in (tested, self.train.fingerprint):
            self.dev, chosen = dev, range(len(dev.task_ids))[:dev_tasks]
        else:
            self.dev, chosen = copy.deepcopy(self.train), self._hold_out(dev_tasks)
        self.dev_tasks = [self.dev.task_ids[number] for number in chosen]

    def draw(self, seed: int, places: Sequence[int]) -> list[str]:
        """The training tasks at these places of an endless row of shuffles."""
        laps = [divmod(place, self._count) for place in places]
        return [self.train.task_ids[permuted(place, self._count, "training", seed, lap)] for lap, place in laps]

    def _hold_out(self, most: int) -> range:
        """Give up the last training tasks, at most a fifth."""
        if self._count < 2:
            raise UsageError("one task is not enough to train on and to validate on; give more")
        held = max(1, min(most, self._count // 5))
        logging.getLogger("agentbench").info(f"The last {held} training tasks are held out to choose the checkpoint.")
        self._count -= held
        return range(self._count, self._count + held)


def _if_present(env: str, arguments: Mapping[str, Any], split: str) -> AnyEnv | None:
    try:
        return registry.make(env, {**arguments, "split": split})
    except (UsageError, DataError):
        return None
