"""A file, folder or archive of questions, as splits of tasks with unique ids."""

import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from agentbench.core.errors import DataError
from agentbench.core.progress import progress
from agentbench.core.splits import STANDARD, canonical_split
from agentbench.data.archives import list_files
from agentbench.data.records import Row, read_rows
from agentbench.envs.searchqa import formats
from agentbench.envs.searchqa.question import Split, Task

WHOLE = ""
"""The name of the only split of data that has none."""

_SUFFIXES = re.compile(r"(?:\.(?:jsonl?|ndjson|[ct]sv|txt|parquet|tar|tgz|zip|gz|xz|bz2)){1,4}(?=/|$)", re.IGNORECASE)


class _Entry(NamedTuple):
    file: str
    """The name of its file without suffixes, or "" where the data is a single file."""
    position: int
    source: str
    label: str
    task: Task


def read_splits(path: Path) -> dict[str, Split]:
    """The tasks in `path` by split. Ids are given over the whole data, so they do not depend on the split chosen."""
    entries: list[_Entry] = []
    size = sum(file.stat().st_size for file in list_files(path) if file.exists())
    with progress(f"Reading {path.name}", total=size, unit="B") as bar:
        for label, rows in itertools.groupby(read_rows(path, formats.COLUMNS, on_read=bar.update), lambda r: r.label):
            entries += _read_file(rows, alone=label == str(path))
    if not entries:
        raise DataError(f"{path}: holds no questions with answers")
    entries.sort(key=lambda entry: entry.file)
    splits: dict[str, list[Task]] = {}
    for entry, task_id, split in zip(entries, _ids(entries), _split_names(entries), strict=True):
        splits.setdefault(split, []).append(entry.task._replace(id=task_id))
    return {name: Split.of(tasks) for name, tasks in splits.items()}


def _read_file(rows: Iterable[Row], *, alone: bool) -> list[_Entry]:
    """The questions of one file. Among several files, a corpus and a test set with private answers give none."""
    entries: list[_Entry] = []
    unanswered: DataError | None = None
    positions = itertools.count()
    for row in rows:
        if row.number == 1:
            file = "" if alone else _SUFFIXES.sub("", row.member)
            if formats.is_passage(row.fields):
                if alone:
                    raise row.error("is a passage, not a question; pass this file as corpus")
                return []
        try:
            for fields, position in zip(formats.questions_in(row.fields), positions, strict=False):
                if not formats.is_unanswerable(fields):
                    task = formats.read_task(fields)
                    entries.append(
                        _Entry(file, position, formats.source_label(fields), formats.split_label(fields), task)
                    )
        except formats.NoAnswerError as error:
            unanswered = unanswered or row.error(str(error))
        except ValueError as error:
            raise row.error(str(error)) from None
        if unanswered and (entries or _named_split(file) != "test"):
            raise unanswered
    return entries


def _named_split(file: str) -> str:
    """The split that a file's name states, or failing that the nearest folder's."""
    words = map(canonical_split, reversed(re.findall("[a-zA-Z]+", file)))
    return next((word for word in words if word in STANDARD), "")


def _split_names(entries: Sequence[_Entry]) -> list[str]:
    by_file = {file: _named_split(file) for file in dict.fromkeys(entry.file for entry in entries)}
    if any(by_file.values()):
        by_file = {file: split or canonical_split(PurePosixPath(file).name) for file, split in by_file.items()}
        return [by_file[entry.file] for entry in entries]
    if len({entry.label for entry in entries} - {""}) > 1:
        return [entry.label or "unlabelled" for entry in entries]
    return [WHOLE] * len(entries)


def _ids(entries: Sequence[_Entry]) -> Iterator[str]:
    """A row's id or position, after its source. Its file's name is added where needed, and at last a count."""
    files = list(dict.fromkeys(entry.file for entry in entries))
    # The folder that an archive wraps everything in must not tell it from the same files unpacked.
    folders = zip(*(file.split("/")[:-1] for file in files), strict=False)
    shared = sum(len(level[0]) + 1 for level in itertools.takewhile(lambda level: len(set(level)) == 1, folders))
    names = ["/".join(filter(None, (entry.source, entry.task.id or str(entry.position)))) for entry in entries]
    if len(files) > 1:
        in_files = {(name, entry.file) for name, entry in zip(names, entries, strict=True)}
        if len(in_files) > len(set(names)) or not all(entry.task.id for entry in entries):
            names = [f"{entry.file[shared:]}/{name}" for name, entry in zip(names, entries, strict=True)]
    taken, seen = set(names), Counter[str]()
    for name in names:
        seen[name] += 1
        if seen[name] == 1:
            yield name
            continue
        while f"{name}#{seen[name]}" in taken:
            seen[name] += 1
        yield f"{name}#{seen[name]}"
