"""A trained language policy as an agent: an `hf:` agent with the chat and the limits that it was trained with."""

from collections.abc import Callable, Mapping
from pathlib import Path

from agentbench.baselines.agents import hf
from agentbench.baselines.samplers.pretrained import Pretrained
from agentbench.core.chat import CHAT_OPTIONS
from agentbench.core.env import AnyEnv
from agentbench.core.errors import DataError, UsageError
from agentbench.rollout.chats.presets import PRESETS

_Fields = Mapping[str, object]


def build(env: AnyEnv, folder: Path, policy: _Fields, options: _Fields) -> hf.HFAgent:
    """The agent of a language training's folder."""
    decoding, chat_fields = stored_settings(folder, policy, env.id)
    agent = hf.build(env, str(folder), {**decoding, **options})
    if parser := chat_fields.get("parser"):
        chat_fields = {**chat_fields, "parser": _in_place_of_parser(folder, parser)}
    agent.chat_fields = chat_fields
    return agent


def stored_settings(folder: Path, policy: _Fields, env_id: str) -> tuple[_Fields, _Fields]:
    """The decoding options in a `policy.json`, and those of its chat options that suit this environment."""
    options, chat = policy.get("options"), policy.get("chat")
    if not (
        isinstance(options, dict)
        and isinstance(chat, dict)
        and set(chat) <= {*CHAT_OPTIONS, "skills"}
        and chat.get("chat") in (None, *PRESETS)
    ):
        raise DataError(f"{folder}: its policy.json is not that of a language model, or is damaged")
    if policy.get("base") and (base := Pretrained(str(folder)).base) and base.identity() != policy["base"]:
        raise DataError(f"{folder}: its adapter was trained on other weights than {base.name} now holds; restore those")
    if policy.get("env") == env_id:
        return options, chat
    # Another environment has its own wording, but the model still replies in the form that it has learnt.
    general = ("think_tag", "chat") if chat.get("chat") in ("react", "tools") else ("think_tag",)
    return options, {name: chat[name] for name in general if name in chat}


def unnamed_parser_error(folder: Path, parser: object) -> UsageError:
    """A folder may come from anyone, so the function that it names runs only if the user names it too."""
    return UsageError(f"{folder} was trained with a parser, which is code; to run it, add the option parser={parser}")


def _in_place_of_parser(folder: Path, parser: object) -> Callable[[str], str]:
    def refuse(_reply: str) -> str:
        raise unnamed_parser_error(folder, parser)

    return refuse
