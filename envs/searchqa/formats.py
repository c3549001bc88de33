"""What a row of a question file says, in each of the upstream formats. A row that makes no sense raises ValueError."""

import datetime
import decimal
import math
import sys
from collections.abc import Iterator, Mapping
from typing import Any

from agentbench.core.errors import brief
from agentbench.core.splits import canonical_split
from agentbench.envs.searchqa.cells import unpack
from agentbench.envs.searchqa.question import Task

Fields = Mapping[str, Any]

COLUMNS = ("question", "questions", "query", "prompt", "paragraphs")
"""A row has at least one of these."""

_QUESTIONS = ("question", "questions", "query", "extra_info.question", "env_kwargs.question")
# The first that holds anything counts. Lists of aliases come first, and `answer`, which may be a prediction, late.
_ANSWERS = (
    *("golden_answers", "possible_answers", "gold_answers", "answers", "gold_answer", "ground_truth"),
    *("reward_model.ground_truth", "env_kwargs.ground_truth", "answer", "target"),
)
_ANSWER_PARTS = ("target", "text", "value", "Value", "aliases", "Aliases")
_IDS = ("id", "_id", "question_id", "questionid", "qid")
_TYPES = ("type", "question_type", "data_source", "metadata.type", "prop", "metadata.prop")
_DECOMPOSITIONS = ("question_decomposition", "metadata.question_decomposition")


class NoAnswerError(ValueError):
    """A question comes without its answer."""


def lookup(fields: Fields, path: str) -> Any:
    """The value at `name` or `name.inner`, or `None`. A flattened table may have the whole path as a column."""
    if path in fields or "." not in path:
        return fields.get(path)
    outer, _, inner = path.partition(".")
    holder = unpack(fields.get(outer))
    return holder.get(inner) if isinstance(holder, dict) else None


def questions_in(fields: Fields) -> Iterator[Fields]:
    """The row itself, or each question of a SQuAD article with its paragraph as `context`."""
    paragraphs = fields.get("paragraphs")
    if "question" in fields or not isinstance(paragraphs, list):
        yield fields
        return
    for paragraph in paragraphs:
        asked = paragraph.get("qas") if isinstance(paragraph, dict) else None
        if not isinstance(asked, list) or not all(isinstance(question, dict) for question in asked):
            raise ValueError("has no question, and its paragraphs have no list of SQuAD `qas`")
        for question in asked:
            yield {"title": fields.get("title"), "context": paragraph.get("context"), **question}


def is_passage(fields: Fields) -> bool:
    """Whether a row belongs to a corpus."""
    return ("contents" in fields or "text" in fields) and not any(name in fields for name in COLUMNS)


def is_unanswerable(fields: Fields) -> bool:
    """Whether SQuAD 2 or MuSiQue-Full marks a question as having no answer."""
    return str(fields.get("is_impossible")).lower() == "true" or str(fields.get("answerable")).lower() == "false"


def split_label(fields: Fields) -> str:
    """The split that a row says it is in, or ""."""
    return sys.intern(canonical_split(_first(fields, ("split", "extra_info.split"))))


def source_label(fields: Fields) -> str:
    """The data set that a row of a mixed file comes from, or ""."""
    return sys.intern(_first(fields, ("data_source",)))


def read_task(fields: Fields) -> Task:
    """The task of a row. Its id is the row's own, or ""."""
    messages = _messages(fields.get("prompt"))
    asked = next((text for role, text in reversed(messages) if role == "user"), "")
    question = _first(fields, _QUESTIONS) or asked.rpartition("Question:")[2].strip()
    if not question:
        raise ValueError(_missing("question", (*_QUESTIONS[:3], "prompt"), fields))
    question = question if question.endswith(("?", "？")) else question + "?"
    frame = _frame(messages, asked, question)
    return Task(_first(fields, _IDS), question, _golds(fields), sys.intern(_task_type(fields)), frame)


def scalar_text(value: Any) -> str:
    """A single value as text, and a missing one as ""."""
    if isinstance(value, str):
        return value.strip()
    if value is None or (isinstance(value, float) and not math.isfinite(value)):
        return ""
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    if isinstance(value, int | float | decimal.Decimal | datetime.date):
        return str(value)
    cure = '; from pandas, save with orient="records"' if isinstance(value, dict) and "0" in value else ""
    raise ValueError(f"has {brief(value)} where text should be{cure}")


def _first(fields: Fields, paths: tuple[str, ...]) -> str:
    for path in paths:
        if (value := lookup(fields, path)) is not None and (text := scalar_text(value)):
            return text
    return ""


def _missing(what: str, names: tuple[str, ...], fields: Fields) -> str:
    if empty := next((name for name in names if name.partition(".")[0] in fields), None):
        return f"has no {what}: {empty!r} is empty; fill it in or remove the row"
    return f"has no {what}; name its column {' or '.join(map(repr, names[:4]))}, not one of {brief(list(fields), 100)}"


def _golds(fields: Fields) -> tuple[str, ...]:
    for path in _ANSWERS:
        if golds := _answers(unpack(lookup(fields, path))):
            return tuple(dict.fromkeys(golds + _answers(unpack(fields.get("answer_aliases")))))
    raise NoAnswerError(_missing("answer", _ANSWERS, fields))


def _answers(value: Any) -> list[str]:
    if isinstance(value, dict):
        if not any(part in value for part in _ANSWER_PARTS):
            raise ValueError(f"has the answer {brief(value)}, which is neither text nor a list of texts")
        value = [value.get(part) for part in _ANSWER_PARTS]
    if isinstance(value, list):
        return [answer for item in value for answer in _answers(item)]
    return [text] if (text := scalar_text(value)) else []


def _task_type(fields: Fields) -> str:
    if named := _first(fields, _TYPES):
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


def _frame(messages: list[tuple[str, str]], asked: str, question: str) -> tuple[str, ...]:
    """The prompt around the question, or nothing unless the data's prompt both asks it and gives an instruction."""
    text = "\n\n".join(content for _, content in messages if content)
    bare = question.rstrip("?？")
    around = asked.replace(bare, "").replace("Question:", "")
    if bare not in text or not (around.strip("?？ \t\n") or "<answer>" in text):
        return ()
    return tuple(map(sys.intern, text.split(question)))
