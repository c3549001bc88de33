"""Why a stored result no longer replays, where the release that stored it could misread the user's files."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

_MISREAD = {
    ("0.1.0", "agentbench/SearchQA-v0"): "golds such as 1969.0 or [2.5, 7.25], further golds, prompts or code pages",
    ("0.1.0", "agentbench/WebShop-v0"): "catalogues whose files do not match",
}


def misreading(env_id: str, arguments: Mapping[str, Any], versions: Mapping[str, str]) -> str:
    """A sentence to add to an error about a result's data, or "" if its release had no fault that explains it."""
    release = versions.get("agentbench", "")
    faults = _MISREAD.get((release, env_id))
    if faults is None or not any(Path(str(arguments.get(name))).is_absolute() for name in ("data", "corpus")):
        return ""
    return (
        f". This was stored by agentbench {release}, which misread {faults}. If neither the unchanged files nor an "
        "argument such as encoding make it replay, then its scores are wrong; evaluate again into a new folder"
    )
