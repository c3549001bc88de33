"""The published data that `data` and `corpus` know by name."""

from agentbench.data.datasets import Dataset
from agentbench.data.download import HubFile, Remote
from agentbench.envs.retrieval import WIKI18

_REPOSITORY = "RUC-NLPIR/FlashRAG_datasets"
_REVISION = "bcafb8dd07d453be3cbeeeb3f78be1841bddf92c"  # As third parties report it.

BENCHMARKS = {
    "nq": ("Natural Questions", {"train": 79_168, "dev": 8_757, "test": 3_610}),
    "triviaqa": ("TriviaQA", {"train": 78_785, "dev": 8_837, "test": 11_313}),
    "popqa": ("PopQA", {"test": 14_267}),
    "hotpotqa": ("HotpotQA", {"train": 90_447, "dev": 7_405}),
    "2wikimultihopqa": ("2WikiMultiHopQA", {"train": 15_000, "dev": 12_576}),
    "musique": ("MuSiQue", {"train": 19_938, "dev": 2_417}),
    "bamboogle": ("Bamboogle", {"test": 125}),
}
"""Each name's title, and the published size of each of its splits."""


def benchmark_file(name: str, split: str) -> Remote:
    """FlashRAG's copy of one split, which is the one that Search-R1 uses."""
    file = f"{name}/{split}.jsonl"
    return Remote(f"searchqa/{file}", (HubFile(_REPOSITORY, _REVISION, file),), rows=BENCHMARKS[name][1][split])


def datasets() -> list[Dataset]:
    """The seven benchmarks, and the corpus that goes with them."""
    benchmarks = [
        Dataset(
            name,
            "data",
            f"{title}: {', '.join(f'{size:,} {split}' for split, size in sizes.items())} questions",
            tuple(benchmark_file(name, split) for split in sizes),
        )
        for name, (title, sizes) in BENCHMARKS.items()
    ]
    return [*benchmarks, Dataset("wiki-18", "corpus", "Wikipedia of 2018: 21,015,324 passages, 5.1 GB", (WIKI18(),))]
