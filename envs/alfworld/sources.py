"""The published games that `data` knows by name."""

from agentbench.data.datasets import Dataset
from agentbench.data.download import Remote

OFFICIAL = Remote(
    "alfworld/json_2.1.3_tw-pddl.zip",
    ("https://github.com/alfworld/alfworld/releases/download/0.4.2/json_2.1.3_tw-pddl.zip",),
    # As third parties report it; ALFWorld publishes no hash.
    sha256="5df77ea759f2211a4106082839ddbbb790f1ba4e7d097ed732cf453f72aa36cf",
)


def datasets() -> list[Dataset]:
    """The data that can be fetched by name: the release that upstream's main branch downloads."""
    return [Dataset("official", "data", "ALFWorld's games in the move dialect, 36.5 MB", (OFFICIAL,))]
