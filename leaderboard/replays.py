"""Replaying a submission's chunks, here or on the workers of a pool, within one budget of CPU time."""

import contextlib
import functools
import pickle
import time
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from typing import Any

from agentbench.core.env import AnyEnv
from agentbench.evaluation.parallel.pickling import pack
from agentbench.evaluation.parallel.pool import Pool
from agentbench.evaluation.schema import Record
from agentbench.evaluation.suites import Panel
from agentbench.leaderboard.chunks import CHUNK_EPISODES, Chunk, OutOfTimeError, check_chunk
from agentbench.leaderboard.grounds import Ground, require_data
from agentbench.leaderboard.submission import PackedEpisode, PackedPanel

Found = list[Record | str]
Games = Mapping[str, AnyEnv | None]


def pieces(packed: PackedPanel) -> Iterator[tuple[int, Sequence[PackedEpisode]]]:
    """The episodes of each chunk of a panel, with the number of their run."""
    for number, run in enumerate(packed.runs):
        for start in range(0, len(run.episodes), CHUNK_EPISODES):
            yield number, run.episodes[start : start + CHUNK_EPISODES]


def replay_panels(
    panels: Sequence[tuple[PackedPanel, Panel, Ground]],
    *,
    seconds: float,
    pool: Pool | None,
    locations: Mapping[str, Any],
) -> Generator[Found, None, None]:
    """What is found in each of the panels' `pieces`, in order. Raises `OutOfTimeError` after `seconds` in all."""
    games = {panel.name: ground.game for _, panel, ground in panels}
    left = [seconds]
    chunks = (Chunk(each.name, None, episodes, left[0]) for each, _, _ in panels for _, episodes in pieces(each))
    if pool is None:
        results = (_timed(games, chunk) for chunk in chunks)
    else:
        replayed = [panel for _, panel, ground in panels if ground.game is not None]
        start = functools.partial(_start, pack(games, remote=pool.remote), replayed, locations)
        results = pool.spread(start, chunks, ordered=True)
    with contextlib.closing(results):
        for found, spent in results:
            left[0] -= spent
            if found is None or left[0] < 0:
                raise OutOfTimeError
            yield found


def _start(
    games: bytes, replayed: Sequence[Panel], locations: Mapping[str, Any]
) -> Callable[[Chunk], tuple[Found | None, float]]:
    for panel in replayed:
        require_data(panel, locations)
    return functools.partial(_timed, pickle.loads(games))


def _timed(games: Games, chunk: Chunk) -> tuple[Found | None, float]:
    """What is found, unless time ran out, and the CPU time that it took."""
    started, found = time.thread_time(), None
    with contextlib.suppress(OutOfTimeError):
        found = check_chunk(chunk._replace(game=games[chunk.panel]))
    return found, time.thread_time() - started
