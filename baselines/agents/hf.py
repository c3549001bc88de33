"""The `hf:MODEL` agent: a transformers causal model in this process."""

from collections.abc import Mapping
from typing import Any, Literal

from agentbench.baselines.models.prompts import require_text
from agentbench.core.env import AnyEnv
from agentbench.core.errors import missing_extra

try:
    import torch

    from agentbench.baselines.devices import choose_device, has_bf16
    from agentbench.baselines.models.policy import Policy, PolicyOptions
    from agentbench.baselines.samplers.pretrained import Pretrained
except ImportError as error:
    raise missing_extra("an hf: agent", "train") from error

_OPERATIONAL = ("device", "batch_size", "micro_batch_tokens")


class HfOptions(PolicyOptions):
    device: str = "auto"
    """`cpu`, `cuda`, `cuda:1` and so on. `auto` takes CUDA where there is one."""
    dtype: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    """`auto` is bfloat16 on a GPU that has it, and else float32."""
    revision: str | None = None
    """A branch, tag or commit of the model's repository."""


def build(game: AnyEnv, model: str, options: Mapping[str, Any]) -> Policy:
    """The `hf:MODEL` agent."""
    require_text(game, "hf:")
    chosen = HfOptions.parse("the hf agent", options)
    device = choose_device(chosen.device)
    dtype = chosen.dtype if chosen.dtype != "auto" else "bfloat16" if has_bf16(device) else "float32"
    source = Pretrained(model, chosen.revision)
    policy = Policy(lambda: source.weights(device, getattr(torch, dtype)), source.encoder(chosen), chosen)
    policy.settings = {name: value for name, value in vars(chosen).items() if name not in _OPERATIONAL}
    policy.settings |= {"dtype": dtype, "weights": source.identity()}
    return policy
