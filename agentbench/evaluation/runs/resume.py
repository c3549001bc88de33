"""Deciding whether the run in a folder is the same run, by the same agent, so that it may be resumed."""

import itertools
import logging
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from agentbench.core.errors import DataError, UsageError
from agentbench.core.jsonable import was_stored_as
from agentbench.core.redaction import WITHHELD, texts_in
from agentbench.data.folders import first_changed_key, first_difference, folder_name
from agentbench.evaluation.plan import Plan
from agentbench.evaluation.runs.run import read_run_file, upgrade_hint
from agentbench.evaluation.schema import EPISODES_FILE, RUN_FILE, Configuration, Origin, Record, RunFile
from agentbench.rollout.user_code import module_digest

_log = logging.getLogger("agentbench")

_SCRIPTED = ("random", "heuristic", "oracle", "actions")
MIXING_HINT = "choose another folder, or pass --allow-mixed (allow_mixed=True), which marks the run as mixed for good"


def resumed_run_file(folder: Path, plan: Plan, fresh: RunFile, earlier: RunFile, *, allow_mixed: bool) -> RunFile:
    """The `run.json` with which a plan goes on from the earlier run in a folder. Another run or agent is refused."""
    if difference := _difference(plan, earlier, fresh):
        raise UsageError(f"{folder}: holds a run with {difference}; {_hint(difference, earlier, fresh)}")
    kept: dict[str, Any] = {"timings": earlier.timings, "mixed": earlier.mixed}
    if not _has_scores(folder):
        return fresh.model_copy(update=kept)
    changes = dict(_agent_changes(plan, earlier, fresh))
    if changes and not allow_mixed:
        raise UsageError(f"{folder}: holds a run with {next(iter(changes.values()))}; {MIXING_HINT}")
    assert fresh.origin
    earlier_modules = earlier.origin.modules if earlier.origin else {}
    modules = {name: module_digest(name) or old for name, old in earlier_modules.items()} | fresh.origin.modules
    agent = fresh.configuration.agent
    agent = agent.model_copy(update={"privileged": agent.privileged or earlier.configuration.agent.privileged})
    kept |= {
        "mixed": list(dict.fromkeys([*earlier.mixed, *changes])),
        "origin": fresh.origin.model_copy(update={"modules": modules}),
        "configuration": fresh.configuration.model_copy(update={"agent": agent}),
    }
    return fresh.model_copy(update=kept)


def reason_for_doubt(plan: Plan, earlier: RunFile, fresh: RunFile) -> str | None:
    """Why the stored episodes might differ from this plan's, although nothing that the run records does."""
    if earlier.origin is None and fresh.origin != Origin():
        return "their release did not record the agent's modules, server or commit, which may have changed"
    if plan.user_code.is_opaque():
        return "the agent holds objects that cannot be compared; give it a `settings` dictionary that describes them"
    if not all(job.env.verifiable for job in plan.jobs.values()):
        return "the environment's fingerprint cannot show that it is unchanged"
    return None


def default_folder(root: Path, plan: Plan, fresh: RunFile, *, allow_mixed: bool) -> Path:
    """A folder under `root` that is named after the run: that of an equal unfinished run, or else a new one."""
    config = fresh.configuration
    ids = [config.suite.id] if config.suite else [env.id for env in config.environments.values()]
    names = [*(each.rpartition("-v")[0] for each in ids), config.agent.name]
    identity = _identity(config, fresh.fingerprints, with_think_tag=False) | _agent_options(config)
    stem = folder_name(names, identity | {"agent": config.agent.name}, config.agent.code)

    def is_free(folder: Path) -> bool:
        try:
            if not (folder / RUN_FILE).exists():
                return True
            if (earlier := read_run_file(folder)).status == "complete":
                return False
            resumed_run_file(folder, plan, fresh, earlier, allow_mixed=allow_mixed)
        except DataError:
            return False
        except UsageError as error:
            _log.info(f"Not resuming {str(error).partition('; ')[0]}.")
            return False
        return True

    candidates = (root / (stem if number == 1 else f"{stem}-{number}") for number in itertools.count(1))
    return next(filter(is_free, candidates))


def _has_scores(folder: Path) -> bool:
    if not (folder / EPISODES_FILE).exists():
        return False
    with (folder / EPISODES_FILE).open("rb") as lines:
        return any(record and record.score is not None for record in map(Record.parse, lines))


def _identity(config: Configuration, fingerprints: Mapping[str, str], *, with_think_tag: bool) -> dict[str, Any]:
    """What must stay the same even in a mixed run. Data may move, since its fingerprint is compared."""
    # A lambda's name ends in a digest of its code.
    identity: dict[str, Any] = {"agent": config.agent.name.partition("<lambda>#")[0]}
    identity |= {"seed": config.seed, "repeats": config.repeats, "environment": ", ".join(config.environments)}
    for name, env in config.environments.items():
        own = {"fingerprint": fingerprints.get(name), "task count": env.tasks, "task list": env.tasks_digest}
        own |= {f"chat {field}": value for field, value in env.chat.items() if with_think_tag or field != "think_tag"}
        own |= {"repeats": config.repeats_of(name)}
        identity |= {_label(config, name, key): value for key, value in own.items()}
    if config.suite:
        return {"suite": config.suite.id, **identity, "suite digest": config.suite.digest}
    return identity


def _agent_options(config: Configuration) -> dict[str, Any]:
    options = {f"agent option {name}": value for name, value in config.agent.settings.items()}
    for name, env in config.environments.items():
        options |= {_label(config, name, f"agent option {key}"): value for key, value in env.agent_settings.items()}
    return options


def _label(config: Configuration, name: str, key: str) -> str:
    return f"{name}'s {key}" if config.suite else key


def _difference(plan: Plan, earlier: RunFile, fresh: RunFile) -> str | None:
    """The first thing that makes two runs different ones, as in `seed 0, not 1`."""
    configs = earlier.configuration, fresh.configuration
    suites = [{"suite": config.suite.id} if config.suite else {} for config in configs]
    # Neither a scripted agent nor a function of (observation, info) reads a reply, so `think_tag` does not affect them.
    agent = plan.first_agent
    reads_replies = agent.name.partition(":")[0] not in _SCRIPTED and hasattr(agent.agent, "act")
    old, new = (_identity(f.configuration, f.fingerprints, with_think_tag=reads_replies) for f in (earlier, fresh))
    changed = first_changed_key(old, new)
    for name in fresh.configuration.environments if suites[0] == suites[1] else ():
        if changed == _label(fresh.configuration, name, "fingerprint"):
            # A fingerprint says little, so name the argument that changed it, if there is one.
            cause = first_difference(*(config.environments[name].arguments for config in configs))
            return (cause or "other data under the same path") + (f", in its panel {name}" if suites[0] else "")
    return first_difference(*suites) or first_difference(old, new)


def _hint(difference: str, earlier: RunFile, fresh: RunFile) -> str:
    if "chat think_tag 'left out'" in difference:
        return "it read actions inside reasoning too, so pass --opt think_tag=null, or start anew in another folder"
    hints = {
        upgrade_hint(env.id, env.arguments, earlier.versions)
        for name, env in earlier.configuration.environments.items()
        if fresh.fingerprints.get(name) not in (None, earlier.fingerprints[name])
    }
    return "choose another folder, or delete this one" + max(hints, default="")


def _agent_changes(plan: Plan, earlier: RunFile, fresh: RunFile) -> Iterator[tuple[str, str]]:
    """Each way in which the agent differs from the earlier run's: its name, which holds no value, and its wording."""
    old, new = _agent_options(earlier.configuration), _agent_options(fresh.configuration)
    given = plan.first_agent.given_settings
    for key in {**old, **new}:
        if key in old and key in new and old[key] == new[key]:
            continue
        # The first release stored text as it was given, and no `base_url`.
        name = key.partition("agent option ")[2]
        is_old = earlier.origin is None and name in given
        if is_old and (was_stored_as(given[name], old[key]) if key in old else name == "base_url"):
            continue
        sides = [{key: side[key]} if key in side else {} for side in (old, new)]
        yield key, f"another {key}" if WITHHELD in texts_in(sides) else str(first_difference(*sides))
    one, other = earlier.configuration.agent, fresh.configuration.agent
    # A script also holds the call of `evaluate`. If its agent could be read from memory, only that counts.
    is_read = earlier.origin and "agent's values" in earlier.origin.memory and not plan.user_code.is_opaque()
    if one.name != other.name or (one.code != other.code and not (is_read and one.name.startswith("__main__:"))):
        yield "the agent's code", "another version of the agent's code"
    if earlier.origin is None or fresh.origin is None:
        return
    for name, stored in earlier.origin.modules.items():
        # A module that cannot be found yet is checked when it is loaded.
        if module_digest(name) not in (stored, None):
            yield f"the module {name}", f"another version of the module {name}"
    for name in {**earlier.origin.model, **fresh.origin.model}:
        if (before := earlier.origin.model.get(name)) != (now := fresh.origin.model.get(name)):
            yield f"the {name}", f"the {name} {before}, not {now}"
    for name in {**earlier.origin.memory, **fresh.origin.memory}:
        if earlier.origin.memory.get(name) != fresh.origin.memory.get(name):
            hint = " (an agent with a `settings` dictionary is known by that instead)" * (name == "agent's values")
            yield f"the {name}", f"another version of the {name}{hint}"
