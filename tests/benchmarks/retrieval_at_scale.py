"""The steps of the large-index benchmark, each run in a process of its own: `STEP FOLDER` prints JSON."""

import json
import resource
import shutil
import sys
import time
from pathlib import Path

import numpy as np
import psutil

from agentbench.core.digest import digest
from agentbench.core.rng import Rng
from agentbench.envs.retrieval import Corpus, Retriever
from tests.benchmarks.retrieval_rivals import RIVALS

WORDS_PER_PASSAGE, VOCABULARY, SHIFT = 100, 5_000_000, 10


def draw(rng, rows, width):
    """Lines of made-up words. The word of rank r has a probability in proportion to 1 / (r + SHIFT)."""
    ranks = (SHIFT * (VOCABULARY / SHIFT) ** (rng.bits_array(rows * width) / 2**64)).astype(np.uint32)
    letters = np.full((len(ranks), 6), ord(" "), np.uint8)
    for place in range(5):
        higher = ranks // np.uint32(26)
        letters[:, place] = ranks - higher * np.uint32(26) + np.uint32(ord("a"))
        ranks = higher
    return [line.tobytes().decode() for line in letters.reshape(rows, -1)]


def write(path, passages):
    rng = Rng("passages")
    with path.open("w") as file:
        for start in range(0, passages, 500):
            for number, line in enumerate(draw(rng, min(500, passages - start), WORDS_PER_PASSAGE), start):
                file.write(f'{{"id": "{number}", "contents": "{line[:11]}\\n{line[12:]}"}}\n')


def peak_bytes():
    """The peak resident size. On Linux `ru_maxrss` would start from that of the parent."""
    if sys.platform != "linux":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return 1024 * int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])


def queries(count):
    return draw(Rng("queries"), count, 6)


def build(folder, engine):
    """Ours reads and stores the passages too; a rival is handed their text."""
    path, start = folder / "corpus.jsonl", time.process_time()
    if engine == "ours":
        count = len(Retriever(path))
    else:
        shutil.rmtree(folder / engine, ignore_errors=True)
        (folder / engine).mkdir()
        count = len(corpus := Corpus.open(path))
        RIVALS[engine].build(folder / engine, (f"{title}\n{text}" for _, title, text in corpus))
    return {"passages": count, "seconds": time.process_time() - start, "peak": peak_bytes()}


def search(folder, count):
    """Report, then wait, so that the parent can measure while several processes map the index."""
    asked, start = queries(int(count)), time.perf_counter()
    retriever = Retriever(folder / "corpus.jsonl")
    opened, start = time.perf_counter() - start, time.process_time()
    hits = [retriever.search([query]) for query in asked]
    return {"open": opened, "rate": len(asked) / (time.process_time() - start), "digest": digest(hits)}


def private_bytes(pid):
    return psutil.Process(pid).memory_full_info().uss


if __name__ == "__main__":
    print(json.dumps({"build": build, "search": search}[sys.argv[1]](Path(sys.argv[2]), sys.argv[3])), flush=True)
    sys.stdin.read()
