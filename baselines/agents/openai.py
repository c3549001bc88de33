"""The `openai:MODEL` agent, for any server that speaks the chat completions API."""

import json
import os
import re
from collections.abc import Mapping, Sequence
from typing import Any
from urllib.parse import unquote, urlsplit

import openai
from pydantic import BaseModel, Field

from agentbench.baselines.models.prompts import ContextOverflowError, Decoding, require_text, shrinking_chats
from agentbench.core.chat import Message
from agentbench.core.env import AnyEnv
from agentbench.core.errors import ServerError, UsageError
from agentbench.core.history import Reply
from agentbench.core.jsonable import public_url
from agentbench.core.options import option
from agentbench.rollout.agent import Turn

_OPENAI = "https://api.openai.com/v1"
_OVERFLOW = re.compile(
    r"context[ _](length|size|window)|exceed_context|maximum model length|(prompt|input) is too long", re.IGNORECASE
)
_FAILED_ENDINGS = ("content_filter", "abort", "error")


class OpenAIOptions(Decoding):
    base_url: str | None = None
    """The server, such as `http://127.0.0.1:8000/v1`. By default `OPENAI_BASE_URL`, or else OpenAI's."""
    api_key_env: str = "OPENAI_API_KEY"
    """The environment variable that holds the key. A local server needs none."""
    concurrency: int = option(16, ge=1)
    """Requests under way at once, per worker."""
    timeout: float = option(300.0, gt=0)
    """Seconds to wait for an answer."""
    retries: int = option(4, ge=0)
    """Further tries after a time-out, a lost connection, or status 408, 409, 429 or 5xx."""
    extra_body: dict[str, Any] = option({})
    """More fields for each request. A null value removes a field."""


class _Said(BaseModel):
    content: str | None = None


class _Choice(BaseModel):
    message: _Said
    finish_reason: str | None = None


class _Usage(BaseModel):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None


class _Completion(BaseModel):
    choices: list[_Choice] = Field(min_length=1, max_length=1)
    usage: _Usage | None = None


class OpenAIAgent:
    """Asks the server once per turn, for many episodes at a time.

    No stop strings are sent. A server leaves them out of the text without saying which it met, so the closing tag
    would have to be guessed; the reply is cut here instead.
    """

    layout = "turns"

    def __init__(self, model: str, options: OpenAIOptions) -> None:
        self._model, self._options = model, options
        self._url = options.base_url or os.environ.get("OPENAI_BASE_URL") or _OPENAI
        if not re.match(r"https?://[^/\s]", self._url):
            raise UsageError(f"the base URL must start with http:// or https://, not {public_url(self._url)!r}")
        key = os.environ.get(options.api_key_env, "").strip()
        if not key and self._url == _OPENAI:
            raise UsageError(f"set {options.api_key_env}, or give the base URL of another server")
        self._secrets = [secret for secret in (key, unquote(urlsplit(self._url).password or "")) if len(secret) >= 4]
        self._client = openai.OpenAI(
            base_url=self._url, api_key=key or "none", timeout=options.timeout, max_retries=options.retries
        )
        self.batch_size, self.concurrency = 1, options.concurrency
        self.settings = {name: getattr(options, name) for name in (*Decoding.defaults(), "extra_body")}

    def act(self, turns: Sequence[Turn]) -> list[Reply]:
        return list(map(self._reply, turns))

    def _reply(self, turn: Turn) -> Reply:
        seed = turn.rng.below(1 << 31)
        overflow = False
        for chat in shrinking_chats(turn.chat, len(turn.history)):
            try:
                completion = self._complete(chat.messages(turn.history, turn.observation, turn.info), seed)
            except ContextOverflowError:
                overflow = True
                continue
            except ServerError as error:
                return Reply(error=error, overflow=overflow)
            text, usage = completion.choices[0].message.content or "", completion.usage or _Usage()
            return Reply(
                turn.chat.action(text),
                text=text,
                prompt_tokens=usage.prompt_tokens or 0,
                completion_tokens=usage.completion_tokens or 0,
                overflow=overflow,
                cut_off=completion.choices[0].finish_reason == "length" and not turn.chat.has_stop(text),
            )
        cause = "the task and the latest turn do not fit the server's context; enlarge it, or lower max_tokens"
        return Reply(error=ContextOverflowError(cause), overflow=True)

    def _complete(self, messages: list[Message], seed: int) -> _Completion:
        try:
            content = self._client.post("/chat/completions", body=self._body(messages, seed), cast_to=object)
        except openai.APIStatusError as error:
            if error.status_code in (400, 413, 422) and _OVERFLOW.search(error.response.text):
                raise ContextOverflowError from None
            said = error.body.get("message", error.body) if isinstance(error.body, dict) else error.response.text
            hint = f" (the key is read from {self._options.api_key_env})" if error.status_code == 401 else ""
            raise self._failure(f"answered {error.status_code}{hint}: {said}") from None
        except openai.APITimeoutError:
            raise self._failure(f"gave no answer within {self._options.timeout:g} s") from None
        except openai.APIConnectionError as error:
            raise self._failure(f"could not be reached: {error.__cause__ or error}") from None
        except (openai.OpenAIError, ValueError) as error:
            raise self._failure(f"gave an unreadable answer: {error}") from None
        try:
            # Without a JSON content type, the library hands over the text.
            completion = _Completion.model_validate(json.loads(content) if isinstance(content, str) else content)
        except ValueError:
            raise self._failure(f"did not answer with exactly one choice: {content}") from None
        if (ending := completion.choices[0].finish_reason) in _FAILED_ENDINGS:
            raise self._failure(f"ended the reply with {ending!r}")
        return completion

    def _body(self, messages: list[Message], seed: int) -> dict[str, Any]:
        options = self._options
        limit = "max_completion_tokens" if urlsplit(self._url).hostname == "api.openai.com" else "max_tokens"
        body = {
            "model": self._model,
            "messages": messages,
            "temperature": options.temperature,
            limit: options.max_tokens,
        }
        if options.temperature > 0:
            body |= {"top_p": options.top_p, "seed": seed}
        if messages[-1]["role"] == "assistant":
            body |= {"continue_final_message": True, "add_generation_prompt": False}
        return {name: value for name, value in (body | options.extra_body).items() if value is not None}

    def _failure(self, cause: str) -> ServerError:
        # Servers quote a wrong key back, and errors are stored.
        for secret in self._secrets:
            cause = cause.replace(secret, "***")
        return ServerError(f"{public_url(self._url)} {' '.join(cause.split())[:300]}")


def build(game: AnyEnv, model: str, options: Mapping[str, Any]) -> OpenAIAgent:
    """The `openai:MODEL` agent."""
    require_text(game, "openai:")
    return OpenAIAgent(model, OpenAIOptions.parse("the openai agent", options))
