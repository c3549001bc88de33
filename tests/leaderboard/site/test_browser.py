import pytest

from agentbench.leaderboard.site.build import write_site
from tests.leaderboard.browser import overflow
from tests.leaderboard.site.conftest import MARKUP
from tests.leaderboard.site.made import crowd, entry

pytestmark = pytest.mark.slow


def names(page):
    return page.locator("table").first.locator("tbody th a").all_text_contents()


def tab_to(page, text):
    for _ in range(40):
        page.keyboard.press("Tab")
        if page.evaluate("document.activeElement.textContent") == text:
            assert page.evaluate("getComputedStyle(document.activeElement).outlineStyle") != "none"
            return
    pytest.fail(f"Tab never reaches {text}")


def follow(page, text):
    tab_to(page, text)
    with page.expect_navigation():
        page.keyboard.press("Enter")


def test_the_keyboard_sorts_and_leads_to_an_episode_in_which_markup_is_text(browser, site):
    from playwright.sync_api import expect

    page = browser.open(site / "index.html")
    follow(page, "pctsp")
    ranked = names(page)
    assert ranked[0] == "Heuristic"
    tab_to(page, "Score")
    page.keyboard.press("Enter")
    assert names(page) == ranked
    page.keyboard.press("Space")
    assert names(page) == ranked[::-1]
    expect(page.get_by_role("status")).to_have_text("Sorted by Score, descending")
    expect(page.locator("table").first.locator("[aria-sort]")).to_contain_text("Score")
    tab_to(page, "Tokens")
    for _ in range(2):
        page.keyboard.press("Enter")
        assert names(page)[0] == MARKUP
    expect(page.get_by_role("img", name="Score against tokens").locator("circle")).to_have_count(4)
    follow(page, MARKUP)
    expect(page.locator("h1")).to_have_text(MARKUP)
    expect(page.locator("dd").first).to_have_text(MARKUP)
    follow(page, "Episodes")
    expect(page.locator("body")).to_contain_text(f"<answer>{MARKUP}</answer>", use_inner_text=True)
    assert page.locator("img[src=x]").count() == 0


def test_every_page_fits_a_phone(browser, tmp_path):
    scores, long = {f"panel-{number}": [0, 1, 1] for number in range(9)}, "W" * 80
    facts = {"model": long * 6, "links": [f"https://example.org/{long}"], "attempts_per_task": 9}
    write_site(tmp_path, [entry(long, scores, tokens=10**9, **facts), entry("b", scores)], {long: [long]}, episodes=1)
    page = browser.open(tmp_path / "index.html", phone=True)
    region = page.get_by_role("region").first
    region.evaluate("region => region.scrollLeft = 400")
    assert region.locator("tbody th").first.bounding_box()["x"] >= 0
    for path in (
        *(tmp_path / name for name in ("index.html", "made-v0.panel-0.html", "about.html")),
        *tmp_path.glob("*/*"),
    ):
        page.goto(path.as_uri())
        assert overflow(page) <= 0, path.name


def test_the_site_is_dark_where_asked_and_needs_no_script(browser, site):
    light = browser.open(site / "index.html")
    dark = browser.open(site / "index.html", dark=True, java_script_enabled=False)
    colours = [page.evaluate("getComputedStyle(document.body).backgroundColor") for page in (light, dark)]
    assert colours[0] == "rgb(255, 255, 255)" != colours[1]
    assert names(dark) == names(light) != []


def test_hundreds_of_entries_make_a_light_page_that_sorts_numbers_as_numbers(browser, tmp_path):
    write_site(tmp_path, crowd(200, {"a": 25, "b": 25}), {}, episodes=0)
    page = browser.open(tmp_path / "index.html")
    assert page.locator("*").count() < 25 * 200
    page.get_by_role("button", name="Entry").click()
    assert names(page) == [f"agent {number}" for number in range(200)]
    page.get_by_role("button", name="Tokens").click()
    tokens = [int(text.replace(",", "")) for text in page.locator("tbody td:last-child").all_text_contents()]
    assert tokens == sorted(tokens)
