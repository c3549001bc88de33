"""`submit`: pack runs into one file that holds their actions, and nothing else of the machine they ran on."""

import gzip
import io
import json
import os
import warnings
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from agentbench.core import VERSION
from agentbench.core.errors import DataError, UsageError, brief
from agentbench.data.folders import atomic_write
from agentbench.evaluation.compare import RunLike
from agentbench.evaluation.runs.run import Run
from agentbench.evaluation.schema import Record
from agentbench.evaluation.suites import Panel, Suite, check_locations
from agentbench.evaluation.suites.suite import panel_locations
from agentbench.leaderboard import limits
from agentbench.leaderboard.actions import make_marks, pack_actions
from agentbench.leaderboard.means import mean_score
from agentbench.leaderboard.meta import Meta, make_facts
from agentbench.leaderboard.parts import choose_suite, runs_by_panel
from agentbench.leaderboard.privacy import leak_in_action
from agentbench.leaderboard.reader import RejectedError, parse_submission, read_submission
from agentbench.leaderboard.submission import FORMAT, SUFFIX, Facts, PackedEpisode, PackedPanel, PackedRun, Submission
from agentbench.leaderboard.verdicts import Verdict
from agentbench.leaderboard.verifier import Data, PathLike, SuiteLike, Verifier, as_locations


def submit(
    runs: RunLike | Iterable[RunLike],
    *,
    name: str,
    out: PathLike,
    meta: Meta | None = None,
    suite: SuiteLike | None = None,
    data: Data | None = None,
    max_seconds: float = limits.MAX_SECONDS,
) -> Verdict:
    """Write a leaderboard entry, once it has passed `verify`, and return that verdict.

    Args:
        runs: Complete runs on a suite, or their folders. Runs on different panels are parts of one entry, and runs on
            the same panel are seeds of one method, whose scores are averaged. Their order does not matter.
        name: What the leaderboard calls the entry.
        out: The file to write. It appears whole or not at all, and replaces only another submission.
        meta: The self-reported `Facts`, as a mapping or a TOML or JSON file.
        suite: The suite to enter, or its file. It may be left out if all runs name one built-in suite.
        data: Where the data is now, if it has moved since the runs; as for `verify`.
        max_seconds: As for `verify`.
    """
    given = [runs] if isinstance(runs, Run | str | os.PathLike) else list(runs)
    opened = [run if isinstance(run, Run) else Run.open(run) for run in given]
    target = Path(out).expanduser()
    _require_free(target)
    if not target.name.endswith(SUFFIX):
        warnings.warn(f"{target}: boards look for names that end in {SUFFIX}", stacklevel=2)
    chosen = choose_suite(opened, suite)
    parts = runs_by_panel(opened, chosen)
    privileged = any(run.configuration.agent.privileged for seeds in parts.values() for run in seeds)
    facts = make_facts(name, meta, privileged=privileged)
    verifier = Verifier(suite=chosen, data=_locations(chosen, parts, data), max_seconds=max_seconds)
    packed = to_bytes(pack(chosen, parts, facts))
    try:
        verdict = verifier.check(parse_submission(packed), target)
    except RejectedError as error:
        verdict = Verdict(path=target, status="rejected", reasons=(str(error),))
    if not verdict:
        raise RejectedError(f"{target} was not written, since it would be rejected: {verdict.reasons[0]}")
    with atomic_write(target) as file:
        file.write(packed)
    return verdict


def pack(suite: Suite, parts: Mapping[str, Sequence[Run]], facts: Facts) -> Submission:
    """The submission of each panel's runs, not yet checked. Agents' names, settings and replies stay out."""
    records = {run: list(run.episodes()) for run in dict.fromkeys(run for runs in parts.values() for run in runs)}
    return Submission.model_construct(
        format=FORMAT,
        agentbench=VERSION,
        suite=suite.id,
        suite_digest=suite.digest,
        facts=facts,
        panels=[_pack_panel(panel, parts[panel.name], records) for panel in suite.panels],
    )


def to_bytes(submission: Submission) -> bytes:
    """A submission's file. It holds no time and no file name, so equal content gives equal bytes."""
    text = json.dumps(submission.model_dump(exclude_defaults=True), separators=(",", ":"))
    buffer = io.BytesIO()
    with gzip.GzipFile(fileobj=buffer, mode="wb", mtime=0) as file:
        file.write(text.encode())
    return buffer.getvalue()


def _pack_panel(panel: Panel, runs: Sequence[Run], episodes: Mapping[Run, Sequence[Record]]) -> PackedPanel:
    seeds = [[record for record in episodes[run] if record.env == panel.name] for run in runs]
    everything = [record for records in seeds for record in records]
    _warn_of_leaks(everything)
    return PackedPanel.model_construct(
        name=panel.name,
        fingerprint=runs[0].fingerprints[panel.name],
        score=mean_score(everything),
        runs=[PackedRun.model_construct(episodes=list(map(_pack_episode, records))) for records in seeds],
    )


def _pack_episode(record: Record) -> PackedEpisode:
    try:
        actions = pack_actions(record.actions)
        marks = make_marks(record.task, record.repeat, actions, len(record.actions))
    except (ValueError, TypeError, OverflowError):
        raise DataError(f"{_place(record)}: its actions are damaged; run the evaluation again") from None
    return PackedEpisode.model_construct(
        task=record.task,
        task_type=record.task_type,
        repeat=record.repeat,
        actions=actions,
        valid="".join("01"[valid] for valid in record.valid),
        marks=marks,
        digest=record.digest,
        score=record.score,
        success=record.success,
        successes="".join("01"[success] for success in record.successes),
        prompt_tokens=record.tokens.prompt,
        completion_tokens=record.tokens.completion,
    )


def _warn_of_leaks(records: Iterable[Record]) -> None:
    for record in records:
        for turn, action in enumerate(record.actions, 1):
            if isinstance(action, str) and (leak := leak_in_action(action)):
                advice = "actions are published as they are, so read it and the later ones first"
                warnings.warn(f"{_place(record)}: the action of turn {turn} may hold {leak}; {advice}", stacklevel=1)
                return


def _place(record: Record) -> str:
    return f"panel {record.env}, task {brief(record.task, 200)}, repeat {record.repeat}"


def _locations(suite: Suite, parts: Mapping[str, Sequence[Run]], data: Data | None) -> dict[str, PathLike]:
    """Where the caller says that the data is, or else where the runs found it."""
    locations, unpinned = as_locations(data), []
    check_locations(suite, locations)
    for panel in suite.panels:
        arguments = parts[panel.name][0].configuration.environments[panel.name].arguments
        given = panel_locations(panel.name, panel.locations, locations)
        for option in panel.locations:
            if option not in given and isinstance(arguments.get(option), str):
                locations[f"{panel.name}.{option}"] = arguments[option]
        own = panel_locations(panel.name, panel.locations, locations).items()
        if (
            suite.builtin
            and panel.verifiable
            and not panel.fingerprint
            and any(panel.arguments.get(n) != v for n, v in own)
        ):
            unpinned.append(panel.name)
    if unpinned:
        cause = "were verified on your own copy of the data, and a board verifies on that of `agentbench data pull`"
        warnings.warn(f"{', '.join(unpinned)} {cause}; run `agentbench verify` without --data first", stacklevel=3)
    return locations


def _require_free(target: Path) -> None:
    if target.is_dir():
        raise UsageError(f"{target}: is a folder; name the file to write")
    if target.exists() and not (target.is_file() and not target.stat().st_size):
        try:
            read_submission(target)
        except RejectedError:
            raise UsageError(f"{target}: exists and is not a submission; choose another file, or delete it") from None
