"""The dense back end: E5 vectors that are quantised to int8 and scored exactly.

One folder of the cache holds all that a search needs: the calibration, the passages' vectors in shards, and the
recorded query vectors. The model is loaded only to add to that folder.
"""

import contextlib
import copy
import functools
import hashlib
import json
import math
import sqlite3
import struct
import threading
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

import numpy as np
from numpy.typing import NDArray

from agentbench.core.digest import digest
from agentbench.core.errors import DataError, UsageError, describe, missing_extra
from agentbench.core.memo import Memo
from agentbench.core.progress import progress
from agentbench.data.cache import cache_dir, cached_folder, path_digest
from agentbench.envs.retrieval.corpus import Corpus
from agentbench.envs.retrieval.passages import Hit, Passage
from agentbench.envs.retrieval.ranking import top_hits
from agentbench.envs.retrieval.records import map_array, open_mapped

if TYPE_CHECKING:
    from tqdm import tqdm
    from transformers import PreTrainedModel

FORMAT = 1
"""The version of the folder's files, and of the recipe."""

SHARD_PASSAGES = 1 << 18
SAMPLE_PASSAGES = 1024
ENCODED_AT_ONCE = 2048
SCORED_AT_ONCE = 4096

MAX_TOKENS = 256
_MAX_CHARACTERS = 64 * MAX_TOKENS
_BATCH = {"cpu": 16, "cuda": 256}


_QUERIES_AT_ONCE = 256
_EXACT_IN_FLOAT32 = 2**24 // 127**2
"""The most dimensions at which no partial sum of int8 products is rounded, in whatever order BLAS adds them."""
_WAIT_SECONDS = 120.0


_PROBE = "is this the model that encoded the passages?"
_SCALE = struct.Struct("<d")


class Encoder:
    """Embeds text by E5's recipe: a prefix, at most 256 tokens, mean pooling and unit length.

    Passages are encoded on CUDA in half precision if there is a GPU. Queries are always encoded on the CPU.
    """

    def __init__(self, model: str) -> None:
        try:
            import torch
            import transformers
        except ImportError as error:
            raise missing_extra("encoding text that the dense retriever has not recorded", "train") from error
        try:
            self._tokenizer = transformers.AutoTokenizer.from_pretrained(model, trust_remote_code=False)
            self._model = transformers.AutoModel.from_pretrained(model, dtype=torch.float32, trust_remote_code=False)
        except Exception as error:
            hint = "give the name of a model on the Hugging Face hub, or its folder"
            raise DataError(f"cannot load the encoder {model!r} ({describe(error, 200)}); {hint}") from error
        self._model.eval()
        # A tokenizer keeps its padding and truncation as state.
        self._lock = threading.Lock()

    def query(self, text: str) -> NDArray[np.float32]:
        """Embed one query as a vector of shape (dim,). Batching queries would change their last bits."""
        vector: NDArray[np.float32] = self._encode(self._model, [f"query: {text}"])[0]
        return vector

    def passages(self, passages: Sequence[Passage]) -> NDArray[np.float32]:
        """Embed passages as a matrix of shape (passages, dim). They are batched by length, to save padding."""
        import torch

        model = copy.deepcopy(self._model).half().cuda() if torch.cuda.is_available() else self._model
        texts = [f"passage: {title}\n{text}" for _, title, text in passages]
        order = sorted(range(len(texts)), key=lambda number: len(texts[number]))
        size = _BATCH[model.device.type]
        batches = ([texts[number] for number in order[start : start + size]] for start in range(0, len(order), size))
        return np.concatenate([self._encode(model, batch) for batch in batches])[np.argsort(order)]

    def _encode(self, model: "PreTrainedModel", texts: list[str]) -> NDArray[np.float32]:
        import torch

        # The tokenizer refuses lone surrogates.
        texts = [text[:_MAX_CHARACTERS].encode("utf-8", "replace").decode() for text in texts]
        with self._lock, torch.inference_mode():
            batch = self._tokenizer(texts, max_length=MAX_TOKENS, truncation=True, padding=True, return_tensors="pt")
            states = model(**batch.to(model.device)).last_hidden_state.float()
            summed = (states * batch["attention_mask"].unsqueeze(-1)).sum(dim=1)
            vectors: NDArray[np.float32] = torch.nn.functional.normalize(summed, dim=-1).cpu().numpy()
        if not np.isfinite(vectors).all():
            raise DataError("the encoder gave a vector that is not finite; check its weights")
        return vectors


class QueryRecording:
    """Records query vectors, so that every later search, in any process, uses the first vector stored for a query.

    The recording is one SQLite file that can be copied to another machine. It holds hashes of the queries, not their
    text.
    """

    def __init__(self, path: Path) -> None:
        self._path = path

    def replay(self, queries: Sequence[str], encode: Callable[[str], bytes]) -> list[bytes]:
        """Return each query's recorded vector. Queries that have none are first encoded and recorded."""
        keys = [hashlib.sha256(query.encode("utf-8", "surrogatepass")).digest() for query in queries]
        with self._connect() as database:
            found = _select(database, keys)
        missing = {key: query for key, query in zip(keys, queries, strict=True) if key not in found}
        if missing:
            rows = [(key, encode(query)) for key, query in missing.items()]
            with self._connect() as database:
                database.execute("BEGIN IMMEDIATE")
                database.execute("CREATE TABLE IF NOT EXISTS vectors (query BLOB PRIMARY KEY, vector BLOB NOT NULL)")
                database.executemany("INSERT OR IGNORE INTO vectors VALUES (?, ?)", rows)
                found |= _select(database, list(missing))
                database.execute("COMMIT")
        return [found[key] for key in keys]

    @contextlib.contextmanager
    def _connect(self) -> Iterator[sqlite3.Connection]:
        """Open a connection for a single use, so that none is shared between threads or across a fork."""
        try:
            with contextlib.closing(
                sqlite3.connect(self._path, timeout=_WAIT_SECONDS, isolation_level=None)
            ) as database:
                yield database
        except sqlite3.Error as error:
            hint = "make it writable, or if it is damaged restore or delete it"
            raise DataError(f"{self._path}: the recorded queries cannot be used ({error}); {hint}") from error


def _select(database: sqlite3.Connection, keys: list[bytes]) -> dict[bytes, bytes]:
    if not database.execute("SELECT 1 FROM sqlite_master WHERE name = 'vectors'").fetchall():
        return {}
    return dict(row for key in keys for row in database.execute("SELECT * FROM vectors WHERE query = ?", (key,)))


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
        self._recording = QueryRecording(self._folder / "queries.sqlite")

    @classmethod
    def open(cls, corpus: Corpus, model: str) -> "DenseBackend":
        """Open the back end for a model's hub name or folder. The passages are encoded if the cache lacks them."""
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
                # Add back the constant that centring the vectors took from every passage's score.
                centre = math.fsum((vector * self._centre).tolist())
                scores = (products[order] / self._scale + centre) / _SCALE.unpack_from(record)[0]
                found[query] = top_hits(
                    self._corpus, numbers[order].tolist(), scores.tolist(), k=k, seed=seed, query=query
                )
        return [list(found.get(query, ())) for query in queries]

    def _best(self, queries: NDArray[np.int8], k: int) -> list[tuple[NDArray[np.int64], NDArray[np.float64]]]:
        """Return, for each query vector, the numbers and inner products of its best `k` passages and of their ties."""
        exact = np.float32 if queries.shape[1] <= _EXACT_IN_FLOAT32 else np.float64
        best: list[tuple[NDArray[np.int64], NDArray[np.float64]]] = [(np.empty(0, np.int64), np.empty(0))] * len(
            queries
        )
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
        """The encoder, after a probe has shown that it is the model that encoded the passages."""
        encoder = self._load_encoder()
        probe = encoder.query(_PROBE)
        if probe.shape != self._probe.shape or np.dot(probe, self._probe) < 0.9999:
            hint = "use the model's earlier version, or delete that folder to encode again"
            raise DataError(f"the model {self._model!r} has changed since it made {self._folder}; {hint}")
        return encoder

    def _calibrate(self, folder: Path) -> None:
        """Write the centre and scale for quantising, from a sample of passages that does not depend on their order."""
        encoder = self._load_encoder()
        sample = np.argsort(self._corpus.hashes, kind="stable")[:SAMPLE_PASSAGES].tolist()
        vectors = encoder.passages([self._corpus[number] for number in sample])
        self._sampled = dict(zip(sample, vectors, strict=True))
        centre = vectors.mean(axis=0, dtype=np.float64)
        scale = 127 / max(float(np.abs(vectors - centre).max()), 1e-3)
        about = {"format": FORMAT, "model": self.identity[1], "corpus": self._corpus.digest, "scale": scale}
        about |= {"centre": centre.tolist(), "probe": encoder.query(_PROBE).tolist()}
        (folder / "calibration.json").write_text(json.dumps(about))

    def _encode_shard(self, first: int, bar: "tqdm[NoReturn]", folder: Path) -> None:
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


def _quantise(scaled: NDArray[np.float64]) -> bytes:
    return bytes(np.clip(np.rint(scaled), -127, 127).astype(np.int8).tobytes())
