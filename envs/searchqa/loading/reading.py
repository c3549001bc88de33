"""Reading a file, folder or archive of questions into splits of tasks with unique ids.

The functions that read a single row raise `ValueError` if it makes no sense, and `_read_file` adds the row's place.
"""

import itertools
import re
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from agentbench.core.errors import DataError, brief, suggest
from agentbench.core.progress import progress
from agentbench.core.splits import STANDARD, canonical_split
from agentbench.data.archives import list_files
from agentbench.data.columns import Columns, by_position, field_names
from agentbench.data.records import Row, read_rows
from agentbench.data.report import Report, Summary
from agentbench.data.tables import Schema
from agentbench.data.text import encoding_option
from agentbench.envs.searchqa.loading.cells import MISSING, Fields, lookup, scalar_text, unpack
from agentbench.envs.searchqa.loading.golds import GoldReader, has_gold_column
from agentbench.envs.searchqa.splits import Split, Task

WHOLE = ""
"""The name of the only split of data that has none."""

_SUFFIXES = re.compile(
    r"(?:\.(?:jsonl?|ndjson|[ct]sv|txt|parquet|xlsx?|ods|tar|tgz|zip|gz|xz|bz2)){1,4}(?=/|$)", re.IGNORECASE
)


class ReadOptions(NamedTuple):
    """The user's options for reading a file of questions."""

    columns: Columns
    encoding: str
    separators: Sequence[str] | None


class _Entry(NamedTuple):
    file: str
    """The name of the question's file without suffixes, or "" if the data is a single file."""
    position: int
    source: str
    label: str
    task: Task


def read_splits(path: Path, read_options: ReadOptions) -> tuple[dict[str, Split], Summary]:
    """Read the tasks in `path` by split. Ids are assigned over the whole data, so they do not depend on the split."""
    entries: list[_Entry] = []
    report = Report()
    size = sum(file.stat().st_size for file in list_files(path) if file.exists())
    with progress(f"Reading {path.name}", total=size, unit="B") as bar, encoding_option("encoding"):
        schema = question_schema(read_options.columns)
        rows = read_rows(path, schema, encoding=read_options.encoding, report=report, on_read=bar.update)
        for (label, member), of_file in itertools.groupby(rows, lambda row: (row.label, row.member)):
            # The sheets of a workbook that is given by itself go by their own names.
            name = member.removeprefix(f"{path.name}/") if path.is_file() else member
            entries += _read_file(of_file, "" if label == str(path) else name, read_options, report)
    if not entries:
        raise DataError(f"{path}: holds no questions with answers")
    entries.sort(key=lambda entry: entry.file)
    splits: dict[str, list[Task]] = {}
    for entry, task_id, split in zip(entries, _ids(entries), _split_names(entries), strict=True):
        splits.setdefault(split, []).append(entry.task._replace(id=task_id))
    return {name: Split.of(tasks) for name, tasks in splits.items()}, report.summary(len(entries), "question(s)")


def _read_file(rows: Iterable[Row], name: str, read_options: ReadOptions, report: Report) -> list[_Entry]:
    """Read the questions of one file, whose `name` is "" if it is the only file."""
    file, columns = _SUFFIXES.sub("", name), read_options.columns
    entries: list[_Entry] = []
    named = field_names(columns, "gold")
    reader = GoldReader(named, read_options.separators)
    # Among several files, a test set may keep its answers private.
    may_lack_answers = _named_split(file) == "test"
    positions = itertools.count()
    for row in rows:
        if row.number == 1 and is_passage(row.fields, columns):
            if not name:
                raise row.error("is a passage, not a question; pass this file as corpus, or set columns=question=NAME")
            report.skip("file(s) with passages in place of questions", name)
            return []
        try:
            for fields, position in zip(questions_in(row.fields), positions, strict=False):
                if is_unanswerable(fields):
                    report.skip("question(s) marked as unanswerable")
                    continue
                if not entries:
                    require_columns(fields, columns, ("question", "id", *["gold"] * (not may_lack_answers)))
                task = read_task(fields, columns, report)
                if row.in_table and task.question[:-1] in MISSING:
                    raise ValueError(f"has no question: {task.question[:-1]!r} stands for a missing value")
                if not (named or may_lack_answers or has_gold_column(fields)):
                    found = brief(list(fields), 100)
                    raise ValueError(f"has no answer among its columns {found}; name one with columns=gold=NAME")
                reader.add(row, fields, task.question)
                entries.append(_Entry(file, position, source_label(fields), split_label(fields), task))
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
    """Make unique ids from each row's source and its id or position. Clashes add the file's name, then a count."""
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


_KEYS = ("question", "questions", "query", "problem", "prompt", "paragraphs")
"""A question's row has at least one of these columns, unless the user names the question's column."""

_QUESTIONS = ("question", "questions", "query", "extra_info.question", "env_kwargs.question")
_IDS = ("id", "_id", "question_id", "questionid", "qid")
_TYPES = ("type", "question_type", "data_source", "metadata.type", "prop", "metadata.prop")
_DECOMPOSITIONS = ("question_decomposition", "metadata.question_decomposition")
_TAGS = ("<search>", "<answer>")


def question_schema(columns: Columns) -> Schema:
    """Describe a file of questions to the table reader, given the columns that the user has named."""
    named = () if by_position(columns) else [name.partition(".")[0] for name in field_names(columns, "question")]
    hint = "name its columns, as in columns=question=NAME,gold=NAME, or by position from 0 if there is no header"
    return Schema(named or _KEYS, _dpr_columns, by_position(columns), hint=hint, least_columns=2)


def _dpr_columns(cells: Sequence[str]) -> Sequence[str] | None:
    """Name the columns of DPR's files, which have no header, and a question and a list of answers on each line."""
    return ("question", "answers") if len(cells) == 2 and cells[1].startswith(("['", '["')) else None


def require_columns(fields: Fields, columns: Columns, roles: Sequence[str]) -> None:
    """Refuse a row that lacks a column which the user has named."""
    for role in roles:
        for name in field_names(columns, role):
            if name not in fields and name.partition(".")[0] not in fields:
                other = "; a corpus's ids are named by passage_id" if role == "id" else ""
                raise ValueError(f"has no column {name!r} for {role}; {suggest(name, fields)}{other}")


def questions_in(fields: Fields) -> Iterator[Fields]:
    """Yield the row itself, or each question of a SQuAD article with its paragraph as `context`."""
    paragraphs = fields.get("paragraphs")
    if not (isinstance(paragraphs, list) and any(isinstance(one, dict) and "qas" in one for one in paragraphs)):
        yield fields
        return
    for paragraph in paragraphs:
        asked = paragraph.get("qas") if isinstance(paragraph, dict) else None
        if not isinstance(asked, list) or not all(isinstance(question, dict) for question in asked):
            raise ValueError("has a paragraph without a list of SQuAD `qas`")
        for question in asked:
            yield {"title": fields.get("title"), "context": paragraph.get("context"), **question}


def is_passage(fields: Fields, columns: Columns) -> bool:
    """Whether a row belongs to a corpus."""
    has_text = any(name in fields for name in ("contents", "text", "content", *field_names(columns, "text")))
    return has_text and not any(name in fields for name in (*_KEYS, *field_names(columns, "question")))


def is_unanswerable(fields: Fields) -> bool:
    """Whether SQuAD 2, MuSiQue-Full or MS MARCO marks a question as having no answer."""
    if "No Answer Present." in str(fields.get("answers")):
        return True
    return str(fields.get("is_impossible")).lower() == "true" or str(fields.get("answerable")).lower() == "false"


def split_label(fields: Fields) -> str:
    """The split that a row says it is in, or ""."""
    return sys.intern(canonical_split(_first_filled(fields, ("split", "extra_info.split"))[1]))


def source_label(fields: Fields) -> str:
    """The data set that a row of a mixed file comes from, or ""."""
    return sys.intern(_first_filled(fields, ("data_source",))[1])


def read_task(fields: Fields, columns: Columns, report: Report) -> Task:
    """Read a row as a task that has no golds yet. Its id is the row's own, or ""."""
    named = field_names(columns, "question")
    messages = _messages(fields.get("prompt"))
    asked = next((text for role, text in reversed(messages) if role == "user"), "").strip()
    # A prompt that teaches the tags is the first observation. Any other is a question, if the row has none.
    instructs = any(tag in text for _, text in messages for tag in _TAGS)
    column, question = _first_filled(fields, () if named == ("prompt",) else named or _QUESTIONS)
    if not question and (not named or named == ("prompt",)):
        whole = asked.removeprefix("Question:")
        column, question = "prompt", (asked.rpartition("Question:")[2] if instructs else whole).strip()
    elif not instructs and _adds_to_question(asked, question):
        report.skip("prompt(s) without <search> or <answer>")
    if not question and not named:
        column, question = _first_filled(fields, ("problem",))
    if not question:
        raise ValueError(_no_question(fields, named))
    question = question if question.endswith(("?", "？")) else question + "?"
    id_column, task_id = _first_filled(fields, field_names(columns, "id") or _IDS)
    report.used("question", [column])
    report.used("id", [id_column] if id_column else [])
    frame = _frame(messages, question) if instructs else ()
    return Task(task_id, question, (), sys.intern(_task_type(fields)), frame)


def _first_filled(fields: Fields, paths: tuple[str, ...]) -> tuple[str, str]:
    """Return the name and text of the first of the columns that is filled."""
    for path in paths:
        if (value := lookup(fields, path)) is not None and (text := scalar_text(value)):
            return path, text
    return "", ""


def _no_question(fields: Fields, named: tuple[str, ...]) -> str:
    if empty := next((name for name in named or _KEYS if name in fields), None):
        return f"has no question: {empty!r} is empty; fill it in or remove the row"
    return f"has no question among its columns {brief(list(fields), 100)}; name one with columns=question=NAME"


def _adds_to_question(prompt: str, question: str) -> bool:
    """Whether a prompt holds the question and something else, such as hints."""
    bare = question.rstrip("?？")
    return bare in prompt and bool(prompt.replace(bare, "").replace("Question:", "").strip("?？ \t\n"))


def _task_type(fields: Fields) -> str:
    if named := _first_filled(fields, _TYPES)[1]:
        return named
    steps = next((found for path in _DECOMPOSITIONS if (found := unpack(lookup(fields, path)))), None)
    return f"{len(steps)}hop" if isinstance(steps, list) else "question"


def _messages(prompt: Any) -> list[tuple[str, str]]:
    """The roles and texts in a `prompt` column."""
    listed = unpack(prompt)
    if listed is None:
        return []
    if isinstance(listed, list) and all(
        isinstance(one, dict) and isinstance(one.get("content"), str) for one in listed
    ):
        return [(one.get("role") or "user", one["content"]) for one in listed]
    if isinstance(prompt, str):
        return [("user", prompt)]
    raise ValueError(f"has the prompt {brief(prompt)}, which is neither text nor a list of messages")


def _frame(messages: list[tuple[str, str]], question: str) -> tuple[str, ...]:
    """Split the data's prompt where the question stands. Return () if the prompt does not contain the question."""
    text = "\n\n".join(content for _, content in messages if content)
    return tuple(map(sys.intern, text.split(question))) if question.rstrip("?？") in text else ()
