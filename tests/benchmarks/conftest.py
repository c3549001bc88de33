"""Benchmarks report figures; they assert that results are equal, never that anything was fast."""

import pytest

FIGURES = pytest.StashKey[list]()


@pytest.fixture
def report(request):
    """`report(what, measured, target="")` adds a line to the table that ends `make bench`."""

    def add(what, measured, target=""):
        request.config.stash.setdefault(FIGURES, []).append((what, measured, target))

    return add


def pytest_terminal_summary(terminalreporter, config):
    if figures := config.stash.get(FIGURES, []):
        rows = [("what", "measured", "target"), *figures]
        widths = [max(len(row[column]) for row in rows) for column in range(3)]
        terminalreporter.section("measured in this run")
        for row in rows:
            terminalreporter.line("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)))
