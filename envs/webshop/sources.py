"""The published catalogues that `data` knows by name."""

from agentbench.data.datasets import Dataset
from agentbench.data.download import HubFile, Remote

MIRRORS = (
    ("YWZBrandon/webshop-data", "ce990fff5aee388db2706f07820c578ab68e0453"),
    ("HongbangYuan/webshop", "0129d4a81dbdb827e76afd20a1e2c38b61098613"),
)
"""Unofficial copies on the Hugging Face hub, each at a fixed revision. The official ones are on Google Drive."""

# As a third party reports them; WebShop publishes no hashes.
SHA256 = {
    "items_shuffle_1000.json": "30a4765c3a327af72d9a9a95a6b2486d516f0fa1d3ecd83681901ce82a21b269",
    "items_ins_v2_1000.json": "f88a36314a397b53b3d9c3fa5878e5f7b26d35019a51ec83fbedeca61a948f6f",
    "items_shuffle.json": "2ef591d65df3af89e972ab72468eb82cbf124d876552d9f3678667edd620a6c8",
    "items_ins_v2.json": "1d36af476bdb8f82a5da62bd8acdabe54cd8de2fa84010d37da5c4890feb447e",
    "items_human_ins.json": "cf78667548a71786e1d9049c24b802e48e1084ad4bb021cae56ce1f6d96954a3",
}

FILES = {
    "small": ("items_shuffle_1000.json", "items_ins_v2_1000.json", "items_human_ins.json"),
    "full": ("items_shuffle.json", "items_ins_v2.json", "items_human_ins.json"),
}
"""Each name's products, attributes and human instructions."""

NAMES = tuple(FILES)

_SUMMARIES = {"small": "WebShop's 1,000 products, 9.8 MB", "full": "WebShop's 1.18M products, 5.7 GB"}


def datasets() -> list[Dataset]:
    """Both of upstream's catalogues."""
    return [Dataset(name, "data", _SUMMARIES[name], tuple(map(catalogue_file, FILES[name]))) for name in NAMES]


def catalogue_file(file: str) -> Remote:
    """One of upstream's files, which every mirror has."""
    mirrors = tuple(HubFile(repository, revision, file) for repository, revision in MIRRORS)
    return Remote(f"webshop/{file}", mirrors, sha256=SHA256[file])
