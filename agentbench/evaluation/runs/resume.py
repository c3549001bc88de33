"""Deciding whether the run in a folder is the same run, so that it may be resumed."""

import itertools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from agentbench.core.errors import DataError, UsageError
from agentbench.data.folders import first_changed_key, first_difference, folder_name
from agentbench.evaluation.plan import Plan
from agentbench.evaluation.runs.run import read_run_file, upgrade_hint
from agentbench.evaluation.schema import RUN_FILE, Configuration, RunFile

_SCRIPTED = ("random", "heuristic", "oracle", "actions")


def read_resumable(folder: Path, fresh: RunFile) -> RunFile | None:
    """The `run.json` of the earlier run in a folder, if there is one. A different run is refused."""
    if not (folder / RUN_FILE).exists():
        return None
    earlier = read_run_file(folder)
    if difference := _difference(earlier, fresh):
        hints = {
            upgrade_hint(env.id, env.arguments, earlier.versions)
            for name, env in earlier.configuration.environments.items()
            if fresh.fingerprints.get(name) not in (None, earlier.fingerprints[name])
        }
        hint = "choose another folder, or delete this one" + max(hints, default="")
        raise UsageError(f"{folder}: holds a run with {difference}; {hint}")
    return earlier


def reason_for_doubt(plan: Plan, earlier: RunFile) -> str | None:
    """Why the stored episodes might differ from this plan's, although the configuration is equal."""
    if plan.first_agent.code != earlier.configuration.agent.code:
        return "the file that defines the agent has changed since"
    if plan.first_agent.opaque:
        return "the agent may differ from theirs; give it a `settings` dictionary that tells its versions apart"
    if not all(job.env.verifiable for job in plan.jobs.values()):
        return "the environment's fingerprint cannot show that it is unchanged"
    return None


def default_folder(root: Path, fresh: RunFile) -> Path:
    """A folder under `root` that is named after the run: that of an equal unfinished run, or else a new one."""
    config = fresh.configuration
    ids = [config.suite.id] if config.suite else [env.id for env in config.environments.values()]
    names = [*(each.rpartition("-v")[0] for each in ids), config.agent.name]
    stem = folder_name(names, _identity(config, fresh.fingerprints), config.agent.code)
    candidates = (root / (stem if number == 1 else f"{stem}-{number}") for number in itertools.count(1))
    return next(filter(_is_free, candidates))


def _is_free(folder: Path) -> bool:
    try:
        return not (folder / RUN_FILE).exists() or read_run_file(folder).status != "complete"
    except DataError:
        return False


def _identity(config: Configuration, fingerprints: Mapping[str, str]) -> dict[str, Any]:
    """What must stay the same for a run to be resumed. Data may move, since its fingerprint is compared."""
    identity: dict[str, Any] = {"agent": config.agent.name, "seed": config.seed, "repeats": config.repeats}
    identity |= {f"agent option {name}": value for name, value in config.agent.settings.items()}
    identity["environment"] = ", ".join(config.environments)
    for name, env in config.environments.items():
        own = {"fingerprint": fingerprints.get(name), "task count": env.tasks, "task list": env.tasks_digest}
        # Only a model's replies hold reasoning, so a scripted agent plays alike under any `think_tag`.
        unused = "think_tag" if config.agent.name.partition(":")[0] in _SCRIPTED else None
        own |= {f"chat {field}": value for field, value in env.chat.items() if field != unused}
        own |= {f"agent option {option}": value for option, value in env.agent_settings.items()}
        own |= {"repeats": config.repeats_of(name)}
        identity |= {_label(config, name, key): value for key, value in own.items()}
    if config.suite:
        return {"suite": config.suite.id, **identity, "suite digest": config.suite.digest}
    return identity


def _label(config: Configuration, name: str, key: str) -> str:
    return f"{name}'s {key}" if config.suite else key


def _difference(earlier: RunFile, fresh: RunFile) -> str | None:
    """The first thing that differs between two runs, as in `seed 0, not 1`."""
    configs = earlier.configuration, fresh.configuration
    suites = [{"suite": config.suite.id} if config.suite else {} for config in configs]
    old, new = (_identity(file.configuration, file.fingerprints) for file in (earlier, fresh))
    changed = first_changed_key(old, new)
    for name in fresh.configuration.environments if suites[0] == suites[1] else ():
        if changed == _label(fresh.configuration, name, "fingerprint"):
            # A fingerprint says little, so name the argument that changed it, if there is one.
            cause = first_difference(*(config.environments[name].arguments for config in configs))
            return (cause or "other data under the same path") + (f", in its panel {name}" if suites[0] else "")
    return first_difference(*suites) or first_difference(old, new)
