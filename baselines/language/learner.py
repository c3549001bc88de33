"""One trainer for every credit method: sample groups, ask the estimator for advantages, and step on them."""

import dataclasses
import functools
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from agentbench.baselines.credit.context import Context
from agentbench.baselines.credit.embedding import Embedder, make_embedder
from agentbench.baselines.credit.group import RolloutRules, sample_groups
from agentbench.baselines.language import records
from agentbench.baselines.language.actor import Actor
from agentbench.baselines.language.objective import Example, backward, make_example
from agentbench.baselines.language.plan import Plan
from agentbench.baselines.language.warm_start import warm_started
from agentbench.baselines.models.policy import Policy
from agentbench.baselines.policies import write_policy
from agentbench.baselines.samplers.pretrained import Pretrained
from agentbench.baselines.training.checkpoint import add_prefix, strip_prefix
from agentbench.baselines.training.learner import Metrics, Setup, Tensors
from agentbench.baselines.training.optimizers import checked_step
from agentbench.core.rng import Rng, keyed
from agentbench.data.credit_log import CREDIT_FILE, Credited, add_credit
from agentbench.rollout.resolve import ResolvedAgent, resolve_agent

_SILENT_UPDATES = 3


class LanguageLearner:
    """Each process plays its own share of an update's tasks, and has an estimator of its own."""

    unit = "tokens"
    memory_hint = (
        "resume with lower micro_batch_tokens or batch_size, or with gradient_checkpointing=true; "
        "if the weights alone do not fit, set lora_rank in a new folder"
    )

    def __init__(self, setup: Setup) -> None:
        self._setup, self._distributed = setup, setup.distributed
        self._plan = plan = Plan(setup)
        self.schedule = self._options = plan.options
        self.env_options = setup.env_options
        self.settings: Mapping[str, Any] = plan.settings
        self.fingerprints: Mapping[str, str] = {
            "train": plan.splits.train.fingerprint,
            "dev": plan.splits.dev.fingerprint,
        }
        self.higher_is_better = plan.splits.train.higher_is_better
        embedder = functools.cache(lambda: make_embedder(plan.options.embedder, str(setup.distributed.device)))
        self._embedder: Embedder = lambda texts: embedder()(texts)
        # A preset's embedder loads only if the method asks for it. A mistake in the user's own should show at once.
        if "embedder" in setup.options:
            embedder()
        self._silent_updates = 0
        self._latest: list[Credited] = []

    def begin(self) -> Iterator[Metrics]:
        source = self._plan.source
        if source is None:
            source = yield from warm_started(self._plan.splits, self._options, self._distributed, self._setup.seed)
        self._load(source)

    def resume(self, start: Path, tensors: Tensors) -> None:
        self._load(self._plan.source or Pretrained(str(start)))
        self._actor.load(tensors)
        self._plan.estimator.load_state_dict(
            {key: each.numpy() for key, each in strip_prefix(tensors, "local").items()}
        )

    def update(self, number: int, progress: float) -> Metrics:
        options, distributed = self._options, self._distributed
        places = range((number - 1) * options.tasks, number * options.tasks)[distributed.rank :: distributed.world_size]
        env, seed = self._plan.splits.train, keyed("update", self._setup.seed, number, distributed.rank)
        rules = RolloutRules(patience=options.patience, invalid_penalty=options.invalid_penalty)
        tasks = self._plan.splits.draw(self._setup.seed, places)
        groups = sample_groups(env, self._policy, tasks, options.group_size, rules=rules, seed=seed)
        episodes = [episode for group in groups for episode in group.episodes]
        context = Context(
            env=env,
            agent=self._policy,
            ref_policy=self._start,
            teacher=self._teacher,
            embedder=self._embedder,
            rules=rules,
            next_repeat=len(episodes),
            seed=seed,
            update=number - 1,
        )
        advantages = self._plan.estimator.estimate(groups, context)
        self._policy.agent.forget()
        self._start.agent.forget()
        rows = [row for own in advantages for row in own]
        stepped = self._learn(
            [make_example(*pair, options.average) for pair in zip(episodes, rows, strict=True)], number
        )
        self._latest = records.credit_rows(number, episodes, rows, context)

        outcomes = [
            records.outcome(episode) | {"credited": float(row.any())}
            for episode, row in zip(episodes, rows, strict=True)
        ]
        generated = Counter(generated=sum(group.tokens for group in groups))
        parts = distributed.gather((outcomes, context.tokens + generated, context.metrics))
        played = records.means([outcome for part in parts for outcome in part[0]])
        self._silent_updates = 0 if played["credited"] else self._silent_updates + 1
        if self._silent_updates == _SILENT_UPDATES and distributed.is_main:
            hint = "take easier tasks or a stronger model, or set invalid_penalty"
            warnings.warn(
                f"no turn got credit in {_SILENT_UPDATES} updates, so nothing is learnt; {hint}", stacklevel=1
            )
        tokens = sum((part[1] for part in parts), Counter())
        return {
            **played,
            **records.merged([part[2] for part in parts]),
            **stepped,
            **{f"{kind}_tokens": tokens[kind] for kind in ("generated", "auxiliary", "scored")},
            "spent": tokens["generated"] + tokens["auxiliary"],
        }

    def validate(self) -> Metrics:
        splits, distributed = self._plan.splits, self._distributed
        tasks = splits.dev_tasks[distributed.rank :: distributed.world_size]
        groups = sample_groups(splits.dev, self._judged, tasks, 1, rules=RolloutRules(patience=self._options.patience))
        self._judged.agent.forget()
        parts = distributed.gather([records.outcome(group.episodes[0]) for group in groups])
        return records.means([outcome for part in parts for outcome in part])

    def state_dict(self) -> Tensors:
        estimator = {key: torch.from_numpy(each) for key, each in self._plan.estimator.state_dict().items()}
        return self._actor.state() | add_prefix(estimator, "local")

    def export(self, folder: Path) -> None:
        self._actor.export(folder)
        kept = ("max_tokens", "context", "plain", "patience", "dtype", "batch_size")
        write_policy(
            folder,
            "language",
            method=self._plan.estimator.name,
            env=self._setup.env,
            small=self._plan.is_small,
            base=self.settings["weights"] if self._options.lora_rank else None,
            chat=self._plan.chat,
            options={name: getattr(self._options, name) for name in kept},
        )

    def report(self, folder: Path) -> None:
        if self._latest:
            add_credit(folder / CREDIT_FILE, self._latest)

    def _learn(self, examples: Sequence[Example], number: int) -> Metrics:
        options, distributed, actor = self._options, self._distributed, self._actor
        steps = []
        for epoch in range(options.epochs):
            order = Rng("minibatches", self._setup.seed, number, epoch, distributed.rank).shuffled(examples)
            for first in range(options.minibatches):
                # Each process starts at another minibatch, so that none is empty everywhere.
                part = order[(first + distributed.rank) % options.minibatches :: options.minibatches]
                if total := sum(distributed.gather(sum(example.weight for example in part))):
                    own = backward(part, total, actor.logprobs, actor.start_logprobs, options)
                    norm = checked_step(actor.optimizer, own["loss"], options.max_grad_norm, distributed)
                    shares = distributed.gather(own)
                    figures = {name: sum(share[name] for share in shares) for name in ("loss", "kl", "clipped")}
                    steps.append({**figures, "gradient_norm": norm})
        return records.means(steps)

    def _load(self, source: Pretrained) -> None:
        options, teacher = self._options, self._plan.teacher
        self._actor = actor = Actor(source, options, self._distributed, self._setup.seed)

        def player(origin: Pretrained, load: Callable[[], Any], scope: Any, **changes: Any) -> ResolvedAgent:
            policy = Policy(load, origin.encoder(options), dataclasses.replace(options.policy(), **changes), scope)
            return resolve_agent(policy, self._plan.splits.train, {})

        self._policy = player(source, lambda: actor.model, actor.scope)
        self._judged = player(source, lambda: actor.model, actor.scope, temperature=options.dev_temperature)
        self._start = player(source, lambda: actor.start_model, actor.start_scope)
        self._teacher: ResolvedAgent | None = None
        if teacher:
            load = functools.partial(teacher.weights, self._distributed.device, actor.frozen_dtype)
            self._teacher = player(teacher, load, actor.scope)


def build(setup: Setup) -> LanguageLearner:
    """The learner of every credit method."""
    return LanguageLearner(setup)
