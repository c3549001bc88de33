"""A leaderboard that checks its entries by replay: the submission format, its verifier and the site."""

from typing import TYPE_CHECKING

from agentbench.core.imports import lazy_exports as _lazy_exports

if TYPE_CHECKING:
    from agentbench.leaderboard.format import Facts
    from agentbench.leaderboard.site.build import Site
    from agentbench.leaderboard.submitter import submit
    from agentbench.leaderboard.verdict import PanelResult, Verdict
    from agentbench.leaderboard.verifier import verify

__all__ = ["Facts", "PanelResult", "Site", "Verdict", "submit", "verify"]

# No module may be called `submit` or `verify`: importing it would replace the function of that name here.
_LAZY = {
    "Facts": "format",
    "PanelResult": "verdict",
    "Site": "site.build",
    "Verdict": "verdict",
    "submit": "submitter",
    "verify": "verifier",
}

__getattr__, __dir__ = _lazy_exports(globals(), _LAZY)
