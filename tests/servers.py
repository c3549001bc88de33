"""HTTP servers on loopback: scripted ones, and real model servers."""

import contextlib
import json
import socket
import subprocess
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx


class Request(BaseHTTPRequestHandler):
    """What a scripted server's function gets: `path`, `headers`, `json`, and `send` to answer with."""

    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        self.json = json.loads(body) if body else None
        with contextlib.suppress(ConnectionError):
            self.server.handle(self)

    do_POST = do_HEAD = do_GET

    def send(self, body=b"", status=200, headers=None):
        """Answer with bytes, or with anything else as JSON. A `Content-Length` beyond the body cuts it short."""
        kind = "application/octet-stream" if isinstance(body, bytes) else "application/json"
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"Content-Type": kind, "Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 128


@contextlib.contextmanager
def serve(handle):
    """Run `handle(request)` for each request to the URL that this yields."""
    with Server(("127.0.0.1", 0), Request) as server:
        server.handle = handle
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@contextlib.contextmanager
def model_server(command, log, *, poll_seconds):
    """Run a server's command with `--host` and `--port` added, and yield its API's URL once `/health` answers."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [*command, "--host", "127.0.0.1", "--port", str(port)]
    with (
        httpx.Client() as client,
        log.open("w") as file,
        subprocess.Popen(command, stdout=file, stderr=file) as process,
    ):
        try:
            for _ in range(600):
                assert process.poll() is None, log.read_text()
                with contextlib.suppress(httpx.TransportError):
                    if client.get(f"http://127.0.0.1:{port}/health").is_success:
                        break
                time.sleep(poll_seconds)
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            process.kill()
