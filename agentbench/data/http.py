"""Bounded retries for HTTP requests."""

import email.utils
import re
import time
from collections.abc import Callable
from typing import TypeVar

import httpx

from agentbench.core.errors import ServerError, describe
from agentbench.core.redaction import public_url

T = TypeVar("T")

MAX_WAIT_SECONDS = 120.0
FIRST_WAIT_SECONDS = 0.5
_TRANSIENT = frozenset({408, 425, 429, 500, 502, 503, 504})


def with_retries(url: str, attempt: Callable[[], T], *, retries: int = 3) -> T:
    """Call `attempt`, again after a dropped connection, a time-out or a transient status; else raise `ServerError`.

    `attempt` reports a status by `raise_for_status`. Waits double, unless the server's Retry-After sets them.
    """
    tried = 0
    while True:
        wait = FIRST_WAIT_SECONDS * 2**tried
        try:
            return attempt()
        except httpx.HTTPStatusError as error:
            response = error.response
            cause, transient = (
                f"answered {response.status_code} {response.reason_phrase}",
                response.status_code in _TRANSIENT,
            )
            wait = retry_after(response.headers.get("retry-after", ""), wait)
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            cause = f"could not be reached ({describe(error, 200)})"
            transient = isinstance(error, httpx.TransportError) and not isinstance(error, httpx.UnsupportedProtocol)
        tried += 1
        if not transient or tried > retries or wait > MAX_WAIT_SECONDS:
            tries = f" after {tried} tries" if tried > 1 else ""
            raise ServerError(f"{public_url(url)} {cause}{tries}; check the address and the server")
        time.sleep(wait)


def retry_after(header: str, default: float) -> float:
    """The seconds that a Retry-After header asks for, or `default` if it is missing or unreadable."""
    if re.fullmatch(r"\d+(\.\d+)?", header):
        return float(header)
    try:
        return max(0.0, email.utils.parsedate_to_datetime(header).timestamp() - time.time())
    except ValueError:
        return default
