"""The `hf:MODEL` embedder."""

from collections.abc import Sequence

import numpy as np

from agentbench.baselines.credit.arrays import Floats
from agentbench.core.errors import DataError, UsageError, describe, missing_extra
from agentbench.envs.retrieval.dense import Encoder

MAX_TOKENS = 512
HALF_LIFE = 32
"""In an encoder's mean, a token counts half as much as one that comes this many tokens later."""
_BATCH = 16


class NeuralEmbedder(Encoder):
    """Reads a text's last tokens. A causal model gives its last state, an encoder a mean that favours the end."""

    def __init__(self, model: str, device: str) -> None:
        try:
            super().__init__(model)
        except UsageError as error:
            raise missing_extra("an hf: embedder", "train") from error
        try:
            self._model.to(device)
        except (RuntimeError, AssertionError) as error:
            raise UsageError(f"cannot put the embedder on {device!r} ({describe(error, 200)}); try cpu") from error
        tokenizer = self._tokenizer
        tokenizer.truncation_side, tokenizer.padding_side = "left", "right"
        tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
        positions = getattr(self._model.config, "max_position_embeddings", MAX_TOKENS)
        self._limit = min(MAX_TOKENS, tokenizer.model_max_length, positions)
        self._causal = any(getattr(module, "is_causal", False) for module in self._model.modules())

    def __call__(self, texts: Sequence[str]) -> Floats:
        """A unit vector for each text. Equal texts are encoded once, and those of like length together."""
        # The tokenizer refuses lone surrogates, and the model an empty text.
        tails = [text[-16 * self._limit :].encode("utf-8", "replace").decode() or "." for text in texts]
        distinct = sorted(dict.fromkeys(tails), key=len)
        found: dict[str, Floats] = {}
        for start in range(0, len(distinct), _BATCH):
            part = distinct[start : start + _BATCH]
            found.update(zip(part, self._pooled(part), strict=True))
        return np.array([found[tail] for tail in tails]) if tails else np.zeros((0, self._model.config.hidden_size))

    def _pooled(self, texts: list[str]) -> Floats:
        import torch

        with self._lock, torch.inference_mode():
            batch = self._tokenizer(texts, max_length=self._limit, truncation=True, padding=True, return_tensors="pt")
            states = self._model(**batch.to(self._model.device)).last_hidden_state
            mask = batch["attention_mask"]
            ages = mask.sum(dim=1, keepdim=True) - mask.cumsum(dim=1)
            weights = mask * (ages == 0 if self._causal else 0.5 ** (ages / HALF_LIFE))
            sums = (states * weights.unsqueeze(-1)).sum(dim=1).cpu().double()
            vectors: Floats = torch.nn.functional.normalize(sums, dim=-1).numpy()
        if not np.isfinite(vectors).all():
            raise DataError("the embedder gave a vector that is not finite; check its weights")
        return vectors
