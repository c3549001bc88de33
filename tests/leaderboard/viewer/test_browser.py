"""The page in Chromium. The `browser` fixture is offline, and fails a test in which a page makes a request."""

import re

import pytest

import agentbench
from agentbench import Reply
from agentbench.core import registry
from agentbench.leaderboard.viewer.page import Link, Section, fragment, write_viewer
from tests.leaderboard.browser import DESKTOP, PHONE, expect, overflow
from tests.leaderboard.viewer.samples import NASTY, SHOWN, credited, mixed, played
from tests.toy import Count

pytestmark = pytest.mark.slow

GAMES = [
    f"pick_clean_then_place_in_recep-DishSponge-None-CounterTop-10/trial_T20190906_19144{n}_723170" for n in (1, 2)
]


def opened(browser, *arguments, **options):
    page = browser.open(*arguments, **options)
    expect(page, "#panes").to_have_attribute("aria-busy", "false")
    return page


def lists(page, *tasks):
    expect(page, "#rows .name").to_have_text(list(tasks))


def elements(page):
    return page.locator("*").count()


@pytest.fixture(scope="module")
def page_file(tmp_path_factory):
    """Several environments, in blocks so small that each section spans some and shares one."""
    env, path = Count(), tmp_path_factory.mktemp("viewer") / "a.html"
    records = mixed(env)
    sections = {"count": Section(env, records), "stored": Section(None, records, "Gone."), "empty": Section(env, [])}
    sections["trained"] = Section(env, [credited(records[0], 5), credited(records[1], 5), credited(records[0], 10)])
    for name in ("pctsp", "knapsack", "metapointmaze"):
        env = registry.make(name, {"split": "test"})
        sections[name] = Section(env, list(agentbench.evaluate(env, "heuristic", limit=3).episodes()))
    games = [records[1].model_copy(update={"task": task}) for task in GAMES]
    sections["agentbench/ALFWorld-v0"] = Section(None, games)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("agentbench.leaderboard.viewer.page.BLOCK_CHARACTERS", 300)
        write_viewer(path, "A run", sections, back=Link("Board", "index.html"))
    return path


def test_reasoning_and_metadata_are_plain_text_and_can_be_searched(browser, tmp_path):
    env = Count()
    reply = Reply("stop", text="Done.", reasoning=f"needle {NASTY}", metadata={"note": NASTY})
    write_viewer(
        tmp_path / "a.html", "A", {"toy": Section(env, [played(env, "t0", [reply]), played(env, "t1", ["stop"])])}
    )
    page = opened(browser, tmp_path / "a.html")
    page.fill("#search", "needle")
    lists(page, "t0")
    assert page.locator(".reasoning").text_content() == f"needle {SHOWN}"
    assert page.locator(".metadata").text_content() == f"note: {SHOWN}"
    assert (page.locator(".action").text_content(), page.locator("#turns img").count()) == ("stop", 0)


def test_filters_search_and_order(browser, page_file):
    page = opened(browser, page_file)
    expect(page, "#tally").to_have_text("5 episodes · success 75.0% · score 0.75 · these means leave out 1 error")
    for outcome, tasks in {"success": "t0 t2 t1#1", "failure": "t1", "invalid": "t2", "error": "t3"}.items():
        page.select_option("#outcome", outcome)
        lists(page, *tasks.split())
    expect(page, "#notices").to_have_text("RuntimeError: out of memory")
    page.select_option("#outcome", "")
    for order, tasks in {"worst": "t1 t0 t2 t1#1 t3", "longest": "t2 t1#1 t0 t1 t3", "": "t0 t1 t2 t3 t1#1"}.items():
        page.select_option("#sort", order)
        lists(page, *tasks.split())
    for words, tasks in {"AT 2 of": "t2 t1#1", "memory": "t3", "t1": "t1 t1#1", "needle (": "t2"}.items():
        page.fill("#search", words)
        lists(page, *tasks.split())
    expect(page, ".turn[aria-current] mark").to_have_text("needle (")
    expect(page, "#position").to_have_text("4 / 6")
    page.select_option("#type", "odd")
    expect(page, "#rows").to_have_text("No episode passes these filters.")
    expect(page, "#episode").to_be_hidden()
    page.select_option("#type", "")
    page.select_option("#env", "stored")
    lists(page, "t2")
    expect(page, "#notices").to_contain_text("Not replayed")
    expect(page, "#section-note").to_have_text("Gone.")
    page.select_option("#env", "empty")
    expect(page, "#rows").to_have_text("There are no episodes yet.")


def test_the_keyboard_alone_does_everything(browser, page_file):
    page = opened(browser, page_file)
    stops = []
    for _ in range(13):
        page.keyboard.press("Tab")
        stops.append(page.evaluate("document.activeElement.id || document.activeElement.className"))
    moves = "previous-episode next-episode previous-turn next-turn turn turns"
    assert stops == f"back env search outcome sort type row {moves}".split()
    for keys, task, position in [
        ("j j", "t2", "0 / 6"),
        ("i", "t2", "2 / 6"),
        ("i i ArrowRight", "t2", "3 / 6"),
        ("End ArrowRight ArrowLeft", "t2", "5 / 6"),
        ("Home", "t2", "0 / 6"),
        ("k", "t1", "0 / 1"),
        ("Escape ArrowUp ArrowUp", "t0", "0 / 2"),
        ("/ j u m p Enter", "t2", "2 / 6"),
    ]:
        for key in keys.split():
            page.keyboard.press(key)
        expect(page, "#task").to_have_text(task)
        expect(page, "#position").to_have_text(position)
    expect(page, ".turn[aria-current] pre").to_have_text(["jump", "Invalid: unknown command", "at 1 of 3"])
    expect(page, "#rows [aria-current]").to_be_focused()


def test_an_address_names_a_filter_an_episode_and_a_turn(browser, page_file):
    page = opened(browser, page_file, fragment(env="count", outcome="success", task="t1", repeat=1, turn=2))
    lists(page, "t0", "t2", "t1#1")
    expect(page, "#position").to_have_text("2 / 3")
    page.keyboard.press("ArrowRight")
    expect(page).to_have_url(re.compile("#env=count&outcome=success&task=t1&repeat=1&turn=3$"))
    for link, part in {"#env=nowhere": "env", "#sort=constructor&turn=x": "sort"}.items():
        page.goto(page_file.as_uri() + link)
        expect(page, "#problem").to_have_text(f"The link's {part} matches nothing on this page.")
        expect(page, "#task").to_have_text("t0")


def test_a_link_opens_its_own_task_or_none(visitor, page_file):
    page = opened(visitor, page_file, "#env=alfworld")
    lists(page, *GAMES)
    expect(page, "#problem").to_be_hidden()
    for link, part in {"#task=t9": "task", "#task=t0&repeat=7": "task", "#env=nowhere&task=t0": "env"}.items():
        page.goto(visitor.url(page_file) + link)
        expect(page, "#problem").to_have_text(f"The link's {part} matches nothing on this page.")
        expect(page, "#episode").to_be_hidden()
        expect(page, "#rows [aria-current]").to_have_count(0)
    page.keyboard.press("j")
    expect(page, "#task").to_have_text("t0")
    page.goto(visitor.url(page_file) + "#outcome=failure&task=t2&turn=3")
    expect(page, "#problem").to_contain_text("filters would hide its task")
    expect(page, "#position").to_have_text("3 / 6")
    page.goto(visitor.url(page_file) + fragment(task=GAMES[1]))
    expect(page, "#task").to_have_text(GAMES[1])


def test_filters_outlast_a_change_of_environment_and_the_keys_leave_them_alone(visitor, page_file):
    page = opened(visitor, page_file)
    expect(page, "#tally").to_contain_text("these means leave out 1 error")
    page.select_option("#outcome", "success")
    page.select_option("#type", "even")
    page.select_option("#env", "stored")
    lists(page, "t0", "t2")
    expect(page, "#tally").to_have_text("2 of 5 episodes · success 100.0% · score 1")
    for control, keys, position in [("outcome", "j i", 2), ("type", "End ArrowLeft", 5), ("env", "Home ArrowRight", 1)]:
        page.focus(f"#{control}")
        for key in keys.split():
            page.keyboard.press(key)
            expect(page, "#task").to_have_text("t2")
        expect(page, "#position").to_have_text(f"{position} / 6")
    expect(page).to_have_url(re.compile("#env=stored&type=even&outcome=success&task=t2"))


def test_on_a_phone_back_leads_to_the_list_and_a_button_to_the_next_invalid_turn(visitor, page_file):
    page = opened(visitor, page_file, phone=True)
    page.select_option("#outcome", "success")
    for leave in (page.go_back, lambda: page.tap("#to-list"), page.go_back):
        page.locator("#rows button").first.tap()
        page.tap("#next-episode")
        for turn in (2, 4):
            page.get_by_role("button", name="Next invalid turn").tap()
            expect(page, "#position").to_have_text(f"{turn} / 6")
        expect(page).to_have_url(re.compile("task=t2.*turn=4"))
        leave()
        expect(page).to_have_url(re.compile("#env=count&outcome=success$"))
        expect(page, "#panes").to_have_attribute("aria-busy", "false")
        expect(page, "#episode").to_be_hidden()
        expect(page, "#rows [aria-current] .name").to_have_text("t2")
    page.go_forward()
    expect(page, ".turn[aria-current] .action").to_be_visible()
    page.go_back()
    expect(page, "#episode").to_be_hidden()
    page.go_back()
    expect(page).to_have_url("about:blank")


def test_no_part_of_an_alfworld_name_is_cut(visitor, page_file):
    page = opened(visitor, page_file, "#env=alfworld", phone=True)
    fits = "name => name.scrollWidth <= name.clientWidth && name.scrollHeight <= name.clientHeight + 1"
    for screen in (DESKTOP, PHONE):
        page.set_viewport_size(screen)
        assert page.locator("#rows bdi").last.evaluate(fits)
    page.locator("#rows button").last.tap()
    expect(page, "#task").to_have_text(GAMES[1])
    assert page.locator("#task").evaluate(fits)


def test_credit_is_shown_for_each_turn_and_filtered_by_update(browser, page_file):
    page = opened(browser, page_file, fragment(env="trained", update=10, turn=1))
    lists(page, "t0")
    expect(page, ".strip").to_have_text(["reward0", "advantage−0.5", "belief+0.1"])
    expect(page, ".amounts").to_have_text(["advantage −0.5belief +0.1", "reward +1advantage +0.5belief +0.2"])
    page.select_option("#update", "")
    page.locator("#rows button").nth(2).click()
    expect(page).to_have_url(re.compile("of=10"))
    page.reload()
    expect(page, "#facts").to_contain_text("update 10")


def test_an_incomplete_run_shows_no_means(browser, tmp_path):
    run = agentbench.evaluate("textcraft", "oracle", limit=1)
    (record,) = run.episodes()
    env = run.game(record.env)
    write_viewer(tmp_path / "view.html", "A run", {record.env: Section(env, [record], incomplete=True)})
    expect(opened(browser, tmp_path / "view.html"), "#tally").to_have_text("1 episode")


def test_pictures_follow_the_turn(browser, page_file):
    def count(selector, letter):
        return page.locator(f"#picture path{selector}").get_attribute("d").count(letter)

    page = opened(browser, page_file, fragment(env="pctsp", sort="best", turn=3))
    costs = list(map(float, page.locator("#rows .row > :last-child").all_text_contents()))
    assert costs == sorted(set(costs))
    assert (count(".line.taken", "L"), count(".dots.taken", "M")) == (3, 3)
    page.keyboard.press("ArrowLeft")
    assert (count(".line.taken", "L"), count(".dots.taken", "M")) == (2, 2)

    page.goto(page_file.as_uri() + fragment(env="knapsack", turn=4))
    expect(page, "#tally").to_contain_text("score")
    expect(page, "#position").to_contain_text("4 /")
    assert (count(".boxes.taken", "M"), count(".dots.taken", "M")) == (4, 4)

    page.select_option("#env", "metapointmaze")
    run = agentbench.evaluate("metapointmaze", "heuristic", limit=3)
    attempts = page.locator("#attempts button")
    expect(page, "#attempts button").to_have_count(5)
    shares = map(int, re.findall(r"\d+", page.locator("#by-attempt").get_attribute("aria-label")))
    assert sum(shares) / 500 == pytest.approx(run.summary.score.mean, abs=0.005)
    for attempt in (2, 0):
        attempts.nth(attempt).click()
        assert page.locator("#picture path.line:is(.good, .bad):not([d=''])").count() == attempt
        assert page.locator("#picture path.line.taken:not([d=''])").count() == 1


def test_a_phone_shows_one_pane_at_a_time_and_never_scrolls_sideways(browser, page_file):
    page = opened(browser, page_file, phone=True, dark=True)
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(21, 23, 27)"
    for env in ("trained", "pctsp", "metapointmaze"):
        page.select_option("#env", env)
        expect(page, "#episode").to_be_hidden()
        assert overflow(page) == 0
        page.locator("#rows button").nth(1).tap()
        expect(page, "#finder").to_be_hidden()
        expect(page, ".turn[aria-current]").to_be_in_viewport()
        assert overflow(page) == 0
        page.tap("#to-list")


def test_names_and_model_output_stay_text(browser, tmp_path):
    class Odd(Count):
        def _observe(self, now):
            return NASTY

        def _task_type(self, task):
            return NASTY * task

    # Chromium's time to wrap a word grows faster than its length, so the megabyte is in words of many lines each.
    env, long = Odd(), ("x" * 4095 + "\n") * 256 + "the end"
    env.task_ids = ["plain", NASTY, "third"]
    moves = [Reply(NASTY, text=f"said {NASTY}"), Reply("up", text=long), Reply(error=ValueError(NASTY))]
    record = played(env, NASTY, moves)
    row = credited(record, 1, success=False, notes={NASTY: [1, None]})
    section = Section(env, [played(env, "third", ["stop"]), record, row], NASTY)
    write_viewer(tmp_path / "a.html", NASTY, {"b": section, NASTY: section}, subtitle=NASTY, back=Link(NASTY, "b.html"))
    page = opened(browser, tmp_path / "a.html", fragment(env=NASTY, task_type=NASTY, task=NASTY), phone=True)
    for selector in ("title", "h1", "#top p", "#back bdi", "#section-note", "#task", ".action", ".seen", ".name bdi"):
        assert page.locator(selector).first.text_content() == SHOWN
    assert page.locator(".reply").first.text_content() == f"said {SHOWN}"
    assert "</script><img src=" in page.locator("#notices").text_content()
    assert (page.locator("img").count(), page.locator("#problem").is_hidden(), overflow(page)) == (0, True, 0)
    assert len(page.locator("#turns").text_content()) < 5000
    while page.locator(".reply .more").count():
        page.locator(".reply .more").dispatch_event("click")
    assert page.locator(".reply").nth(1).text_content() == long
    page.keyboard.press("j")
    expect(page, ".strip > :first-child").to_have_text(["reward", "advantage", SHOWN])
    page.keyboard.press("/")
    page.fill("#search", "the end")
    expect(page, ".more").to_contain_text(["1,045,583 more characters, with a match"])
    assert overflow(page) == 0


def test_the_policy_refuses_any_other_script(browser, page_file, tmp_path):
    added = "<script>document.title = 'ran'</script></body>"
    (tmp_path / "a.html").write_text(page_file.read_text().replace("</body>", added))
    assert opened(browser, tmp_path / "a.html").title() == "A run"
    assert "Content Security Policy" in browser.faults.pop()


def test_a_damaged_page_says_so(browser, page_file, tmp_path):
    (tmp_path / "a.html").write_text(page_file.read_text().replace('class="block">', 'class="block">!'))
    expect(opened(browser, tmp_path / "a.html"), "#problem").to_contain_text("cannot be read")


def test_ten_thousand_episodes_and_a_long_one_need_few_elements_and_one_block(browser, tmp_path, monkeypatch):
    monkeypatch.setattr("agentbench.leaderboard.viewer.page.BLOCK_CHARACTERS", 1 << 16)
    env = Count(size=10_000, max_turns=3000)
    records = [played(env, task, [Reply("stop", text=f"reply {task}.")]) for task in env.task_ids[:-1]]
    records.append(played(env, "t9999", ["up"] * 3000))
    write_viewer(tmp_path / "a.html", "Many", {"count": Section(env, records)})
    page = opened(browser, tmp_path / "a.html")
    assert page.locator(".block").count() > 10
    assert elements(page) < 1200
    page.evaluate(
        """() => {
        window.unpacked = 0;
        window.DecompressionStream = class extends DecompressionStream { constructor(f) { super(f); unpacked++; } };
        }"""
    )
    page.click("#later-page")
    expect(page, "#task").to_have_text("t100")
    page.keyboard.press("k")
    expect(page, "#range").to_have_text("1 to 100")
    page.select_option("#sort", "longest")
    expect(page, "#position").to_have_text("0 / 3000")
    page.locator("#turn").fill("1500")
    expect(page, ".turn[aria-current] .seen").to_have_text("at 1500 of 4")
    expect(page, ".turn[aria-current]").to_be_in_viewport()
    assert (page.evaluate("unpacked"), elements(page) < 2500) == (1, True)
    page.fill("#search", "reply t7777.")
    lists(page, "t7777")
