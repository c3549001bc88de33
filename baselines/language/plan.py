"""What a language training will be: the user's choices laid over a preset's, and checked before any long work."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from agentbench.baselines.credit.estimators import make_estimator, option_names
from agentbench.baselines.language import small
from agentbench.baselines.language.agent import trained_with
from agentbench.baselines.language.options import OPERATIONAL, LanguageOptions
from agentbench.baselines.language.presets import find_preset
from agentbench.baselines.language.splits import Splits
from agentbench.baselines.policies import POLICY_FILE, read_policy
from agentbench.baselines.samplers.pretrained import Pretrained, make_encoder
from agentbench.baselines.training.learner import Setup
from agentbench.core import registry
from agentbench.core.chat import CHAT_OPTIONS
from agentbench.core.errors import UsageError, suggest

_WARM_OPTIONS = ("warm_steps", "haste")


class Plan:
    """With no model, `source` is `None` and a small one is made. A model that we trained brings its own chat."""

    def __init__(self, setup: Setup) -> None:
        env = registry.resolve(setup.env).name
        model = setup.model or find_preset(setup.preset, env).model
        earlier = _earlier_policy(model)
        self.is_small = model is None or bool(earlier.get("small"))
        preset = find_preset(setup.preset or ("small" if self.is_small else None), env)
        own, method, chat = _divide(setup)
        decoding, earlier_chat = trained_with(Path(model), earlier, setup.env) if model and earlier else ({}, {})
        inherited = {"plain": decoding.get("plain", False)}
        self.options = options = LanguageOptions.parse("the trainer", {**inherited, **preset.options, **own})
        self.estimator = make_estimator(setup.method, method)
        self._preset_arguments = {name: v for name, v in preset.env_options.items() if name not in setup.env_options}
        arguments = {**self._preset_arguments, **setup.env_options}
        self.splits = Splits(setup.env, arguments, options.dev_split, options.dev_tasks)

        self.chat: dict[str, Any] = {**(small.CHAT if self.is_small else {}), **earlier_chat, **chat}
        """The fields in which the chat layer differs from the environment's own."""
        for game in (self.splits.train, self.splits.dev):
            assert game.chat is not None
            game.chat = game.chat.replace(**self.chat)

        self.source = None if model is None else Pretrained(model, options.revision)
        self.teacher = None if options.teacher is None else Pretrained(options.teacher)
        self._check(setup, own)
        self.estimator.prepare(self.splits.train, setup.env, self.splits.arguments)

    @property
    def settings(self) -> dict[str, Any]:
        """All that decides the weights."""
        unused = (*OPERATIONAL, *(_WARM_OPTIONS if self.source else ()))
        return {
            **{name: value for name, value in vars(self.options).items() if name not in unused},
            **{f"{self.estimator.name}.{name}": value for name, value in self.estimator.settings.items()},
            **{f"env.{name}": value for name, value in self._preset_arguments.items()},
            **{f"chat.{name}": value for name, value in self.chat.items()},
            **({"weights": self.source.identity()} if self.source else {}),
        }

    def _check(self, setup: Setup, own: Mapping[str, Any]) -> None:
        options, source = self.options, self.source
        if options.tasks < setup.distributed.world_size:
            raise UsageError(f"{setup.distributed.world_size} processes need as many tasks in an update; raise tasks")
        if source:
            source.encoder(options)
        else:
            make_encoder(None, small.CONTEXT, options)
        if source and (unused := [name for name in _WARM_OPTIONS if name in own]):
            raise UsageError(f"{unused[0]} is an option of the small model's warm start; leave it out, or the model")
        if options.lora_rank and (source is None or source.base):
            raise UsageError("LoRA adapts a whole pretrained model; name one, or leave lora_rank out")
        if self.teacher:
            self.teacher.encoder(options)
            if not self.estimator.needs_skill:
                raise UsageError(f"{self.estimator.name} asks no teacher; leave the option out")
            if source is None or self.teacher.tokenizer.get_vocab() != source.tokenizer.get_vocab():
                raise UsageError("the teacher scores the policy's token ids, so name two models of one vocabulary")


def _earlier_policy(model: str | None) -> Mapping[str, Any]:
    if model is None or not ((folder := Path(model).expanduser()) / POLICY_FILE).exists():
        return {}
    policy = read_policy(folder)
    if policy["kind"] != "language":
        raise UsageError(f"{model} holds no language model; name one that does")
    return policy


def _divide(setup: Setup) -> list[dict[str, Any]]:
    """The options of the trainer, the method and the chat layer."""
    owners = ([field.name for field in dataclasses.fields(LanguageOptions)], option_names(setup.method), CHAT_OPTIONS)
    known = [name for names in owners for name in names]
    if unknown := [name for name in setup.options if name not in known]:
        raise UsageError(f"the trainer and its method have no option {unknown[0]!r}; {suggest(unknown[0], known)}")
    if shared := [name for name in setup.options if known.count(name) > 1]:
        raise UsageError(f"both the trainer and the method have an option {shared[0]!r}; rename the method's")
    return [{name: value for name, value in setup.options.items() if name in names} for names in owners]
