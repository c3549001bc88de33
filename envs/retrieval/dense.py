"""The dense back end: int8 vectors, scored exactly.

All that a search needs lies in one folder of the cache: a calibration, the passages' vectors in shards, and the
recorded query vectors. The model is loaded only to add to that folder.
"""

import functools
import json
import math
import struct
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from agentbench.core.digest import digest
from agentbench.core.errors import DataError, UsageError
from agentbench.core.memo import Memo
from agentbench.core.progress import progress
from agentbench.data.cache import cache_dir, cached_folder, path_digest
from agentbench.envs.retrieval.corpus import Corpus
from agentbench.envs.retrieval.encoder import Encoder
from agentbench.envs.retrieval.passages import Hit
from agentbench.envs.retrieval.ranking import top_hits
from agentbench.envs.retrieval.recording import Recording
from agentbench.envs.retrieval.records import map_array, open_mapped

FORMAT = 1
"""The version of the folder's files, and of the recipe."""

SHARD_PASSAGES = 1 << 18
SAMPLE_PASSAGES = 1024
ENCODED_AT_ONCE = 2048
SCORED_AT_ONCE = 4096

_QUERIES_AT_ONCE = 256
_EXACT_IN_FLOAT32 = 2**24 // 127**2
"""The most dimensions at which no partial sum of int8 products is rounded, in whatever order BLAS adds them."""
_PROBE = "is this the model that encoded the passages?"
_SCALE = struct.Struct("<d")

_encoders = Memo[Encoder](2)


class DenseBackend:
    """Exhaustive search by inner product. A score estimates the cosine of query and passage."""

    verifiable = False

    def __init__(self, corpus: Corpus, model: str, identity: str, kind: str) -> None:
        self.identity = ("dense", identity)
        self._corpus, self._model, self._folder = corpus, model, cache_dir() / kind
        self._sampled: dict[int, NDArray[np.float32]] = {}
        about = json.loads((cached_folder(kind, "calibration", self._calibrate) / "calibration.json").read_bytes())
        self._centre, self._scale, self._probe = np.array(about["centre"]), about["scale"], np.array(about["probe"])
        # Each shard is an entry of its own, so a build that is stopped loses only the shard that it was in.
        self._shards = []
        with progress("Encoding", total=len(corpus), unit=" passages") as bar:
            for start in range(0, len(corpus), SHARD_PASSAGES):
                shard = cached_folder(kind, f"from-{start}", functools.partial(self._encode_shard, start, bar))
                self._shards.append(map_array(shard / "vectors", np.int8).reshape(-1, len(self._centre)))
                bar.update(start + len(self._shards[-1]) - bar.n)
        self._sampled.clear()
        self._recording = Recording(self._folder / "queries.sqlite")

    @classmethod
    def open(cls, corpus: Corpus, model: str) -> "DenseBackend":
        """The back end for a hub name or a model's folder. Passages are encoded if the cache lacks them."""
        if not model.strip():
            raise UsageError("the dense retriever needs a model, as in dense:intfloat/e5-base-v2")
        identity = model
        if (folder := Path(model).expanduser()).is_dir():
            model, identity = str(folder.absolute()), path_digest(folder)
        kind = f"dense/{digest(FORMAT, corpus.digest, identity)[:32]}"
        return open_mapped(cache_dir() / kind, lambda: cls(corpus, model, identity, kind))

    def search(self, queries: Sequence[str], k: int, seed: int) -> list[list[Hit]]:
        asked = list(dict.fromkeys(query for query in queries if query.strip()))
        found = {}
        for start in range(0, len(asked), _QUERIES_AT_ONCE):
            batch = asked[start : start + _QUERIES_AT_ONCE]
            recorded = self._recording.replay(batch, self._encode_query)
            vectors = np.stack([np.frombuffer(record, np.int8, offset=_SCALE.size) for record in recorded])
            for query, record, vector, best in zip(batch, recorded, vectors, self._best(vectors, k), strict=True):
                numbers, products = best
                order = np.argsort(-products, kind="stable")
                # Centring took the same amount from every passage's score.
                centre = math.fsum((vector * self._centre).tolist())
                scores = (products[order] / self._scale + centre) / _SCALE.unpack_from(record)[0]
                found[query] = top_hits(
                    self._corpus, numbers[order].tolist(), scores.tolist(), k=k, seed=seed, query=query
                )
        return [list(found.get(query, ())) for query in queries]

    def _best(self, queries: NDArray[np.int8], k: int) -> list[tuple[NDArray[Any], NDArray[Any]]]:
        """For each query, the numbers and products of the `k` best passages and of all that tie with the last."""
        exact = np.float32 if queries.shape[1] <= _EXACT_IN_FLOAT32 else np.float64
        best: list[tuple[NDArray[Any], NDArray[Any]]] = [(np.empty(0, np.int64), np.empty(0))] * len(queries)
        floors = np.full(len(queries), -np.inf)
        for start, block in self._blocks():
            table = np.dot(queries.astype(exact), block.astype(exact).T)
            for row in np.flatnonzero(table.max(axis=1) >= floors).tolist():
                new = np.flatnonzero(table[row] >= floors[row])
                numbers = np.concatenate((best[row][0], start + new))
                products = np.concatenate((best[row][1], table[row, new]))
                if len(products) >= k:
                    floors[row] = np.partition(products, -k)[-k]
                kept = products >= floors[row]
                best[row] = numbers[kept], products[kept]
        return best

    def _blocks(self) -> Iterator[tuple[int, NDArray[np.int8]]]:
        first = 0
        for shard in self._shards:
            for start in range(0, len(shard), SCORED_AT_ONCE):
                yield first + start, shard[start : start + SCORED_AT_ONCE]
            first += len(shard)

    def _load_encoder(self) -> Encoder:
        return _encoders.get((Encoder, self._model, self.identity), lambda: Encoder(self._model))

    @functools.cached_property
    def _encoder(self) -> Encoder:
        """The model, once it has shown that it is the one that this folder was made with."""
        encoder = self._load_encoder()
        probe = encoder.query(_PROBE)
        if probe.shape != self._probe.shape or np.dot(probe, self._probe) < 0.9999:
            cure = "use the model's earlier version, or delete that folder to encode again"
            raise DataError(f"the model {self._model!r} has changed since it made {self._folder}; {cure}")
        return encoder

    def _calibrate(self, folder: Path) -> None:
        """Find the centre and the spread of the passages' vectors, from a sample that their order does not change."""
        encoder = self._load_encoder()
        sample = np.argsort(self._corpus.hashes, kind="stable")[:SAMPLE_PASSAGES].tolist()
        vectors = encoder.passages([self._corpus[number] for number in sample])
        self._sampled = dict(zip(sample, vectors, strict=True))
        centre = vectors.mean(axis=0, dtype=np.float64)
        scale = 127 / max(float(np.abs(vectors - centre).max()), 1e-3)
        about = {"format": FORMAT, "model": self.identity[1], "corpus": self._corpus.digest, "scale": scale}
        about |= {"centre": centre.tolist(), "probe": encoder.query(_PROBE).tolist()}
        (folder / "calibration.json").write_text(json.dumps(about))

    def _encode_shard(self, first: int, bar: Any, folder: Path) -> None:
        end = min(first + SHARD_PASSAGES, len(self._corpus))
        with (folder / "vectors").open("wb") as file:
            for start in range(first, end, ENCODED_AT_ONCE):
                numbers = range(start, min(start + ENCODED_AT_ONCE, end))
                passages = dict(zip(numbers, self._corpus.stream(numbers.start, numbers.stop), strict=True))
                vectors = {number: self._sampled[number] for number in numbers if number in self._sampled}
                if new := [number for number in numbers if number not in vectors]:
                    vectors.update(zip(new, self._encoder.passages([passages[number] for number in new]), strict=True))
                file.write(_quantise((np.stack([vectors[number] for number in numbers]) - self._centre) * self._scale))
                bar.update(len(numbers))

    def _encode_query(self, query: str) -> bytes:
        vector = self._encoder.query(query).astype(np.float64)
        scale = 127 / max(float(np.abs(vector).max()), 1e-3)
        return _SCALE.pack(scale) + _quantise(vector * scale)


def _quantise(scaled: NDArray[Any]) -> bytes:
    return bytes(np.clip(np.rint(scaled), -127, 127).astype(np.int8).tobytes())
