"""SearchQA's reward for an answer, as the `grader` argument selects it."""

import math
import numbers
from collections.abc import Callable, Sequence
from typing import NamedTuple

from agentbench.core.errors import UsageError, brief, suggest
from agentbench.core.imports import is_import_string, load_object, qualified_name
from agentbench.graders import qa_em, qa_f1, qa_hardened_em, qa_sub_em
from agentbench.graders.qa import format_reward

Grader = Callable[[str, list[str]], object]

_GRADERS: dict[str, Grader] = {
    "em": qa_em,
    "f1": qa_f1,
    "sub_em": qa_sub_em,
    "format": qa_em,
    "hardened": qa_hardened_em,
}


class RewardFunction(NamedTuple):
    """A grader, with the rule for turning its score into a reward and a success."""

    name: str
    """The name of a built-in grader, or "" for a user's own."""
    grader: Grader
    fingerprint: str | None = None
    """The version string that a user's own grader declares."""

    @property
    def identity(self) -> object:
        """The grader's part of the environment's fingerprint."""
        return self.name or ("own", self.fingerprint or qualified_name(self.grader))

    @property
    def verifiable(self) -> bool:
        return bool(self.name or self.fingerprint)

    def score(self, answer: str, golds: Sequence[str], *, well_formed: bool) -> tuple[float, bool]:
        """Return the reward for an answer, and whether the answer is right."""
        score = self.grader(answer, list(golds))
        score = score.item() if hasattr(score, "item") and getattr(score, "ndim", 1) == 0 else score
        if not isinstance(score, numbers.Real) or not math.isfinite(score):
            raise UsageError(f"the grader {qualified_name(self.grader)} must give a finite number, not {brief(score)}")
        right = float(qa_em(answer, golds) if self.name == "f1" else score) >= 1
        return format_reward(right=right, well_formed=well_formed) if self.name == "format" else float(score), right


def make_reward_function(grader: str | Grader) -> RewardFunction:
    """Resolve a grader's name, a function `(answer, golds) -> float`, or the `module:object` of such a function."""
    if isinstance(grader, str):
        if grader in _GRADERS:
            return RewardFunction(grader, _GRADERS[grader])
        if not is_import_string(grader):
            raise UsageError(f"no grader {brief(grader)}; {suggest(grader, (*_GRADERS, 'module:object'))}")
        grader = load_object(grader)
    if not callable(grader) or isinstance(grader, type):
        raise UsageError(f"a grader is a function (answer, golds) -> float, not {brief(grader)}")
    for name, ours in _GRADERS.items():
        if grader is ours:
            return RewardFunction(name, ours)
    fingerprint = getattr(grader, "fingerprint", None)
    if fingerprint is not None and not isinstance(fingerprint, str):
        raise UsageError(f"the fingerprint of the grader {qualified_name(grader)} must be a string")
    return RewardFunction("", grader, fingerprint)
