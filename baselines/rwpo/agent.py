"""The agent that plays a trained RWPO, PO or POMO policy. It knows only what the observations show."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from agentbench.baselines.policies import PolicyJson
from agentbench.core.env import AnyEnv
from agentbench.core.errors import UsageError, missing_extra
from agentbench.core.options import Options, option
from agentbench.envs.combinatorial.env import Combinatorial
from agentbench.envs.combinatorial.instances import Instances
from agentbench.envs.combinatorial.observations import instance_of
from agentbench.rollout.agent import Turn

try:
    import torch

    from agentbench.baselines.devices import choose_device
    from agentbench.baselines.rwpo.features import DecoderState, to_tensors
    from agentbench.baselines.rwpo.network import Network, load_network
    from agentbench.baselines.rwpo.rollouts import solve
except ImportError as error:
    raise missing_extra("a trained policy", "train") from error

_BATCH_PAIRS = 1 << 24
"""The most pairs of nodes in the episodes that are played at once."""


class AgentOptions(Options):
    """The options of the agent, which `eval --opt` sets."""

    starts: int | None = option(None, ge=1)
    """How many of the most probable first moves each start a rollout. Left out, all do."""
    device: str = "auto"
    """`cpu`, `cuda`, `cuda:1` and so on. `auto` takes CUDA where there is one."""


class RwpoAgent:
    """An agent that plans a whole solution at an episode's first turn, and then plays it.

    In StochasticPCTSP, and in an episode that has left its plan, it takes the most probable legal move at each turn.
    """

    def __init__(self, network: Network, size: int, starts: int | None = None) -> None:
        self._network, self._starts = network, starts
        self.batch_size = min(250, max(1, _BATCH_PAIRS // size**2))
        self.settings = {"starts": starts}
        self._plans: dict[object, list[int]] = {}
        self._stepwise: _StepwiseDecoder | None = None

    def act(self, turns: Sequence[Turn]) -> list[int]:
        if self._network.problem != "stochasticpctsp":
            for group in _group_by_size([turn for turn in turns if not turn.history]):
                solutions = solve(self._network, _stack_instances(group), self._starts)
                self._plans.update((turn.key, each.actions) for turn, each in zip(group, solutions, strict=True))
        actions = {turn: action for turn in turns if (action := self._planned_action(turn)) is not None}
        for group in _group_by_size([turn for turn in turns if turn not in actions]):
            if self._stepwise is None or not self._stepwise.knows(group):
                self._stepwise = _StepwiseDecoder(self._network, group)
            actions.update(zip(group, self._stepwise.act(group), strict=True))
        return [actions[turn] for turn in turns]

    def _planned_action(self, turn: Turn) -> int | None:
        plan, taken = self._plans.get(turn.key, []), len(turn.history)
        if taken + 1 >= len(plan):
            self._plans.pop(turn.key, None)
        on_plan = taken < len(plan) and [step.reply.action for step in turn.history] == plan[:taken]
        return plan[taken] if on_plan and turn.observation["action_mask"][plan[taken]] else None


class _StepwiseDecoder:
    """A greedy decoder for episodes without a plan. It encodes their instances once for all their turns."""

    def __init__(self, network: Network, turns: Sequence[Turn]) -> None:
        self._network = network
        distinct = list({turn.key[1]: turn for turn in turns}.values())
        self._rows = {turn.key[1]: row for row, turn in enumerate(distinct)}
        with torch.no_grad():
            self._encoding = network.encode(to_tensors(_stack_instances(distinct), network.device))

    def knows(self, turns: Sequence[Turn]) -> bool:
        return all(turn.key[1] in self._rows for turn in turns)

    def act(self, turns: Sequence[Turn]) -> list[int]:
        count, size, _ = self._encoding.features.nodes.shape
        # Each turn gets its instance's row, and the next free column in that row.
        cells, used = [], [0] * count
        for turn in turns:
            row = self._rows[turn.key[1]]
            cells.append((row, used[row]))
            used[row] += 1
        shape = (count, max(used))
        mask, current, remaining = np.ones((*shape, size), bool), np.zeros(shape, np.int64), np.zeros(shape)
        for cell, turn in zip(cells, turns, strict=True):
            observation = turn.observation
            mask[cell], current[cell] = observation["action_mask"][:size], observation.get("current", 0)
            remaining[cell] = observation["remaining"][0]
        device = self._network.device
        state = DecoderState(*(torch.tensor(field, device=device) for field in (mask, current, remaining)))
        with torch.no_grad():
            chosen = self._network.logits(self._encoding, state).argmax(-1).tolist()
        return [chosen[row][column] for row, column in cells]


def _group_by_size(turns: Sequence[Turn]) -> Iterator[list[Turn]]:
    groups: dict[int, list[Turn]] = {}
    for turn in turns:
        groups.setdefault(int(np.sum(turn.observation.get("present", 0))), []).append(turn)
    yield from groups.values()


def _stack_instances(turns: Sequence[Turn]) -> Instances:
    singles = [instance_of(turn.observation) for turn in turns]
    joined: dict[str, Any] = {}
    for name in singles[0]:
        parts = [single[name] for single in singles]
        joined[name] = sum(parts, ()) if name == "metrics" else np.concatenate(parts)
    return dataclasses.replace(singles[0], **joined)


def build(env: AnyEnv, folder: Path, policy: PolicyJson, options: Mapping[str, object]) -> RwpoAgent:
    """Build the agent of a policy's folder."""
    if not isinstance(env, Combinatorial):
        raise UsageError(f"{folder}: holds a policy for {policy.get('env')}, which cannot play {env.id}")
    chosen = AgentOptions.parse("the rwpo agent", options)
    if env.problem == "stochasticpctsp" and (chosen.starts or 1) > 1:
        raise UsageError("StochasticPCTSP is scored on one rollout, as the best of several is hindsight; drop starts")
    network = load_network(folder, env.problem).to(choose_device(chosen.device))
    return RwpoAgent(network, env.tasks.size, chosen.starts)
