"""`measure_credit`: sample groups, find their true advantages, and score each method against them."""

import logging
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from agentbench.baselines.credit.embedding import make_embedder
from agentbench.baselines.credit.estimators import Estimator
from agentbench.baselines.credit_benchmark import fumbler
from agentbench.baselines.credit_benchmark.arena import Arena
from agentbench.baselines.credit_benchmark.entries import DEFAULT_METHODS, Methods, make_entries
from agentbench.baselines.credit_benchmark.figures import ratio
from agentbench.baselines.credit_benchmark.reference import Reference, reference_of
from agentbench.baselines.credit_benchmark.report import CreditReport
from agentbench.baselines.credit_benchmark.setup import CreditOptions
from agentbench.baselines.credit_benchmark.states import state_key
from agentbench.baselines.credit_benchmark.summary import Summary
from agentbench.baselines.credit_benchmark.trial import Attempt, Batches, attempts_of
from agentbench.baselines.credit_benchmark.twins import twin_differences
from agentbench.core import VERSION
from agentbench.core.env import AnyEnv
from agentbench.core.errors import UsageError, require_count
from agentbench.core.jsonable import to_jsonable
from agentbench.core.progress import progress
from agentbench.evaluation.schema import Estimate
from agentbench.evaluation.stats.intervals import rate
from agentbench.rollout.resolve import AGENT_NAMES, AgentLike, ResolvedAgent, resolve_agent
from agentbench.rollout.tasks import EnvLike, choose_tasks, make_env

DEFAULT_LIMIT = 24
_log = logging.getLogger(__name__)


def measure_credit(
    env: EnvLike,
    methods: Methods | None = None,
    *,
    agent: AgentLike = fumbler.NAME,
    env_options: Mapping[str, Any] | None = None,
    agent_options: Mapping[str, Any] | None = None,
    tasks: Iterable[str] | None = None,
    limit: int | None = None,
    seed: int = 0,
    device: str | None = None,
    out: str | os.PathLike[str] | None = None,
    **options: Any,
) -> CreditReport:
    """Measure how close credit methods come to the true advantage of each turn.

    Args:
        env: An id or short name, which takes the test split, or an environment that is already made.
        methods: Texts such as `"twice,noise=independent"` or `"module:object"`, or estimators; or a mapping from
            labels to these. By default every built-in method that the agent supports.
        agent: A stochastic agent, as `evaluate` takes it. The default needs no model.
        env_options: The environment's arguments.
        agent_options: The agent's options, and those of the chat layer. A model's `temperature` defaults to 1.
        tasks: The task ids to play; the first 24 by default.
        limit: Play only the first so many tasks.
        seed: Seeds the agent and the methods, never the tasks.
        device: Where a local model and an `hf:` embedder run.
        out: A folder for `credit.json` and `credit.png`.
        options: `group_size`, `redraws`, `warmup`, `max_nodes`, `rollouts`, `slack`, `patience`, `invalid_penalty`
            and `embedder`.
    """
    require_count("seed", seed, least=0)
    own_agent = isinstance(agent, str) and agent == fumbler.NAME
    settings = CreditOptions.parse("credit", {"slack": fumbler.SLACK if own_agent else None, **options})
    entries = make_entries(DEFAULT_METHODS if methods is None else methods)
    game = make_env(env, env_options)
    chosen = choose_tasks(game, tasks, DEFAULT_LIMIT if limit is None and tasks is None else limit)
    if out is not None:
        Path(out).expanduser().mkdir(parents=True, exist_ok=True)
    with _hinting(agent_options or {}):
        player = _make_player(agent, game, agent_options or {}, device)
    arena = Arena(game, player, make_embedder(settings.embedder, device or "cpu"), settings, seed)
    skipped = _prepare(entries, arena, game.id if isinstance(env, str) else type(game), named=methods is not None)
    entries = {label: estimator for label, estimator in entries.items() if label not in skipped}

    batches = Batches(arena, chosen)
    summary = Summary(batches.groups, _references(batches))
    attempts = {}
    with progress("methods", total=len(entries), unit="method") as bar:
        for label, estimator in entries.items():
            attempts[label] = attempts_of(estimator, batches)
            bar.update()
    has_twice = any(estimator.name == "twice" for estimator in entries.values())
    report = CreditReport(
        version=VERSION,
        env=game.id,
        env_arguments=to_jsonable(game.options.changed()),
        fingerprint=game.fingerprint,
        agent=player.name,
        agent_settings={**player.settings, **to_jsonable(player.chat_options)},
        options=vars(settings),
        seed=seed,
        tasks=list(chosen),
        success=rate([group.successes.mean() for group in batches.groups], len(chosen) * settings.group_size),
        tokens=sum(summary.tokens),
        reference=summary.reference(),
        horizons=summary.horizons(),
        methods={label: summary.method(attempts[label], entries[label].settings) for label in entries},
        skipped=skipped,
        twins=summary.twins([twin_differences(arena, group) for group in batches.groups]) if has_twice else None,
        against_vineppo=_against_vineppo(entries, attempts),
    )
    if out is not None:
        report.save(out)
    return report


@contextmanager
def _hinting(agent_options: Iterable[str]) -> Iterator[None]:
    """The command line hands every option that it does not know to the agent, mistyped ones of the benchmark too."""
    try:
        yield
    except UsageError as error:
        for name in agent_options:
            if repr(name) in str(error) and (close := get_close_matches(name, CreditOptions.defaults(), 1, 0.8)):
                raise UsageError(f"the agent has no option {name!r}; did you mean {close[0]!r} of credit?") from error
            if f"has no option {name!r}" in str(error):
                raise UsageError(f"{error}. A method's option follows its name: METHOD,{name}=...") from error
        raise


def _make_player(agent: AgentLike, game: AnyEnv, options: Mapping[str, Any], device: str | None) -> ResolvedAgent:
    name = agent if isinstance(agent, str) else ""
    if name == fumbler.NAME:
        return replace(resolve_agent(fumbler.Fumbler(game, options), game, {}), name=name)
    # `Path` raises on some texts that are no paths.
    folder = name not in AGENT_NAMES and os.path.isdir(os.path.expanduser(name))  # noqa: PTH111, PTH112
    local = name.startswith("hf:") or folder or isinstance(agent, os.PathLike)
    defaults: dict[str, Any] = {"temperature": 1.0} if local or name.startswith("openai:") else {}
    if local:
        # Here the benchmark ends an episode that is given up, where the agent would fill it with empty replies.
        defaults["patience"] = None
    if local and device is not None:
        defaults["device"] = device
    return resolve_agent(agent, game, {**defaults, **options}, with_chat=game.chat is not None)


def _prepare(entries: Mapping[str, Estimator], arena: Arena, origin: object, *, named: bool) -> dict[str, str]:
    """Ready each method, and return why some cannot run. That is an error for a method that was asked for by name."""
    skipped, replays = {}, False
    for label, estimator in entries.items():
        try:
            if estimator.needs_skill and not hasattr(arena.player.agent, "rescore"):
                cure = "take the default agent, an hf: agent or a training folder"
                raise UsageError(f"{label} scores replies again, which {arena.player.name} cannot do; {cure}")
            # TWICE only checks determinism there, which takes seconds and holds for all its variants.
            if not (replays and estimator.name == "twice"):
                estimator.prepare(arena.game, origin, arena.game.options.changed())
            replays |= estimator.name == "twice"
        except UsageError as error:
            if named:
                raise
            skipped[label] = str(error)
    return skipped


def _references(batches: Batches) -> Sequence[Reference]:
    arena, name, context = batches.arena, batches.arena.player.name, batches.arena.context()
    plays = ({state_key(context, each, len(each.steps)) for each in group.episodes} for group in batches.groups)
    if all(len(distinct) == 1 for distinct in plays) and not hasattr(arena.player.agent, "distribution"):
        cure = "take an agent that samples, such as a model at a temperature above 0"
        raise UsageError(f"{name} plays each task the same way every time, so every advantage is zero; {cure}")
    references = []
    with progress("reference", total=len(batches.groups), unit="task") as bar:
        for group in batches.groups:
            references.append(reference_of(arena, group))
            bar.update()
    if not any(each.clear.any() for each in references):
        cure = "take an agent that samples and wins only some episodes, or more tasks or rollouts"
        raise UsageError(f"no turn of {name} has an advantage that differs clearly from zero; {cure}")
    if hasattr(arena.player.agent, "distribution") and (large := sum(not each.exact for each in references)):
        nodes = arena.options.max_nodes
        _log.info(f"{large} of {len(references)} tasks have over max_nodes={nodes} states: Monte Carlo stands in")
    return references


def _against_vineppo(entries: Mapping[str, Estimator], attempts: Mapping[str, list[Attempt]]) -> dict[str, Estimate]:
    vines = next((attempts[label] for label, estimator in entries.items() if estimator.name == "vineppo"), None)
    return {
        label: found
        for label, estimator in entries.items()
        if vines and estimator.name == "twice"
        if (found := ratio([(one.auxiliary, vine.auxiliary) for one, vine in zip(attempts[label], vines, strict=True)]))
    }
