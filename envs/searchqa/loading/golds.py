"""The gold answers of a question file: which columns hold them, and what each cell means.

Some cells can only be understood beside the rest of their column. `1969.0` is a year that pandas wrote as a float if
the whole column is like that, and `1` is the position of a choice only if every row's answer is one. So a `GoldReader`
first takes all rows of a file, and then gives their golds.
"""

import functools
import json
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from agentbench.core.errors import brief
from agentbench.data.records import Row
from agentbench.envs.searchqa.loading.cells import MISSING, Fields, answer_text, lookup, scalar_text, unpack
from agentbench.graders.qa import qa_normalize

GOLD_COLUMNS = (
    *("golden_answers", "possible_answers", "gold_answers", "answers", "gold_answer", "ground_truth"),
    *("reward_model.ground_truth", "env_kwargs.ground_truth", "answer", "target"),
    *("final_answer", "true_answer", "correct_answer", "reference_answer", "expected_answer", "answerkey"),
    *("golden_answer", "ground_truths", "correct_answers"),
)
"""The columns that may hold the golds. Where a row has several, they must agree, and the first leads."""

_ALIAS_COLUMNS = (
    *("answer_aliases", "aliases", "alias", "alternative_answers", "alternate_answers", "alternative_answer"),
    *("acceptable_answers", "accepted_answers", "other_answers", "human_answers"),
)
_NUMBERED = re.compile(r"(answer|gold|alias)_?[0-9]{1,3}")
_CHOICE_KEYS = ("label", "correct", "solution", "answer_key", "answer_idx", "answer_index", "correct_option")
_PLACEHOLDERS = ("?", "<unk>")  # What GAIA and TriviaQA give for the answers that they keep private.
_DAY_IN_MILLISECONDS = 86_400_000
_PARTS = ("target", "text", "value", "Value", "aliases", "Aliases", "HumanAnswers", "human_answers")
_JOINED = "<|answer_split|>"  # DeepResearcher's data joins golds with this.

_WHOLE_FLOAT = re.compile(r"-?[0-9]+\.0")
_NUMBER = re.compile(r"-?[0-9]+(\.[0-9]+)?(e[-+]?[0-9]+)?")
_THOUSANDS = re.compile(r"\[[0-9]{1,3}(,[0-9]{3})+\]")
_BRACKETED = re.compile(r"\[[^\[\]]*,[^\[\]]*\]")

# For each mark, the share of a column's cells that must hold it for the column to look like lists, and what
# such a cell must match.
_PLURAL_MARKS = {
    "|": (0.0, r"."),
    ";": (0.0, r"^(?!.*&#?\w+;)"),  # But not in &amp;
    "\n": (0.0, r"."),
    ",": (0.5, r",(?![0-9]{3}\b| ?[0-9]{4}\b)"),  # But not in 1,000 or July 20, 1969.
}
_SINGULAR_MARKS = {
    "|": (0.1, r"^[^|\\]+(?<!\(.)\|+\s*[^|\s]"),  # But not in |x| or P(A|B).
    ";": (0.5, r"^(?!.*&#?\w+;)"),
}


class _Entry(NamedTuple):
    """What one question's row says about its golds."""

    row: Row
    question: str
    cells: dict[str, str | list[str]]
    """Each gold column's cell: a single text that is still to be interpreted, or a list of finished answers."""
    choices: dict[str, str]
    """The texts of a multiple-choice question by their labels."""


class _GoldColumns(NamedTuple):
    """The columns of a row that hold golds, and those that hold aliases."""

    groups: tuple[tuple[str, ...], ...]
    """Groups of columns, each of which could hold the golds by itself. The groups must agree."""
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
        self._layouts: list[_GoldColumns] = []
        self.columns: dict[str, None] = {}
        """The columns in which answers were found."""
        self.has_choices = False
        """Whether the answers were labels, and the golds are the texts of the choices that they name."""

    def add(self, row: Row, fields: Fields, question: str) -> None:
        """Add one question's fields. Raises `ValueError` if its answers make no sense."""
        layout = _GoldColumns((self._named,), ()) if self._named else _gold_columns(tuple(fields))
        cells: dict[str, str | list[str]] = {}
        for column in (*(column for group in layout.groups for column in group), *layout.aliases):
            if (value := lookup(fields, column)) is not None:
                try:
                    cells[column] = _cell(value, plural=_is_plural(column), question=question)
                except ValueError as error:
                    raise ValueError(f"{error}; mend {column!r}, or name another with columns=gold=NAME") from None
        self.columns.update((column, None) for column, cell in cells.items() if not _is_placeholder(cell))
        # The row's other fields, which may hold passages, must not stay in memory.
        self._entries.append(_Entry(row._replace(fields={}), question, cells, read_choices(fields)))
        self._layouts.append(layout)

    def golds(self) -> Iterator[tuple[str, ...]]:
        """Yield the golds of each added question. Raises `DataError` if they are missing or ambiguous."""
        if self._entries and not self.columns and any(self._entries[0].cells.values()):
            raise self._entries[0].row.error("has no answer: every row has the same placeholder; give the real answers")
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
            asked = [
                ChoiceQuestion(entry.row, entry.question, entry.choices, str(entry.cells[column])) for entry in entries
            ]
            if golds := golds_of_labels(column, asked):
                self.has_choices = True
                for entry, own in zip(entries, golds, strict=True):
                    entry.cells[column] = own

    def _refuse_lists(self, column: str, entries: Sequence[_Entry]) -> None:
        """Refuse a column whose cells seem to hold several answers, with nothing to say where each ends."""
        texts = [(entry.row, str(entry.cells[column])) for entry in entries if entry.cells[column]]
        plural = _is_plural(column)
        # A file that writes lists as lists elsewhere means these cells as they stand.
        has_lists = any(len(cell) > 1 for entry in self._entries if isinstance(cell := entry.cells.get(column), list))
        found: dict[str, tuple[Row, str]] = {}
        for mark, (share, pattern) in () if has_lists else (_PLURAL_MARKS if plural else _SINGULAR_MARKS).items():
            marked = [(row, text) for row, text in texts if mark in text and re.search(pattern, text)]
            if marked and len(marked) >= share * len(texts):
                found[mark] = marked[0]
        for row, text in texts if plural else ():
            if _BRACKETED.fullmatch(text) and not _THOUSANDS.fullmatch(text):
                found.setdefault(",", (row, text))
        if found:
            row, text = next(iter(found.values()))
            marks = json.dumps(list(found), separators=(",", ":"))
            hint = f"set gold_separator='{marks}' to split the cells, or gold_separator='[]' if each is one answer"
            raise row.error(f"{column!r} is {brief(text)}, which looks like several answers; {hint}")

    def _merge(self, entry: _Entry, layout: _GoldColumns) -> tuple[str, ...]:
        """Combine the golds from all of a row's columns, and refuse columns that disagree."""
        golds: list[str] = []
        first_column = ""
        for group in layout.groups:
            answers = [answer for column in group for answer in self._answers(entry, column)]
            if answers and golds:
                ours, theirs = ({qa_normalize(text) for text in side} for side in (golds, answers))
                # Numbered columns beside another may be the choices of a question that it answers.
                if not (theirs <= ours or (ours < theirs and len(group) == 1)):
                    cause = f"{first_column!r} is {brief(golds, 40)} but {group[0]!r} is {brief(answers, 40)}"
                    raise entry.row.error(f"{cause}; say which holds the golds, as in columns=gold={first_column}")
                answers = [answer for answer in answers if qa_normalize(answer) not in ours]
            golds += answers
            first_column = first_column or (group[0] if answers else "")
        if not golds:
            raise entry.row.error(_missing_gold_message(entry, layout))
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
def _gold_columns(names: tuple[str, ...]) -> _GoldColumns:
    numbered = [(found[1], name) for name in names if (found := _NUMBERED.fullmatch(name))]
    groups = {name: [name] for name in GOLD_COLUMNS if name in names or name.partition(".")[0] in names}
    # These names also serve for gold passages and for flags.
    groups = groups or {name: [name] for name in ("gold", "golds") if name in names}
    aliases = [name for name in _ALIAS_COLUMNS if name in names]
    # `answer2` joins the group of `answer`, but a series that starts at `answer1` is a group of its own.
    own_series = {stem for stem, name in numbered if int(name.removeprefix(stem).strip("_")) <= 1}
    for stem, name in numbered:
        (aliases if stem == "alias" else groups.setdefault(f"{stem}#" if stem in own_series else stem, [])).append(name)
        if key := next((key for key in _CHOICE_KEYS if key in names), None):
            raise ValueError(f"{name!r} may be a gold, or a choice that {key!r} picks from; set columns=gold=NAME")
    return _GoldColumns(tuple(map(tuple, groups.values())), tuple(aliases))


def _is_placeholder(cell: str | list[str]) -> bool:
    return all(text in ("", *_PLACEHOLDERS) for text in ([cell] if isinstance(cell, str) else cell))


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
            return _texts(text) if _JOINED in text else answer_text(text)
        value = listed
    if isinstance(value, list) and len(value) == 1 and type(value[0]) is int:
        return str(value[0])  # It may be the position of a choice.
    return _texts(value) if isinstance(value, list | dict) else answer_text(value)


def _texts(value: Any) -> list[str]:
    """Every answer in a list or object."""
    if isinstance(value, dict):
        if not any(part in value for part in _PARTS):
            raise ValueError(f"has the answer {brief(value)}, which is neither text nor a list of texts")
        value = [value.get(part) for part in _PARTS]
    if isinstance(value, list):
        return [answer for item in value for answer in _texts(item)]
    return [text for part in answer_text(value).split(_JOINED) if (text := part.strip())]


def _truth(value: bool, question: str) -> list[str]:
    asks_for_the_word = re.search(r"\b(true|false)\b", question, re.IGNORECASE | re.ASCII)
    return [scalar_text(value), *([str(value).lower()] if asks_for_the_word else [])]


def _restore_types(column: str, entries: Sequence[_Entry]) -> None:
    """Read the floats and booleans that were saved as text. Among other texts, they may also be meant as written."""
    cells = [(e, text) for e in entries if (text := str(e.cells[column])) and not (e.row.in_table and text in MISSING)]
    all_numbers = all(_NUMBER.fullmatch(text) for _, text in cells)
    all_booleans = all(text.lower() in ("true", "false") for _, text in cells)
    if cells and all(
        re.fullmatch("-?[0-9]{10,14}", text) and not int(text) % _DAY_IN_MILLISECONDS for _, text in cells
    ):
        hint = 'save them with date_format="iso", or write a number as a list of texts'
        raise cells[0][0].row.error(f"{column!r} is {cells[0][1]}, which looks like pandas' form of a date; {hint}")
    for entry, text in cells:
        if entry.row.in_table and _WHOLE_FLOAT.fullmatch(text):
            # A small number may be a version or a rating, which is written so.
            entry.cells[column] = [text[:-2]] if all_numbers and abs(float(text)) >= 100 else [text[:-2], text]
        elif entry.row.in_table and text.lower() in ("true", "false"):
            truth = _truth(text.lower() == "true", entry.question)
            entry.cells[column] = truth if all_booleans else [text, *truth]


def _missing_gold_message(entry: _Entry, layout: _GoldColumns) -> str:
    column = next((column for group in layout.groups for column in group), "answer")
    if cell := entry.cells.get(column):
        hint = f"fill it in, remove the row, or write {json.dumps([cell])} if that is the answer"
        return f"has no answer: {column!r} is {brief(cell)}, which stands for a missing value; {hint}"
    return f"has no answer: {column!r} is empty; fill it in or remove the row"


def has_gold_column(fields: Fields) -> bool:
    """Whether a row has any column that is known to hold golds."""
    return bool(_gold_columns(tuple(fields)).groups)


_COLUMN = re.compile(r"(?:(?:option|choice)_?)?([a-j])|(?:option|choice)_?([0-9])")
_LABEL = re.compile(r"\(?([A-Za-z]|[0-9]{1,2})(?:\.0)?\)?")
_ROWS_TO_SEE_A_ZERO = 4


class ChoiceQuestion(NamedTuple):
    """A multiple-choice question, with the answer as its row gives it."""

    row: Row
    question: str
    choices: dict[str, str]
    answer: str


def read_choices(fields: Fields) -> dict[str, str]:
    """Map each label that may name a choice to the choice's text. Labels are letters, positions or the data's own."""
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


def golds_of_labels(column: str, questions: Sequence[ChoiceQuestion]) -> list[list[str]] | None:
    """Turn answers that are labels into golds. Return `None` if the column holds the answers themselves.

    A gold is the text of the choice that is named. If the question shows the choices, the label is a gold too.
    """
    labels = [found[1].lower() if (found := _LABEL.fullmatch(each.answer)) else "" for each in questions]
    has_numbers = any(label.isdigit() for each in questions for label in each.choices)
    if 2 * sum(bool(label) and (has_numbers or not label.isdigit()) for label in labels) <= len(labels):
        return None
    named = [each.choices.get(label) for each, label in zip(questions, labels, strict=True)]
    are_texts = all(each.answer in each.choices.values() for each in questions)
    hint = f"write a letter, or the choice's text in a list, as in {json.dumps([*questions[0].choices.values()][:1])}"
    for each, choice in zip(questions, named, strict=True):
        if choice is None and not are_texts:
            raise each.row.error(f"{column!r} is {each.answer}, which names no choice (they count from 0); {hint}")
        if are_texts and all(named) and choice != each.answer:
            raise each.row.error(f"{column!r} is {each.answer}, which is both a choice and a choice's label; {hint}")
    if are_texts:
        return None
    by_position = all(label.isdigit() for label in labels) and {"0", "a"} <= questions[0].choices.keys()
    if by_position and len(labels) >= _ROWS_TO_SEE_A_ZERO and "0" not in labels:
        raise questions[0].row.error(f"{column!r} is never 0, so it may count the choices from 0 or from 1; {hint}")
    return [
        [str(choice), *[each.answer] * all(text in each.question for text in each.choices.values())]
        for each, choice in zip(questions, named, strict=True)
    ]


def _without_letter(choice: object, letter: str) -> object:
    """Remove a choice's own letter, so that `B. Paris` as the second choice becomes `Paris`."""
    return re.sub(rf"^\(?{letter}[.):] +", "", choice) if isinstance(choice, str) else choice


@functools.lru_cache(maxsize=256)
def _columns(names: tuple[str, ...]) -> list[tuple[str, str]]:
    return [(name, found[1] or found[2]) for name in names if (found := _COLUMN.fullmatch(name))]
