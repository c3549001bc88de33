"""The `openai:MODEL` agent, for any server that speaks the chat completions API."""

import json
import os
import re
from collections.abc import Mapping
from urllib.parse import unquote, urlsplit

import openai
from pydantic import BaseModel, Field

from agentbench.core.chat import Message
from agentbench.core.env import AnyEnv
from agentbench.core.errors import ServerError, UsageError
from agentbench.core.jsonable import public_url
from agentbench.core.options import option
from agentbench.rollout.llm_agent import ChatAgent, ChatCompletion, ContextOverflowError, require_text
from agentbench.rollout.sampler import Decoding

_OPENAI = "https://api.openai.com/v1"
_OVERFLOW = re.compile(
    r"context[ _](length|size|window)|exceed_context|maximum model length|(prompt|input) is too long", re.IGNORECASE
)
_FAILED_ENDINGS = ("content_filter", "abort", "error")


class OpenAIOptions(Decoding):
    """The options of the `openai:` agent."""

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
    extra_body: dict[str, object] = option({})
    """More fields for each request. A null value removes a field."""


class _Message(BaseModel):
    content: str | None = None


class _Choice(BaseModel):
    message: _Message
    finish_reason: str | None = None


class _Usage(BaseModel):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None


class _Response(BaseModel):
    choices: list[_Choice] = Field(min_length=1, max_length=1)
    usage: _Usage | None = None


class OpenAIAgent(ChatAgent):
    """Asks the server once a turn, for `concurrency` episodes at a time."""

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
        self._client = openai.AsyncOpenAI(
            base_url=self._url, api_key=key or "none", timeout=options.timeout, max_retries=options.retries
        )
        self.concurrency = options.concurrency
        self.settings = {name: getattr(options, name) for name in ("temperature", "top_p", "max_tokens", "extra_body")}

    async def complete(self, messages: list[Message], tools: list[dict[str, object]], seed: int) -> ChatCompletion:
        response = await self._post(messages, seed)
        (choice,), usage = response.choices, response.usage or _Usage()
        reached_limit = choice.finish_reason == "length"
        text = choice.message.content or ""
        return ChatCompletion(text, reached_limit, usage.prompt_tokens or 0, usage.completion_tokens or 0)

    async def _post(self, messages: list[Message], seed: int) -> _Response:
        try:
            content = await self._client.post("/chat/completions", body=self._body(messages, seed), cast_to=object)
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
            completion = _Response.model_validate(json.loads(content) if isinstance(content, str) else content)
        except ValueError:
            raise self._failure(f"did not answer with exactly one choice: {content}") from None
        if (ending := completion.choices[0].finish_reason) in _FAILED_ENDINGS:
            raise self._failure(f"ended the reply with {ending!r}")
        return completion

    def _body(self, messages: list[Message], seed: int) -> dict[str, object]:
        options = self._options
        limit = "max_completion_tokens" if urlsplit(self._url).hostname == "api.openai.com" else "max_tokens"
        body: dict[str, object] = {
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


def build(env: AnyEnv, model: str, options: Mapping[str, object]) -> OpenAIAgent:
    """The `openai:MODEL` agent."""
    require_text(env, "an openai: agent")
    return OpenAIAgent(model, OpenAIOptions.parse("the openai agent", options))
