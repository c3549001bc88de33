import bz2
import csv
import gzip
import io
import json
import lzma
import tarfile
import zipfile

import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentbench import DataError
from agentbench.data import limits
from agentbench.data.json_values import JsonValues
from agentbench.data.records import read_rows

ROWS = [
    {"question": 'Who said "hi, there; you"?', "answer": "Röntgen"},
    {"question": "Two\nlines?", "answer": "1,000"},
    {"question": "Last?", "answer": "yes"},
]
JSONL = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)


def table(delimiter=",", header=("question", "answer")):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, lineterminator="\n").writerows([header, *(row.values() for row in ROWS)])
    return text.getvalue()


def parquet():
    sink = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(ROWS), sink)
    return sink.getvalue()


def tar(files):
    sink = io.BytesIO()
    with tarfile.open(fileobj=sink, mode="w") as archive:
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    return sink.getvalue()


def zipped(files):
    sink = io.BytesIO()
    with zipfile.ZipFile(sink, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return sink.getvalue()


@pytest.fixture
def read(tmp_path):
    def run(content):
        path = tmp_path / "misnamed.txt"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return [row.fields for row in read_rows(path, ("question",))]

    return run


TEXTS = {
    "jsonl": JSONL,
    "array": json.dumps(ROWS),
    "pretty": json.dumps(ROWS, indent=2),
    "pretty objects": "\n".join(json.dumps(row, indent=2) for row in ROWS),
    "wrapped": json.dumps({"version": 1, "data": ROWS}),
    "other case": JSONL.replace("question", "Question"),
    "blank lines": "\n \n" + JSONL.replace("}\n", "}\n\n"),
    "csv": table(),
    "semicolons": table(";"),
    "tsv": table("\t"),
    "header case": table(header=(" Question", "ANSWER ")),
    "excel": "sep=;\nMy questions;\n;\n" + table(";") + ";\n\n",
    "spare columns": table().replace("answer\n", "answer,,\n").replace("yes\n", "yes,,\n"),
}
SAVES = {
    "plain": str.encode,
    "bom and crlf": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "old mac": lambda text: text.replace("\n", "\r").encode(),
    "no last newline": lambda text: text.rstrip("\n").encode(),
    "utf-16": lambda text: text.encode("utf-16"),
    "utf-16 without a mark": lambda text: text.encode("utf-16-le"),
}
PACKS = {
    "gz": gzip.compress,
    "xz": lzma.compress,
    "bz2": bz2.compress,
    "two gzip members": lambda data: gzip.compress(data[:20]) + gzip.compress(data[20:]),
    "tar.gz": lambda data: gzip.compress(tar({"./README.md": b"Hi", "./a/._x": b"\0\5", "./a/x.jsonl": data})),
    "zip": lambda data: zipped({"__MACOSX/x": b"\0\5", "x": data, ".DS_Store": b"\0"}),
    "zip.xz of gz": lambda data: lzma.compress(zipped({"x.gz": gzip.compress(data)})),
}


@pytest.mark.parametrize("save", SAVES)
@pytest.mark.parametrize("text", TEXTS)
def test_every_way_of_saving_gives_the_same_rows(read, text, save):
    assert read(SAVES[save](TEXTS[text])) == ROWS


@pytest.mark.parametrize("pack", PACKS)
def test_packing_is_told_by_content(read, pack):
    assert read(PACKS[pack](JSONL.encode())) == read(PACKS[pack](parquet())) == read(parquet()) == ROWS


def test_a_western_excel_file_is_read_with_a_warning(read):
    with pytest.warns(UserWarning, match="Windows-1252"):
        assert read(table(";").encode("cp1252")) == ROWS


def test_a_tsv_without_quoting(read):
    rows = read('question\tanswer\tnote\n"Big Gap" is by?\tX\t\nNext?\tY\n')
    assert [list(row.values()) for row in rows] == [['"Big Gap" is by?', "X", ""], ["Next?", "Y", ""]]


def test_a_folder_is_read_in_the_order_of_names(tmp_path):
    for name, row in zip(("b/1.jsonl", "a.jsonl", "c.json"), (ROWS[1], ROWS[0], ROWS[2]), strict=True):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(json.dumps(row))
    (tmp_path / "README.md").write_text("Not data")
    rows = list(read_rows(tmp_path, ("question",)))
    assert [(row.member, row.fields) for row in rows] == list(
        zip(("a.jsonl", "b/1.jsonl", "c.json"), ROWS, strict=True)
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "row 1: the file is empty"),
        ("\ufeff\r\n\r\n", "row 1: the file is empty"),
        ("[]", "row 1: the file has no rows"),
        ("question,answer\n", "row 1: the file has no rows"),
        (JSONL[:-9], "row 3: the file is cut short"),
        (json.dumps(ROWS)[:-1], "row 4: the file is cut short"),
        (json.dumps(ROWS, indent=1)[:-12], r"row 3 \(line 10\): the file is cut short"),
        (JSONL.replace('"1,000"}', '"1,000"'), "row 2: not valid JSON"),
        ("{'question': 'x'}", "row 1: not valid JSON: expecting property name"),
        ('[{"question": "x"} {"question": "y"}]', "row 2: a comma is missing"),
        ("[1, 2]", "row 1: expected an object with 'question', not 1"),
        ('{"question": ' + "9" * 5000 + "}", "row 1: a number has too many digits"),
        (table()[:-22], r"row 2 \(line 3\): the file is cut short"),
        (table()[:-6], r"row 3 \(line 5\): has 1 fields, but the header has 2"),
        ("question,answer\nA, or B?,A\n", r"row 1 \(line 2\): has 3 fields.*quote any text"),
        ("question,Question\na,b\n", "line 1: the header has the column 'question' twice"),
        ("<!DOCTYPE html>\n<html>", "row 1: is neither JSON nor a table whose header has 'question'.*DOCTYPE"),
        ("version https://git-lfs.github.com/spec/v1\n", "row 1: is a Git LFS pointer"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", "row 1: holds NUL bytes"),
        ("```json\n" + JSONL, "line 2: JSON starts here, after '```json'"),
        (table() + "```", r"row 4 \(line 6\): has 1 fields, but the header has 2: '```'"),
        ("question,answer\nЧто это?,Москва\n".encode("cp1251"), "row 1.*is not valid UTF-8"),
        (JSONL.encode() + b'{"question": "\xe9"}', "row 4: is not valid UTF-8"),
        (JSONL.encode() + b'{"question": "\xc3', "row 4: ends within a character"),
        (parquet()[:-30], "row 1: the parquet file is cut short"),
        (zipped({"[Content_Types].xml": b"<x/>"}), "is a spreadsheet"),
        (zipped({"README.md": b"x"}), "holds no data files"),
    ],
    ids=lambda value: value if isinstance(value, str) and " " in value and len(value) < 60 else "",
)
def test_a_bad_file_gives_one_line_with_file_row_and_cause(read, content, message):
    with pytest.raises(DataError, match=rf"misnamed\.txt(, |: ){message}") as caught:
        read(content)
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize("pack", PACKS)
def test_a_packed_file_cut_anywhere_is_refused(read, pack):
    whole = PACKS[pack](JSONL.encode())
    for length in range(1, len(whole), 7):
        with pytest.raises(DataError, match=r"misnamed\.txt"):
            read(whole[:length])


def test_a_cut_download_names_the_row_that_it_reached(read):
    whole = gzip.compress("".join(json.dumps({"question": str(number**5)}) + "\n" for number in range(1000)).encode())
    with pytest.raises(DataError, match=r"row [3-6]\d\d: is cut short"):
        read(whole[: len(whole) // 2])


def test_a_tar_cut_between_two_files_is_refused(read):
    with pytest.raises(DataError, match="cut short"):
        read(tar({"a": JSONL.encode(), "b": JSONL.encode()})[:1024])


def test_nesting_has_a_limit(read):
    def nested(depth):
        return '{"question": ' + "[" * (depth - 1) + "]" * (depth - 1) + "}"

    assert read(nested(limits.MAX_NESTING))
    for depth in (limits.MAX_NESTING + 1, 500_000):
        with pytest.raises(DataError, match=r"row 1: lists and objects are nested over the limit of 32"):
            read(nested(depth))


@pytest.mark.parametrize("start", ['{"question": "', "question,answer\n", 'question,answer\n"x\n', ""])
def test_a_row_has_a_limit(read, monkeypatch, start):
    monkeypatch.setattr(limits, "MAX_ROW_CHARACTERS", 100_000)
    with pytest.raises(DataError, match=r"row 1.*over the limit of 100,000 characters"):
        read(start + ("x" * 999 + ("\n" if start.endswith("x\n") else "x")) * 5000)


def test_packing_has_limits(read, monkeypatch):
    with pytest.raises(DataError, match="over 4 layers"):
        read(gzip.compress(gzip.compress(gzip.compress(gzip.compress(gzip.compress(JSONL.encode()))))))
    monkeypatch.setattr(limits, "FREE_EXPANSION_BYTES", 1000)
    with pytest.raises(DataError, match="over 1000 times its size"):
        read(bz2.compress(b"\n" * 3_000_000))


json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(max_size=8),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3),
    max_leaves=8,
)


@given(st.lists(json_values, max_size=5), st.integers(1, 9), st.sampled_from([None, 1]))
def test_streamed_json_equals_the_parser_wherever_the_pieces_break(values, size, indent):
    text = json.dumps(values, indent=indent)
    pieces = (text[start : start + size] for start in range(0, len(text), size))
    assert [value for _, _, value in JsonValues(pieces, "file")] == values
