"""The gold answers of a question file: which columns hold them, and what each cell means.

Some cells can only be understood beside the rest of their column. `1969.0` is a year that pandas wrote as a float if
the whole column is like that, and `1` is the position of a choice only if every row's answer is one. So a `GoldReader`
first takes all rows of a file, and then gives their golds.
"""

import datetime
import decimal
import functools
import json
import math
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from agentbench.core.errors import brief
from agentbench.data.records import Row
from agentbench.envs.searchqa.cells import MISSING, Fields, lookup, scalar_text, unpack
from agentbench.graders.qa import qa_normalize

GOLD_COLUMNS = (
    *("golden_answers", "possible_answers", "gold_answers", "answers", "gold_answer", "ground_truth"),
    *("reward_model.ground_truth", "env_kwargs.ground_truth", "answer", "target"),
    *("final_answer", "true_answer", "correct_answer", "reference_answer", "expected_answer", "answerkey"),
    *("golden_answer", "ground_truths", "correct_answers", "gold", "golds"),
)
"""The columns that may hold the golds. Where a row has several, they must agree, and the first leads."""

_ALIAS_COLUMNS = (
    *("answer_aliases", "aliases", "alias", "alternative_answers", "alternate_answers", "alternative_answer"),
    *("acceptable_answers", "accepted_answers", "other_answers", "human_answers"),
)
_NUMBERED = re.compile(r"(answer|gold|alias)_?[0-9]{1,3}")
_CHOICE_KEYS = ("label", "correct", "answer_key", "answer_idx", "answer_index", "correct_option", "correct_choice")
_CHOICE_COLUMN = re.compile(r"(?:(?:option|choice)_?)?([a-j])|(?:option|choice)_?([0-9])")
_PARTS = ("target", "text", "value", "Value", "aliases", "Aliases", "HumanAnswers", "human_answers")
_JOINED = "<|answer_split|>"  # DeepResearcher's data joins golds with this.

_WHOLE_FLOAT = re.compile(r"-?[0-9]+\.0")
_NUMBER = re.compile(r"-?[0-9]+(\.[0-9]+)?(e[-+]?[0-9]+)?")
_MIDNIGHT = re.compile(r"([0-9]{4}-[0-9]{2}-[0-9]{2})[T ]00:00:00(?:\.0+)?(?:Z|[+-]00:?00)?")
_THOUSANDS = re.compile(r"\[[0-9]{1,3}(,[0-9]{3})+\]")
_BRACKETED = re.compile(r"\[[^\[\]]*,[^\[\]]*\]")

# For each mark, the share of a column's cells that must hold it for the column to look like lists.
_PLURAL_MARKS = {"|": 0.0, ";": 0.0, "\n": 0.0, ",": 0.5}
_SINGULAR_MARKS = {"|": 0.1, ";": 0.5}
_MARK = {
    "|": re.compile(r"^[^|$\\(]*\w[^|$\\(]*\|+\s*\w"),  # But not in |x| or P(A|B).
    ";": re.compile(r"^[^&]*\w[^&]*;\s*\w"),  # But not in &amp;
    "\n": re.compile("\n"),
    ",": re.compile(r",(?![0-9]{3}\b| ?[0-9]{4}\b)"),  # But not in 1,000 or July 20, 1969.
}


class _Entry(NamedTuple):
    """What one question's row says about its golds."""

    row: Row
    question: str
    cells: dict[str, str | list[str]]
    """By column: a single text, which its column may still explain, or answers that are taken as they stand."""
    choices: dict[str, str]
    """The texts of a multiple-choice question by their labels."""


class _Layout(NamedTuple):
    """The gold columns among a row's."""

    rivals: tuple[tuple[str, ...], ...]
    """Groups of columns that each claim to be the golds."""
    aliases: tuple[str, ...]


class GoldReader:
    """Reads the golds of one file.

    Args:
        named: The columns that the user has named. Every answer in them is a gold, and no other column is.
        separators: The texts that stand between the answers within a cell. `None` leaves it open, so that a column
            which looks as if it had some is refused.
    """

    def __init__(self, named: tuple[str, ...], separators: Sequence[str] | None) -> None:
        self._named, self._separators = named, separators
        self._entries: list[_Entry] = []
        self._layouts: list[_Layout] = []
        self.columns: dict[str, None] = {}
        """The columns in which answers were found."""
        self.has_choices = False
        """Whether the answers were labels, and the golds are the texts of the choices that they name."""

    def add(self, row: Row, fields: Fields, question: str) -> None:
        """Take one question's fields. Raises `ValueError` if its answers make no sense."""
        layout = _Layout((self._named,), ()) if self._named else _layout(tuple(fields))
        cells: dict[str, str | list[str]] = {}
        for column in (*(column for group in layout.rivals for column in group), *layout.aliases):
            if (value := lookup(fields, column)) is not None:
                cells[column] = _cell(value, plural=_is_plural(column), question=question)
        self.columns.update((column, None) for column, cell in cells.items() if cell)
        # The row's other fields, which may hold passages, must not stay in memory.
        self._entries.append(_Entry(row._replace(fields={}), question, cells, _choices(fields)))
        self._layouts.append(layout)

    def golds(self) -> Iterator[tuple[str, ...]]:
        """The golds of each question that was added. Raises `DataError` for one that has none, or ambiguous ones."""
        self._resolve_choices()
        for column in self.columns:
            texts = [entry for entry in self._entries if isinstance(entry.cells.get(column), str)]
            if self._separators is None:
                self._refuse_lists(column, texts)
            _restore_types(column, texts)
        for entry, layout in zip(self._entries, self._layouts, strict=True):
            yield self._merge(entry, layout)

    def _resolve_choices(self) -> None:
        """Replace labels such as `1` or `B` by the choices that they name, if that is what a column holds."""
        for column in self.columns:
            entries = [
                e for e in self._entries if e.choices and isinstance(e.cells.get(column), str) and e.cells[column]
            ]
            answers = [str(entry.cells[column]) for entry in entries]
            if not entries or not all(re.fullmatch(r"\(?([A-Za-z]|[0-9]{1,2})(\.0)?\)?", text) for text in answers):
                continue
            labels = (text.strip("()").removesuffix(".0").lower() for text in answers)
            named = [entry.choices.get(label) for entry, label in zip(entries, labels, strict=True)]
            are_texts = all(text in entry.choices.values() for entry, text in zip(entries, answers, strict=True))
            cure = f"write the choice's text as a list, as in {json.dumps([next(iter(entries[0].choices.values()))])}"
            for entry, answer, choice in zip(entries, answers, named, strict=True):
                if choice is None and not are_texts:
                    raise entry.row.error(f"{column!r} is {answer}, which names no choice (they count from 0); {cure}")
                if are_texts and all(named) and choice != answer:
                    raise entry.row.error(
                        f"{column!r} is {answer}, which is both a choice and a choice's label; {cure}"
                    )
            if not are_texts:
                self.has_choices = True
                for entry, choice in zip(entries, named, strict=True):
                    entry.cells[column] = [str(choice)]

    def _refuse_lists(self, column: str, entries: Sequence[_Entry]) -> None:
        """Refuse a column whose cells seem to hold several answers, with nothing to say where each ends."""
        texts = [(entry.row, str(entry.cells[column])) for entry in entries if entry.cells[column]]
        plural = _is_plural(column)
        # A file that writes lists as lists elsewhere means these cells as they stand.
        has_lists = any(len(cell) > 1 for entry in self._entries if isinstance(cell := entry.cells.get(column), list))
        found: dict[str, tuple[Row, str]] = {}
        for mark, share in () if has_lists else (_PLURAL_MARKS if plural else _SINGULAR_MARKS).items():
            marked = [(row, text) for row, text in texts if mark in text and _MARK[mark].search(text)]
            if marked and len(marked) >= share * len(texts):
                found[mark] = marked[0]
        for row, text in texts if plural else ():
            if _BRACKETED.fullmatch(text) and not _THOUSANDS.fullmatch(text):
                found.setdefault(",", (row, text))
        if found:
            row, text = next(iter(found.values()))
            marks = json.dumps(list(found), separators=(",", ":"))
            cure = f"set gold_separator='{marks}' to split the cells, or gold_separator='[]' if each is one answer"
            raise row.error(f"{column!r} is {brief(text)}, which looks like several answers; {cure}")

    def _merge(self, entry: _Entry, layout: _Layout) -> tuple[str, ...]:
        """The golds of a row from all its columns."""
        golds: list[str] = []
        leader = ""
        for group in layout.rivals:
            answers = [answer for column in group for answer in self._answers(entry, column)]
            if answers and golds:
                ours, theirs = ({qa_normalize(text) for text in side} for side in (golds, answers))
                # Numbered columns beside another may be the choices of a question that it answers.
                if not (theirs <= ours or (ours < theirs and len(group) == 1)):
                    cause = f"{leader!r} is {brief(golds, 40)} but {group[0]!r} is {brief(answers, 40)}"
                    raise entry.row.error(f"{cause}; say which holds the golds, as in columns=gold={leader}")
                answers = [answer for answer in answers if qa_normalize(answer) not in ours]
            golds += answers
            leader = leader or (group[0] if answers else "")
        if not golds:
            raise entry.row.error(_why_none(entry, layout))
        return tuple(dict.fromkeys(golds + [text for name in layout.aliases for text in self._answers(entry, name)]))

    def _answers(self, entry: _Entry, column: str) -> list[str]:
        cell = entry.cells.get(column, [])
        if isinstance(cell, list):
            return cell
        if entry.row.in_table and cell in MISSING:
            return []
        parts = [cell]
        if separators := [mark for mark in self._separators or () if mark in cell]:
            inner = cell[1:-1] if cell.startswith("[") and cell.endswith("]") else cell
            parts = re.split("|".join(map(re.escape, sorted(separators, key=len, reverse=True))), inner)
        return [text for part in parts if (text := part.strip())]


@functools.lru_cache(maxsize=256)
def _layout(names: tuple[str, ...]) -> _Layout:
    numbered = [(found[1], name) for name in names if (found := _NUMBERED.fullmatch(name))]
    rivals = {name: [name] for name in GOLD_COLUMNS if name in names or name.partition(".")[0] in names}
    aliases = [name for name in _ALIAS_COLUMNS if name in names]
    for stem, name in numbered:
        (aliases if stem == "alias" else rivals.setdefault(stem, [])).append(name)
        if key := next((key for key in _CHOICE_KEYS if key in names), None):
            raise ValueError(f"{name!r} may be a gold, or a choice that {key!r} picks from; set columns=gold=NAME")
    return _Layout(tuple(map(tuple, rivals.values())), tuple(aliases))


def _is_plural(column: str) -> bool:
    return column.endswith(("answers", "aliases", "golds", "truths"))


def _cell(value: Any, *, plural: bool, question: str) -> str | list[str]:
    if isinstance(value, bool):
        return _truth(value, question)
    if isinstance(value, str):
        text = value.strip()
        listed = unpack(text)
        # Without quotes inside, brackets may be an interval, a matrix or a set, which is one answer.
        is_list = isinstance(listed, list) and (plural or "," not in text) and not _THOUSANDS.fullmatch(text)
        if listed is text or not (is_list or "'" in text or '"' in text):
            return _texts(text) if _JOINED in text else _scalar(text)
        value = listed
    return _texts(value) if isinstance(value, list | dict) else _scalar(value)


def _texts(value: Any) -> list[str]:
    """Every answer in a list or object."""
    if isinstance(value, dict):
        if not any(part in value for part in _PARTS):
            raise ValueError(f"has the answer {brief(value)}, which is neither text nor a list of texts")
        value = [value.get(part) for part in _PARTS]
    if isinstance(value, list):
        return [answer for item in value for answer in _texts(item)]
    return [text for part in _scalar(value).split(_JOINED) if (text := part.strip())]


def _scalar(value: Any) -> str:
    """A single answer as a person would write it."""
    if isinstance(value, float) and math.isfinite(value) and not value.is_integer():
        # 3.14 as a 32-bit float comes back as 3.140000104904175, or from pandas' JSON as 3.1400001049.
        short = float(f"{value:.6g}")
        widened = abs(short) < 1e38 and abs(float(np.float32(short)) - value) <= min(1e-10, 1e-9 * abs(value))
        return np.format_float_positional(short if widened else value)
    if isinstance(value, decimal.Decimal):
        return format(value.normalize(), "f")
    text = value.isoformat() if isinstance(value, datetime.time) else scalar_text(value)
    return midnight[1] if (midnight := _MIDNIGHT.fullmatch(text)) else text


def _truth(value: bool, question: str) -> list[str]:
    asks_for_the_word = re.search(r"\b(true|false)\b", question, re.IGNORECASE | re.ASCII)
    return [scalar_text(value), *([str(value).lower()] if asks_for_the_word else [])]


def _restore_types(column: str, entries: Sequence[_Entry]) -> None:
    """Read the floats and booleans that were saved as text. Among other texts, they may also be meant as written."""
    cells = [(e, text) for e in entries if (text := str(e.cells[column])) and not (e.row.in_table and text in MISSING)]
    all_numbers = all(_NUMBER.fullmatch(text) for _, text in cells)
    all_booleans = all(text.lower() in ("true", "false") for _, text in cells)
    for entry, text in cells:
        if _WHOLE_FLOAT.fullmatch(text) and (all_numbers or entry.row.in_table):
            entry.cells[column] = [text[:-2]] if all_numbers else [text[:-2], text]
        elif entry.row.in_table and text.lower() in ("true", "false"):
            truth = _truth(text.lower() == "true", entry.question)
            entry.cells[column] = truth if all_booleans else [text, *truth]


def _choices(fields: Fields) -> dict[str, str]:
    """A row's choices under each label that may name one: a letter, and a position from 0 or the data's own label."""
    listed = unpack(fields.get("choices") or fields.get("options"))
    if isinstance(listed, dict) and isinstance(listed.get("text"), list) and isinstance(listed.get("label"), list):
        listed = dict(zip(listed["label"], listed["text"], strict=False))
    if listed is None:
        listed = {label: fields[name] for name, label in _choice_columns(tuple(fields))}
    if isinstance(listed, list):
        listed = {label: text for at, text in enumerate(listed[:26]) for label in (at, chr(ord("a") + at))}
    if not isinstance(listed, dict) or len(listed) < 2:
        return {}
    return {str(label).lower(): _scalar(text) for label, text in listed.items() if not isinstance(text, list | dict)}


@functools.lru_cache(maxsize=256)
def _choice_columns(names: tuple[str, ...]) -> list[tuple[str, str]]:
    return [(name, found[1] or found[2]) for name in names if (found := _CHOICE_COLUMN.fullmatch(name))]


def _why_none(entry: _Entry, layout: _Layout) -> str:
    column = next((column for group in layout.rivals for column in group), "answer")
    if cell := entry.cells.get(column):
        cure = f"fill it in, remove the row, or write {json.dumps([cell])} if that is the answer"
        return f"has no answer: {column!r} is {brief(cell)}, which stands for a missing value; {cure}"
    return f"has no answer: {column!r} is empty; fill it in or remove the row"


def has_gold_column(fields: Fields) -> bool:
    """Whether a row has any column that is known to hold golds."""
    return bool(_layout(tuple(fields)).rivals)
