"""A client for Search-R1's `/retrieve` server."""

import json
import os
from collections.abc import Sequence

import httpx

from agentbench.core.errors import ServerError, UsageError
from agentbench.core.http import public_url, with_retries
from agentbench.envs.retrieval.passages import Hit, ShapeError, as_rankings
from agentbench.envs.retrieval.sharing import shared

BATCH_QUERIES = 128
CONNECT_SECONDS = 10.0
ANSWER_SECONDS = 120.0
RETRIES = 3


class RemoteBackend:
    """Posts queries in batches, and keeps the server's order."""

    verifiable = False

    def __init__(self, address: str) -> None:
        try:
            url = httpx.URL(address)
        except (httpx.InvalidURL, UnicodeError):
            url = httpx.URL()
        # A / ? or # in a password ends the host early, and would move the rest to where it is shown.
        if not url.host or "@" in url.path + url.fragment or b"@" in url.query:
            cure = "write http://HOST:PORT/retrieve, and percent-encode any password"
            raise UsageError(f"the retriever's URL is not valid; {cure}")
        # The password leaves the URL here, because httpx logs the URL of each request.
        self._auth = httpx.BasicAuth(url.username, url.password) if url.userinfo else httpx.Auth()
        url = url.copy_with(userinfo=b"", fragment=None)
        self._url = str(url.copy_with(path="/retrieve") if url.path == "/" else url)
        self.identity = ("url", public_url(self._url))

    def search(self, queries: Sequence[str], k: int, seed: int) -> list[list[Hit]]:
        batches = (queries[start : start + BATCH_QUERIES] for start in range(0, len(queries), BATCH_QUERIES))
        return [hits for batch in batches for hits in self._post(batch, k)]

    def _post(self, queries: Sequence[str], k: int) -> list[list[Hit]]:
        # Search-R1's own server answers 500 unless it is asked for scores.
        body = json.dumps({"queries": list(queries), "topk": k, "return_scores": True})
        # A forked process must not use its parent's connections.
        client = shared(("http", os.getpid()), lambda: httpx.Client(headers={"Content-Type": "application/json"}))
        timeout = httpx.Timeout(ANSWER_SECONDS, connect=CONNECT_SECONDS)

        def attempt() -> bytes:
            return client.post(self._url, content=body, auth=self._auth, timeout=timeout).raise_for_status().content

        answer = with_retries(self._url, attempt, retries=RETRIES)
        try:
            return as_rankings(json.loads(answer), len(queries), k)
        except ShapeError as error:
            cause = str(error)
        except (ValueError, OverflowError, RecursionError):
            cause = "it is not valid JSON"
        raise ServerError(f"{public_url(self._url)} gave an unusable answer: {cause}; is it a /retrieve server?")
