"""What a row of a question file says, apart from its golds. A row that makes no sense raises `ValueError`."""

import sys
from collections.abc import Iterator, Sequence
from typing import Any

from agentbench.core.errors import brief, suggest
from agentbench.core.splits import canonical_split
from agentbench.data.columns import Columns, by_position, field_names
from agentbench.data.report import Report
from agentbench.data.tables import Schema
from agentbench.envs.searchqa.cells import Fields, lookup, scalar_text, unpack
from agentbench.envs.searchqa.question import Task

_KEYS = ("question", "questions", "query", "problem", "prompt", "paragraphs")
"""A row has at least one of these, unless the user names the question's column."""

_QUESTIONS = ("question", "questions", "query", "extra_info.question", "env_kwargs.question")
_IDS = ("id", "_id", "question_id", "questionid", "qid")
_TYPES = ("type", "question_type", "data_source", "metadata.type", "prop", "metadata.prop")
_DECOMPOSITIONS = ("question_decomposition", "metadata.question_decomposition")
_TAGS = ("<search>", "<answer>")


def schema(columns: Columns) -> Schema:
    """What a file of questions looks like, given the columns that the user has named."""
    named = () if by_position(columns) else [name.partition(".")[0] for name in field_names(columns, "question")]
    hint = "name its columns, as in columns=question=NAME,gold=NAME, or by position from 0 if there is no header"
    return Schema(named or _KEYS, _dpr_columns, by_position(columns), hint=hint, least_columns=2)


def _dpr_columns(cells: Sequence[str]) -> Sequence[str] | None:
    """DPR's files have no header, and a question and a printed list of answers on each line."""
    return ("question", "answers") if len(cells) == 2 and cells[1].startswith(("['", '["')) else None


def require_columns(fields: Fields, columns: Columns, roles: Sequence[str]) -> None:
    """Refuse a row that lacks a column which the user has named."""
    for role in roles:
        for name in field_names(columns, role):
            if name not in fields and name.partition(".")[0] not in fields:
                other = "; a corpus's ids are named by passage_id" if role == "id" else ""
                raise ValueError(f"has no column {name!r} for {role}; {suggest(name, fields)}{other}")


def questions_in(fields: Fields) -> Iterator[Fields]:
    """The row itself, or each question of a SQuAD article with its paragraph as `context`."""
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
    return sys.intern(canonical_split(_first(fields, ("split", "extra_info.split"))[1]))


def source_label(fields: Fields) -> str:
    """The data set that a row of a mixed file comes from, or ""."""
    return sys.intern(_first(fields, ("data_source",))[1])


def read_task(fields: Fields, columns: Columns, report: Report) -> Task:
    """The task of a row, still without golds. Its id is the row's own, or ""."""
    named = field_names(columns, "question")
    messages = _messages(fields.get("prompt"))
    asked = next((text for role, text in reversed(messages) if role == "user"), "").strip()
    # A prompt that teaches the tags is the first observation. Any other is a question, if the row has none.
    instructs = any(tag in text for _, text in messages for tag in _TAGS)
    column, question = _first(fields, () if named == ("prompt",) else named or _QUESTIONS)
    if not question and (not named or named == ("prompt",)):
        whole = asked.removeprefix("Question:")
        column, question = "prompt", (asked.rpartition("Question:")[2] if instructs else whole).strip()
    elif not instructs and _says_more(asked, question):
        report.skip("prompt(s) without <search> or <answer>")
    if not question and not named:
        column, question = _first(fields, ("problem",))
    if not question:
        raise ValueError(_no_question(fields, named))
    question = question if question.endswith(("?", "？")) else question + "?"
    id_column, task_id = _first(fields, field_names(columns, "id") or _IDS)
    report.used("question", [column])
    report.used("id", [id_column] if id_column else [])
    frame = _frame(messages, question) if instructs else ()
    return Task(task_id, question, (), sys.intern(_task_type(fields)), frame)


def _first(fields: Fields, paths: tuple[str, ...]) -> tuple[str, str]:
    """The first of the columns that is filled, and its text."""
    for path in paths:
        if (value := lookup(fields, path)) is not None and (text := scalar_text(value)):
            return path, text
    return "", ""


def _no_question(fields: Fields, named: tuple[str, ...]) -> str:
    if empty := next((name for name in named or _KEYS if name in fields), None):
        return f"has no question: {empty!r} is empty; fill it in or remove the row"
    return f"has no question among its columns {brief(list(fields), 100)}; name one with columns=question=NAME"


def _says_more(prompt: str, question: str) -> bool:
    """Whether a prompt holds the question and something else, such as hints."""
    bare = question.rstrip("?？")
    return bare in prompt and bool(prompt.replace(bare, "").replace("Question:", "").strip("?？ \t\n"))


def _task_type(fields: Fields) -> str:
    if named := _first(fields, _TYPES)[1]:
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
    """The data's prompt, split where the question stands; nothing if it does not ask the question."""
    text = "\n\n".join(content for _, content in messages if content)
    return tuple(map(sys.intern, text.split(question))) if question.rstrip("?？") in text else ()
