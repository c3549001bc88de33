"""Named settings. Any method trains under any of them, so that methods can be compared under one."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from agentbench.core.errors import UsageError, brief, suggest


class Preset(NamedTuple):
    """What a preset sets, unless the user sets otherwise."""

    model: str | None
    options: Mapping[str, Any]
    env_options: Mapping[str, Any]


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
_PAPERS: dict[str, dict[str, tuple[Mapping[str, Any], Mapping[str, Any]]]] = {
    "hpo": {"searchqa": (_HPO, _SEARCH), "textcraft": (_HPO, {"max_turns": 30})},
    "agentopsd": {
        "searchqa": ({**_OPSD, "tasks": 128, "kl": 0.001, "invalid_penalty": 0.01}, _SEARCH),
        "alfworld": (_OPSD_COMMANDS, {"max_turns": 50}),
        "webshop": (_OPSD_COMMANDS, {"max_turns": 15}),
    },
}
_MODELS = {"3b": "Qwen/Qwen2.5-3B-Instruct", "7b": "Qwen/Qwen2.5-7B-Instruct"}
NAMES = ("small", *(f"{paper}-{size}" for paper in _PAPERS for size in _MODELS))


def find_preset(name: str | None, env: str) -> Preset:
    """A preset for the environment of this short name."""
    if name is None:
        return Preset(None, {}, {})
    if name not in NAMES:
        raise UsageError(f"no preset {brief(name)}; {suggest(str(name), NAMES)}")
    if name == "small":
        # A few episodes that wander to TextCraft's limit of 30 turns would take most of each update's time.
        return Preset(None, _SMALL, {"max_turns": 16} if env == "textcraft" else {})
    paper, _, size = name.partition("-")
    if env not in _PAPERS[paper]:
        raise UsageError(f"the preset {name} has no settings for {env}; its paper used {', '.join(_PAPERS[paper])}")
    return Preset(_MODELS[size], *_PAPERS[paper][env])
