"""The leaderboard's tables, from which the pages and the exports are both made."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from agentbench.core.digest import digest
from agentbench.evaluation.schema import Estimate
from agentbench.evaluation.suites import Panel, Suite, builtin_suite, list_suites
from agentbench.leaderboard.means import spread_runs, stacked, stacked_mean, suite_mean
from agentbench.leaderboard.site import ranking
from agentbench.leaderboard.site.entries import Entry, Result, slug, tokens_per_episode

KINDS = {
    "Verified": "",
    "Privileged": "These agents could read hidden state or branch the environment. Their scores are verified.",
    "Self-reported": "Replay on another machine cannot prove these scores, so they are taken as reported.",
    "Self-reported and privileged": "These agents could read hidden state, and their scores are taken as reported.",
}


@dataclass(frozen=True, kw_only=True)
class Row:
    entry: Entry
    value: Estimate | None
    """`None` for the win rate of an entry that has no rival."""
    rank: int
    last: int
    """The worst place that the tests leave open."""
    tied: bool
    namesake: bool
    """Whether another entry of the table has its name."""
    tokens: float | None
    seeds: int

    @property
    def rank_text(self) -> str:
        """The rank, after an equals sign if it is shared."""
        return f"={self.rank}" if self.tied else str(self.rank)


class Section(NamedTuple):
    """The entries that are ranked against one another."""

    kind: str
    data: str
    """What tells its fingerprints from the other sections'; empty if all have the same."""
    rows: list[Row]

    @property
    def title(self) -> str:
        """Its heading."""
        return f"{self.kind}, on data {self.data}" if self.data else self.kind


@dataclass(frozen=True, kw_only=True)
class Table:
    """The ranking on a whole suite, or on one of its panels."""

    suite: Suite
    panel: Panel | None
    measure: str
    higher_is_better: bool
    generated: list[str]
    """Those of its panels whose data is generated."""
    sections: list[Section]

    @property
    def page(self) -> str:
        """Its file."""
        part = f".{slug(self.panel.name)}" if self.panel and len(self.suite.panels) > 1 else ""
        return f"{slug(self.suite.id)}{part}.html"

    @property
    def title(self) -> str:
        """Its heading."""
        return f"{self.suite.id}: {self.panel.name}" if self.panel else self.suite.id

    @property
    def provenance(self) -> str:
        """Which of its data is generated, if any."""
        others = [panel.name for panel in self.suite.panels if panel.name not in self.generated]
        if not self.generated:
            return ""
        return "generated data" if self.panel or not others else f"generated data, except {', '.join(others)}"

    @property
    def part(self) -> str | None:
        """The part of its suite that has its panel. Entries on that part alone rank only there."""
        return next((part for part in self.suite.parts if self.panel in builtin_suite(part).panels), None)

    def rows(self) -> dict[Entry, tuple[Row, int]]:
        """Each entry's row, and the number of rows that it was ranked among."""
        return {row.entry: (row, len(section.rows)) for section in self.sections for row in section.rows}


def make_tables(entries: Sequence[Entry]) -> dict[str, list[Table]]:
    """By suite id: the whole suite's table if it has several panels, then each panel's. Entries rank in parts too."""
    suites: dict[str, Suite] = {}
    entered: dict[str, list[Entry]] = defaultdict(list)
    for entry in sorted(entries, key=lambda entry: (entry.facts.name, entry.file)):
        for suite in (entry.suite, *map(builtin_suite, entry.suite.parts)):
            suites[suite.id] = suite
            entered[suite.id].append(entry)
    known = [suite.id for suite in list_suites()]
    order = sorted(suites, key=lambda name: known.index(name) if name in known else -1)
    return {name: list(_tables(suites[name], entered[name])) for name in order}


def _tables(suite: Suite, entries: list[Entry]) -> Iterator[Table]:
    for panel in (*([None] if len(suite.panels) > 1 else []), *suite.panels):
        names = [each.name for each in ([panel] if panel else suite.panels)]
        measure = "score" if panel else "mean" if suite.mean else "win rate"
        groups: dict[tuple[int, str], dict[Entry, list[Result]]] = defaultdict(dict)
        for entry in entries:
            results = [entry.results[name] for name in names]
            kind = entry.facts.privileged + 2 * (not all(result.verified for result in results))
            groups[kind, digest([list(result.basis) for result in results])][entry] = results
        mixed = len({data for _, data in groups}) > 1
        counts = Counter(entry.facts.name for entry in entries)
        higher_is_better = measure == "win rate" or entries[0].results[names[0]].higher_is_better
        yield Table(
            suite=suite,
            panel=panel,
            measure=measure,
            higher_is_better=higher_is_better,
            generated=[name for name in names if any(entry.results[name].generated for entry in entries)],
            sections=[
                Section([*KINDS][kind], data[:8] if mixed else "", _rows(group, measure, higher_is_better, counts))
                for (kind, data), group in sorted(groups.items())
            ],
        )


def _rows(group: dict[Entry, list[Result]], measure: str, higher_is_better: bool, names: Counter[str]) -> list[Row]:
    entries, results = list(group), list(group.values())
    values: Sequence[Estimate | None]
    if measure == "score":
        tables, values = [result.scores.mean(-1) for (result,) in results], [result.score for (result,) in results]
    elif measure == "mean":
        panels = [[result.scores.mean(-1) for result in each] for each in results]
        tables = list(map(stacked, panels))
        values = list(map(suite_mean, ([result.score for result in each] for each in results), panels))
    elif len(entries) == 1:
        tables, values = [results[0][0].scores.mean(-1)], [None]
    else:
        by_panel = [
            ranking.win_rates([result.scores if result.higher_is_better else -result.scores for result in panel])
            for panel in zip(*results, strict=True)
        ]
        by_entry = list(zip(*by_panel, strict=True))
        values = list(map(stacked_mean, by_entry))
        # A lucky run also lowers its rival's win rate, which widens the gap between the two by this much.
        tables = [spread_runs(stacked(each), len(entries) / (len(entries) - 1)) for each in by_entry]
    rates = measure == "score" and all(result.rates for (result,) in results)
    places = ranking.places(tables, rates=rates, higher_is_better=higher_is_better)
    sharing = Counter(rank for _, rank, _ in places)
    return [
        Row(
            entry=entries[number],
            value=values[number],
            rank=rank,
            last=last,
            tied=sharing[rank] > 1,
            namesake=names[entries[number].facts.name] > 1,
            tokens=tokens_per_episode(results[number]),
            seeds=min(result.seeds for result in results[number]),
        )
        for number, rank, last in places
    ]
