"""Checking one panel of a submission: first that it is whole, and then that it is true."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

from agentbench.core import registry
from agentbench.core.digest import digest
from agentbench.core.errors import brief
from agentbench.core.text_env import TextEnv
from agentbench.evaluation.schema import Record
from agentbench.evaluation.stats.intervals import over_runs
from agentbench.evaluation.stats.summary import Tally, with_gaps
from agentbench.evaluation.suites import Panel
from agentbench.leaderboard.grounds import Ground
from agentbench.leaderboard.replays import Found, pieces
from agentbench.leaderboard.submission import PackedPanel
from agentbench.leaderboard.verdicts import PanelResult, table

_SHARES = ("searchqa", "meta")
"""The families that can be self-reported and whose scores are shares."""


def omissions(packed: PackedPanel, panel: Panel, ground: Ground) -> Iterator[str]:
    """Why these are not the panel's episodes, each once in every run."""
    if ground.fingerprint not in (None, packed.fingerprint):
        yield (
            f"panel {panel.name}: its fingerprint is {packed.fingerprint}, not {ground.fingerprint}, "
            "so it was played on other data or with other arguments"
        )
        return
    tasks = _tasks(packed, ground)
    if len(tasks) != ground.size:
        yield f"panel {panel.name}: it has {len(tasks):,} tasks, not {ground.size:,}"
        return
    if panel.tasks is None and panel.split_ids not in (None, digest(sorted(tasks))):
        yield f"panel {panel.name}: its tasks are not the published ones"
        return
    wanted = dict.fromkeys((task, repeat) for task in tasks for repeat in range(panel.repeats))
    for number, run in enumerate(packed.runs):
        counts = Counter((episode.task, episode.repeat) for episode in run.episodes)
        for key, count in counts.items():
            if key not in wanted:
                yield f"{_place(packed, number, *key)}: is not in the suite"
            elif count > 1:
                yield f"{_place(packed, number, *key)}: is there {count} times"
        yield from (f"{_place(packed, number, *key)}: is missing" for key in wanted if key not in counts)
        if ground.game is None:
            # No environment will see these actions.
            text = issubclass(registry.env_class(panel.env), TextEnv)
            for each in run.episodes:
                if text != (isinstance(each.actions, list) and all(isinstance(one, str) for one in each.actions)):
                    yield f"{_place(packed, number, each.task, each.repeat)}: its actions are not those of {panel.env}"
                elif not 0 <= each.score <= 1 and registry.resolve(panel.env).family in _SHARES:
                    yield f"{_place(packed, number, each.task, each.repeat)}: its score is not between 0 and 1"


def check_episodes(
    packed: PackedPanel, panel: Panel, replays: Iterator[Found], *, done: Callable[[int], object]
) -> Iterator[Record | str]:
    """Each episode of a whole panel as a record, or else why it is rejected. It takes its share of `replays`."""
    for (number, episodes), found in zip(pieces(packed), replays, strict=False):
        done(len(episodes))
        for episode, each in zip(episodes, found, strict=True):
            if isinstance(each, str):
                yield f"{_place(packed, number, episode.task, episode.repeat)}: {each}"
            else:
                yield each.model_copy(update={"repeat": number * panel.repeats + each.repeat}) if number else each


def panel_result(packed: PackedPanel, panel: Panel, ground: Ground, records: Iterable[Record]) -> PanelResult:
    """What a whole panel's records add up to, in whichever order the file had them."""
    order = {task: number for number, task in enumerate(_tasks(packed, ground))}
    ordered = sorted(records, key=lambda record: (order[record.task], record.repeat))
    seeds = len(packed.runs)
    tally = Tally(tasks=ground.size, repeats=seeds * panel.repeats)
    for record in ordered:
        tally.add(record)
    summary = tally.summary()
    if seeds > 1:
        scores, wins = table(ordered, seeds, panel.repeats)
        score = over_runs(scores.mean(-1), repeats=panel.repeats, rates=bool(np.isin(scores, (0, 1)).all()))
        success = over_runs(wins.mean(-1), repeats=panel.repeats, rates=True)
        # The best of several policies' attempts is no policy's pass@k.
        summary = summary.model_copy(update={"score": score, "success": success, "pass_at": {1: success}})
    return PanelResult(
        panel=panel,
        fingerprint=packed.fingerprint,
        higher_is_better=registry.env_class(panel.env).higher_is_better,
        summary=summary if ground.game is None else with_gaps(summary, ground.game, tally.means()),
        seeds=seeds,
        records=ordered,
        game=ground.game,
    )


def _tasks(packed: PackedPanel, ground: Ground) -> Sequence[str]:
    """The panel's tasks. Where only their number is known, the first run names them."""
    return ground.tasks or list(dict.fromkeys(episode.task for episode in packed.runs[0].episodes))


def _place(packed: PackedPanel, run: int, task: str, repeat: int) -> str:
    which = f", run {run + 1}" if len(packed.runs) > 1 else ""
    return f"panel {packed.name}{which}, task {brief(task, 200)}, repeat {repeat}"
