"""Which family trains a method. A new one is a line here."""

from collections.abc import Callable

from agentbench.baselines.credit import estimators
from agentbench.baselines.training.learner import Learner, Setup
from agentbench.core.errors import UsageError, brief, missing_extra, suggest
from agentbench.core.imports import is_import_string, load_object, qualified_name

_LANGUAGE = "agentbench.baselines.language.learner:build"
METHODS = {
    **dict.fromkeys(estimators.METHODS, _LANGUAGE),
    **dict.fromkeys(("rwpo", "po", "pomo"), "agentbench.baselines.rwpo.learner:build"),
    **dict.fromkeys(("metta", "rl2", "transformer", "memoryless"), "agentbench.baselines.metta.learner:build"),
}
"""Each method's `build(setup) -> Learner`. Any other object, or `module:object`, is a user's credit estimator."""

_EXTRA = ("accelerate", "peft", "safetensors", "tensorboard", "tokenizers", "torch", "transformers")


def method_name(method: object) -> str:
    """The name under which a method is stored."""
    if not isinstance(method, str):
        return qualified_name(getattr(method, "func", method))
    if method.lower() in METHODS:
        return method.lower()
    if is_import_string(method):
        return method
    raise UsageError(f"no method {brief(method)}; {suggest(method.lower(), (*METHODS, 'package.module:object'))}")


def build(setup: Setup) -> Learner:
    """The learner of a setup."""
    try:
        builder: Callable[[Setup], Learner] = load_object(METHODS.get(method_name(setup.method), _LANGUAGE))
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] not in _EXTRA:
            raise
        raise missing_extra("training", "train") from error
    return builder(setup)
