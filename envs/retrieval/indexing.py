"""Building an inverted index in bounded memory.

The first pass cuts the corpus into runs, and writes each run's postings sorted by term. The second merges the runs, one
slice of the vocabulary at a time, and turns counts into impacts. Terms are ordered by (CRC-32, bytes). That spreads
them evenly over slots, so a slice is one stretch of every run, and lets a search find a term by bisecting integers.
Neither the runs' size nor the slices' changes a byte of the result.
"""

import json
import shutil
import zlib
from array import array
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from agentbench.core.errors import DataError
from agentbench.core.progress import progress
from agentbench.envs.retrieval.analysis import Analyser
from agentbench.envs.retrieval.passages import Passage
from agentbench.envs.retrieval.records import Records, append_array, append_records, read_array
from agentbench.envs.retrieval.scoring import ScoringRule, Totals, idf

FORMAT = 1
"""The version of the index's files."""

RUN_WORDS = 4_000_000
SLICE_POSTINGS = 4_000_000
REMEMBERED_WORDS = 1_000_000
MAX_PASSAGES = 2**32 - 1

_SLOT_BITS = 12


class Indexable(Protocol):
    """What an index is built from: a `Corpus`, or a view of some other store as passages."""

    @property
    def digest(self) -> str:
        """A hash of the passages, in order."""

    def __len__(self) -> int: ...

    def __iter__(self) -> Iterator[Passage]: ...


class _Run(NamedTuple):
    """Where each slot of a run starts in the runs' files, and where the last ends."""

    terms: NDArray[np.int64]
    postings: NDArray[np.int64]


class _Vocabulary(dict[str, int]):
    """Numbers the terms of the words that it is asked for. A dropped word has the number 0."""

    def __init__(self, analyser: Analyser) -> None:
        self._analyser = analyser
        self.terms = {b"": 0}

    def __missing__(self, word: str) -> int:
        term = self._analyser.term(word).encode("utf-8", "surrogatepass")
        number = self[word] = self.terms.setdefault(term, len(self.terms))
        return number


def build_index(folder: Path, corpus: Indexable, analyser: Analyser, rule: ScoringRule) -> None:
    """Write the files that `Index` maps."""
    if len(corpus) > MAX_PASSAGES:
        raise DataError(f"the corpus has {len(corpus):,} passages, over the limit of {MAX_PASSAGES:,}; split it")
    scratch = folder / "runs"
    scratch.mkdir()
    runs = _write_runs(scratch, corpus, analyser)
    lengths = np.fromfile(scratch / "lengths", np.uint32)
    totals = Totals(len(corpus), int(lengths.sum(dtype=np.uint64)), len(corpus) - int(np.count_nonzero(lengths)))
    _merge(folder, scratch, runs, lengths, totals, rule)
    shutil.rmtree(scratch)
    about = {"format": FORMAT, "corpus": corpus.digest, "analyser": analyser.name, "rule": rule.name}
    (folder / "index.json").write_text(json.dumps({**about, "totals": totals}))


def _hashes(terms: list[bytes]) -> NDArray[np.int64]:
    return np.fromiter(map(zlib.crc32, terms), np.int64, len(terms))


def _starts(counts: NDArray[Any]) -> NDArray[np.int64]:
    """Where each of some stretches starts when they are laid end to end, and where the last ends."""
    return np.concatenate(([0], np.cumsum(counts, dtype=np.int64)))


def _chunks(corpus: Indexable, analyser: Analyser) -> Iterator[tuple[_Vocabulary, NDArray[Any], NDArray[Any]]]:
    """For each run: a vocabulary, the term numbers of its words, and how many words each passage has."""
    vocabulary, words, sizes = _Vocabulary(analyser), array("I"), array("I")
    with progress("Indexing", total=len(corpus), unit=" passages") as bar:
        for count, passage in enumerate(corpus, 1):
            found = analyser.words(f"{passage.title}\n{passage.text}")
            words.fromlist(list(map(vocabulary.__getitem__, found)))
            sizes.append(len(found))
            bar.update()
            if len(words) + len(sizes) >= RUN_WORDS or len(vocabulary) >= REMEMBERED_WORDS or count == len(corpus):
                yield vocabulary, np.asarray(words), np.asarray(sizes)
                words, sizes = array("I"), array("I")
                if len(vocabulary) >= REMEMBERED_WORDS:
                    vocabulary = _Vocabulary(analyser)


def _write_runs(scratch: Path, corpus: Indexable, analyser: Analyser) -> list[_Run]:
    runs: list[_Run] = []
    first_passage = first_term = first_posting = 0
    for vocabulary, words, sizes in _chunks(corpus, analyser):
        kept = words != 0
        words, passages = words[kept], np.repeat(np.arange(len(sizes), dtype=np.uint32), sizes)[kept]
        known = list(vocabulary.terms)
        hashes, used = _hashes(known), np.flatnonzero(np.bincount(words))
        used = used[np.argsort(hashes[used])]
        ranks = np.zeros(len(known), np.int64)
        ranks[used] = np.arange(len(used))
        pairs, tf = np.unique(ranks[words] << 32 | passages, return_counts=True)
        df = np.bincount(pairs >> 32)

        append_records(scratch / "terms", map(known.__getitem__, used.tolist()))
        append_array(scratch / "df", df, "uint32")
        append_array(scratch / "passages", (pairs & 0xFFFFFFFF) + first_passage, "uint32")
        append_array(scratch / "tf", tf, "uint32")
        append_array(scratch / "lengths", np.bincount(passages, minlength=len(sizes)), "uint32")

        slots = _starts(np.bincount(hashes[used] >> (32 - _SLOT_BITS), minlength=1 << _SLOT_BITS))
        runs.append(_Run(first_term + slots, first_posting + _starts(df)[slots]))
        first_passage += len(sizes)
        first_term += len(used)
        first_posting += len(pairs)
    return runs


def _slices(sizes: NDArray[np.int64]) -> Iterator[tuple[int, int]]:
    """Ranges of slots that hold about `SLICE_POSTINGS` each."""
    low = held = 0
    for high, size in enumerate(sizes.tolist(), 1):
        held += size
        if held >= SLICE_POSTINGS or high == len(sizes):
            yield low, high
            low, held = high, 0


def _merge(
    folder: Path, scratch: Path, runs: list[_Run], lengths: NDArray[Any], totals: Totals, rule: ScoringRule
) -> None:
    run_terms = Records(scratch / "terms")
    sizes = np.sum([np.diff(run.postings) for run in runs], axis=0)
    written = 0
    append_array(folder / "starts", [0], "uint64")
    with progress("Merging", total=int(sizes.sum()), unit=" postings") as bar:
        for low, high in _slices(sizes):
            terms, parts = _join_terms(scratch, run_terms, [(run.terms[low], run.terms[high]) for run in runs])
            df = np.zeros(len(terms), np.int64)
            for ranks, counts in parts:
                df[ranks] += counts
            weights = np.array([idf(count, totals.passages) for count in df.tolist()])
            starts = _starts(df)
            passages, impacts = np.empty(starts[-1], np.uint32), np.empty(starts[-1], rule.dtype)
            # Runs are in the corpus's order, so putting each one's postings after the last's keeps every list sorted.
            free = starts[:-1].copy()
            for run, (ranks, counts) in zip(runs, parts, strict=True):
                if len(ranks):
                    numbers = read_array(scratch / "passages", np.uint32, run.postings[low], run.postings[high])
                    tf = read_array(scratch / "tf", np.uint32, run.postings[low], run.postings[high])
                    places = np.repeat(free[ranks] - _starts(counts)[:-1], counts) + np.arange(len(numbers))
                    passages[places] = numbers
                    impacts[places] = rule.impacts(tf, lengths[numbers], np.repeat(weights[ranks], counts), totals)
                    free[ranks] += counts

            append_records(folder / "terms", terms)
            append_array(folder / "hashes", _hashes(terms), "uint32")
            append_array(folder / "starts", written + starts[1:], "uint64")
            append_array(folder / "peaks", np.maximum.reduceat(impacts, starts[:-1]), rule.dtype)
            append_array(folder / "passages", passages, "uint32")
            append_array(folder / "impacts", impacts, rule.dtype)
            written += len(passages)
            bar.update(len(passages))


def _join_terms(
    scratch: Path, run_terms: Records, stretches: list[tuple[int, int]]
) -> tuple[list[bytes], list[tuple[NDArray[Any], NDArray[Any]]]]:
    """The terms of a slice, and for each run the ranks of its terms among them and their numbers of postings."""
    met: dict[bytes, int] = {}
    numbers = [
        np.array([met.setdefault(term, len(met)) for term in run_terms.stream(start, stop)], np.int64)
        for start, stop in stretches
    ]
    terms = sorted(sorted(met), key=zlib.crc32)
    ranks = np.empty(len(terms), np.int64)
    ranks[list(map(met.__getitem__, terms))] = np.arange(len(terms))
    counts = [read_array(scratch / "df", np.uint32, start, stop).astype(np.int64) for start, stop in stretches]
    return terms, [(ranks[part], count) for part, count in zip(numbers, counts, strict=True)]
