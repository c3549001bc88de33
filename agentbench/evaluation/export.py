"""`export`: a run's episodes as chat transcripts for fine-tuning."""

import json
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from agentbench.core.chat import Chat, Layout
from agentbench.core.episode import Episode
from agentbench.core.errors import UsageError
from agentbench.core.progress import progress
from agentbench.data.folders import atomic_write
from agentbench.evaluation.runs.run import Run
from agentbench.evaluation.schema import EPISODES_FILE, RUN_FILE
from agentbench.rollout.replay import replay

FORMAT = 1


def export(
    run: Run | str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    only_success: bool = False,
    layout: Layout | None = None,
    env_options: Mapping[str, Any] | None = None,
) -> int:
    """Write a run's transcripts as JSON Lines, and return the number of lines.

    Each episode is replayed and checked against its digest; those that ended in an error are left out, as are the
    panels of a suite that are not text.

    Args:
        run: A run, or its folder.
        out: The file to write. It appears whole or not at all.
        only_success: Keep only the episodes that succeeded.
        layout: A chat layout other than the run's.
        env_options: Where the data is now, or an object that the run could not store.
    """
    run = run if isinstance(run, Run) else Run.open(run)
    target = Path(out).expanduser()
    if target.is_dir():
        raise UsageError(f"{target}: is a folder; name the file to write")
    if target.name in (RUN_FILE, EPISODES_FILE) and (target.parent / RUN_FILE).exists():
        raise UsageError(f"{target}: belongs to a run; write the transcripts to another file")
    configs = run.configuration.environments
    envs = {name: run.game(name, env_options) for name, config in configs.items() if config.chat}
    if not envs:
        raise UsageError(f"{next(iter(configs.values())).id} is not a text environment, so it has no transcripts")
    for env in envs.values():
        places = [getattr(env.options, name) for name in env.options.locations]
        if any(isinstance(place, str) and target.resolve().is_relative_to(Path(place).resolve()) for place in places):
            raise UsageError(f"{target}: is part of the run's own data; write the transcripts elsewhere")
    lines = 0
    total = sum(summary.episodes + summary.errors for summary in run.summaries.values())
    with atomic_write(target) as file, progress("Exporting", total=total, unit="episode") as bar:
        for record in run.episodes():
            bar.update()
            if record.error is not None or (only_success and not record.success):
                continue
            if record.env not in envs or (env := envs[record.env]).chat is None:
                continue
            metadata = record.model_dump(include={"env", "task", "task_type", "repeat", "score", "success"})
            for sample in _samples(env.chat.replace(layout=layout or env.chat.layout), replay(env, record)):
                file.write(json.dumps(sample | metadata | {"format": FORMAT}).encode() + b"\n")
                lines += 1
    return lines


def _samples(chat: Chat, episode: Episode) -> Iterator[dict[str, Any]]:
    """The training samples of an episode: one if each prompt extends the one before, and else one for each turn."""
    steps = episode.steps
    whole = chat.layout != "rebuild" and (chat.window is None or chat.window >= len(steps) - 1)
    for turn in range(len(steps) - 1 if whole else 0, len(steps)):
        step = steps[turn]
        messages = chat.messages(steps[:turn], step.observation, step.info)
        reply = chat.text(step.reply)
        if messages[-1]["role"] != "assistant":
            messages.append({"role": "assistant", "content": ""})
        before = len(messages[-1]["content"])
        messages[-1]["content"] += reply
        if whole and chat.layout == "continue":
            spans, start = [], 0
            for earlier, following in zip(steps, [*steps[1:], None], strict=True):
                spans.append([len(messages) - 1, start, start := start + len(chat.text(earlier.reply))])
                start += len(chat.show(following.observation, following.info)) if following else 0
        elif whole:
            spans = [[at, 0, len(each["content"])] for at, each in enumerate(messages) if each["role"] == "assistant"]
        else:
            spans = [[len(messages) - 1, before, before + len(reply)]]
        yield {"messages": messages, "agent_spans": spans}
