import bz2
import csv
import gzip
import io
import json
import lzma
import tarfile
import zipfile
from unittest import mock

import openpyxl
import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentbench import DataError
from agentbench.data import limits
from agentbench.data.json_values import json_entries, json_values
from agentbench.data.records import read_rows
from agentbench.data.report import Report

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
    def run(content, **arguments):
        path = tmp_path / "misnamed.txt"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return [row.fields for row in read_rows(path, ("question",), **arguments)]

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
    "utf-16, big-endian": lambda text: ("\ufeff" + text).encode("utf-16-be"),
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


@pytest.mark.parametrize("encoding", ["cp1252", "cp1250", "mac_roman", "gb18030", "utf-16-le"])
def test_another_encoding_is_refused_unless_it_is_named(read, encoding):
    saved = table(";").encode(encoding)
    with pytest.raises(DataError, match="save it as UTF-8"):
        read(saved)
    assert read(saved, encoding=encoding) == ROWS
    assert read(table().encode("utf-8-sig"), encoding=encoding) == ROWS


def workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        sheet.sheet_state = "hidden" if name == "hidden" else "visible"
        for row in rows:
            sheet.append(row)
    sink = io.BytesIO()
    book.save(sink)
    return sink.getvalue()


SHEET = [["Question", "Answer"], *(list(row.values()) for row in ROWS)]


@pytest.mark.parametrize("pack", [bytes, *PACKS.values()], ids=["plain", *PACKS])
def test_a_workbook_gives_the_rows_of_its_visible_tables(read, pack):
    titled = [[], ["My questions"], *([None, *row] for row in SHEET[:2]), [], *([None, *row] for row in SHEET[2:])]
    report = Report()
    assert read(pack(workbook(Notes=[["Made on Monday"]], Data=titled, hidden=SHEET, Empty=[])), report=report) == ROWS
    skipped = report.summary(3, "row(s)").skipped
    assert "1 sheet without the header ('Notes'), 1 line above a header ('My questions'), 1 hidden sheet" in skipped


def test_a_workbook_that_would_fill_memory_is_refused(read):
    book, sink = openpyxl.Workbook(), io.BytesIO()
    book.active["A1"], book.active["XFD1048576"] = "question", "x"
    book.save(sink)
    with pytest.raises(DataError, match="cannot be read as a workbook"):
        read(sink.getvalue())


def test_all_that_is_left_out_is_counted(tmp_path):
    files = {"notice.jsonl": JSONL, "license.csv": "Title\n" + table() + table(), "LICENSE": "MIT", ".old.csv": table()}
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    (tmp_path / "linked").symlink_to(tmp_path.parent)
    (tmp_path / "packed.tar").write_bytes(tar({"guide.md": b"# Guide", "._x": b"\0"}))
    report = Report()
    assert len(list(read_rows(tmp_path, ("question",), report=report))) == 9
    assert report.summary(9, "row(s)").skipped == (
        "2 hidden files ('.old.csv', 'packed.tar/._x'), 1 link ('linked'), "
        "2 files of another kind ('LICENSE', 'packed.tar/guide.md'), 1 line above a header ('Title'), 1 repeated header"
    )


cells = st.text('ab1 ",;?', min_size=1, max_size=6).filter(lambda cell: cell.strip() and not cell.startswith(" "))


@given(st.lists(st.tuples(cells, cells), min_size=1, max_size=6))
def test_stray_quotes_in_a_tsv_never_join_rows(tmp_path_factory, rows):
    path = tmp_path_factory.mktemp("tsv") / "rows.tsv"
    path.write_text("id\tquestion\tanswer\n" + "".join(f"{n}\t{a}\t{b}\n" for n, (a, b) in enumerate(rows)))
    try:
        ids = [row.fields["id"] for row in read_rows(path, ("question",))]
    except DataError as error:
        ids = str(error)
    assert ids == list(map(str, range(len(rows))))


@given(st.lists(st.tuples(cells, st.text('ab "\n', max_size=8)), min_size=1, max_size=4), st.sampled_from(",;\t|"))
def test_what_the_csv_module_writes_is_read_back(tmp_path_factory, rows, delimiter):
    path = tmp_path_factory.mktemp("csv") / "rows.csv"
    with path.open("w", newline="") as file:
        csv.writer(file, delimiter=delimiter, quoting=csv.QUOTE_ALL).writerows([("question", "answer"), *rows])
    assert [tuple(row.fields.values()) for row in read_rows(path, ("question",))] == rows


@pytest.mark.parametrize(
    "text",
    ['question,answer\nWhich song?,"Heroes\nWho?,Ada\nWhich size?,12"\n', 'id,question\n1,"Open\n2,Next, one\n3,12"\n'],
)
def test_stray_quotes_that_would_join_the_rows_of_a_csv_are_refused(read, text):
    with pytest.raises(DataError, match=r"row 1 \(line 2\): a quote is not closed"):
        read(text)


def test_an_open_quote_is_refused_without_reading_on(read, monkeypatch):
    monkeypatch.setattr(limits, "MAX_ROW_LINES", 50)
    with pytest.raises(DataError, match=r"row 1 \(line 2\): .* or 50 lines, or a quote is not closed"):
        read(b'question,answer\n"Open,x\n' + b"Next?,y\n" * 300_000 + b"\xff")


def test_json_as_python_writes_it_keeps_nan_and_half_surrogates(read):
    rows = [{"question": "\ud83d", "score": float("nan")}] * 2
    for text in (json.dumps(rows), json.dumps(rows, indent=1), "\n".join(map(json.dumps, rows))):
        assert str(read(text)) == str(rows)


def test_a_streamed_document_names_the_row_of_its_fault(read, monkeypatch):
    monkeypatch.setattr(limits, "MAX_ROW_CHARACTERS", 1000)
    rows = [{"question": str(number)} for number in range(100)]
    assert read(json.dumps(rows)) == rows
    with pytest.raises(DataError, match=r"row 100: the file is cut short"):
        read(json.dumps(rows)[:-5])
    with pytest.raises(DataError, match=r"row 101: not valid JSON .*cannot hold NaN, but JSON Lines can"):
        read(json.dumps([*rows, {"question": float("nan")}]))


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
        (JSONL[:-9], "line 3: the file is cut short"),
        (json.dumps(ROWS)[:-1], "line 1: the file is cut short"),
        (json.dumps(ROWS, indent=1)[:-12], "line 12: the file is cut short"),
        (JSONL.replace('"1,000"}', '"1,000"'), "line 2: the file is cut short, or a quote or bracket is not closed"),
        ("{'question': 'x'}", "line 1: not valid JSON: expecting property name"),
        ('[{"question": "x"} {"question": "y"}]', "line 1: not valid JSON: expecting ',' delimiter"),
        ("[1, 2]", "row 1: expected an object with 'question', not 1"),
        ('{"question": ' + "9" * 5000 + "}", "line 1: a number has too many digits"),
        (table()[:-22], r"row 2 \(line 3\): the file is cut short"),
        (table()[:-6], r"row 3 \(line 5\): has 1 fields, but the header has 2"),
        ("question,answer\nA, or B?,A\n", r"row 1 \(line 2\): has 3 fields.*quote any text"),
        ("question,Question\na,b\n", "line 1: the header has the column 'question' twice"),
        ("<!DOCTYPE html>\n<html>", "row 1: is not JSON, and has no header with 'question'.*DOCTYPE"),
        ("version https://git-lfs.github.com/spec/v1\n", "row 1: is a Git LFS pointer"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", "line 1: byte 0x89 is not valid UTF-8"),
        (table().encode("utf-16-le")[:30], "line 1: holds NUL bytes"),
        (table().encode("utf-32"), "line 1: holds NUL bytes"),
        ("```json\n" + JSONL, "line 2: JSON starts here, after '```json'"),
        (table() + "```", r"row 4 \(line 6\): has 1 fields, but the header has 2: '```'"),
        (
            "question,answer\nЧто это?,Москва\n".encode("cp1251"),
            "line 2: byte 0xD7 is not valid UTF-8; save it as UTF-8$",
        ),
        (JSONL.encode() + b'{"question": "\xe9"}', "line 4: byte 0xE9 is not valid UTF-8"),
        (JSONL.encode() + b'{"question": "\xc3', "line 4: is cut short within a character"),
        (parquet()[:-30], "row 1: the parquet file is cut short"),
        (zipped({"[Content_Types].xml": b"<x/>"}), "cannot be read as a workbook"),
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
        with pytest.raises(DataError, match=r"(row|line) 1: lists and objects are nested over the limit of 32"):
            read(nested(depth))


@pytest.mark.parametrize("start", ['{"question": "', "question,answer\n", 'question,answer\n"x\n', ""])
def test_a_row_has_a_limit(read, monkeypatch, start):
    monkeypatch.setattr(limits, "MAX_ROW_CHARACTERS", 100_000)
    with pytest.raises(DataError, match=r"(row 1|line [12]).*over the limit of 100,000 characters"):
        read(start + ("x" * 999 + ("\n" if start.endswith("x\n") else "x")) * 5000)


def test_packing_has_limits(read, monkeypatch):
    with pytest.raises(DataError, match="over 4 layers"):
        read(gzip.compress(gzip.compress(gzip.compress(gzip.compress(gzip.compress(JSONL.encode()))))))
    monkeypatch.setattr(limits, "FREE_EXPANSION_BYTES", 1000)
    with pytest.raises(DataError, match="over 1000 times its size"):
        read(bz2.compress(b"\n" * 3_000_000))


values = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**62), 2**62) | st.floats(-1e300, 1e300) | st.text(max_size=8),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3),
    max_leaves=8,
)


@given(st.lists(values, max_size=5), st.integers(1, 99), st.sampled_from([None, 1]), st.booleans())
def test_json_equals_the_parser_wherever_the_pieces_break_and_whether_it_is_streamed(items, size, indent, streamed):
    items = [*[0] * 2000 * streamed, *items]
    entries = {f"key {number}": item for number, item in enumerate(items)}

    def pieces(value):
        text = json.dumps(value, indent=indent)
        return (text[start : start + size] for start in range(0, len(text), size))

    with mock.patch.object(limits, "MAX_ROW_CHARACTERS", 4000):
        assert [value for _, _, value in json_values(pieces(items), "file")] == items
        assert dict(json_entries(pieces(entries), "file")) == entries
