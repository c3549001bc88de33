"""Search-R1's `/retrieve` protocol, and a server that answers it from a `Retriever`. It needs the `serve` extra."""

import errno
import ipaddress
import json
import logging
import os
import socket
import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple

from agentbench.core.errors import AgentBenchError, UsageError, brief, describe, missing_extra
from agentbench.core.options import Options, option
from agentbench.envs.retrieval import Hit, Retriever
from agentbench.envs.retrieval.bm25 import acceleration
from agentbench.envs.searchqa.generate import builtin_corpus

try:
    import anyio
    import uvicorn
    from starlette.applications import Starlette
    from starlette.exceptions import HTTPException
    from starlette.requests import ClientDisconnect, Request
    from starlette.responses import Response
    from starlette.routing import Route
except ModuleNotFoundError as error:
    raise missing_extra("serving /retrieve", "serve") from error

_MAX_THREADS = 8
_BACKLOG = 4096
_KEEP_ALIVE_SECONDS = 600
"""Longer than a model's turn, because a client that reuses a connection just as it is closed gets an error."""
_SHUTDOWN_SECONDS = 5

_log = logging.getLogger(__name__)


class Limits(Options):
    """The limits on what a request may ask for."""

    top_k: int = option(3, ge=1)
    """The hits for each query when a request has no `topk`."""
    max_top_k: int = option(100, ge=1)
    """The largest `topk`."""
    max_queries: int = option(8192, ge=1)
    """The most queries in a request."""
    max_hits: int = option(100_000, ge=1)
    """The most that a request's queries times its `topk` may be."""
    max_query_characters: int = option(65_536, ge=1)
    """The longest query."""
    max_body_bytes: int = option(16 << 20, ge=1)
    """The largest request body."""

    def __post_init__(self) -> None:
        if self.top_k > self.max_top_k:
            raise ValueError(f"top_k is {self.top_k}, over max_top_k, {self.max_top_k}; raise that too")


class RequestError(Exception):
    """A request is wrong or beyond a limit."""

    def __init__(self, status: int, reason: str) -> None:
        super().__init__(reason)
        self.status = status


class RetrieveRequest(NamedTuple):
    """A checked request."""

    queries: list[str]
    k: int
    with_scores: bool


def require_within(limits: Limits, name: str, amount: int, what: str) -> None:
    """Refuse an amount that is over the limit of that name."""
    if amount > (limit := getattr(limits, name)):
        raise RequestError(413, f"{what} is over the limit of {limit:,}; ask for less, or raise the server's {name}")


def read_request(body: bytes, limits: Limits) -> RetrieveRequest:
    """Parse a request. Search-R1 sends a list of `queries` and verl-agent one `query`. Other fields are ignored."""
    try:
        fields = json.loads(body)
    except (ValueError, RecursionError):
        raise RequestError(400, 'the body is not valid JSON; send one like {"queries": ["a question"]}') from None
    if not isinstance(fields, dict):
        raise RequestError(422, f"the body must be a JSON object, not {_shown(fields)}")
    queries, query, k, with_scores = map(fields.get, ("queries", "query", "topk", "return_scores"))
    if (queries is None) == (query is None):
        raise RequestError(422, 'give either "queries", a list of strings, or "query", a string')
    if queries is None:
        queries = [query]
    if not isinstance(queries, list):
        raise RequestError(422, f'"queries" must be a list of strings, not {_shown(queries)}')
    require_within(limits, "max_queries", len(queries), f"the number of queries, {len(queries):,},")
    for number, each in enumerate(queries):
        if not isinstance(each, str):
            raise RequestError(422, f"query {number} must be a string, not {_shown(each)}")
        require_within(limits, "max_query_characters", len(each), f"the length of query {number}")
    if with_scores not in (None, True, False):
        raise RequestError(422, f'"return_scores" must be true or false, not {_shown(with_scores)}')
    k = _whole(k) or limits.top_k
    require_within(limits, "max_top_k", k, '"topk"')
    require_within(limits, "max_hits", k * len(queries), f'the number of queries times "topk", {k * len(queries):,},')
    return RetrieveRequest(queries, k, bool(with_scores))


def _whole(k: object) -> int:
    """Parse `topk`. Like Search-R1's server, this accepts 3.0 and "3", which configuration files produce."""
    if k is None:
        return 0
    if (isinstance(k, float) and k.is_integer()) or (isinstance(k, str) and k.isdecimal() and len(k) < 20):
        k = int(k)
    if type(k) is not int or k < 0:
        raise RequestError(422, f'"topk" must be a whole number, or 0 for the default, not {_shown(k)}')
    return min(k, 1 << 62)


def _shown(value: object) -> str:
    return {list: "a list", dict: "an object", type(None): "null"}.get(type(value)) or brief(value)


def write_answer(rankings: list[list[Hit]], with_scores: bool) -> bytes:
    """Encode a list of documents for each query as JSON. The JSON is ASCII, so that even a lone surrogate arrives."""

    def item(hit: Hit) -> dict[str, Any]:
        title = hit.title.replace("\n", " ")  # Clients split `contents` at its first line feed.
        document = {"id": hit.id, "contents": f"{title}\n{hit.text}"}
        return {"document": document, "score": hit.score} if with_scores else document

    return json.dumps({"result": [list(map(item, hits)) for hits in rankings]}, separators=(",", ":")).encode()


def make_app(retriever: Retriever, limits: Limits) -> Starlette:
    """Make the ASGI application, which has `POST /retrieve` and `GET /health`."""
    threads = anyio.CapacityLimiter(min(_MAX_THREADS, os.cpu_count() or 1))

    def answer(body: bytes) -> bytes:
        queries, k, with_scores = read_request(body, limits)
        return write_answer(retriever.search(queries, k), with_scores)

    async def retrieve(request: Request) -> Response:
        try:
            body = await _read_body(request, limits)
            return _json(200, await anyio.to_thread.run_sync(answer, body, limiter=threads))
        except RequestError as error:
            # Search-R1's client shows nothing of a refusal but a KeyError.
            _log.warning("refused a request: %s", error)
            return _failure(error.status, str(error))
        except ClientDisconnect:
            return _failure(400, "the body was cut short")
        except AgentBenchError as error:
            _log.error("a search failed: %s", error)
            return _failure(500, str(error))

    async def health(_: Request) -> Response:
        return _json(200, json.dumps({"passages": len(retriever), "fingerprint": retriever.fingerprint}).encode())

    async def misdirected(_: Request, error: Exception) -> Response:
        assert isinstance(error, HTTPException)
        response = _failure(error.status_code, f"{error.detail}; this server has POST /retrieve and GET /health")
        response.headers.update(error.headers or {})
        return response

    routes = [Route("/retrieve", retrieve, methods=["POST"]), Route("/health", health)]
    return Starlette(routes=routes, exception_handlers={HTTPException: misdirected})


async def _read_body(request: Request, limits: Limits) -> bytes:
    """Read a body within the size limit. Bytes are counted as they come, since a chunked body declares no length."""
    what, declared = "the size of the body in bytes", request.headers.get("content-length", "")
    if declared.isdecimal():
        require_within(limits, "max_body_bytes", int(declared), what)
    body = bytearray()
    async for chunk in request.stream():
        require_within(limits, "max_body_bytes", len(body) + len(chunk), what)
        body += chunk
    return bytes(body)


def _json(status: int, body: bytes) -> Response:
    return Response(body, status, media_type="application/json")


def _failure(status: int, reason: str) -> Response:
    return _json(status, json.dumps({"detail": reason}).encode())


def bind(host: str, port: int) -> socket.socket:
    """Open the listening socket. Call this before building the index, so that a busy port is reported at once."""
    if not host.strip():
        raise UsageError("--host is empty; give 127.0.0.1 for this machine alone, or 0.0.0.0 for every network")
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host.strip("[]"), port), family=family, backlog=_BACKLOG)
    except (OSError, TypeError, ValueError) as error:
        number = getattr(error, "errno", None)
        if number == errno.EADDRINUSE:
            raise UsageError(f"port {port} of {host} is in use; stop what uses it, or choose another --port") from None
        cause = os.strerror(number) if number and number > 0 else describe(error, 100)
        hint = "choose a --port above 1023" if number == errno.EACCES else "give --host an address of this machine"
        raise UsageError(f"cannot listen on port {port} of {brief(host)}: {cause}; {hint}") from None
    # Connections inherit this. Without it each answer on a kept connection waits 40 ms between its head and its body.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def run(app: Starlette, listener: socket.socket) -> None:
    """Serve until a signal comes, finish the requests in hand, and then let the signal take its course."""
    config = uvicorn.Config(
        app,
        log_level="warning",
        lifespan="off",
        ws="none",
        backlog=_BACKLOG,
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=_SHUTDOWN_SECONDS,
    )
    uvicorn.Server(config).run([listener])


class ServeOptions(Limits):
    """The limits of requests, and the arguments of the retriever."""

    retriever: str = "bm25"
    retriever_seed: int = 0
    noise: float = option(0.0, ge=0, le=1)
    world_seed: int = option(0, ge=0)
    columns: Any = None
    encoding: str = "utf-8"


def serve(corpus: str, options: Mapping[str, Any], *, host: str, port: int) -> None:
    """Index a corpus, print the server's address, and serve until a signal comes."""
    chosen = ServeOptions.parse("serve", options)
    with bind(host, port) as listener:
        retriever = Retriever(
            builtin_corpus(chosen.world_seed) if corpus == "builtin" else corpus,
            backend=chosen.retriever,
            seed=chosen.retriever_seed,
            noise=chosen.noise,
            columns=chosen.columns,
            encoding=chosen.encoding,
        )
        if chosen.retriever == "bm25":
            acceleration.LOADER.expect_many_searches()
        app = make_app(retriever, chosen)
        address, port = listener.getsockname()[:2]
        if not ipaddress.ip_address(address).is_loopback:
            warnings.warn("the server has no password: whoever reaches this port can read the corpus", stacklevel=1)
        shown = f"[{address}]" if ":" in address else address
        print(f"Serving {len(retriever):,} passages at http://{shown}:{port}/retrieve", flush=True)
        run(app, listener)
