"""The unit of a verifier's work: some episodes of one panel, turned into records."""

import time
from collections.abc import Sequence
from typing import NamedTuple

from agentbench.core.env import AnyEnv
from agentbench.core.episode import Episode
from agentbench.core.errors import brief
from agentbench.core.history import Reply
from agentbench.core.jsonable import action_to_json
from agentbench.evaluation.schema import Record, Tokens
from agentbench.leaderboard.actions import check_marks, unpack_actions
from agentbench.leaderboard.reader import RejectedError
from agentbench.leaderboard.submission import PackedEpisode
from agentbench.rollout.replay import Claim, replay_claims

CHUNK_EPISODES = 100


class OutOfTimeError(Exception):
    """A chunk took more CPU time than it was given."""


class Chunk(NamedTuple):
    """It pickles, and so does what `check_chunk` makes of it."""

    panel: str
    game: AnyEnv | None
    """`None` takes the scores as they are reported."""
    episodes: Sequence[PackedEpisode]
    seconds: float


def check_chunk(chunk: Chunk) -> list[Record | str]:
    """For each episode its record, or else why it is rejected."""
    deadline = time.thread_time() + chunk.seconds

    def watch_time() -> None:
        if time.thread_time() > deadline:
            raise OutOfTimeError

    results: dict[int, Record | str] = {}
    claims: dict[int, Claim] = {}
    for row, packed in enumerate(chunk.episodes):
        watch_time()
        try:
            check_marks(packed)
        except RejectedError as error:
            results[row] = str(error)
            continue
        replies = [Reply(action) for action in unpack_actions(packed)]
        valid, result = [flag == "1" for flag in packed.valid], (packed.score, packed.success)
        claims[row] = Claim(packed.task, packed.repeat, replies, valid, None, result, packed.digest)
    played: Sequence[Episode | str | None] = [None] * len(claims)
    if chunk.game is not None:
        played = replay_claims(chunk.game, list(claims.values()), each_turn=watch_time)
    for (row, claim), found in zip(claims.items(), played, strict=True):
        results[row] = found if isinstance(found, str) else _record(chunk.panel, chunk.episodes[row], claim, found)
    return [results[row] for row in range(len(results))]


def _record(panel: str, packed: PackedEpisode, claim: Claim, episode: Episode | None) -> Record | str:
    tokens = Tokens(prompt=packed.prompt_tokens, completion=packed.completion_tokens)
    successes = [flag == "1" for flag in packed.successes]
    if episode is not None:
        record = Record.of(panel, episode)
        if record.task_type != packed.task_type:
            return f"its task type is {record.task_type!r}, not {brief(packed.task_type)}"
        if record.successes != successes:
            return f"after turn {len(record.valid)} the successes of its attempts are {record.successes}"
        return record.model_copy(update={"tokens": tokens})
    return Record(
        env=panel,
        task=packed.task,
        task_type=packed.task_type,
        repeat=packed.repeat,
        actions=[action_to_json(reply.action) for reply in claim.replies],
        rewards=[],
        valid=list(claim.valid),
        score=packed.score,
        success=packed.success,
        tokens=tokens,
        overflows=0,
        cutoffs=0,
        error=None,
        digest=packed.digest,
        replies=None,
        successes=successes,
    )
