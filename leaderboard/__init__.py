"""A leaderboard that checks its entries by replay: the submission format, its verifier and the site."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from agentbench.leaderboard.packer import submit
    from agentbench.leaderboard.site.builder import Site
    from agentbench.leaderboard.submission import Facts
    from agentbench.leaderboard.verdicts import PanelResult, Verdict
    from agentbench.leaderboard.verifier import verify

__all__ = ["Facts", "PanelResult", "Site", "Verdict", "submit", "verify"]

_LAZY = {
    "Facts": "submission",
    "PanelResult": "verdicts",
    "Site": "site.builder",
    "Verdict": "verdicts",
    "submit": "packer",
    "verify": "verifier",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    value = globals()[name] = getattr(importlib.import_module(f"{__name__}.{_LAZY[name]}"), name)
    return value


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
