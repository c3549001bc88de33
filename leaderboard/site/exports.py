"""The tables as Markdown and CSV, escaped so that users' text is never read as markup or a formula."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence

from agentbench.evaluation.schema import Estimate
from agentbench.leaderboard.pages import visible
from agentbench.leaderboard.site.tables import KINDS, Row, Table

TRUST = (
    "Replay proves that an entry's actions earn its scores. It does not prove who or what chose them: names, methods "
    "and token counts are the authors' own word."
)
_FACTS = ("method", "model", "training_data", "attempts_per_task", "checkpoint_choice", "compute")
_COLUMNS = (
    *("suite", "panel", "listing", "data", "rank", "worst_place", "name", "measure", "higher_is_better", "generated"),
    *("value", "low", "high", "success", "success_low", "success_high", "seeds", "tokens_per_episode", *_FACTS, "file"),
)


def figure(value: float, measure: str = "score") -> str:
    """A value as the tables print it."""
    return f"{round(value, 3) + 0.0:.1%}" if measure == "win rate" else f"{round(value, 3) + 0.0:.3f}"


def as_markdown(tables: Iterable[Table], rejected: Sequence[str]) -> str:
    """All tables as one Markdown document."""
    lines = ["# Leaderboard", "", TRUST, "", "A rank after `=` is shared: paired tests do not separate those entries."]
    for table in tables:
        notes = [f"On {_escape_markdown(table.provenance)}."] * bool(table.generated)
        notes += ["Lower is better."] * (not table.higher_is_better)
        lines += ["", f"## {_escape_markdown(table.title)}", *(["", " ".join(notes)] if notes else [])]
        columns = [] if table.panel else [panel.name for panel in table.suite.panels]
        for section in table.sections:
            lines += ["", f"### {section.title}", *(["", KINDS[section.kind]] if KINDS[section.kind] else []), ""]
            results = section.rows[0].entry.results
            heads = [
                _escape_markdown(name) + " (lower is better)" * (not results[name].higher_is_better) for name in columns
            ]
            header = ["Rank", "Entry", f"{table.measure.capitalize()} [95%]", *heads, "Seeds", "Tokens per episode"]
            rule = [":--" if name == "Entry" else "--:" for name in header]
            cells = (_markdown_cells(row, table.measure, columns) for row in section.rows)
            lines += [f"| {' | '.join(each)} |" for each in (header, rule, *cells)]
    if rejected:
        lines += ["", "## Rejected", "", *(f"- File {_escape_markdown(file)}" for file in rejected)]
    return "\n".join(lines) + "\n"


def as_csv(tables: Iterable[Table]) -> str:
    """All tables as one CSV file, with a row for each entry in each table."""
    rows = [row for table in tables for row in _csv_rows(table)]
    text = io.StringIO()
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    writer.writerow(_COLUMNS)
    writer.writerows([_escape_csv(value) if isinstance(value, str) else value for value in row] for row in rows)
    return text.getvalue()


def _csv_rows(table: Table) -> Iterator[list[object]]:
    def numbers(value: Estimate | None) -> list[float | None]:
        ends = (value.mean, value.low, value.high) if value else (None,) * 3
        return [None if end is None else round(end, 6) + 0.0 for end in ends]

    for section in table.sections:
        for row in section.rows:
            entry, panel = row.entry, table.panel.name if table.panel else ""
            yield [
                *(
                    table.suite.id,
                    panel,
                    section.kind.lower(),
                    section.data,
                    row.rank,
                    row.worst_place,
                    entry.facts.name,
                ),
                *(table.measure, table.higher_is_better, bool(table.generated), *numbers(row.value)),
                *numbers(entry.results[panel].success if table.panel else None),
                *(row.seeds, row.tokens and round(row.tokens, 1), *(getattr(entry.facts, name) for name in _FACTS)),
                entry.file,
            ]


def _markdown_cells(row: Row, measure: str, columns: list[str]) -> list[str]:
    entry, value = row.entry, row.value
    shown = figure(value.mean, measure) if value else "-"
    if value and value.low is not None and value.high is not None:
        shown += f" [{figure(value.low, measure)}, {figure(value.high, measure)}]"
    attempts = entry.facts.attempts_per_task or 1
    name = entry.facts.name + f" ({entry.file})" * row.duplicate_name + f" (best of {attempts:,})" * (attempts > 1)
    scores = (figure(entry.results[column].score.mean) for column in columns)
    return [
        row.rank_text,
        _escape_markdown(name),
        shown,
        *scores,
        str(row.seeds),
        f"{row.tokens:,.0f}" if row.tokens else "-",
    ]


def _one_line(text: str) -> str:
    return re.sub("[\t\n\u2028\u2029]", lambda found: ascii(found[0])[1:-1], visible(text))


def _escape_markdown(text: str) -> str:
    """Escape text so that it starts no markup, HTML, link, formula, emoji or new cell."""
    return re.sub(r"[\\`*_\[\]<>|~&$#@]|:(?! )|(?<=www)\.", r"\\\g<0>", _one_line(text), flags=re.IGNORECASE)


def _escape_csv(text: str) -> str:
    """Escape text for spreadsheets, which run a cell that begins like a formula and may split one at semicolons."""

    def defused(part: str) -> str:
        return "'" + part if unicodedata.normalize("NFKC", part).lstrip(' "').startswith(("=", "+", "-", "@")) else part

    return ";".join(map(defused, _one_line(text).split(";")))
