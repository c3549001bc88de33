"""What the small model is taught from: demonstrations as token ids, varied so that reading pays and recall does not."""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

from agentbench.baselines.language.demonstrator import is_crafting, without_count
from agentbench.baselines.models.encoding import Encoder, Sampled
from agentbench.baselines.samplers.prefix_cache import Ids
from agentbench.baselines.samplers.scoring import Trace, pack
from agentbench.core.episode import Episode
from agentbench.core.rng import Rng

BATCH_TOKENS = 2560
_RENAMED_SHARE = 0.3
_DRILL_LINES = 5
_PROTOCOL = ("craft", "get", "using")


class Lessons:
    """In TextCraft, prompts lose some unused recipes and have the rest shuffled, and items get other names."""

    def __init__(self, encoder: Encoder, demonstrations: Sequence[tuple[Episode, bool]], rng: Rng) -> None:
        """Each demonstration comes with whether it is to be shown after the skill text."""
        self._rng = rng
        self._traces: list[tuple[Trace, dict[Ids, bool]]] = []
        self._recitals: dict[Ids, Ids] = {}
        names: dict[int, None] = {}
        for episode, skill in demonstrations:
            lines = _recipe_lines(episode)
            for line in lines:
                if (ids := encoder.encode(line + "\n")) not in self._recitals:
                    self._recitals[ids] = encoder.encode(without_count(line) + "\n")
                    words = [encoder.encode(f" {word}") for word in line.replace(",", "").split() if _is_name(word)]
                    names |= {word[0]: None for word in words if len(word) == 1}
            listed = {encoder.encode(line + "\n"): used for line, used in lines.items()}
            traces = _encoded(encoder, episode, skill)
            self._traces += [(trace, listed if len(traces) == 1 else {}) for trace in traces]
        self._names = names
        self._name_list = list(names)
        self.has_drills = any(listed for _, listed in self._traces)

    def demonstrations(self) -> Iterator[list[Trace]]:
        """Endless batches of like lengths."""
        while True:
            chosen = self._rng.sample(self._traces, min(len(self._traces), 128))
            yield from self._rng.shuffled(_batches([self._varied(*pair) for pair in chosen]))

    def drills(self) -> Iterator[list[Trace]]:
        """Endless batches of a few recipes with made-up names, each then recited in another order."""
        lists = [list(listed) for _, listed in self._traces if listed]
        while True:
            yield from self._rng.shuffled(_batches([self._drill(self._rng.choice(lists)) for _ in range(128)]))

    def _varied(self, trace: Trace, listed: dict[Ids, bool]) -> Trace:
        if not listed:
            return trace
        share = self._rng.random()
        kept = self._rng.shuffled(line for line, used in listed.items() if used or self._rng.random() < share)
        whole, thinned = _joined(list(listed)), _joined(kept)
        at = next(at for at in range(len(trace.ids)) if trace.ids[at : at + len(whole)] == whole)
        ids, shift = trace.ids[:at] + thinned + trace.ids[at + len(whole) :], len(whole) - len(thinned)
        ids = self._renamed(ids, 0.5) if self._rng.random() < _RENAMED_SHARE else ids
        return Trace(ids, tuple(range(span.start - shift, span.stop - shift) for span in trace.spans))

    def _drill(self, lines: Sequence[Ids]) -> Trace:
        shown = self._rng.sample(lines, min(len(lines), _DRILL_LINES))
        ids, spans = _joined(shown), []
        for recital in (self._recitals[line] for line in self._rng.shuffled(shown)):
            # Nothing foretells which line comes next, so its first two tokens are given.
            spans.append(range(len(ids) + 2, len(ids) + len(recital)))
            ids += recital
        return Trace(self._renamed(ids, 1.0), tuple(spans))

    def _renamed(self, ids: Ids, share: float) -> Ids:
        old = [token for token in dict.fromkeys(ids) if token in self._names and self._rng.random() < share]
        new = dict(zip(old, self._rng.sample(self._name_list, len(old)), strict=True))
        return tuple(new.get(token, token) for token in ids)


def _encoded(encoder: Encoder, episode: Episode, skill: bool) -> list[Trace]:
    """The traces that the episode would have if the model had sampled its replies."""
    assert episode.game.chat is not None
    history: list[Any] = []
    prompt = None
    for step in episode.steps:
        prompt = encoder.prompt(episode.game.chat, history, step.observation, step.info, prompt, skill=skill)
        said = dataclasses.asdict(step.reply)
        reply = Sampled(**said, prompt=prompt, ids=encoder.encode(said["text"]), ended=False)
        history.append(step._replace(reply=reply))
    return pack((step.reply.prompt.ids, step.reply.ids) for step in history)


def _recipe_lines(episode: Episode) -> dict[str, bool]:
    """The recipes of the first observation, each with whether the demonstration makes its output."""
    if not is_crafting(episode.game):
        return {}
    first = episode.steps[0]
    made = {line.partition(" using ")[0] for line in str(first.reply.text).splitlines()}
    lines = [line for line in first.observation.splitlines() if line.startswith("craft ")]
    return {line: without_count(line).partition(" using ")[0] in made for line in lines}


def _is_name(word: str) -> bool:
    return word.isalpha() and word not in _PROTOCOL


def _joined(parts: Sequence[Ids]) -> Ids:
    return tuple(itertools.chain.from_iterable(parts))


def _batches(traces: Sequence[Trace]) -> list[list[Trace]]:
    """Batches of nearly equal size, which need little padding."""
    ordered = sorted(traces, key=lambda trace: len(trace.ids))
    ends = list(itertools.accumulate(len(trace.ids) for trace in ordered))
    count = max(1, round(ends[-1] / BATCH_TOKENS))
    places = itertools.groupby(zip(ends, ordered, strict=True), key=lambda pair: (pair[0] - 1) * count // ends[-1])
    return [[trace for _, trace in batch] for _, batch in places]
