"""Knapsack instances in the formats of Pisinger, Jooken and kplib, with the solutions that come with them."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from pathlib import Path, PurePosixPath

import numpy as np
from numpy.typing import NDArray

from agentbench.core.errors import DataError, brief
from agentbench.data.archives import read_members
from agentbench.data.report import Report
from agentbench.data.text import UTF8
from agentbench.envs.combinatorial.arrays import frozen
from agentbench.envs.combinatorial.loading.text import (
    MAX_SIZE,
    MAX_TOTAL,
    NO_INSTANCE,
    Document,
    Line,
    head_text,
    inner_path,
    read_beside,
    read_document,
    require_distinct,
)

_JOOKEN_INSTANCE, _JOOKEN_SOLUTION, _JOOKEN_TIME = "test.in", "outp.out", "time.out"
_OPTIMA_FOLDER = "-optimum"
_NAMES = re.compile(r".*\.kp|test\.in|knapPI_[0-9_]+|f[0-9]+_l-d_kp_[0-9_]+", re.IGNORECASE)
_FIRST_LINE = re.compile(r"[0-9]+([ \t]+[0-9.eE+]+)?[ \t]*\n")
_HINT = "correct or remove this solution"


@dataclass(frozen=True, eq=False)
class KnapsackRecord:
    """One knapsack instance, in integers whose totals are below 2**53. The arrays are read-only.

    A file with decimals is scaled by powers of ten, so that what fits is decided exactly.
    """

    name: str
    """The file's path inside the folder or archive, without the suffix. Jooken's `test.in` has its folder's path."""
    values: NDArray[np.int64]
    weights: NDArray[np.int64]
    capacity: int
    value_scale: int = 1
    """The file's profits are `values / value_scale`."""
    weight_scale: int = 1
    """The file's weights are `weights / weight_scale`, and likewise its capacity."""
    solution: tuple[int, ...] | None = None
    """The items, counted from 0, of the packing that the data calls optimal. It is feasible."""
    optimum: float | None = None
    """The optimum that the data states, in the file's units."""


def read_knapsacks(path: str | os.PathLike[str], encoding: str = UTF8) -> tuple[KnapsackRecord, ...]:
    """The instances in a file, folder or archive, in the order of their names. Other files are skipped and logged."""
    path = Path(path)
    found: list[tuple[KnapsackRecord, Document]] = []
    answers: dict[PurePosixPath, Document] = {}
    report = Report()
    for member in read_members(path, skip=report.skip):
        inner, alone = inner_path(member), member.label == str(path)
        if not alone and (instance := _answered_by(inner)):
            answers[instance] = read_document(member, encoding)
        elif alone or _NAMES.fullmatch(inner.name) or _looks_like_instance(inner, head_text(member, encoding)):
            document = read_document(member, encoding)
            found.append((_instance(document), replace(document, text="")))
            if alone and inner.name.lower() == _JOOKEN_INSTANCE:
                answers.update((_answer_key(inner), one) for one in read_beside(path, _JOOKEN_SOLUTION, encoding))
        elif inner.name.lower() != _JOOKEN_TIME:
            report.skip(NO_INSTANCE, member.name)
    if not found:
        raise DataError(f"{path}: holds no knapsack instance; give files in the format of Pisinger, Jooken or kplib")
    report.summary(len(found), "instance(s)").announce(path)
    found.sort(key=lambda pair: pair[0].name)
    require_distinct((record.name, document.label) for record, document in found)
    return tuple(_with_answer(record, answers.get(_answer_key(document.path))) for record, document in found)


def _answer_key(instance: PurePosixPath) -> PurePosixPath:
    """The key under which an instance's answer is kept. It ignores the case of Jooken's file name."""
    return instance.with_name(_JOOKEN_INSTANCE) if instance.name.lower() == _JOOKEN_INSTANCE else instance


def _answered_by(path: PurePosixPath) -> PurePosixPath | None:
    """The path of the instance whose optimum a file holds, or `None` if the file is no answer."""
    if path.name.lower() == _JOOKEN_SOLUTION:
        return path.with_name(_JOOKEN_INSTANCE)
    if path.parent.name.endswith(_OPTIMA_FOLDER):
        return _answer_key(PurePosixPath(str(path.parent).removesuffix(_OPTIMA_FOLDER), path.name))
    return None


def _looks_like_instance(path: PurePosixPath, head: str) -> bool:
    return path.name.lower() != _JOOKEN_TIME and bool(_FIRST_LINE.match(head))


def _name(path: PurePosixPath) -> str:
    if path.name == _JOOKEN_INSTANCE and path.parent.name:
        return str(path.parent)
    return str(path.with_suffix("") if path.suffix.lower() in (".kp", ".in", ".txt") else path)


def _instance(document: Document) -> KnapsackRecord:
    lines = document.lines()
    first = next(lines)
    head = first.text.split(maxsplit=2)
    if len(head) not in (1, 2):
        raise first.error(f"expected `n` or `n capacity`, as a knapsack file starts, but found {brief(first.text)}")
    size = first.whole(head[0], "the number of items", 1, MAX_SIZE)
    rest = [line for _, line in zip(range(size + 2), lines, strict=False)]
    if len(rest) < size + 2 - len(head):
        raise (rest or [first])[-1].error(
            f"the file ends before its {size} items and capacity are given; copy it again, or correct the count"
        )
    columns: tuple[str, ...] = ("profit", "weight")
    if len(head) == 2:
        limit, items, spare = first._replace(text=head[1]), rest[:size], rest[size:]
    elif len(rest[0].text.split()) == 1:
        limit, items, spare = rest[0], rest[1 : size + 1], rest[size + 1 :]
    else:
        limit, items, spare, columns = rest[size], rest[:size], rest[size + 1 :], ("id", *columns)
    rows = [(line, line.fields(*columns)) for line in items]
    if "id" in columns:
        _check_ids(rows)
    values, value_scale = _scaled([(line, words[-2]) for line, words in rows], "profit")
    loads = [*((line, words[-1]) for line, words in rows), (limit, limit.fields("capacity")[0])]
    weights, weight_scale = _scaled(loads, "weight or capacity")
    record = KnapsackRecord(_name(document.path), values, weights[:-1], int(weights[-1]), value_scale, weight_scale)
    if len(head) == 2 and spare and len(flags := spare[0].text.split()) == size and set(flags) <= {"0", "1"}:
        record = _with_solution(record, [item for item, flag in enumerate(flags) if flag == "1"], spare.pop(0))
    if spare:
        raise spare[0].error(f"there is more than the {size} items of line {first.number}; remove it, or correct that")
    return record


def _check_ids(rows: Sequence[tuple[Line, list[str]]]) -> None:
    seen: dict[int, int] = {}
    for line, (word, *_) in rows:
        if (first := seen.setdefault(line.whole(word, "the id"), line.number)) != line.number:
            raise line.error(f"item {word} was already given on line {first}; each line is `id profit weight`")


def _scaled(cells: Sequence[tuple[Line, str]], what: str) -> tuple[NDArray[np.int64], int]:
    """Numbers times the least power of ten that makes them all whole, and that power."""
    ratios = [line.decimal(word, f"the {what}").as_integer_ratio() for line, word in cells]
    scale = 1
    for _, denominator in ratios:
        while scale % denominator:
            scale *= 10
    numbers, total = [numerator * scale // denominator for numerator, denominator in ratios], 0
    for (line, _), number in zip(cells, numbers, strict=True):
        if (total := total + number) >= MAX_TOTAL or scale >= MAX_TOTAL:
            raise line.error(f"the {what} takes the total beyond exact arithmetic (2**53); round to fewer digits")
    return frozen(np.array(numbers, dtype=np.int64)), scale


def _with_solution(record: KnapsackRecord, items: list[int], line: Line) -> KnapsackRecord:
    if record.weights[items].sum() > record.capacity:
        raise line.error(f"the stated packing is heavier than the capacity; {_HINT}")
    optimum = int(record.values[items].sum()) / record.value_scale
    return replace(record, solution=tuple(sorted(items)), optimum=optimum)


def _with_answer(record: KnapsackRecord, answer: Document | None) -> KnapsackRecord:
    """The record with its answer file's content: the optimum, or -1 for none, then any packed `profit weight` lines."""
    lines = list(answer.lines()) if answer else []
    if not lines or lines[0].text == "-1":
        return record
    first, *packed = lines
    optimum = first.decimal(first.fields("optimum")[0], "the optimum")
    if packed:
        record = _with_solution(record, _match(record, packed), first)
    if record.optimum is None:
        return replace(record, optimum=float(optimum))
    if round(record.optimum, max(0, -int(optimum.as_tuple().exponent))) != float(optimum):
        raise first.error(f"the optimum is {optimum}, but the stated packing is worth {record.optimum}; {_HINT}")
    return record


def _match(record: KnapsackRecord, lines: Sequence[Line]) -> list[int]:
    """The items that lines of `profit weight` stand for. Equal items are taken in the file's order."""
    unused: defaultdict[tuple[Fraction, ...], list[int]] = defaultdict(list)
    for item in reversed(range(len(record.values))):
        value, weight = int(record.values[item]), int(record.weights[item])
        unused[Fraction(value, record.value_scale), Fraction(weight, record.weight_scale)].append(item)
    items = []
    for line in lines:
        alike = unused[tuple(Fraction(line.decimal(word, "a number")) for word in line.fields("profit", "weight"))]
        if not alike:
            raise line.error(f"{record.name} has no further item {brief(line.text)}; {_HINT}")
        items.append(alike.pop())
    return items
