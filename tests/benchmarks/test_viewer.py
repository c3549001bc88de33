"""A page of 10,000 episodes: its size, the time to write it, and how quickly Chromium shows and steps through it."""

import statistics
import time

import pytest

import agentbench
from agentbench.core import registry
from agentbench.rollout.replay import replay
from tests.leaderboard.browser import Browser, launched

EPISODES = 10_000

# Each time runs until the page is no longer busy and has been laid out.
TIMES = """async () => {
    const panes = document.getElementById("panes");
    const idle = () => new Promise((resolve) => {
        const check = () => panes.ariaBusy === "false" && resolve(panes.offsetHeight);
        new MutationObserver(check).observe(panes, { attributes: true });
        check();
    });
    const timed = async (act) => {
        await new Promise(requestAnimationFrame);
        const start = performance.now();
        act();
        await idle();
        return performance.now() - start;
    };
    const press = (key, target = document.body) => () => {
        target.dispatchEvent(new KeyboardEvent("keydown", { key, bubbles: true }));
    };
    await idle();
    const times = { load: [performance.now()], turn: [], episode: [], sort: [], search: [] };
    for (let round = 0; round < 20; round++) {
        times.episode.push(await timed(press("j")));
        press("Home")();
        times.turn.push(await timed(press("ArrowRight")));
    }
    const [sort, search] = ["sort", "search"].map((id) => document.getElementById(id));
    for (sort.value of ["best", "worst", "longest"]) {
        times.sort.push(await timed(() => sort.dispatchEvent(new Event("input", { bubbles: true }))));
    }
    const elements = document.querySelectorAll("*").length;
    for (search.value of ["absent 1", "absent 2", "absent 3"]) times.search.push(await timed(press("Enter", search)));
    return [times, elements];
}"""


@pytest.mark.parametrize(
    ("env", "agent", "split", "tasks"),
    [
        ("textcraft", "random", "test", 100),
        ("searchqa", "random", "train", 1000),
        ("orienteering", "random", "test", EPISODES),
    ],
)
def test_ten_thousand_episodes(env, agent, split, tasks, report, tmp_path):
    game = registry.make(env, {"split": split})
    run = agentbench.evaluate(game, agent, limit=tasks, repeats=EPISODES // tasks, out=tmp_path / "run")
    start = time.process_time()
    turns = sum(len(replay(game, record).steps) for record in run.episodes())
    replayed = time.process_time()
    path = agentbench.view(run)
    writing = time.process_time() - replayed
    size, stored = path.stat().st_size, (run.path / "episodes.jsonl").stat().st_size
    name = f"viewer, {env}, {turns:,} turns"
    report(f"{name}: size", f"{size / 1e6:.1f} MB, {size / stored:.2f} of episodes.jsonl")
    report(f"{name}: writing", f"{writing:.1f} CPU s, {writing / (replayed - start):.1f} times replay alone")
    with launched() as chromium:
        browser = Browser(chromium)
        page = browser.open(path)
        times, elements = page.evaluate(TIMES)
        assert (page.inner_text("#tally"), browser.faults) == ("0 of 10,000 episodes", [])
    medians = ", ".join(f"{what} {statistics.median(each):,.0f}" for what, each in times.items())
    report(f"{name}: in Chromium, ms", f"{medians}; {elements:,} elements")
