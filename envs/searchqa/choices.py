"""Multiple-choice questions: their choices, and whether a column's answers are labels that name them."""

import functools
import json
import re
from collections.abc import Sequence
from typing import NamedTuple

from agentbench.data.records import Row
from agentbench.envs.searchqa.cells import Fields, answer_text, unpack

_COLUMN = re.compile(r"(?:(?:option|choice)_?)?([a-j])|(?:option|choice)_?([0-9])")
_LABEL = re.compile(r"\(?([A-Za-z]|[0-9]{1,2})(?:\.0)?\)?")
_ROWS_TO_SEE_A_ZERO = 4


class Answered(NamedTuple):
    """A multiple-choice question with what its row gives as the answer."""

    row: Row
    question: str
    choices: dict[str, str]
    answer: str


def read_choices(fields: Fields) -> dict[str, str]:
    """A row's choices under each label that may name one: a letter, and a position from 0 or the data's own label."""
    listed = unpack(fields.get("choices") or fields.get("options"))
    if isinstance(listed, dict) and isinstance(listed.get("text"), list) and isinstance(listed.get("label"), list):
        listed = dict(zip(listed["label"], listed["text"], strict=False))
    if listed is None:
        listed = {label: fields[name] for name, label in _columns(tuple(fields))}
        # Columns called just `a` and `b` are as likely to be the operands of a sum.
        if len(listed) > 2 and "".join(listed) == "abcdefghij"[: len(listed)]:
            listed = list(listed.values())
    if isinstance(listed, list):
        texts = [_without_letter(text, chr(ord("A") + at)) for at, text in enumerate(listed[:26])]
        listed = {label: text for at, text in enumerate(texts) for label in (at, chr(ord("a") + at))}
    if not isinstance(listed, dict) or len(listed) < 2:
        return {}
    return {
        str(label).lower(): answer_text(text) for label, text in listed.items() if not isinstance(text, list | dict)
    }


def golds_of_labels(column: str, questions: Sequence[Answered]) -> list[list[str]] | None:
    """The golds of each question, or `None` if the column holds the answers themselves and not their labels.

    A gold is the text of the choice that is named. If the question shows the choices, the label is a gold too.
    """
    labels = [found[1].lower() if (found := _LABEL.fullmatch(each.answer)) else "" for each in questions]
    has_numbers = any(label.isdigit() for each in questions for label in each.choices)
    if 2 * sum(bool(label) and (has_numbers or not label.isdigit()) for label in labels) <= len(labels):
        return None
    named = [each.choices.get(label) for each, label in zip(questions, labels, strict=True)]
    are_texts = all(each.answer in each.choices.values() for each in questions)
    cure = f"write a letter, or the choice's text in a list, as in {json.dumps([*questions[0].choices.values()][:1])}"
    for each, choice in zip(questions, named, strict=True):
        if choice is None and not are_texts:
            raise each.row.error(f"{column!r} is {each.answer}, which names no choice (they count from 0); {cure}")
        if are_texts and all(named) and choice != each.answer:
            raise each.row.error(f"{column!r} is {each.answer}, which is both a choice and a choice's label; {cure}")
    if are_texts:
        return None
    by_position = all(label.isdigit() for label in labels) and {"0", "a"} <= questions[0].choices.keys()
    if by_position and len(labels) >= _ROWS_TO_SEE_A_ZERO and "0" not in labels:
        raise questions[0].row.error(f"{column!r} is never 0, so it may count the choices from 0 or from 1; {cure}")
    return [
        [str(choice), *[each.answer] * all(text in each.question for text in each.choices.values())]
        for each, choice in zip(questions, named, strict=True)
    ]


def _without_letter(choice: object, letter: str) -> object:
    """`B. Paris` as the second choice is `Paris`."""
    return re.sub(rf"^\(?{letter}[.):] +", "", choice) if isinstance(choice, str) else choice


@functools.lru_cache(maxsize=256)
def _columns(names: tuple[str, ...]) -> list[tuple[str, str]]:
    return [(name, found[1] or found[2]) for name in names if (found := _COLUMN.fullmatch(name))]
