import pytest

from tests.leaderboard.browser import Browser, launched


# Not for the session: while Playwright runs, this thread has an event loop, and `asyncio.run` fails in other tests.
@pytest.fixture(scope="module")
def chromium():
    with launched() as running:
        yield running


@pytest.fixture
def browser(chromium):
    """`browser.open(path)` gives a page. The test must be marked `slow`, and fails if a page did anything forbidden."""
    browser = Browser(chromium)
    yield browser
    browser.close()
    assert browser.faults == []
