"""A trained language policy as an agent: an `hf:` agent with the chat and the limits that it was trained with."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from agentbench.baselines.agents import hf
from agentbench.baselines.models.policy import Policy
from agentbench.baselines.samplers.pretrained import Pretrained
from agentbench.core.chat import CHAT_OPTIONS
from agentbench.core.env import AnyEnv
from agentbench.core.errors import DataError


def build(game: AnyEnv, folder: Path, policy: Mapping[str, Any], options: Mapping[str, Any]) -> Policy:
    """On another environment than its own, it gets that one's chat."""
    stored, chat = trained_with(folder, policy, game.id)
    agent = hf.build(game, str(folder), {**stored, **options})
    agent.chat_fields = chat
    return agent


def trained_with(folder: Path, policy: Mapping[str, Any], env: str) -> tuple[dict[str, Any], dict[str, Any]]:
    """The decoding options in a `policy.json`, and its chat fields if they are for this environment."""
    options, chat = policy.get("options"), policy.get("chat")
    if not (isinstance(options, dict) and isinstance(chat, dict) and set(chat) <= {*CHAT_OPTIONS, "skills"}):
        raise DataError(f"{folder}: its policy.json is not that of a language model, or is damaged")
    if policy.get("base") and (base := Pretrained(str(folder)).base) and base.identity() != policy["base"]:
        raise DataError(f"{folder}: its adapter was trained on other weights than {base.name} now holds; restore those")
    return options, chat if policy.get("env") == env else {}
