"""Search-R1's `/retrieve` server on our retriever. It needs the `serve` extra."""

import errno
import json
import logging
import os
import socket
from typing import Any

from agentbench.core.errors import AgentBenchError, UsageError, brief, describe, missing_extra
from agentbench.envs.retrieval import Retriever
from agentbench.integrations.retrieve_protocol import Limits, RequestError, read_request, require_within, write_answer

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
"""Longer than a model takes for a turn: a client that reuses a connection just as it is closed gets an error."""
_SHUTDOWN_SECONDS = 5

_log = logging.getLogger(__name__)


def make_app(retriever: Retriever, limits: Limits) -> Starlette:
    """An ASGI application with `POST /retrieve` and `GET /health`."""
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
    """The bytes are counted as they come, because a chunked body declares no length."""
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
    """A listening socket. It is taken before the index is built, so that a busy port is reported at once."""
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
        cure = "choose a --port above 1023" if number == errno.EACCES else "give --host an address of this machine"
        raise UsageError(f"cannot listen on port {port} of {brief(host)}: {cause}; {cure}") from None
    # Connections inherit this. Without it each answer on a kept connection waits 40 ms between its head and its body.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def run(app: Starlette, listener: socket.socket) -> None:
    """Serve until a signal comes, finish the requests in hand, and then let the signal take its course."""
    times = {"timeout_keep_alive": _KEEP_ALIVE_SECONDS, "timeout_graceful_shutdown": _SHUTDOWN_SECONDS}
    settings: dict[str, Any] = {"log_level": "warning", "lifespan": "off", "ws": "none", "backlog": _BACKLOG, **times}
    uvicorn.Server(uvicorn.Config(app, **settings)).run([listener])
