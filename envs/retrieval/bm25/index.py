"""An inverted index that is mapped from the cache, for any analyser and scoring rule."""

import bisect
import json
import zlib
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from agentbench.core.digest import digest
from agentbench.data.cache import cached_folder
from agentbench.envs.retrieval.analysis.english import Analyser
from agentbench.envs.retrieval.bm25 import indexing
from agentbench.envs.retrieval.bm25.scoring import ScoringRule, Totals
from agentbench.envs.retrieval.records import Records, map_array, map_bytes, open_mapped

REMEMBERED_WORDS = 1 << 15
_LONGEST_REMEMBERED = 64


class Postings(NamedTuple):
    """A term's posting list: the numbers of the passages that contain it, ascending, and its impact in each."""

    term: int
    """The term's number in the index."""
    passages: NDArray[np.uint32]
    impacts: NDArray[Any]


class Index:
    """The postings of every term in a corpus."""

    def __init__(self, folder: Path, analyser: Analyser, rule: ScoringRule) -> None:
        self.analyser, self.rule = analyser, rule
        self.totals = Totals(*json.loads((folder / "index.json").read_bytes())["totals"])
        self.peaks = map_array(folder / "peaks", rule.dtype)
        """Each term's highest impact."""
        self._terms = Records(folder / "terms")
        self._hashes = memoryview(map_bytes(folder / "hashes")).cast("I")
        self._starts = memoryview(map_bytes(folder / "starts")).cast("Q")
        self._passages = map_array(folder / "passages", np.uint32)
        self._impacts = map_array(folder / "impacts", rule.dtype)
        self._words: dict[str, Postings | tuple[()]] = {}

    @classmethod
    def open(cls, corpus: indexing.Indexable, analyser: Analyser, rule: ScoringRule) -> "Index":
        """Open the index of a corpus, building it first if the cache lacks it."""
        key = digest(indexing.FORMAT, corpus.digest, analyser.name, rule.name)[:32]
        folder = cached_folder("indexes", key, lambda draft: indexing.build_index(draft, corpus, analyser, rule))
        return open_mapped(folder, lambda: cls(folder, analyser, rule))

    def match(self, query: str) -> list[tuple[Postings, int]]:
        """Return the postings of each indexed query term with its count in the query, ordered by term number."""
        found: dict[int, tuple[Postings, int]] = {}
        for word in self.analyser.words(query):
            postings = self._words.get(word)
            if postings is None:
                postings = self._look_up(word)
            if postings:
                term = postings[0]
                found[term] = (postings, found[term][1] + 1 if term in found else 1)
        return [found[term] for term in sorted(found)]

    def arrays(self) -> tuple[NDArray[Any], ...]:
        """Return the arrays that the kernel searches, in the order of the parameters of `kernel.search`."""
        vocabulary = (
            np.asarray(self._hashes),
            np.asarray(self._terms.offsets),
            np.frombuffer(self._terms.body, np.uint8),
        )
        return *vocabulary, np.asarray(self._starts), self.peaks, self._passages, self._impacts

    def _look_up(self, word: str) -> Postings | tuple[()]:
        """Find a word's postings and remember them, because stemming costs more than the rest of a small search."""
        term = self.analyser.term(word).encode("utf-8", "surrogatepass")
        hashed = zlib.crc32(term)
        number = bisect.bisect_left(self._hashes, hashed)
        postings: Postings | tuple[()] = ()
        while not postings and number < len(self._hashes) and self._hashes[number] == hashed:
            if self._terms[number] == term:
                start, stop = self._starts[number], self._starts[number + 1]
                postings = Postings(number, self._passages[start:stop], self._impacts[start:stop])
            number += 1
        if len(self._words) >= REMEMBERED_WORDS:
            self._words.clear()
        if len(word) <= _LONGEST_REMEMBERED:
            self._words[word] = postings
        return postings
