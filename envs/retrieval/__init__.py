"""Deterministic search over passages, shared by the families that search."""

from agentbench.envs.retrieval.corpus import CORPUS_NAMES, WIKI18, Corpus
from agentbench.envs.retrieval.passages import Hit, Passage
from agentbench.envs.retrieval.retriever import Retriever

__all__ = ["CORPUS_NAMES", "WIKI18", "Corpus", "Hit", "Passage", "Retriever"]
