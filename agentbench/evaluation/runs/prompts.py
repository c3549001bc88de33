"""Taking published prompts from the run that recorded them, so that it can be resumed after their file has gone."""

import logging
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from agentbench.evaluation.runs.run import read_run_file
from agentbench.evaluation.schema import RUN_FILE

_log = logging.getLogger("agentbench")


def with_recorded_prompts(options: Mapping[str, Any], out: str | os.PathLike[str] | None) -> Mapping[str, Any]:
    """Options whose `prompts` are a run's wording, if they name a run, or a file that `out` has outlived."""
    if not isinstance(given := options.get("prompts"), str | os.PathLike) or not given:
        return options
    place = Path(given).expanduser()
    folder = place if out is None or os.path.exists(place) else Path(out).expanduser()  # noqa: PTH110
    if not os.path.isfile(folder / RUN_FILE):  # noqa: PTH113 (`Path` raises on a name that is too long)
        return options
    envs = read_run_file(folder).configuration.environments.values()
    if not (recorded := {name: text for env in envs for name, text in env.chat.get("prompts", {}).items()}):
        return options
    if folder != place:
        _log.info(f"{place} is gone, so the run goes on with the prompts that it recorded.")
    return {**options, "prompts": recorded}
