"""What a language training will be: its options, the presets, and the user's choices laid over a preset's."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple

from agentbench.baselines.agents.hf import LocalModelOptions, check_options
from agentbench.baselines.credit.estimators import make_estimator, option_names
from agentbench.baselines.language.agent import stored_settings, unnamed_parser_error
from agentbench.baselines.language.splits import Splits
from agentbench.baselines.language.toy import model as toy
from agentbench.baselines.policies import POLICY_FILE, read_policy
from agentbench.baselines.samplers.pretrained import Pretrained
from agentbench.baselines.training.learner import Schedule, Setup
from agentbench.core import registry
from agentbench.core.chat import CHAT_OPTIONS
from agentbench.core.errors import UsageError, brief, suggest
from agentbench.core.imports import is_import_string, load_object, qualified_name
from agentbench.core.options import option
from agentbench.rollout.chats.presets import make_chat, read_chat_options

_WARM_START_OPTIONS = ("warm_steps", "haste")
_OPERATIONAL = ("updates", "save_every", "batch_size", "micro_batch_tokens", "gradient_checkpointing")
"""Options that may change when a run resumes: they decide its length, speed and memory, and not its mathematics."""


class LanguageOptions(Schedule, LocalModelOptions):
    """The options of the language trainer. The defaults suit a pretrained model."""

    tasks: int = option(16, ge=1)
    """Tasks in one update, over all processes."""
    group_size: int = option(8, ge=1)
    """Episodes of each task."""
    temperature: float = option(1.0, gt=0)
    """The temperature of the episodes that are trained on."""
    batch_size: int = option(32, ge=1)
    invalid_penalty: float = option(0.0, ge=0)
    """The amount taken off the reward of each invalid turn."""

    learning_rate: float = option(1e-6, gt=0)
    """Adam's learning rate."""
    kl: float = option(0.001, ge=0)
    """The weight of the KL penalty to the starting policy."""
    clip_low: float = option(0.2, ge=0, le=1)
    """How far a token's probability ratio may fall below 1."""
    clip_high: float = option(0.2, ge=0)
    """How far that ratio may rise above 1."""
    average: Literal["episode", "token"] = "episode"
    """Average the loss within each episode and then over episodes, or over all tokens at once."""
    epochs: int = option(1, ge=1)
    """Passes over one update's episodes."""
    minibatches: int = option(1, ge=1)
    """Optimiser steps in one pass."""
    max_grad_norm: float = option(1.0, ge=0)
    """Gradients are clipped to this norm; 0 does not clip."""

    lora_rank: int = option(0, ge=0)
    """Train LoRA adapters of this rank on every linear layer; 0 trains all weights."""
    gradient_checkpointing: bool = False
    """Recompute activations in the backward pass: slower, in less memory."""
    dtype: Literal["auto", "float32"] = "auto"
    """`auto` computes in bfloat16 on a GPU that has it. Trained weights are float32 either way."""
    revision: str | None = None
    """A branch, tag or commit of the model's repository."""

    embedder: str = "hashed"
    """For HPO: `hashed` or `hf:MODEL`."""
    teacher: str | None = None
    """For AgentOPSD: a model with the policy's vocabulary. Left out, the policy teaches itself."""

    dev_split: str = "dev"
    """The split that chooses the checkpoint."""
    dev_tasks: int = option(128, ge=1)
    """How many dev tasks are played."""
    dev_temperature: float = option(0.0, ge=0)
    """The temperature of the dev episodes."""

    warm_steps: int = option(1600, ge=1)
    """Without a model: the steps of the small model's warm start."""
    haste: float = option(0.6, ge=0, le=1)
    """Without a model: how often the demonstrator makes each of its mistakes."""

    def __post_init__(self) -> None:
        if self.top_p != 1:
            raise ValueError("training samples from the whole distribution, so top_p must be 1")
        if self.minibatches > self.tasks * self.group_size:
            raise ValueError(f"{self.tasks * self.group_size} episodes do not make {self.minibatches} minibatches")


class Preset(NamedTuple):
    """Named settings, which the user's own override. Any method trains under any preset, so that methods compare."""

    model: str | None
    options: Mapping[str, object]
    env_options: Mapping[str, object]


_SMALL = {
    "updates": 25,
    "validate_every": 5,
    "tasks": 8,
    "learning_rate": 3e-4,
    "max_tokens": 64,
    "patience": 2,
    "batch_size": 256,
    "dtype": "float32",
}

_PAPER = {"group_size": 8, "learning_rate": 1e-6, "max_tokens": 512, "gradient_checkpointing": True, "batch_size": 128}
_HPO = {**_PAPER, "tasks": 64, "kl": 0.001, "embedder": "hf:Qwen/Qwen3-Embedding-0.6B"}
_OPSD = {**_PAPER, "updates": 150, "average": "token", "clip_high": 0.24, "dev_tasks": 128, "dev_temperature": 0.4}
_OPSD_COMMANDS = {**_OPSD, "tasks": 16, "kl": 0.01, "invalid_penalty": 0.1}
_SEARCH = {"max_turns": 4, "top_k": 3}

# By paper and by each environment that it used: the trainer's options and the environment's.
_PAPERS: dict[str, dict[str, tuple[Mapping[str, object], Mapping[str, object]]]] = {
    "hpo": {"searchqa": (_HPO, _SEARCH), "textcraft": (_HPO, {"max_turns": 30})},
    "agentopsd": {
        "searchqa": ({**_OPSD, "tasks": 128, "kl": 0.001, "invalid_penalty": 0.01}, _SEARCH),
        "alfworld": (_OPSD_COMMANDS, {"max_turns": 50}),
        "webshop": (_OPSD_COMMANDS, {"max_turns": 15}),
    },
}
_MODELS = {"3b": "Qwen/Qwen2.5-3B-Instruct", "7b": "Qwen/Qwen2.5-7B-Instruct"}
PRESETS = ("small", *(f"{paper}-{size}" for paper in _PAPERS for size in _MODELS))


def find_preset(name: str | None, env: str) -> Preset:
    """A preset for the environment of this short name."""
    if name is None:
        return Preset(None, {}, {})
    if name not in PRESETS:
        raise UsageError(f"no preset {brief(name)}; {suggest(str(name), PRESETS)}")
    if name == "small":
        # A few episodes that wander to TextCraft's limit of 30 turns would take most of each update's time.
        return Preset(None, _SMALL, {"max_turns": 16} if env == "textcraft" else {})
    paper, _, size = name.partition("-")
    if env not in _PAPERS[paper]:
        raise UsageError(f"the preset {name} has no settings for {env}; its paper used {', '.join(_PAPERS[paper])}")
    return Preset(_MODELS[size], *_PAPERS[paper][env])


class LanguageConfig:
    """A training's settings, checked before any long work begins.

    With no model, `source` is `None` and a small one is made. A model that we trained brings its own chat layer.
    """

    def __init__(self, setup: Setup) -> None:
        env = registry.resolve(setup.env).name
        model = setup.model or find_preset(setup.preset, env).model
        earlier = _earlier_policy(model)
        self.is_small = model is None or bool(earlier.get("small"))
        preset = find_preset(setup.preset or ("small" if self.is_small else None), env)
        own, of_method, of_chat = _split_options(setup)
        decoding, earlier_chat = stored_settings(Path(model), earlier, setup.env) if model and earlier else ({}, {})
        inherited = {name: decoding[name] for name in ("plain", "chat_template_kwargs") if name in decoding}
        self.max_tokens_is_default = "max_tokens" not in {**preset.options, **own}
        self.options = options = LanguageOptions.parse("the trainer", {**inherited, **preset.options, **own})
        self.estimator = make_estimator(setup.method, of_method)
        self._preset_arguments = {name: v for name, v in preset.env_options.items() if name not in setup.env_options}
        arguments = {**self._preset_arguments, **setup.env_options}
        self.splits = Splits(setup.env, arguments, options.dev_split, options.dev_tasks)

        chosen_chat = _storable(read_chat_options(of_chat))
        if earlier_chat.get("parser") and "parser" not in chosen_chat:
            raise unnamed_parser_error(Path(str(model)), earlier_chat["parser"])
        if chosen_chat.get("chat", earlier_chat.get("chat")) != earlier_chat.get("chat"):
            earlier_chat = {name: value for name, value in earlier_chat.items() if name != "prompts"}
        self.chat_fields = {**(toy.CHAT if self.is_small else {}), **earlier_chat, **chosen_chat}
        """The fields in which the chat layer differs from the environment's own."""
        self.chat = make_chat(self.splits.train, self.chat_fields) or self.splits.chat
        self.source = None if model is None else Pretrained(model, options.revision)
        self.teacher = None if options.teacher is None else Pretrained(options.teacher)
        self._check(setup, own)
        self.estimator.prepare(self.splits.train, setup.env, self.splits.arguments)

    @property
    def settings(self) -> dict[str, object]:
        """All that decides the weights, as `train.json` stores it."""
        unused = (*_OPERATIONAL, *(_WARM_START_OPTIONS if self.source else ()))
        return {
            **{name: value for name, value in vars(self.options).items() if name not in unused and value != {}},
            **{f"{self.estimator.name}.{name}": value for name, value in self.estimator.settings.items()},
            **{f"env.{name}": value for name, value in self._preset_arguments.items()},
            **{f"chat.{name}": value for name, value in self.chat_fields.items()},
            **({"weights": self.source.identity()} if self.source else {}),
        }

    def _check(self, setup: Setup, given: Mapping[str, object]) -> None:
        options, source = self.options, self.source
        if options.tasks < (processes := setup.distributed.world_size):
            raise UsageError(f"{processes} processes need as many tasks in an update; raise tasks")
        if source:
            check_options(source, options, self.chat)
        elif self.chat.tool_schemas():
            raise UsageError("the small model's chat template has no tools; take chat=react, or name a model")
        else:
            options.context_within(toy.CONTEXT)
        if source and (unused := [name for name in _WARM_START_OPTIONS if name in given]):
            raise UsageError(f"{unused[0]} is an option of the small model's warm start; leave it out, or the model")
        if options.lora_rank and (source is None or source.base):
            raise UsageError("LoRA adapts a whole pretrained model; name one, or leave lora_rank out")
        if self.teacher:
            check_options(self.teacher, options, self.chat)
            if not self.estimator.needs_skill:
                raise UsageError(f"{self.estimator.name} asks no teacher; leave the option out")
            if source is None or self.teacher.tokenizer.get_vocab() != source.tokenizer.get_vocab():
                raise UsageError("the teacher scores the policy's token ids, so name two models of one vocabulary")


def _storable(chat_options: Mapping[str, Any]) -> dict[str, Any]:
    """Chat options as `policy.json` holds them, which is with a parser's name in place of the function."""
    stored = dict(chat_options)
    if callable(parser := stored.get("parser")):
        stored["parser"] = name = qualified_name(parser)
        if not is_import_string(name) or load_object(name) is not parser:
            raise UsageError("a training stores its parser by name, so define it as a function at the top of a module")
    return stored


def _earlier_policy(model: str | None) -> Mapping[str, object]:
    """The `policy.json` of a model that is the folder of an earlier training, or nothing."""
    if model is None or not ((folder := Path(model).expanduser()) / POLICY_FILE).exists():
        return {}
    policy = read_policy(folder)
    if policy["kind"] != "language":
        raise UsageError(f"{model} holds no language model; name one that does")
    return policy


def _split_options(setup: Setup) -> list[dict[str, object]]:
    """The user's options, divided into those of the trainer, of the credit method and of the chat layer."""
    owners = ([field.name for field in dataclasses.fields(LanguageOptions)], option_names(setup.method), CHAT_OPTIONS)
    known = [name for names in owners for name in names]
    if unknown := [name for name in setup.options if name not in known]:
        raise UsageError(f"the trainer and its method have no option {unknown[0]!r}; {suggest(unknown[0], known)}")
    if shared := [name for name in setup.options if known.count(name) > 1]:
        raise UsageError(f"both the trainer and the method have an option {shared[0]!r}; rename the method's")
    return [{name: value for name, value in setup.options.items() if name in names} for names in owners]
