"""Sampling questions about a world, and keeping those that need search and that search can solve."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from agentbench.core.rng import Rng
from agentbench.envs.retrieval import Retriever
from agentbench.envs.searchqa.generate.encyclopedia import Encyclopedia
from agentbench.envs.searchqa.generate.wording import (
    BRIDGE_COMPARISONS,
    COMPARISONS,
    RELATIONS,
    YES_NO_FORMS,
    Comparison,
)
from agentbench.envs.searchqa.generate.world import Entity, World
from agentbench.envs.searchqa.splits import Hop, Task

ROUND = ("1hop", "2hop", "comparison", "3hop", "yes_no", "2hop", "1hop", "bridge_comparison", "2hop", "4hop")
"""The types of every ten questions, in order."""

_TOP_K = 3
_TIE_DEPTH = 8
_MOST_USES_OF_AN_ANSWER = 3

Fact = tuple[Entity, str]


class _Draft(NamedTuple):
    question: str
    answer: str
    facts: tuple[Fact, ...]
    """The facts needed to answer. The question or an earlier fact names the subject of each."""
    extractive: bool = False
    """Whether the answer is the value of the last fact."""


class QuestionSampler:
    """Samples the questions of one world. No two questions rest on the same facts."""

    def __init__(self, world: World, encyclopedia: Encyclopedia, retriever: Retriever, rng: Rng) -> None:
        self._world, self._evidence, self._retriever, self._rng = world, encyclopedia.evidence, retriever, rng
        self._subjects = [entity for entities in world.entities.values() for entity in entities]
        self._asked: set[frozenset[Fact]] = set()
        self._uses: Counter[str] = Counter()
        self._findable: dict[Fact, bool] = {}

    def rounds(self, count: int) -> Iterator[list[Task]]:
        """Yield `count` rounds of tasks that have no ids yet. `count` must be even."""
        # Two-way answers come from shuffled decks, so they are balanced and a task's position does not reveal them.
        decks = {kind: self._rng.shuffled([True, False] * (count // 2)) for kind in dict.fromkeys(ROUND)}
        drawers: dict[str, Callable[[bool], _Draft | None]] = {
            "1hop": lambda _: self._chain(1),
            "2hop": lambda _: self._chain(2),
            "3hop": lambda _: self._chain(3),
            "4hop": lambda _: self._chain(4),
            "comparison": lambda first: self._comparison(COMPARISONS, first=first),
            "bridge_comparison": lambda first: self._comparison(BRIDGE_COMPARISONS, first=first),
            "yes_no": lambda same: self._yes_no(same=same),
        }
        for number in range(count):
            yield [self._task(kind, map(drawers[kind], itertools.repeat(decks[kind][number]))) for kind in ROUND]

    def _task(self, kind: str, drafts: Iterator[_Draft | None]) -> Task:
        draft = next(draft for draft in drafts if draft and self._is_new(draft) and self._is_fair(draft))
        self._asked.add(frozenset(draft.facts))
        self._uses[draft.answer] += draft.answer not in ("yes", "no")
        return Task("", draft.question, (draft.answer,), kind, hops=tuple(map(self._hop, draft.facts)))

    def _hop(self, fact: Fact) -> Hop:
        subject, relation = fact
        need = RELATIONS[relation].descriptions[0].format(x=subject.mention)
        return Hop(_query(fact), self._evidence[fact].id, need, str(subject.facts[relation]))

    # The samplers below return None where the world lacks a fact that the question needs.

    def _chain(self, length: int) -> _Draft | None:
        rng = self._rng
        met = [rng.choice(self._subjects)]
        said = met[0].mention
        if met[0].kind in ("film", "novel") and rng.below(2):
            said = f"the {met[0].kind} {said}"
        facts = []
        for _ in range(length - 1):
            links = [(name, to) for name, to in met[-1].facts.items() if isinstance(to, Entity) and to not in met]
            if not links:
                return None
            relation, target = rng.choice(links)
            facts.append((met[-1], relation))
            met.append(target)
            said = rng.choice(RELATIONS[relation].descriptions).format(x=said)
        relation, answer = rng.choice(list(met[-1].facts.items()))
        question = rng.choice(RELATIONS[relation].questions).format(x=said)
        hinted = any(word in question for word in str(answer).split() if word != "The" and word[0].isupper())
        if answer in met or hinted or any(str(answer) in self._evidence[fact].text for fact in facts):
            return None
        return _Draft(question, str(answer), (*facts, (met[-1], relation)), extractive=True)

    def _comparison(self, forms: Sequence[Comparison], *, first: bool) -> _Draft | None:
        form = self._rng.choice(forms)
        sides = [_follow(entity, form.path) for entity in self._rng.sample(self._world.entities[form.kind], 2)]
        if not all(sides) or _overlap(*sides):
            return None
        one, other = (int(str(_end(side)).replace(",", "")) for side in sides)
        if one == other:
            return None
        wants_smaller = bool(self._rng.below(2))
        winner, loser = sides if (one < other) == wants_smaller else sides[::-1]
        left, right = (winner, loser) if first else (loser, winner)
        question = self._rng.choice(form.smaller if wants_smaller else form.larger)
        return _Draft(question.format(a=left[0][0], b=right[0][0]), winner[0][0].name, left + right)

    def _yes_no(self, *, same: bool) -> _Draft | None:
        form = self._rng.choice(YES_NO_FORMS)
        sides = [side for entity in self._world.entities[form.kind] if (side := _follow(entity, form.path))]
        left = self._rng.choice(sides)
        apart = [side for side in sides if not _overlap(left, side)]
        alike, unlike = ([side for side in apart if (_end(side) is _end(left)) == kept] for kept in (True, False))
        # A subject must allow both answers, or its being asked about would hint at one.
        if not alike or not unlike:
            return None
        right = self._rng.choice(alike if same else unlike)
        question = self._rng.choice(form.questions).format(a=left[0][0], b=right[0][0])
        return _Draft(question, "yes" if same else "no", left + right)

    # In the checks below a tie counts against the question, so that they hold whichever way ties are broken.

    def _is_new(self, draft: _Draft) -> bool:
        return frozenset(draft.facts) not in self._asked and self._uses[draft.answer] < _MOST_USES_OF_AN_ANSWER

    def _is_fair(self, draft: _Draft) -> bool:
        return not (len(draft.facts) > 1 and self._has_shortcut(draft)) and all(map(self._is_findable, draft.facts))

    def _has_shortcut(self, draft: _Draft) -> bool:
        """Whether one search for the question itself could show the answer, or all of the evidence."""
        (hits,) = self._retriever.search([draft.question], _TIE_DEPTH)
        shown = [hit for hit in hits if hit.score >= hits[:_TOP_K][-1].score]
        if len(shown) == _TIE_DEPTH:
            return True
        if draft.extractive:
            return any(draft.answer in f"{hit.title} {hit.text}" for hit in shown)
        return {self._evidence[fact].id for fact in draft.facts} <= {hit.id for hit in shown}

    def _is_findable(self, fact: Fact) -> bool:
        if fact not in self._findable:
            (hits,) = self._retriever.search([_query(fact)], _TOP_K + 1)
            cutoff = hits[_TOP_K].score if len(hits) > _TOP_K else 0
            self._findable[fact] = any(hit.id == self._evidence[fact].id and hit.score > cutoff for hit in hits)
        return self._findable[fact]


def _query(fact: Fact) -> str:
    return f"{fact[0]} {RELATIONS[fact[1]].keywords}"


def _follow(start: Entity, path: Sequence[str]) -> tuple[Fact, ...]:
    """Follow a path of relations and return the facts on it, or () if the path breaks off."""
    facts = []
    at: Entity | str = start
    for relation in path:
        if not isinstance(at, Entity) or relation not in at.facts:
            return ()
        facts.append((at, relation))
        at = at.facts[relation]
    return tuple(facts)


def _end(facts: Sequence[Fact]) -> Entity | str:
    subject, relation = facts[-1]
    return subject.facts[relation]


def _overlap(one: Sequence[Fact], other: Sequence[Fact]) -> bool:
    return any(left is right for left, _ in one for right, _ in other)
