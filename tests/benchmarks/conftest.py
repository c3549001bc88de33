"""Benchmarks report figures; they assert that results are equal, never that anything was fast."""

import pytest

RATIOS, FIGURES = pytest.StashKey[list](), pytest.StashKey[list]()


def pytest_configure(config):
    config.addinivalue_line("markers", "peer: adds to the table of ratios, through the `versus` fixture")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "versus" in item.fixturenames:
            item.add_marker("peer")


def rounded(number):
    """With three significant digits."""
    return f"{float(f'{number:.3g}'):,.0f}" if number >= 99.95 else f"{number:#.3g}"


def duration(seconds):
    unit, size = next((each for each in (("s", 1), ("ms", 1e-3)) if seconds >= each[1]), ("µs", 1e-6))
    return f"{rounded(seconds / size)} {unit}"


@pytest.fixture
def versus(request):
    """`versus(what, peer, ours, theirs)` adds a row to the table of ratios: the CPU seconds that each side took.

    The peer must have run in this test, on the same work.
    """

    def add(what, peer, ours, theirs):
        row = (what, duration(ours), peer, duration(theirs), f"{rounded(theirs / ours)}x")
        request.config.stash.setdefault(RATIOS, []).append(row)

    return add


@pytest.fixture
def report(request):
    """`report(what, measured, target="")` adds a row to the table of other figures."""

    def add(what, measured, target=""):
        request.config.stash.setdefault(FIGURES, []).append((what, measured, target))

    return add


@pytest.fixture(scope="session")
def bytecode(tmp_path_factory):
    """Variables under which Python keeps compiled modules, as it has them after `pip install`."""
    return {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(tmp_path_factory.mktemp("bytecode"))}


@pytest.hookimpl(trylast=True)
def pytest_terminal_summary(terminalreporter, config):
    """The tables are Markdown, so that `docs/performance.md` can take them as they are."""
    for key, title, header in (
        (RATIOS, "CPU time against peers", ("What", "Ours", "Peer", "Peer's time", "Speed-up")),
        (FIGURES, "other figures", ("What", "Measured", "Target")),
    ):
        if rows := config.stash.get(key, []):
            widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
            terminalreporter.section(title)
            for row in (header, ["-" * width for width in widths], *rows):
                terminalreporter.line(f"| {' | '.join(map(str.ljust, row, widths))} |")
