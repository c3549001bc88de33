"""The arguments of SearchQA."""

import os
from collections.abc import Collection, Mapping
from typing import Any, ClassVar

from agentbench.core.options import EnvOptions, option
from agentbench.data.columns import Columns, parse_columns
from agentbench.data.text import UTF8, check_encoding
from agentbench.envs.retrieval import CORPUS_NAMES, Corpus
from agentbench.envs.searchqa.sources import BENCHMARKS

_CORPUS_ROLES = {"title": "title", "text": "text", "passage_id": "id"}


class SearchQAOptions(EnvOptions):
    """SearchQA's arguments, with Search-R1's defaults."""

    locations: ClassVar[Mapping[str, Collection[str]]] = {"data": ("builtin", *BENCHMARKS), "corpus": CORPUS_NAMES}
    by_content: ClassVar[Collection[str]] = (
        *("retriever", "retriever_seed", "noise", "grader"),
        *("columns", "gold_separator", "encoding", "corpus_encoding"),
    )

    max_turns: int = option(5, ge=1)
    """How many replies an episode may take. The last one cannot search."""
    corpus: str | Corpus | None = None
    """The passages to search: a path or `wiki-18`. Left out, those that the data carries."""
    columns: Columns | None = None
    """Names the `question`, `gold` and `id` columns of your data, and `title`, `text`, `passage_id` of your corpus."""
    gold_separator: list[str] | None = None
    """The text that stands between several answers in one cell, or a list of such texts."""
    encoding: str = UTF8
    """The encoding of your data's files, unless they start with a byte order mark."""
    corpus_encoding: str = UTF8
    """The encoding of your corpus's files, unless they start with a byte order mark."""
    retriever: Any = "bm25"
    """`bm25`, `rank-bm25`, `dense:MODEL`, a `/retrieve` URL, `module:object`, a `Retriever` or your own object."""
    top_k: int = option(3, ge=1)
    """How many passages a search returns."""
    retriever_seed: int = 0
    """Keys the order of tied passages, and the noise."""
    noise: float = option(0.0, ge=0, le=1)
    """The probability that a retrieved passage is replaced by a near miss."""
    grader: Any = None
    """`em`, `f1`, `sub_em`, `format`, `hardened` or a function. Left out, `em`, or `hardened` under strict rules."""
    prompt: str | None = None
    """The first observation, as a template with `{question}`. Left out, the data's own instruction, or else ours."""
    reminder: str | None = None
    """The observation after an invalid reply. Left out, a short note on the two tags."""
    max_observation_chars: int | None = option(None, ge=64)
    """Shortens a search's passages to fit this length. Every tag is kept."""

    @classmethod
    def prepare(cls, name: str, value: Any) -> Any:
        if name == "corpus" and not isinstance(value, str | os.PathLike | None):
            # Passages in memory go to the cache, so that a pickled environment does not carry them.
            return Corpus.open(value)
        if name == "columns" and value is not None:
            return parse_columns(value, ("question", "gold", "id", *_CORPUS_ROLES))
        if name == "gold_separator" and value is not None:
            marks = list(value) if isinstance(value, list | tuple) else [value]
            if not all(isinstance(mark, str) for mark in marks):
                raise ValueError("it must be a text or a list of texts")
            return [mark for mark in marks if mark]
        if name in ("encoding", "corpus_encoding"):
            return check_encoding(value)
        if name == "prompt" and value is not None and "{question}" not in str(value):
            raise ValueError("it must contain {question}")
        return super().prepare(name, value)

    def __post_init__(self) -> None:
        columns = self.columns or {}
        about_data = [f"the column {role}" for role in columns if role not in _CORPUS_ROLES]
        about_data += ["gold_separator"] * (self.gold_separator is not None) + ["encoding"] * (self.encoding != UTF8)
        if about_data and self.data in self.locations["data"]:
            raise ValueError(f"{about_data[0]} describes a file of your own questions, and data is {self.data}")
        corpus_is_file = isinstance(self.corpus, str) and self.corpus not in CORPUS_NAMES
        about_corpus = [f"the column {role}" for role in columns if role in _CORPUS_ROLES]
        # The passages may also stand in the rows of the questions.
        if self.corpus is None and self.data not in self.locations["data"]:
            about_corpus = ["the column passage_id"] * ("passage_id" in columns)
        about_corpus += ["corpus_encoding"] * (self.corpus_encoding != UTF8)
        if about_corpus and not corpus_is_file:
            raise ValueError(f"{about_corpus[0]} describes a file of your own passages; set corpus to its path")

    def corpus_columns(self) -> Columns | None:
        """The columns of the corpus, as a `Retriever` takes them."""
        return {
            _CORPUS_ROLES[role]: names for role, names in (self.columns or {}).items() if role in _CORPUS_ROLES
        } or None
