"""The `hf:MODEL` agent: a transformers causal model in this process."""

import functools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from agentbench.baselines.models.prompts import ContextOverflowError, Decoding, require_text, shrinking_prompts
from agentbench.core.cache import path_digest
from agentbench.core.chat import Message
from agentbench.core.digest import digest
from agentbench.core.env import AnyEnv
from agentbench.core.errors import UsageError, describe, missing_extra
from agentbench.core.history import Reply
from agentbench.core.options import option
from agentbench.core.rng import keyed
from agentbench.evaluation.agent import Turn

try:
    import torch
    import transformers

    from agentbench.baselines.models.generation import Request, generate
except ImportError as error:
    raise missing_extra("an hf: agent", "train") from error


class HfOptions(Decoding):
    device: str = "auto"
    """`cpu`, `cuda`, `cuda:1` and so on. `auto` takes CUDA where there is one."""
    dtype: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    """`auto` is bfloat16 on a GPU that has it, and else float32."""
    batch_size: int = option(8, ge=1)
    """Episodes generated at once."""
    context: int | None = option(None, ge=2)
    """The most tokens of prompt and reply together. By default the model's own limit."""
    revision: str | None = None
    """A branch, tag or commit of the model's repository."""
    plain: bool = False
    """Join the messages as plain text, for a base model without a chat template."""


class HfAgent:
    """Generates replies in batches. The weights load at the first turn, so a process that only plans needs none."""

    def __init__(self, name: str, options: HfOptions) -> None:
        self._options = options
        self._name = str(Path(name).expanduser()) if name.startswith("~") else name
        self._device = _device(options.device)
        fast = self._device.type == "cuda" and torch.cuda.is_bf16_supported()
        self._dtype = options.dtype if options.dtype != "auto" else "bfloat16" if fast else "float32"
        config = self._load(transformers.AutoConfig)
        self._tokenizer = self._load(transformers.AutoTokenizer)
        if not options.plain and not self._tokenizer.chat_template:
            raise UsageError(f"{name} has no chat template; take its instruction-tuned version, or set plain=true")
        own = getattr(config.get_text_config(), "max_position_embeddings", None) or self._tokenizer.model_max_length
        self._context = min(own, options.context or own)
        if options.max_tokens >= self._context:
            raise UsageError(f"max_tokens={options.max_tokens} fills the context of {self._context} tokens; lower it")
        self.batch_size = options.batch_size
        self.settings = {name: value for name, value in vars(options).items() if name not in ("device", "batch_size")}
        self.settings["dtype"] = self._dtype
        if (folder := Path(self._name)).is_dir():
            # Training overwrites a folder under the same name, and a run must not mix two sets of weights.
            self.settings["weights"] = _weights_digest(folder)

    def act(self, turns: Sequence[Turn]) -> list[Reply]:
        prompts = [self._prompt(turn) for turn in turns]
        requests = [
            Request(ids, keyed(*turn.key, len(turn.history)), turn.chat.stop)
            for turn, (ids, _) in zip(turns, prompts, strict=True)
            if ids
        ]
        written = iter(generate(self._model, self._tokenizer, requests, self._options) if requests else ())
        replies = []
        for turn, (ids, overflow) in zip(turns, prompts, strict=True):
            if not ids:
                cause = f"the task, the latest turn and max_tokens do not fit in {self._context} tokens"
                replies.append(Reply(error=ContextOverflowError(f"{cause}; lower max_tokens"), overflow=True))
                continue
            text, count = next(written)
            cut_off = count == self._options.max_tokens and not turn.chat.has_stop(text)
            replies.append(
                Reply(
                    turn.chat.action(text),
                    text=text,
                    overflow=overflow,
                    cut_off=cut_off,
                    prompt_tokens=len(ids),
                    completion_tokens=count,
                )
            )
        return replies

    def _prompt(self, turn: Turn) -> tuple[list[int], bool]:
        """The tokens of the longest prompt that fits, if one does, and whether the whole did not."""
        for shortened, messages in enumerate(shrinking_prompts(turn)):
            # A lone surrogate, which JSON can hold, would make the tokenizer raise.
            text = self._render(messages).encode("utf-8", "replace").decode()
            ids = self._tokenizer(text, add_special_tokens=self._options.plain, verbose=False)["input_ids"]
            if len(ids) + self._options.max_tokens <= self._context:
                return ids, shortened > 0
        return [], True

    def _render(self, messages: list[Message]) -> str:
        # Templates trim and close messages, so the one to be continued is appended after the template.
        begun = messages.pop()["content"] if messages[-1]["role"] == "assistant" else ""
        if self._options.plain:
            return "".join(message["content"].rstrip("\n") + "\n" for message in messages) + begun
        return str(self._tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=True)) + begun

    @functools.cached_property
    def _model(self) -> Any:
        model = self._load(transformers.AutoModelForCausalLM, dtype=getattr(torch, self._dtype))
        try:
            return model.to(self._device).eval()
        except RuntimeError as error:
            raise UsageError(f"cannot put {self._name} on {self._device}: {describe(error, 200)}") from error

    def _load(self, kind: Any, **options: Any) -> Any:
        try:
            return kind.from_pretrained(self._name, revision=self._options.revision, trust_remote_code=False, **options)
        except Exception as error:
            cure = "name a causal model on the Hugging Face hub, or its folder"
            raise UsageError(f"cannot load {self._name} ({describe(error, 200)}); {cure}") from error


def _weights_digest(folder: Path) -> str:
    files = sorted([*folder.glob("*.safetensors"), *folder.glob("pytorch_model*.bin")])
    return digest([path_digest(file) for file in files])


def _device(name: str) -> Any:
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        device = torch.device(name)
        torch.empty(0, device=device)
    except (RuntimeError, AssertionError, ImportError) as error:
        raise UsageError(f"the device {name!r} cannot be used ({describe(error, 120)}); try cpu") from error
    return device


def build(game: AnyEnv, model: str, options: Mapping[str, Any]) -> HfAgent:
    """The `hf:MODEL` agent."""
    require_text(game, "hf:")
    return HfAgent(model, HfOptions.parse("the hf agent", options))
