import hashlib
import time

import pytest

from tests.servers import serve


class Hub:
    """A stand-in for the Hugging Face hub, with the headers that its library needs."""

    def __init__(self):
        self.files = {}
        """The content at each path."""
        self.requests = []
        self.interfere = lambda request: False
        """Sees each request first, and returns whether it answered."""
        self.waits = []

    def put(self, mirror, content):
        self.files[f"/datasets/{mirror.repository}/resolve/{mirror.revision}/{mirror.file}"] = content

    @property
    def downloads(self):
        return [request.path for request in self.requests if request.command == "GET"]

    def headers(self, request):
        return {"X-Repo-Commit": request.path.split("/")[5], "ETag": hashlib.sha1(self.files[request.path]).hexdigest()}

    def handle(self, request):
        self.requests.append(request)
        if self.interfere(request):
            return
        if request.path in self.files:
            request.send(self.files[request.path], headers=self.headers(request))
        else:
            request.send(status=404, headers={"X-Error-Code": "EntryNotFound"})


@pytest.fixture
def hub(monkeypatch, tmp_path, empty_cache):
    """A local hub as `HF_ENDPOINT`. The user's own token and hub cache are out of reach, and retries do not wait."""
    from huggingface_hub import constants

    hub, sleep = Hub(), time.sleep
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub-cache"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", False)
    monkeypatch.setenv("HF_TOKEN", "hf_test")
    monkeypatch.setattr(time, "sleep", lambda seconds: hub.waits.append(seconds) if seconds >= 0.5 else sleep(seconds))
    with serve(hub.handle) as hub.url:
        monkeypatch.setenv("HF_ENDPOINT", hub.url)
        yield hub
