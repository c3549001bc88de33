"""Generated corpora, a reference BM25 that shares no code with the index, and child processes."""

import json
import math
import os
import subprocess
import sys
from collections import Counter

from agentbench.core.rng import Rng
from agentbench.envs.retrieval import Passage
from agentbench.envs.retrieval.analysis.english import ENGLISH, analyse
from tests.conftest import ROOT

SMALL = [
    Passage("a", '"Leoš Janáček"', 'A Czech composer, who wrote ""Jenůfa"".'),
    Passage("b", "Paris", "The capital of France; on the Seine,\nand its largest city."),
    Passage("c", "Lyon", "A city of France at the Rhône."),
    Passage("d", "1984", "A novel by George Orwell."),
]

_STEMS = [a + b + c for a in ("ba", "ké", "mo", "Stra", "ły") for b in "dlmnrst" for c in ("", "o", "in", "ar", "ul")]
_ENDINGS = ["", "", "", "s", "ing", "ed", "ational", "'s"]


def generated(count, *, name="passages", longest=30):
    """Texts whose words are skewed enough to give long lists and many ties."""
    rng = Rng(name)

    def word():
        return _STEMS[rng.below(1 + rng.below(1 + rng.below(len(_STEMS))))] + rng.choice(_ENDINGS)

    return [" ".join(word() for _ in range(rng.between(1, longest))) for _ in range(count)]


def generated_passages(count):
    return [Passage(f"p{number}", "", text) for number, text in enumerate(generated(count))]


def generated_queries(count):
    return generated(count, name="queries", longest=6)


def ids(rankings):
    return [[hit.id for hit in hits] for hits in rankings]


def reference(passages):
    """A function from a query to the score of every passage that matches it, by the textbook formula."""
    bags = [Counter(analyse(ENGLISH, f"{passage.title} {passage.text}")) for passage in passages]
    mean = sum(bag.total() for bag in bags) / len(bags)
    df = Counter(term for bag in bags for term in bag)

    def scores(query):
        found = Counter()
        for term in analyse(ENGLISH, query):
            idf = math.log(1 + (len(bags) - df[term] + 0.5) / (df[term] + 0.5))
            for passage, bag in zip(passages, bags, strict=True):
                if tf := bag.get(term):
                    score = idf * tf / (tf + 0.9 * (0.6 + 0.4 * bag.total() / mean))
                    found[passage.id] += max(1, round(2048 * score)) / 2048
        return found

    return scores


def write_jsonl(path, passages):
    path.write_text("".join(json.dumps(passage._asdict()) + "\n" for passage in passages))
    return path


def start(code, *arguments, **variables):
    """A Python process that runs `code`, with pipes."""
    environment = {**os.environ, "PYTHONPATH": str(ROOT), **variables}
    command = [sys.executable, "-c", code, *map(str, arguments)]
    return subprocess.Popen(command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def output(process):
    printed, _ = process.communicate(timeout=300)
    assert process.returncode == 0
    return printed.strip()
