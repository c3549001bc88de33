"""Pooling the passages that stand in a question file into a corpus."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from agentbench.core.digest import digest
from agentbench.core.errors import UsageError, brief
from agentbench.data.cache import path_digest
from agentbench.data.columns import Columns, field_names
from agentbench.data.records import read_rows
from agentbench.data.report import Report
from agentbench.envs.retrieval import Corpus, Passage
from agentbench.envs.retrieval.passages import split_title
from agentbench.envs.searchqa.loading.cells import Fields, lookup, scalar_text, unpack
from agentbench.envs.searchqa.loading.reading import ReadOptions, is_passage, question_schema, questions_in
from agentbench.envs.searchqa.splits import FORMAT

_PASSAGE_COLUMNS = (
    *("ctxs", "positive_ctxs", "hard_negative_ctxs", "paragraphs", "passages", "context", "contexts"),
    *("golden_context", "metadata.context", "metadata.question_decomposition"),
)
_TEXT_KEYS = ("text", "paragraph_text", "sentences", "content")


def pooled_corpus(path: Path, read_options: ReadOptions) -> Corpus:
    """Open a corpus of every distinct passage in the data, whichever split its question is in."""
    key = digest("searchqa pool", FORMAT, path_digest(path), read_options.columns, read_options.encoding)
    report = Report()
    corpus = Corpus.cached(key, lambda: _pool(path, read_options, report), report)
    corpus.announce(path)
    return corpus


def _pool(path: Path, read_options: ReadOptions, report: Report) -> list[Passage]:
    found: set[tuple[str, str]] = set()
    of_corpus = False
    for row in read_rows(path, question_schema(read_options.columns), encoding=read_options.encoding):
        of_corpus = is_passage(row.fields, read_options.columns) if row.number == 1 else of_corpus
        try:
            found.update(_passages_in_row(row.fields, read_options.columns, of_corpus))
        except ValueError as error:
            raise row.error(f"{error}; mend it, or set corpus") from None
    distinct = sorted(pair for pair in found if pair[1])
    report.skip("title(s) without a text", count=sum(bool(title and not text) for title, text in found))
    if not distinct:
        raise UsageError(
            f'{path}: carries no passages to search; set corpus to a file of passages or to "wiki-18" (a 5 GB '
            "download), or set retriever to the URL of a server"
        )
    return [Passage(str(number), title, text) for number, (title, text) in enumerate(distinct)]


def _passages_in_row(row: Fields, columns: Columns, of_corpus: bool) -> Iterator[tuple[str, str]]:
    texts, (title,) = field_names(columns, "text"), field_names(columns, "title") or ("title",)
    if of_corpus and not texts:
        yield from _passages({**row, "title": lookup(row, title)})
        return
    for fields in questions_in(row):
        for holder in texts or _PASSAGE_COLUMNS:
            value = _unpacked(lookup(fields, holder))
            if isinstance(value, str):
                yield scalar_text(lookup(fields, title)).replace("_", " "), value.strip()
            elif isinstance(value, list):
                yield from (pair for item in value for pair in _passages(item))
            else:
                yield from _passages(value)


def _unpacked(cell: Any) -> Any:
    """Unpack a cell, or keep it as text if that fails. Unlike an answer, a passage may start with `["`."""
    try:
        return unpack(cell)
    except ValueError:
        return cell


def _passages(item: Any) -> list[tuple[str, str]]:
    """Return the (title, text) pairs in one entry, in any of the shapes that published data sets use."""
    match item:
        case None:
            return []
        case str(contents) | {"contents": str(contents)}:
            title, text = split_title(contents)
            return [(title.strip(), text.strip())]
        case [title, list(sentences)]:
            return [(scalar_text(title), _joined(sentences))]
        case [label, str(text)]:
            # A number is the id of a wiki-18 row, whose text starts with its title.
            return _passages(text) if str(label).isdigit() and "\n" in text else [(scalar_text(label), text.strip())]
        case {"support_paragraph": paragraph}:
            return _passages(paragraph)
        case dict() if body := next((name for name in _TEXT_KEYS if item.get(name) is not None), None):
            titles, texts = item.get("title"), item[body]
            if not isinstance(titles, list):
                return [(scalar_text(titles), _joined(texts))]
            if isinstance(texts, list) and len(titles) == len(texts):
                return [(scalar_text(title), _joined(text)) for title, text in zip(titles, texts, strict=True)]
        case {"question": _}:
            return []
    raise ValueError(f"has {brief(item)} among its passages, which is not a title with a text")


def _joined(text: Any) -> str:
    return " ".join(filter(None, map(scalar_text, text))) if isinstance(text, list) else scalar_text(text)
