"""Deterministic search over passages, shared by the families that search."""

from agentbench.envs.retrieval.corpus import Corpus
from agentbench.envs.retrieval.passages import Hit, Passage
from agentbench.envs.retrieval.retriever import Retriever
from agentbench.envs.retrieval.sources import CORPUS_NAMES, WIKI18

__all__ = ["CORPUS_NAMES", "WIKI18", "Corpus", "Hit", "Passage", "Retriever"]
