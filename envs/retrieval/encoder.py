"""E5's recipe for turning text into vectors: a prefix, at most 256 tokens, mean pooling and unit length."""

import copy
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from agentbench.core.errors import DataError, describe, missing_extra
from agentbench.envs.retrieval.passages import Passage

MAX_TOKENS = 256
_MAX_CHARACTERS = 64 * MAX_TOKENS
_BATCH = {"cpu": 16, "cuda": 256}


class Encoder:
    """A transformers model. Passages are encoded on CUDA in half precision if there is a GPU; queries on the CPU."""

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
            cure = "give the name of a model on the Hugging Face hub, or its folder"
            raise DataError(f"cannot load the encoder {model!r} ({describe(error, 200)}); {cure}") from error
        self._model.eval()
        # A tokenizer keeps its padding and truncation as state.
        self._lock = threading.Lock()

    def query(self, text: str) -> NDArray[np.float32]:
        """One query's vector. Queries are never batched, because their neighbours would change their bits."""
        vector: NDArray[np.float32] = self._encode(self._model, [f"query: {text}"])[0]
        return vector

    def passages(self, passages: Sequence[Passage]) -> NDArray[np.float32]:
        """A row for each passage. Those of like length are encoded together, to save padding."""
        import torch

        model = copy.deepcopy(self._model).half().cuda() if torch.cuda.is_available() else self._model
        texts = [f"passage: {title}\n{text}" for _, title, text in passages]
        order = sorted(range(len(texts)), key=lambda number: len(texts[number]))
        size = _BATCH[model.device.type]
        batches = ([texts[number] for number in order[start : start + size]] for start in range(0, len(order), size))
        return np.concatenate([self._encode(model, batch) for batch in batches])[np.argsort(order)]

    def _encode(self, model: Any, texts: list[str]) -> NDArray[np.float32]:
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
