"""Building an inverted index in bounded memory.

The first pass cuts the corpus into runs, and writes each run's postings sorted by term. The second pass merges the
runs, one slice of the vocabulary at a time, and turns term counts into impacts.

Terms are ordered by (CRC-32, bytes), and the top bits of the CRC are a term's slot. Slots fill evenly, a slice of slots
is one contiguous range in every run, and a search finds a term by bisecting integers. The sizes of runs and slices do
not change a byte of the result.
"""

import json
import shutil
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from agentbench.core.errors import DataError
from agentbench.core.progress import progress
from agentbench.envs.retrieval.analysis.english import Analyser
from agentbench.envs.retrieval.bm25.scoring import ScoringRule, Totals, idf
from agentbench.envs.retrieval.passages import Passage
from agentbench.envs.retrieval.records import append_array, append_records, read_array

FORMAT = 1
"""The version of the index's files."""

RUN_WORDS = 4_000_000
SLICE_POSTINGS = 4_000_000
MAX_PASSAGES = 2**32 - 1

SLOT_BITS = 12
_WORD_CHARACTERS = 16
"""The word length that `RUN_WORDS` assumes. Longer words count as several, so that a run's memory is bounded."""
_ERRORS = "surrogatepass"
_KEY_BYTES = 8
# No UTF-8 text has the bytes 0xFF and 0xFE. One pads the key of a short line, and the other marks that of a long one.
_PADDING = np.array([(1 << 64) - (1 << 8 * size) for size in range(_KEY_BYTES + 1)], np.uint64)
_LONG = 0xFE


class Indexable(Protocol):
    """What an index is built from: a `Corpus`, or a view of some other store as passages."""

    @property
    def digest(self) -> str:
        """A hash of the passages, in order."""

    def __len__(self) -> int: ...

    def __iter__(self) -> Iterator[Passage]: ...


class _Run(NamedTuple):
    """The offsets of a run's slots in the scratch files. Each array ends with the end of the last slot."""

    terms: NDArray[np.int64]
    text: NDArray[np.int64]
    postings: NDArray[np.int64]


def offsets_of(sizes: NDArray[Any]) -> NDArray[np.int64]:
    """Turn the sizes of consecutive ranges into their start offsets, followed by the end of the last range."""
    return np.concatenate(([0], np.cumsum(sizes, dtype=np.int64)))


class Lines:
    """Many short UTF-8 strings in one buffer, each followed by a line feed.

    Millions of words are deduplicated far faster by sorting them as integers than by putting them in a dict.
    """

    def __init__(self, data: bytes) -> None:
        self.data = data
        self.starts = np.concatenate(([0], np.flatnonzero(np.frombuffer(data, np.uint8) == ord("\n")) + 1))
        """The offset of each line, followed by the end of the last one."""

    @classmethod
    def join(cls, texts: Sequence[str]) -> "Lines":
        return cls("\n".join([*texts, ""]).encode("utf-8", _ERRORS))

    def __len__(self) -> int:
        return len(self.starts) - 1

    def as_bytes(self) -> list[bytes]:
        return self.data.split(b"\n")[:-1]

    def as_texts(self) -> list[str]:
        return self.data.decode("utf-8", _ERRORS).split("\n")[:-1]

    def take(self, numbers: NDArray[Any]) -> "Lines":
        """Select the lines that have the given numbers."""
        starts = self.starts[numbers]
        sizes = self.starts[numbers + 1] - starts
        places = np.repeat(starts - offsets_of(sizes)[:-1], sizes)
        places += np.arange(len(places))
        return Lines(np.frombuffer(self.data, np.uint8)[places].tobytes())

    def distinct(self) -> tuple["Lines", NDArray[np.int32]]:
        """Return the distinct lines, and for every line its number among them."""
        keys = self._keys()
        order = np.argsort(keys)
        keys = keys[order]
        new = np.ones(len(keys), bool)
        new[1:] = keys[1:] != keys[:-1]
        numbers = np.empty(len(keys), np.int32)
        numbers[order] = np.cumsum(new, dtype=np.int32) - 1
        return self.take(order[new]), numbers

    def _keys(self) -> NDArray[np.uint64]:
        """Give each line an integer that only equal lines share. A short line's integer is its own bytes."""
        data, starts, sizes = self.data, self.starts[:-1], np.diff(self.starts) - 1
        windows = np.ndarray(len(data), np.uint64, data + bytes(_KEY_BYTES), strides=(1,))
        keys: NDArray[np.uint64] = windows[starts] | _PADDING[np.minimum(sizes, _KEY_BYTES)]
        long = np.flatnonzero(sizes > _KEY_BYTES)
        met: dict[bytes, int] = {}
        spans = zip(starts[long].tolist(), self.starts[long + 1].tolist(), strict=True)
        keys[long] = [met.setdefault(data[start:stop], len(met)) << 8 | _LONG for start, stop in spans]
        return keys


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


def _chunks(corpus: Indexable, analyser: Analyser) -> Iterator[tuple[Lines, list[int]]]:
    """Cut the corpus into runs, and yield each run's words with the number of words in each of its passages."""
    texts: list[str] = []
    sizes: list[int] = []
    held = 0
    with progress("Indexing", total=len(corpus), unit=" passages") as bar:
        for count, passage in enumerate(corpus, 1):
            found = analyser.words(f"{passage.title}\n{passage.text}")
            sizes.append(len(found))
            if found:
                texts.append("\n".join(found))
            held += 1 + (max(len(found), len(texts[-1]) // _WORD_CHARACTERS) if found else 0)
            bar.update()
            if held >= RUN_WORDS or count == len(corpus):
                yield Lines.join(texts), sizes
                texts, sizes, held = [], [], 0


def _terms_of(words: Lines, analyser: Analyser) -> tuple[Lines, NDArray[np.int64], NDArray[np.int32]]:
    """Return a run's distinct terms sorted by slot, their slots, and each word's term number (-1 if it is dropped)."""
    vocabulary, numbers = words.distinct()
    terms, term_of = Lines.join(list(map(analyser.term, vocabulary.as_texts()))).distinct()
    slots = _hashes(terms.as_bytes()) >> (32 - SLOT_BITS)
    order = np.argsort(slots.astype(np.uint16), kind="stable")
    order = order[np.diff(terms.starts)[order] > 1]
    ranks = np.full(len(terms), -1, np.int32)
    ranks[order] = np.arange(len(order))
    return terms.take(order), slots[order], ranks[term_of][numbers]


def _write_runs(scratch: Path, corpus: Indexable, analyser: Analyser) -> list[_Run]:
    runs: list[_Run] = []
    first_passage = first_term = first_byte = first_posting = 0
    for words, sizes in _chunks(corpus, analyser):
        terms, slots, ranks = _terms_of(words, analyser)
        kept = ranks >= 0
        passages = np.repeat(np.arange(len(sizes), dtype=np.uint32), sizes)[kept]
        pairs, tf = np.unique(ranks[kept].astype(np.int64) << 32 | passages, return_counts=True)
        df = np.bincount(pairs >> 32)

        append_array(scratch / "terms", np.frombuffer(terms.data, np.uint8), "uint8")
        append_array(scratch / "df", df, "uint32")
        append_array(scratch / "passages", (pairs & 0xFFFFFFFF) + first_passage, "uint32")
        append_array(scratch / "tf", tf, "uint32")
        append_array(scratch / "lengths", np.bincount(passages, minlength=len(sizes)), "uint32")

        edges = offsets_of(np.bincount(slots, minlength=1 << SLOT_BITS))
        runs.append(_Run(first_term + edges, first_byte + terms.starts[edges], first_posting + offsets_of(df)[edges]))
        first_passage += len(sizes)
        first_term += len(terms)
        first_byte += len(terms.data)
        first_posting += len(pairs)
    return runs


def _slices(sizes: NDArray[np.int64]) -> Iterator[tuple[int, int]]:
    """Yield ranges of slots that each hold about `SLICE_POSTINGS` postings."""
    low = held = 0
    for high, size in enumerate(sizes.tolist(), 1):
        held += size
        if held >= SLICE_POSTINGS or high == len(sizes):
            yield low, high
            low, held = high, 0


def _merge(
    folder: Path, scratch: Path, runs: list[_Run], lengths: NDArray[Any], totals: Totals, rule: ScoringRule
) -> None:
    sizes = np.sum([np.diff(run.postings) for run in runs], axis=0)
    written = 0
    append_array(folder / "starts", [0], "uint64")
    with progress("Merging", total=int(sizes.sum()), unit=" postings") as bar:
        for low, high in _slices(sizes):
            terms, hashes, parts = _join_terms(scratch, runs, low, high)
            df = np.zeros(len(terms), np.int64)
            for ranks, counts in parts:
                df[ranks] += counts
            different, which = np.unique(df, return_inverse=True)
            weights = np.array([idf(count, totals.passages) for count in different.tolist()])[which]
            starts = offsets_of(df)
            passages, impacts = np.empty(starts[-1], np.uint32), np.empty(starts[-1], rule.dtype)
            # Runs are in the corpus's order, so putting each one's postings after the last's keeps every list sorted.
            free = starts[:-1].copy()
            for run, (ranks, counts) in zip(runs, parts, strict=True):
                if len(ranks):
                    numbers = read_array(scratch / "passages", np.uint32, run.postings[low], run.postings[high])
                    tf = read_array(scratch / "tf", np.uint32, run.postings[low], run.postings[high])
                    places = np.repeat(free[ranks] - offsets_of(counts)[:-1], counts) + np.arange(len(numbers))
                    passages[places] = numbers
                    impacts[places] = rule.impacts(tf, lengths[numbers], np.repeat(weights[ranks], counts), totals)
                    free[ranks] += counts

            append_records(folder / "terms", terms)
            append_array(folder / "hashes", hashes, "uint32")
            append_array(folder / "starts", written + starts[1:], "uint64")
            append_array(folder / "peaks", np.maximum.reduceat(impacts, starts[:-1]), rule.dtype)
            append_array(folder / "passages", passages, "uint32")
            append_array(folder / "impacts", impacts, rule.dtype)
            written += len(passages)
            bar.update(len(passages))


def _join_terms(
    scratch: Path, runs: list[_Run], low: int, high: int
) -> tuple[list[bytes], NDArray[np.int64], list[tuple[NDArray[Any], NDArray[Any]]]]:
    """Merge the runs' vocabularies for one slice of slots.

    Returns the sorted terms, their hashes, and for each run the merged number and document frequency of its terms.
    """
    texts = (read_array(scratch / "terms", np.uint8, run.text[low], run.text[high]).data for run in runs)
    met, numbers = Lines(b"".join(texts)).distinct()
    terms = met.as_bytes()
    hashes = _hashes(terms)
    order = np.argsort(hashes)
    hashes = hashes[order]
    equal = np.flatnonzero(hashes[1:] == hashes[:-1])
    clashing = np.union1d(equal, equal + 1)
    order[clashing] = sorted(order[clashing].tolist(), key=lambda number: (zlib.crc32(terms[number]), terms[number]))
    ranks = np.empty(len(terms), np.int64)
    ranks[order] = np.arange(len(terms))
    counts = [read_array(scratch / "df", np.uint32, run.terms[low], run.terms[high]).astype(np.int64) for run in runs]
    parts = np.split(ranks[numbers], np.cumsum(list(map(len, counts)))[:-1])
    return met.take(order).as_bytes(), hashes, list(zip(parts, counts, strict=True))
