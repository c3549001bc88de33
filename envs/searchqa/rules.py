"""Search-R1's protocol, as pure functions. Searching is left to the caller, who can then do many at once."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from agentbench.core.env import Outcome
from agentbench.envs.retrieval import Hit
from agentbench.envs.searchqa.information import render
from agentbench.envs.searchqa.judge import Judge
from agentbench.envs.searchqa.question import Task
from agentbench.graders.qa_replies import Move


class State(NamedTuple):
    """All that an episode remembers."""

    shown: str = ""
    """The observation that the last reply earned."""
    passages: tuple[str, ...] = ()
    """The ids of the passages that it retrieved."""
    shortened: bool = False
    well_formed: bool = True
    """Whether every reply so far was."""
    hops_done: int = 0
    """A bit for each of the task's hops whose query was made, or whose passage was shown whole."""


@dataclass(frozen=True, kw_only=True)
class Rules:
    """The protocol under one configuration. `last` says that a move is made on the final turn."""

    judge: Judge
    strict: bool
    reminder: str
    max_observation_chars: int | None

    def refusal(self, move: Move, *, last: bool) -> str:
        """Why a move is invalid, or ""."""
        if move.kind is None:
            return "the reply has no complete <search> or <answer> pair"
        if move.kind == "search" and last:
            return "the last turn is for the answer, so no search is run"
        return f"the {move.kind} is empty" if self.strict and not move.content else ""

    def searches(self, move: Move, *, last: bool) -> bool:
        """Whether `apply` needs the hits for a move's query."""
        return move.kind == "search" and not self.refusal(move, last=last)

    def apply(self, task: Task, state: State, move: Move, hits: Sequence[Hit], *, last: bool) -> Outcome[State]:
        """What a move leads to."""
        if reason := self.refusal(move, last=last):
            return Outcome(State("" if last else self.reminder, well_formed=False, hops_done=state.hops_done), reason)
        well_formed = state.well_formed and move.well_formed
        if move.kind == "answer":
            reward, right = self.judge.verdict(move.content, task.golds, well_formed=well_formed)
            after = State(well_formed=well_formed, hops_done=state.hops_done)
            return Outcome(after, reward=reward, score=reward, success=right, terminated=True)
        shown, shortened = render(hits, escape=self.strict, limit=self.max_observation_chars)
        passages = tuple(hit.id for hit in hits)
        done = state.hops_done
        for place, hop in enumerate(task.hops):
            if hop.query == move.content or (hop.passage in passages and not shortened):
                done |= 1 << place
        return Outcome(State(shown, passages, shortened, well_formed, done))
