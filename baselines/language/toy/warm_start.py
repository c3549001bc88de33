"""The small model's warm start: it clones an imperfect demonstrator on training tasks."""

import shutil
import statistics
import tempfile
import weakref
from collections.abc import Generator, Iterator
from pathlib import Path

import torch
from torch import nn
from transformers import PreTrainedModel

from agentbench.baselines.agents.hf import HFAgent
from agentbench.baselines.language.config import LanguageConfig
from agentbench.baselines.language.toy.demonstrator import demonstrations
from agentbench.baselines.language.toy.model import CONTEXT, make_model, make_tokenizer
from agentbench.baselines.language.toy.sft_data import SFTData
from agentbench.baselines.samplers.pretrained import Pretrained, without_progress_bars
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


def warm_start(config: LanguageConfig, distributed: Distributed, seed: int) -> Generator[Metrics, None, Pretrained]:
    """Make and train the small model. Yields metrics on the way, and returns the model."""
    rng, splits, options = Rng("warm start", seed), config.splits, config.options
    tasks = splits.draw(seed, range(min(_DEMONSTRATIONS, 8 * options.warm_steps)))
    if not (shown := demonstrations(splits.train, config.chat, tasks, options.haste, rng)):
        raise UsageError("the oracle wins no training task, so the small model has nothing to clone; raise max_turns")
    yield {"demonstration_success": statistics.fmean(episode.info["success"] for episode, _ in shown)}
    texts = [message["content"] for episode, _ in shown for message in episode.messages(skill=True)]
    tokenizer = make_tokenizer(texts)
    model = make_model(tokenizer, seed)
    nn.Module.to(model, distributed.device)
    data = SFTData(HFAgent(lambda: model, tokenizer, CONTEXT, options), shown, rng)
    yield from _behaviour_cloning(model, data, options.warm_steps, rng)

    folder = tempfile.mkdtemp(prefix="agentbench-")
    with without_progress_bars():
        model.cpu().save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    # Sums on a GPU may differ between processes, and all must start from the same weights.
    files = distributed.broadcast({file.name: file.read_bytes() for file in Path(folder).iterdir()})
    for name, content in files.items():
        Path(folder, name).write_bytes(content)
    source = Pretrained(folder)
    weakref.finalize(source, shutil.rmtree, folder, ignore_errors=True)
    return source


def _behaviour_cloning(model: PreTrainedModel, data: SFTData, steps: int, rng: Rng) -> Iterator[Metrics]:
    inner = {name: weight for name, weight in model.named_parameters() if weight.ndim == 2 and "layers" in name}
    muon = Muon(inner.values(), lr=_RATE)
    others = [weight for name, weight in model.named_parameters() if name not in inner]
    adam = torch.optim.Adam(others, betas=(0.9, 0.98), fused=True)
    shown, drills, losses = data.demonstrations(), data.drills(), []
    for step in range(1, steps + 1):
        drilling = data.has_drills and (step <= _DRILL_FIRST * steps or rng.random() < _DRILL_LATER)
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
