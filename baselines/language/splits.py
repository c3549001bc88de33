"""The tasks that are trained on, and those that choose the checkpoint."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

from agentbench.baselines.language.options import LanguageOptions
from agentbench.baselines.models.prompts import require_text
from agentbench.core import registry
from agentbench.core.errors import UsageError
from agentbench.core.rng import permuted


class Splits:
    """Data that has no splits gives up its last tasks, at most a fifth, to be the dev split."""

    def __init__(self, env: str, arguments: Mapping[str, Any], options: LanguageOptions) -> None:
        self.arguments = {"split": "train", **arguments}
        self.train = registry.make(env, self.arguments)
        require_text(self.train, "language")
        try:
            self.dev = registry.make(env, {**arguments, "split": options.dev_split})
        except UsageError as error:
            raise UsageError(f"{error}. Checkpoints are chosen on the split that the option dev_split names") from error
        self._count = len(self.train.task_ids)
        chosen = range(len(self.dev.task_ids))[: options.dev_tasks]
        if self.dev.fingerprint == self.train.fingerprint:
            if self._count < 2:
                raise UsageError("one task is not enough to train on and to validate on; give more")
            self._count -= max(1, min(options.dev_tasks, self._count // 5))
            chosen = range(self._count, len(self.dev.task_ids))
            logging.getLogger("agentbench").info(f"The last {len(chosen)} tasks are held out as the dev split.")
        self.dev_tasks = [self.dev.task_ids[number] for number in chosen]

    def draw(self, seed: int, places: Sequence[int]) -> list[str]:
        """The training tasks at these places of an endless row of shuffles."""
        laps = [divmod(place, self._count) for place in places]
        return [self.train.task_ids[permuted(place, self._count, "training", seed, lap)] for lap, place in laps]
