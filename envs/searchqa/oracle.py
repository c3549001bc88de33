"""SearchQA's oracle. On generated tasks it looks up every fact before it answers, so its episodes can be imitated."""

from agentbench.core.errors import DeadEndError
from agentbench.envs.searchqa.rules import Rules, State
from agentbench.envs.searchqa.splits import Task
from agentbench.graders.qa import parse_reply


def best_reply(rules: Rules, task: Task, state: State, *, turn: int, last: bool) -> str:
    """Return a well-formed reply after which the episode can still be won."""
    gold = _winning_gold(rules, task, state)
    done = next((place for place in range(len(task.hops)) if not state.hops_done >> place & 1), len(task.hops))
    known = [f"{hop.need[0].upper()}{hop.need[1:]} is {hop.found}." for hop in task.hops[:done]]
    if not last and done < len(task.hops):
        hop = task.hops[done]
        return _reply(" ".join([*known[-1:], f"I need to find {hop.need}."]), "search", hop.query)
    if not last and not task.hops and turn == 0:
        return _reply("I will look the question up.", "search", task.question.replace("<", " "))
    return _reply(" ".join([*known, "I can answer now."]), "answer", gold)


def _winning_gold(rules: Rules, task: Task, state: State) -> str:
    for gold in task.golds:
        # A gold that holds a tag cannot be written as it is, but graders ignore the brackets.
        for spelling in (gold, gold.replace("<", "")):
            move = parse_reply(_reply("", "answer", spelling))
            if move.well_formed and rules.apply(task, state, move, (), last=True).success:
                return spelling
    raise DeadEndError(f"the grader accepts none of the golds of task {task.id!r}")


def _reply(thought: str, tag: str, content: str) -> str:
    return f"<think> {thought} </think>\n<{tag}> {content} </{tag}>"
