"""The model in training, beside the policy that it started as."""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from torch.utils.checkpoint import checkpoint

from agentbench.baselines.language.options import LanguageOptions
from agentbench.baselines.samplers.pretrained import Pretrained, quiet
from agentbench.baselines.samplers.scoring import Trace, reply_logprobs
from agentbench.baselines.training.checkpoint import add_prefix, load_optimizer_state, optimizer_state, strip_prefix
from agentbench.baselines.training.distributed import Distributed
from agentbench.baselines.training.learner import Tensors
from agentbench.core.errors import DataError


class Actor:
    """The model stays in evaluation mode, so dropout never comes between sampling and training."""

    def __init__(self, source: Pretrained, options: LanguageOptions, distributed: Distributed, seed: int) -> None:
        self._source, self._options, self._distributed = source, options, distributed
        self.frozen_dtype = torch.bfloat16 if distributed.has_bf16 and options.dtype == "auto" else torch.float32
        """That of weights which are not trained."""
        self.model = source.weights(distributed.device, self.frozen_dtype if options.lora_rank else torch.float32)
        if options.gradient_checkpointing:
            _recompute_layers(self.model)
        if options.lora_rank:
            self.model = _with_adapters(self.model, source, options, seed)
        self._trained = {name: weight for name, weight in self.model.named_parameters() if weight.requires_grad}
        self.optimizer = torch.optim.Adam(self._trained.values(), lr=options.learning_rate, fused=True)

    @functools.cached_property
    def start_model(self) -> Any:
        """The starting policy, to be run inside `start_scope`. With LoRA it costs no memory."""
        if self._options.lora_rank:
            return self.model
        return self._source.weights(self._distributed.device, self.frozen_dtype).requires_grad_(False)

    def scope(self) -> contextlib.AbstractContextManager[Any]:
        """The block that the model runs in."""
        return self._distributed.autocast(self._options.dtype == "auto")

    @contextlib.contextmanager
    def start_scope(self) -> Iterator[None]:
        """The block that the starting policy runs in."""
        with self.scope(), self.model.disable_adapter() if self._options.lora_rank else contextlib.nullcontext():
            yield

    def logprobs(self, traces: Sequence[Trace]) -> Any:
        """Those of the reply tokens, with gradients."""
        with self.scope():
            return reply_logprobs(self.model, traces, self._options.temperature)

    def start_logprobs(self, traces: Sequence[Trace]) -> Any:
        """Those that the starting policy gives them."""
        model = self.start_model
        with self.start_scope():
            return reply_logprobs(model, traces, self._options.temperature)

    def state(self) -> Tensors:
        """The trained weights, and the optimiser's state."""
        weights = {name: weight.detach() for name, weight in self._trained.items()}
        return add_prefix(weights, "model") | optimizer_state(self.optimizer, "optimizer")

    def load(self, tensors: Tensors) -> None:
        """Put a `state` back."""
        weights = strip_prefix(tensors, "model")
        if {name: each.shape for name, each in weights.items()} != {n: w.shape for n, w in self._trained.items()}:
            raise DataError(f"the checkpoint's weights do not fit {self._source.name}; train into a new folder")
        with torch.no_grad():
            for name, weight in self._trained.items():
                weight.copy_(weights[name])
        load_optimizer_state(self.optimizer, tensors, "optimizer")

    def export(self, folder: Path) -> None:
        """Write what `from_pretrained` loads. The weights go into one file, which can be replaced atomically."""
        whole = {"save_embedding_layers": False} if self._options.lora_rank else {"max_shard_size": "10000GB"}
        with quiet():
            self.model.save_pretrained(folder, **whole)
        (folder / "README.md").unlink(missing_ok=True)
        self._source.tokenizer.save_pretrained(folder)


def _recompute_layers(model: Any) -> None:
    """Checkpoint each layer. transformers' own switch works only in training mode, which turns dropout on."""

    def forward(plain: Any, *inputs: Any, **named: Any) -> Any:
        if not torch.is_grad_enabled():
            return plain(*inputs, **named)
        return checkpoint(functools.partial(plain, **named), *inputs, use_reentrant=False, preserve_rng_state=False)

    stacks = [module for module in model.modules() if isinstance(module, torch.nn.ModuleList)]
    for layer in max(stacks, key=lambda stack: sum(weight.numel() for weight in stack.parameters()), default=()):
        layer.forward = functools.partial(forward, layer.forward)


def _with_adapters(model: Any, source: Pretrained, options: LanguageOptions, seed: int) -> Any:
    import peft

    rank = options.lora_rank
    config = peft.LoraConfig(r=rank, lora_alpha=2 * rank, target_modules="all-linear", task_type="CAUSAL_LM")
    # The adapters are drawn on the CPU from the global generator, which is the caller's.
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed % 2**63)
        adapted = peft.get_peft_model(model, config, revision=options.revision).eval()
    if Path(source.name).is_dir():
        adapted.active_peft_config.base_model_name_or_path = str(Path(source.name).absolute())
    return adapted
