"""A file, folder or archive of questions, as splits of tasks with unique ids."""

import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from agentbench.core.errors import DataError, brief
from agentbench.core.progress import progress
from agentbench.core.splits import STANDARD, canonical_split
from agentbench.data.archives import list_files
from agentbench.data.columns import Columns, field_names
from agentbench.data.records import Row, read_rows
from agentbench.data.report import Report, Summary
from agentbench.data.text import encoding_option
from agentbench.envs.searchqa import formats
from agentbench.envs.searchqa.cells import MISSING
from agentbench.envs.searchqa.golds import GoldReader, has_gold_column
from agentbench.envs.searchqa.question import Split, Task

WHOLE = ""
"""The name of the only split of data that has none."""

_SUFFIXES = re.compile(
    r"(?:\.(?:jsonl?|ndjson|[ct]sv|txt|parquet|xlsx?|ods|tar|tgz|zip|gz|xz|bz2)){1,4}(?=/|$)", re.IGNORECASE
)


class Reading(NamedTuple):
    """What the user has said about a file of questions."""

    columns: Columns
    encoding: str
    separators: Sequence[str] | None


class _Entry(NamedTuple):
    file: str
    """The name of its file without suffixes, or "" where the data is a single file."""
    position: int
    source: str
    label: str
    task: Task


def read_splits(path: Path, reading: Reading) -> tuple[dict[str, Split], Summary]:
    """The tasks in `path` by split. Ids are given over the whole data, so they do not depend on the split chosen."""
    entries: list[_Entry] = []
    report = Report()
    size = sum(file.stat().st_size for file in list_files(path) if file.exists())
    with progress(f"Reading {path.name}", total=size, unit="B") as bar, encoding_option("encoding"):
        schema = formats.schema(reading.columns)
        rows = read_rows(path, schema, encoding=reading.encoding, report=report, on_read=bar.update)
        for (label, member), of_file in itertools.groupby(rows, lambda row: (row.label, row.member)):
            # The sheets of a workbook that is given by itself go by their own names.
            name = member.removeprefix(f"{path.name}/") if path.is_file() else member
            entries += _read_file(of_file, "" if label == str(path) else name, reading, report)
    if not entries:
        raise DataError(f"{path}: holds no questions with answers")
    entries.sort(key=lambda entry: entry.file)
    splits: dict[str, list[Task]] = {}
    for entry, task_id, split in zip(entries, _ids(entries), _split_names(entries), strict=True):
        splits.setdefault(split, []).append(entry.task._replace(id=task_id))
    return {name: Split.of(tasks) for name, tasks in splits.items()}, report.summary(len(entries), "question(s)")


def _read_file(rows: Iterable[Row], name: str, reading: Reading, report: Report) -> list[_Entry]:
    """The questions of one file, whose `name` is "" if it is the only one."""
    file, columns = _SUFFIXES.sub("", name), reading.columns
    entries: list[_Entry] = []
    named = field_names(columns, "gold")
    reader = GoldReader(named, reading.separators)
    # Among several files, a test set may keep its answers private.
    may_lack_answers = _named_split(file) == "test"
    positions = itertools.count()
    for row in rows:
        if row.number == 1 and formats.is_passage(row.fields, columns):
            if not name:
                raise row.error("is a passage, not a question; pass this file as corpus, or set columns=question=NAME")
            report.skip("file(s) with passages in place of questions", name)
            return []
        try:
            for fields, position in zip(formats.questions_in(row.fields), positions, strict=False):
                if formats.is_unanswerable(fields):
                    report.skip("question(s) marked as unanswerable")
                    continue
                if not entries:
                    formats.require_columns(fields, columns, ("question", "id", *["gold"] * (not may_lack_answers)))
                task = formats.read_task(fields, columns, report)
                if row.in_table and task.question[:-1] in MISSING:
                    raise ValueError(f"has no question: {task.question[:-1]!r} stands for a missing value")
                if not (named or may_lack_answers or has_gold_column(fields)):
                    found = brief(list(fields), 100)
                    raise ValueError(f"has no answer among its columns {found}; name one with columns=gold=NAME")
                reader.add(row, fields, task.question)
                entries.append(_Entry(file, position, formats.source_label(fields), formats.split_label(fields), task))
        except ValueError as error:
            raise row.error(str(error)) from None
    if may_lack_answers and not reader.columns:
        report.skip("test question(s) without a known column of answers", name, len(entries))
        return []
    golds = list(reader.golds())
    report.used("golds, as the texts of the choices" if reader.has_choices else "golds", reader.columns)
    return [entry._replace(task=entry.task._replace(golds=own)) for entry, own in zip(entries, golds, strict=True)]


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
