"""A leaderboard that checks its entries by replay: the submission format, its verifier and the site."""

from typing import TYPE_CHECKING

from agentbench.core.imports import lazy_exports as _lazy_exports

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

__getattr__, __dir__ = _lazy_exports(globals(), _LAZY)
