"""A tiny text environment, for testing the parts that must work with any family."""

from agentbench.core.chat import Chat
from agentbench.core.env import Outcome
from agentbench.core.errors import DeadEndError
from agentbench.core.options import EnvOptions, option
from agentbench.core.text_env import TextEnv


class CountOptions(EnvOptions):
    max_turns: int = option(6, ge=1)
    size: int = 12


class Count(TextEnv):
    """Task n: go `up` until the counter shows n % 4 + 1, then `stop`."""

    id = "toy/Count-v0"
    Options = CountOptions

    def __init__(self, **arguments):
        options = CountOptions.parse("Count", arguments)
        chat = Chat(instruction="Count.", tag="do", stop=("</do>",), skills={"": "Go up.", "odd": "Odd!"})
        super().__init__(options, task_ids=[f"t{n}" for n in range(options.size)], content="toy", chat=chat)

    def _start(self, task):
        return 0

    def _advance(self, now, action):
        if action == "up":
            return Outcome(now.state + 1)
        if action == "stop":
            won = now.state == now.task % 4 + 1
            return Outcome(now.state, reward=won, score=won, success=won, terminated=True)
        return Outcome(now.state, reason="unknown command")

    def _observe(self, now):
        return f"at {now.state} of {now.task % 4 + 1}"

    def _task_type(self, task):
        return "odd" if task % 2 else "even"

    def _details(self, now):
        return {"admissible_actions": ("stop", "up")}

    def _oracle(self, now):
        if now.state > now.task % 4 + 1:
            raise DeadEndError("the counter is too high")
        return "up" if now.state <= now.task % 4 else "stop"


def solve(observation, info):
    _, at, _, goal = observation.split()
    return "stop" if at == goal else "up"
