"""Corpora that are fetched by name."""

from agentbench.data.download import Remote, hub_file


def WIKI18() -> Remote:
    """Search-R1's 21,015,324 Wikipedia passages. Despite its name, the file is a gzipped tar."""
    revision = "69c1c00ffe7c5554c68d8548355cb22e46aabc51"
    return hub_file("wiki-18/wiki-18.jsonl.gz", "PeterJinGo/wiki-18-corpus", "wiki-18.jsonl.gz", revision=revision)


CORPORA = {"wiki-18": WIKI18}
CORPUS_NAMES = tuple(CORPORA)
