"""A causal model on the hub or in a folder: its tokenizer and limits at once, its weights when they are asked for."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import transformers

from agentbench.baselines.models.encoding import Encoder
from agentbench.baselines.models.policy import PolicyOptions
from agentbench.baselines.policies import RESUME_FILE
from agentbench.core.digest import digest
from agentbench.core.errors import UsageError, describe, missing_extra
from agentbench.data.cache import path_digest


class Pretrained:
    """A folder with a LoRA adapter stands for its base model with the adapter merged in."""

    def __init__(self, name: str, revision: str | None = None) -> None:
        self.name = str(Path(name).expanduser()) if name.startswith("~") else name
        self._revision = revision
        self.base: Pretrained | None = None
        if Path(self.name, "adapter_config.json").is_file():
            adapter = self._load(_peft().PeftConfig)
            self.base = Pretrained(adapter.base_model_name_or_path, adapter.revision)
        self.config: Any = self.base.config if self.base else self._load(transformers.AutoConfig)
        self.tokenizer = self._load(transformers.AutoTokenizer)

    def encoder(self, options: PolicyOptions) -> Encoder:
        """How prompts are made for this model."""
        if not options.plain and not self.tokenizer.chat_template:
            raise UsageError(f"{self.name} has no chat template; take its instruction-tuned version, or set plain=true")
        own = getattr(self.config.get_text_config(), "max_position_embeddings", None) or self.tokenizer.model_max_length
        return make_encoder(self.tokenizer, own, options)

    def weights(self, device: Any, dtype: Any) -> Any:
        """The model, ready to run."""
        if self.base:
            base = self.base.weights(device, dtype)
            return self._load(_peft().PeftModel, base).merge_and_unload().requires_grad_().eval()
        model = self._load(transformers.AutoModelForCausalLM, dtype=dtype)
        try:
            return model.to(device).eval()
        except RuntimeError as error:
            raise UsageError(f"cannot put {self.name} on {device}: {describe(error, 200)}") from error

    def identity(self) -> str:
        """Its name on the hub, or a digest of its weights: training overwrites a folder under the same name."""
        if not (folder := Path(self.name)).is_dir():
            return self.name
        files = sorted([*folder.glob("*.safetensors"), *folder.glob("pytorch_model*.bin")])
        own = [path_digest(file) for file in files if file.name != RESUME_FILE]
        return digest([*own, self.base.identity()] if self.base else own)

    def _load(self, kind: Any, *before: Any, **options: Any) -> Any:
        if kind.__module__.startswith("transformers"):
            options["trust_remote_code"] = False
        try:
            with quiet():
                return kind.from_pretrained(*before, self.name, revision=self._revision, **options)
        except Exception as error:
            cure = "name a causal model on the Hugging Face hub, or its folder"
            raise UsageError(f"cannot load {self.name} ({describe(error, 200)}); {cure}") from error


def make_encoder(tokenizer: Any, limit: int, options: PolicyOptions) -> Encoder:
    """An encoder for a model that reads at most `limit` tokens."""
    context = min(limit, options.context or limit)
    if options.max_tokens >= context:
        raise UsageError(f"max_tokens={options.max_tokens} fills the context of {context} tokens; lower it")
    return Encoder(tokenizer, context=context, room=options.max_tokens, plain=options.plain)


@contextlib.contextmanager
def quiet() -> Iterator[None]:
    """A block in which transformers draws no bar for weights that it reads or writes. Downloads keep theirs."""
    earlier = transformers.logging.set_tqdm_hook(
        lambda bar, given, named: bar(*given, **(named if named.get("unit") == "B" else {**named, "disable": True}))
    )
    try:
        yield
    finally:
        transformers.logging.set_tqdm_hook(earlier)


def _peft() -> Any:
    try:
        import peft
    except ImportError as error:
        raise missing_extra("a LoRA adapter", "train") from error
    return peft
