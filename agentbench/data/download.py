"""Fetching known data into the cache: once, resumably, and checked."""

import os
import re
from pathlib import Path
from typing import NamedTuple

from agentbench.core.errors import DataError
from agentbench.data.cache import cache_dir, sha256_file, writing


class Remote(NamedTuple):
    """A published file."""

    name: str
    """Its path under the cache's `downloads` folder."""
    url: str
    sha256: str | None = None
    """Its pinned hash. Without one, the hash that the Hugging Face hub announces for the file is checked."""

    @property
    def path(self) -> Path:
        """Where it lies once fetched."""
        return cache_dir() / "downloads" / self.name


def hub_file(name: str, repository: str, file: str, *, revision: str = "main", sha256: str | None = None) -> Remote:
    """A file of a Hugging Face data set. `HF_ENDPOINT` names a mirror."""
    hub = (os.environ.get("HF_ENDPOINT") or "https://huggingface.co").rstrip("/")
    return Remote(name, f"{hub}/datasets/{repository}/resolve/{revision}/{file}", sha256)


def fetch(remote: Remote) -> Path:
    """The file's path in the cache, after downloading it if need be. A broken download goes on where it stopped."""
    path = remote.path
    if path.is_file():
        return path
    from agentbench.core.http import public_url, with_retries

    with writing(path):
        if path.is_file():
            return path
        part, version = (path.with_name(path.name + suffix) for suffix in (".part", ".etag"))
        announced = with_retries(remote.url, lambda: _transfer(remote, part, version), retries=4)
        expected = remote.sha256 or announced
        version.unlink(missing_ok=True)
        if expected and (found := sha256_file(part)) != expected:
            part.unlink()
            source = public_url(remote.url)
            raise DataError(f"{source}: has SHA-256 {found}, not {expected}; try again, or pass a local copy's path")
        part.replace(path)
    return path


def _transfer(remote: Remote, part: Path, version: Path) -> str | None:
    """Complete `part`, and return the SHA-256 that the server announced, if any."""
    import httpx

    from agentbench.core.progress import progress

    headers = {"Accept-Encoding": "identity"}
    have = part.stat().st_size if part.exists() else 0
    # Bytes of two versions must not be joined: the server's tag, or failing that the pinned hash, rules that out.
    tag = version.read_text("latin-1") if version.exists() else ""
    if have and (tag or remote.sha256):
        headers |= {"Range": f"bytes={have}-", **({"If-Range": tag} if tag else {})}
    with httpx.stream("GET", remote.url, headers=headers, follow_redirects=True, timeout=60) as response:
        resumed = response.status_code == 206
        misplaced = resumed and not response.headers.get("content-range", "").startswith(f"bytes {have}-")
        if "Range" in headers and (response.status_code == 416 or misplaced):
            part.unlink()
            return _transfer(remote, part, version)
        response.raise_for_status()
        start = have if resumed else 0
        length = response.headers.get("content-length")
        total = start + int(length) if length else None
        with (
            part.open("ab" if resumed else "wb") as file,
            progress(f"Fetching {remote.name}", total=total, initial=start, unit="B") as bar,
        ):
            version.write_text(response.headers.get("etag", ""), "latin-1")
            for block in response.iter_bytes():
                file.write(block)
                bar.update(len(block))
            file.flush()
            os.fsync(file.fileno())
        tags = (hop.headers.get("x-linked-etag", "").strip('"') for hop in (*response.history, response))
        return next((tag for tag in tags if re.fullmatch("[0-9a-f]{64}", tag)), None)
