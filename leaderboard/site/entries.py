"""What the site keeps of a submission once its episodes are let go."""

import re
from dataclasses import dataclass

import numpy as np

from agentbench.core import registry
from agentbench.core.digest import digest
from agentbench.evaluation.schema import Estimate, Summary
from agentbench.evaluation.stats.paired import Floats
from agentbench.evaluation.suites import Suite
from agentbench.leaderboard.pages import visible
from agentbench.leaderboard.submission import Facts
from agentbench.leaderboard.verdicts import PanelResult, table


@dataclass(frozen=True, kw_only=True)
class Result:
    """An entry on one panel."""

    scores: Floats
    """As `[runs, tasks, repeats]`, with the tasks in the order of their ids."""
    basis: tuple[str, str]
    """The fingerprint, and a digest of the task ids. Only results that share both are ranked together."""
    score: Estimate
    success: Estimate
    summary: Summary
    rates: bool
    higher_is_better: bool
    verified: bool
    generated: bool

    @classmethod
    def of(cls, result: PanelResult) -> "Result":
        """The result of a panel that is whole."""
        panel, summary = result.panel, result.summary
        assert summary.score
        assert summary.success
        scores = table(result.records, result.seeds, panel.repeats)[0]
        data = result.game.options.data if result.game else panel.arguments.get("data", "builtin")
        return cls(
            scores=scores.copy(),
            basis=(result.fingerprint, digest(sorted({record.task for record in result.records}))),
            score=summary.score,
            success=summary.success,
            summary=summary,
            rates=bool(np.isin(scores, (0, 1)).all()),
            higher_is_better=result.higher_is_better,
            verified=result.verified,
            generated=(result.game or registry.env_class(panel.env)).builtin_is_generated and data == "builtin",
        )

    @property
    def seeds(self) -> int:
        """How many runs it has."""
        return len(self.scores)


@dataclass(frozen=True, kw_only=True, eq=False)
class Entry:
    """A submission that was not rejected."""

    file: str
    """Its path within the folder of submissions."""
    facts: Facts
    suite: Suite
    results: dict[str, Result]

    @property
    def slug(self) -> str:
        """The name of its pages."""
        return slug(self.facts.name, self.file)


def slug(name: str, identity: str | None = None) -> str:
    """A name that is safe in an address and on every file system, and that no other identity gets."""
    if identity is None and re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,59}", name):
        return name
    words = re.sub(r"[^a-z0-9]+", "-", name.lower())[:40].strip("-")
    return f"{words or 'entry'}-{digest(visible(identity or name))[:10]}"


def tokens_per_episode(results: list[Result]) -> float | None:
    """Prompt and completion tokens, as reported; `None` if there are none. Seeds add no weight to a panel."""
    spent = sum((each.summary.tokens.prompt + each.summary.tokens.completion) / each.seeds for each in results)
    return spent / sum(each.scores[0].size for each in results) or None
