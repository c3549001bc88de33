"""Corpora that are fetched by name."""

from agentbench.data.download import HubFile, Remote


def WIKI18() -> Remote:
    """Search-R1's 21,015,324 Wikipedia passages. Despite its name, the file is a gzipped tar."""
    return Remote(
        "wiki-18/wiki-18.jsonl.gz",
        (HubFile("PeterJinGo/wiki-18-corpus", "69c1c00ffe7c5554c68d8548355cb22e46aabc51", "wiki-18.jsonl.gz"),),
        # As third parties report them.
        sha256="7abd929223399cd63c52b499f289bf4f9039be1e9f8c43e1cb3938305b2317db",
        size=5_123_307_260,
        rows=21_015_324,
    )


CORPORA = {"wiki-18": WIKI18}
CORPUS_NAMES = tuple(CORPORA)
