"""Replacing a site. Only files that an earlier build listed as its own are ever deleted."""

import contextlib
import json
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from agentbench.core.errors import UsageError
from agentbench.data.folders import atomic_write

MANIFEST = ".agentbench-site.json"


@contextlib.contextmanager
def replacing(site: Path) -> Iterator[Path]:
    """An empty folder whose files take the place of the site's, once the block ends without an error."""
    earlier = _files_of(site)
    with tempfile.TemporaryDirectory(prefix="agentbench-site-") as name:
        draft = Path(name)
        yield draft
        files = {path.relative_to(draft).as_posix() for path in draft.rglob("*") if path.is_file()}
        # Both are listed while both may be there, so that the next build clears up after one that was killed.
        _list(site, earlier | files)
        for file in sorted(files):
            (site / file).parent.mkdir(exist_ok=True)
            (site / file).unlink(missing_ok=True)
            shutil.move(draft / file, site / file)
    for path in (site / file for file in earlier - files):
        if path.parent.resolve().is_relative_to(site.resolve()) and path.is_file():
            path.unlink()
            if not any(path.parent.iterdir()):
                path.parent.rmdir()
    _list(site, files)


def _files_of(site: Path) -> set[str]:
    if site.exists() and not site.is_dir():
        raise UsageError(f"{site}: is a file; the site needs a folder")
    if (site / MANIFEST).exists():
        with contextlib.suppress(ValueError, KeyError, TypeError):
            return {str(file) for file in json.loads((site / MANIFEST).read_bytes())["files"]}
        raise UsageError(f"{site / MANIFEST}: is damaged; delete the old site yourself, or choose another folder")
    if any(not path.name.startswith(".") for path in site.glob("*")):
        raise UsageError(f"{site}: holds other files and is no site of agentbench; choose a new or empty folder")
    return set()


def _list(site: Path, files: Iterable[str]) -> None:
    with atomic_write(site / MANIFEST) as file:
        file.write(json.dumps({"format": 1, "files": sorted(files)}, indent=1).encode() + b"\n")
