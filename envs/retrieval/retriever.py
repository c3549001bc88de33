"""`Retriever`, the one class through which everything searches, and the choice of its back end."""

import functools
import re
from collections.abc import Callable, Iterable, Sequence
from numbers import Integral, Real
from typing import Any, Protocol, Self

from agentbench.core.digest import digest
from agentbench.core.errors import AgentBenchError, ServerError, UsageError, brief, describe, suggest
from agentbench.core.imports import is_import_string, load_object, qualified_name
from agentbench.core.memo import Memo
from agentbench.data.columns import ColumnsLike
from agentbench.data.text import UTF8
from agentbench.envs.retrieval.bm25.backends import BM25Backend, OkapiBackend
from agentbench.envs.retrieval.corpus import CORPUS_NAMES, Corpus, CorpusLike
from agentbench.envs.retrieval.dense import DenseBackend
from agentbench.envs.retrieval.passages import Hit, ShapeError, as_rankings
from agentbench.envs.retrieval.ranking import add_noise, noisy_depth

_FORMS = ("bm25", "rank-bm25", "dense:MODEL", "http://HOST:PORT/retrieve", "module:object")

_okapi_backends = Memo[OkapiBackend](2)


class Backend(Protocol):
    """Ranks passages for a `Retriever`. A back end is thread-safe, and no result depends on an earlier call."""

    @property
    def identity(self) -> tuple[str, ...]:
        """The back end's part of the retriever's fingerprint. The first entry names its kind."""

    @property
    def verifiable(self) -> bool:
        """Whether another machine gets the same hits."""

    def search(self, queries: Sequence[str], k: int, seed: int) -> list[list[Hit]]:
        """Return at most `k` hits for each query, best first."""


class Retriever:
    """Searches a corpus. Hits depend on the configuration and the query alone, and one instance serves many threads.

    Args:
        corpus: A path, a known name, a `Corpus`, or an iterable of passages, dicts or strings. A server or your own
            retriever needs none.
        backend: `"bm25"`, `"rank-bm25"`, `"dense:MODEL"`, the URL of a Search-R1 `/retrieve` server, or your own
            object with `search(queries, k)`, a function of that form, or the `module:object` name of either.
        seed: Keys the order of equal scores, and the noise.
        noise: The probability that a hit is replaced by a near miss.
        columns: Names the `text`, `title` and `id` columns of a corpus's file.
        encoding: The encoding of that file, unless it starts with a byte order mark.
    """

    fingerprint: str
    """A hash of the passages' content, the back end, the seed and the noise."""
    corpus: Corpus | str | None
    """The passages. A server or your own retriever has only their known name, or nothing."""
    verifiable: bool
    """Whether another machine with the same fingerprint gets the same hits."""

    def __init__(
        self,
        corpus: "CorpusLike | None" = None,
        *,
        backend: object = "bm25",
        seed: int = 0,
        noise: float = 0.0,
        columns: ColumnsLike | None = None,
        encoding: str = UTF8,
    ) -> None:
        if not _is_integer(seed):
            raise UsageError(f"the retriever's seed must be an integer, not {brief(seed)}")
        if not isinstance(noise, Real | float) or isinstance(noise, bool) or not 0 <= float(noise) <= 1:
            raise UsageError(f"noise must be a probability from 0 to 1, not {brief(noise)}")
        self._choice, self._seed, self._noise = backend, int(seed), abs(float(noise))
        self._backend: Backend
        if isinstance(backend, str) and (backend in ("bm25", "rank-bm25") or backend.startswith("dense:")):
            if corpus is None:
                raise UsageError(
                    f"the retriever {brief(backend)} needs a corpus; pass a path, a known name or passages"
                )
            self.corpus = Corpus.open(corpus, columns=columns, encoding=encoding)
            self._backend = _local_backend(backend, self.corpus)
        else:
            self._backend = _outside_backend(backend)
            # These search their own copy, so a known corpus is named but not fetched.
            if corpus is None or (isinstance(corpus, str) and corpus in CORPUS_NAMES):
                self.corpus = corpus
            else:
                self.corpus = Corpus.open(corpus, columns=columns, encoding=encoding)
        content = self.corpus.unordered_digest if isinstance(self.corpus, Corpus) else self.corpus
        self.fingerprint = digest("retriever", content, self._backend.identity, self._seed, self._noise)
        self.verifiable = self._backend.verifiable

    def search(self, queries: Sequence[str], k: int = 3) -> list[list[Hit]]:
        """Return the best `k` hits of each query, or fewer if fewer passages match."""
        if type(queries) is not list:
            if isinstance(queries, str | bytes) or not isinstance(queries, Iterable):
                raise UsageError(f"search takes a list of queries, not {brief(queries)}; write search([query])")
            queries = list(queries)
        for query in queries:
            if not isinstance(query, str):
                raise UsageError(f"a query must be a string, not {brief(query)}")
        if not _is_integer(k) or k < 1:
            raise UsageError(f"k must be an integer of at least 1, not {brief(k)}")
        if not queries:
            return []
        if not self._noise:
            return self._backend.search(queries, int(k), self._seed)
        rankings = self._backend.search(queries, noisy_depth(int(k)), self._seed)
        return [
            add_noise(ranking, k=k, seed=self._seed, query=query, noise=self._noise)
            for query, ranking in zip(queries, rankings, strict=True)
        ]

    @property
    def is_remote(self) -> bool:
        """Whether a server answers the searches."""
        return self._backend.identity[0] == "url"

    def __len__(self) -> int:
        """The number of passages; 0 if only a server or your own retriever has them."""
        return len(self.corpus) if isinstance(self.corpus, Corpus) else 0

    def __bool__(self) -> bool:
        return True

    def __repr__(self) -> str:
        backend = " ".join(self._backend.identity[:2])
        return f"<Retriever {backend}, {len(self):,} passages, seed={self._seed}, noise={self._noise}>"

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return functools.partial(type(self), backend=self._choice, seed=self._seed, noise=self._noise), (self.corpus,)


class CustomBackend:
    """The back end for a user's own function or object with `search(queries, k)`. It checks what is returned."""

    def __init__(self, source: object) -> None:
        self._name = qualified_name(source)
        if isinstance(source, type):
            raise UsageError(f"the retriever {self._name} is a class; pass an instance of it")
        search = getattr(source, "search", source)
        if not callable(search):
            raise UsageError(f"the retriever {brief(source)} is neither a name nor has a method search(queries, k)")
        self._search: Callable[[list[str], int], object] = search
        own = getattr(source, "fingerprint", None)
        if own is not None and not (own and isinstance(own, str)):
            raise UsageError(f"the fingerprint of the retriever {self._name} must be some text, not {brief(own)}")
        self.identity = ("custom", own) if own else ("unverified", self._name)
        self.verifiable = bool(own and getattr(source, "verifiable", True))

    def search(self, queries: Sequence[str], k: int, seed: int) -> list[list[Hit]]:
        try:
            result = self._search(list(queries), k)
        except AgentBenchError:
            raise
        except Exception as error:
            raise ServerError(f"the retriever {self._name} failed in search(queries, k): {describe(error)}") from error
        try:
            return as_rankings(result, len(queries), k)
        except ShapeError as error:
            raise UsageError(f"the retriever {self._name} returned something unusable: {error}") from None


def _is_integer(value: object) -> bool:
    return type(value) is int or (isinstance(value, Integral) and not isinstance(value, bool))


def _local_backend(name: str, corpus: Corpus) -> Backend:
    if name == "bm25":
        return BM25Backend(corpus)
    if name == "rank-bm25":
        return _okapi_backends.get(corpus, lambda: OkapiBackend(corpus))
    return DenseBackend.open(corpus, name.removeprefix("dense:"))


def _outside_backend(choice: object) -> Backend:
    if not isinstance(choice, str):
        return CustomBackend(choice)
    if re.match("https?://", choice, re.IGNORECASE):
        from agentbench.envs.retrieval.remote import RemoteBackend

        return RemoteBackend(choice)
    if is_import_string(choice):
        return CustomBackend(load_object(choice))
    if "@" in choice or "://" in choice or re.match(r"[\w.-]+:\d", choice):
        raise UsageError("the URL of a retriever must start with http:// or https://")
    raise UsageError(f"there is no retriever {brief(choice)}; {suggest(choice, _FORMS)}")
