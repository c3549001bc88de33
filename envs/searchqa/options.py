"""The arguments of SearchQA."""

import os
from collections.abc import Collection, Mapping
from typing import Any, ClassVar

from agentbench.core.options import EnvOptions, option
from agentbench.envs.retrieval import CORPUS_NAMES, Corpus
from agentbench.envs.searchqa.sources import BENCHMARKS


class SearchQAOptions(EnvOptions):
    """The defaults are Search-R1's."""

    locations: ClassVar[Mapping[str, Collection[str]]] = {"data": ("builtin", *BENCHMARKS), "corpus": CORPUS_NAMES}
    by_content: ClassVar[Collection[str]] = ("retriever", "retriever_seed", "noise", "grader")

    max_turns: int = option(5, ge=1)
    """How many replies an episode may take. The last one cannot search."""
    corpus: str | Corpus | None = None
    """The passages to search: a path or `wiki-18`. Left out, those that the data carries."""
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
        if name == "prompt" and value is not None and "{question}" not in str(value):
            raise ValueError("it must contain {question}")
        return super().prepare(name, value)
