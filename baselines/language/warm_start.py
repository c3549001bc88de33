"""The small model's warm start: it clones an imperfect demonstrator on training tasks."""

import shutil
import statistics
import tempfile
import weakref
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import Any

import torch

from agentbench.baselines.language import small
from agentbench.baselines.language.demonstrator import demonstrations
from agentbench.baselines.language.lessons import Lessons
from agentbench.baselines.language.options import LanguageOptions
from agentbench.baselines.language.splits import Splits
from agentbench.baselines.samplers.pretrained import Pretrained, make_encoder, quiet
from agentbench.baselines.samplers.scoring import reply_logprobs
from agentbench.baselines.training.distributed import Distributed
from agentbench.baselines.training.learner import Metrics
from agentbench.baselines.training.optimizers import Muon
from agentbench.core.errors import UsageError
from agentbench.core.rng import Rng

_DEMONSTRATIONS = 3000
_RATE = 1e-2
_DRILL_FIRST, _DRILL_LATER = 0.15, 0.1
"""The share of the steps that are drills at first, and that of the later ones."""
_LOG_EVERY = 50


def warm_started(
    splits: Splits, options: LanguageOptions, distributed: Distributed, seed: int
) -> Generator[Metrics, None, Pretrained]:
    """Yield figures on the way, and return the model."""
    rng, chat = Rng("warm start", seed), splits.train.chat
    assert chat is not None
    tasks = splits.draw(seed, range(min(_DEMONSTRATIONS, 8 * options.warm_steps)))
    if not (shown := demonstrations(splits.train, tasks, options.haste, rng)):
        raise UsageError("the oracle wins no training task, so the small model has nothing to clone; raise max_turns")
    yield {"demonstration_success": statistics.fmean(episode.info["success"] for episode, _ in shown)}
    texts = [message["content"] for episode, _ in shown for message in episode.messages(skill=True)]
    tokenizer = small.make_tokenizer(texts)
    lessons = Lessons(make_encoder(tokenizer, small.CONTEXT, options), shown, rng)
    model = small.make_model(tokenizer, seed).to(distributed.device)
    yield from _clone(model, lessons, options.warm_steps, rng)

    folder = tempfile.mkdtemp(prefix="agentbench-")
    with quiet():
        model.cpu().save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    # All must start from the same weights, though sums on a GPU may differ. transformers saves only the first's anyway.
    for name, content in distributed.broadcast(
        {file.name: file.read_bytes() for file in Path(folder).iterdir()}
    ).items():
        Path(folder, name).write_bytes(content)
    source = Pretrained(folder)
    weakref.finalize(source, shutil.rmtree, folder, ignore_errors=True)
    return source


def _clone(model: Any, lessons: Lessons, steps: int, rng: Rng) -> Iterator[Metrics]:
    inner = {name: weight for name, weight in model.named_parameters() if weight.ndim == 2 and "layers" in name}
    muon = Muon(inner.values(), lr=_RATE)
    others = [weight for name, weight in model.named_parameters() if name not in inner]
    adam = torch.optim.Adam(others, betas=(0.9, 0.98), fused=True)
    shown, drills, losses = lessons.demonstrations(), lessons.drills(), []
    for step in range(1, steps + 1):
        drilling = lessons.has_drills and (step <= _DRILL_FIRST * steps or rng.random() < _DRILL_LATER)
        loss = -reply_logprobs(model, next(drills if drilling else shown)).mean()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0, foreach=True)
        for optimizer in (muon, adam):
            optimizer.param_groups[0]["lr"] = _RATE * min(step / 30, 1, (steps - step + 1) / (0.4 * steps))
            optimizer.step()
            optimizer.zero_grad()
        losses.append(loss.item())
        if step % _LOG_EVERY == 0 or step == steps:
            yield {"step": step, "cloning_loss": statistics.fmean(losses)}
            losses.clear()
