import csv
import gzip
import io
import json
import tarfile
import zipfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentbench import DataError, UsageError
from agentbench.envs.retrieval import Corpus, Passage, Retriever
from tests.envs.retrieval.support import SMALL, write_jsonl

WIKI = "".join(json.dumps({"id": name, "contents": f"{title}\n{text}"}) + "\n" for name, title, text in SMALL).encode()


def table(header, delimiter=","):
    text = io.StringIO()
    cells = [[getattr(passage, name.lower()) for name in header] for passage in SMALL]
    csv.writer(text, delimiter=delimiter).writerows([header, *cells])
    return text.getvalue()


def tarred(data):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        member = tarfile.TarInfo("data00/index/wiki_dump.jsonl")
        member.size = len(data)
        archive.addfile(member, io.BytesIO(data))
    return packed.getvalue()


def zipped(data):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        archive.writestr("README.md", "About the corpus")
        archive.writestr("corpus.jsonl", data)
    return packed.getvalue()


def parquet():
    import pyarrow.parquet

    packed = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist([passage._asdict() for passage in SMALL]), packed)
    return packed.getvalue()


FORMS = {
    "wiki-18": lambda: WIKI,
    "bom, crlf and blank lines": lambda: b"\xef\xbb\xbf" + WIKI.replace(b"\n", b"\r\n\r\n"),
    "gz": lambda: gzip.compress(WIKI),
    "tar.gz": lambda: tarred(WIKI),
    "zip": lambda: zipped(WIKI),
    "json array": lambda: json.dumps([passage._asdict() for passage in SMALL], indent=2).encode(),
    "beir": lambda: "\n".join(json.dumps({"_id": a, "title": b, "text": c}) for a, b, c in SMALL).encode(),
    "dpr tsv": lambda: table(["id", "text", "title"], "\t").encode(),
    "excel csv": lambda: table(["ID", "Title", "Text"], ";").encode("utf-8-sig"),
    "parquet": parquet,
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_passages_and_fingerprint(tmp_path, form):
    (path := tmp_path / "corpus").write_bytes(FORMS[form]())
    assert list(Corpus.open(path)) == SMALL
    assert Retriever(str(path)).fingerprint == Retriever(SMALL).fingerprint


def test_a_folder_is_read_in_the_order_of_its_names_and_numbered_through(tmp_path):
    for name in "ba":
        (tmp_path / f"{name}.jsonl").write_text(json.dumps({"text": name}))
    assert list(Corpus.open(tmp_path)) == [("0", "", "a"), ("1", "", "b")]


@pytest.mark.parametrize(
    ("item", "passage"),
    [
        ("only text", ("0", "", "only text")),
        ("Title\ntext\nmore", ("0", "Title", "text\nmore")),
        ({"id": 0, "contents": '"A b"\n c\nd '}, ("0", '"A b"', " c\nd ")),
        ({"contents": "no newline"}, ("0", "no newline", "")),
        ({"title": "A b", "contents": '"A b"\ntext'}, ("0", '"A b"', "text")),
        ({"title": "Apart", "contents": "one\ntwo"}, ("0", "Apart", "one\ntwo")),
        ({"ID": 7.0, "Title": 1984, "Text": "x"}, ("7", "1984", "x")),
        ({"id": None, "title": float("nan"), "text": "x"}, ("0", "", "x")),
        ({"title": "Stub", "text": ""}, ("0", "Stub", "")),
    ],
)
def test_items(item, passage):
    assert list(Corpus.open(iter([item]))) == [passage]


ANY_TEXT = st.text(st.characters(exclude_categories=()) | st.sampled_from("\xff\0\n\ud800"))


@given(st.lists(st.builds(Passage, ANY_TEXT, ANY_TEXT, ANY_TEXT), min_size=1, max_size=4))
def test_any_text_is_stored_exactly(passages):
    corpus = Corpus.open(passages)
    assert list(corpus) == [corpus[number] for number in range(len(corpus))] == passages
    assert corpus[-1] == passages[-1]
    with pytest.raises(IndexError):
        corpus[len(passages)]


def test_cached_asks_for_passages_only_once(empty_cache):
    first = Corpus.cached("key/with any text", lambda: SMALL)
    assert Corpus.cached("key/with any text", lambda: pytest.fail("asked again")) is first
    assert first.digest == Corpus.open(SMALL).digest != Corpus.open(SMALL[::-1]).digest


def test_an_edited_file_is_read_again(tmp_path):
    path = tmp_path / "corpus.jsonl"
    assert [len(Corpus.open(write_jsonl(path, SMALL[:count]))) for count in (2, 3)] == [2, 3]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "row 1: the file is empty"),
        (WIKI[:-20], "line 4: the file is cut short"),
        (gzip.compress(WIKI)[:-30], "cut short"),
        (WIKI + b'{"id": "e"}', "row 5: has no text"),
        (b'{"question": "q", "title": "t"}', "row 1: has no text.*question"),
        (b'{"text": ["a", "b"]}', "row 1: 'text' must be text"),
        (b"question,answer\nq,a\n", "row 1: is not JSON, and has no header"),
    ],
)
def test_a_bad_file_gives_one_line_with_file_row_and_cause(tmp_path, content, message):
    (path := tmp_path / "bad.jsonl").write_bytes(content)
    with pytest.raises(DataError, match=f"bad.jsonl.*{message}") as caught:
        Corpus.open(path)
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize(
    ("source", "error", "message"),
    [
        ([], DataError, "no passages"),
        (["fine", 3], DataError, "item 1: expected a Passage"),
        ("missing/corpus.jsonl", DataError, "no such file"),
        ("Some text.\n" * 100, UsageError, "in a list"),
        ("wiki18", UsageError, "did you mean 'wiki-18'"),
        ("", UsageError, "neither a known name"),
        ("http://127.0.0.1/corpus.jsonl", UsageError, "cannot be a URL"),
        ({"a", "b"}, UsageError, "a list of passages"),
        ({"title": "a", "text": "b"}, UsageError, "a list of passages"),
        (3, UsageError, "a list of passages"),
    ],
)
def test_a_bad_source_is_refused(source, error, message):
    with pytest.raises(error, match=message):
        Corpus.open(source)


def test_the_real_corpus_files(real_data):
    sample = Retriever(real_data / "searchqa" / "wiki18-corpus-sample.jsonl.xz")
    assert (len(sample), sample.search(["Genentech lobbyist"])[0][0][:2]) == (10, ("0", '"Evan Morris"'))
    two_wiki = Retriever(real_data / "searchqa" / "2wiki-corpus.json.xz")
    assert (len(two_wiki), two_wiki.search(["Who was Teutberga?"])[0][0].title) == (6119, "Teutberga")
