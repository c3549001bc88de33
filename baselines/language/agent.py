"""A trained language policy as an agent: an `hf:` agent with the chat and the limits that it was trained with."""

from collections.abc import Mapping
from pathlib import Path

from agentbench.baselines.agents import hf
from agentbench.baselines.samplers.pretrained import Pretrained
from agentbench.core.chat import CHAT_OPTIONS
from agentbench.core.env import AnyEnv
from agentbench.core.errors import DataError

_Fields = Mapping[str, object]


def build(env: AnyEnv, folder: Path, policy: _Fields, options: _Fields) -> hf.HFAgent:
    """The agent of a language training's folder. On an environment other than its own, it gets that one's chat."""
    decoding, chat_fields = stored_settings(folder, policy, env.id)
    agent = hf.build(env, str(folder), {**decoding, **options})
    agent.chat_fields = chat_fields
    return agent


def stored_settings(folder: Path, policy: _Fields, env_id: str) -> tuple[_Fields, _Fields]:
    """The decoding options in a `policy.json`, and its chat fields if they are for this environment."""
    options, chat = policy.get("options"), policy.get("chat")
    if not (isinstance(options, dict) and isinstance(chat, dict) and set(chat) <= {*CHAT_OPTIONS, "skills"}):
        raise DataError(f"{folder}: its policy.json is not that of a language model, or is damaged")
    if policy.get("base") and (base := Pretrained(str(folder)).base) and base.identity() != policy["base"]:
        raise DataError(f"{folder}: its adapter was trained on other weights than {base.name} now holds; restore those")
    return options, chat if policy.get("env") == env_id else {}
