"""A trained policy as an agent. It knows only what observations show."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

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
    from agentbench.baselines.rwpo.network import Network
    from agentbench.baselines.rwpo.solver import on_device, solve
    from agentbench.baselines.rwpo.stored import load_network
    from agentbench.baselines.rwpo.views import Situation, view_of
except ImportError as error:
    raise missing_extra("a trained policy", "train") from error

_BATCH_PAIRS = 1 << 24
"""The most pairs of nodes in the episodes that are played at once."""


class AgentOptions(Options):
    """What `eval --opt` takes."""

    starts: int | None = option(None, ge=1)
    """How many of the most probable first moves each start a rollout; left out, all do."""
    device: str = "auto"
    """`cpu`, `cuda`, `cuda:1` and so on. `auto` takes CUDA where there is one."""


class Solver:
    """Plans a whole solution at an episode's first turn, and then plays it.

    In StochasticPCTSP, and in an episode that has left its plan, it takes the most probable legal move at each turn.
    """

    def __init__(self, network: Network, size: int, starts: int | None = None) -> None:
        self._network, self._starts = network, starts
        self.batch_size = min(250, max(1, _BATCH_PAIRS // size**2))
        self.settings = {"starts": starts}
        self._plans: dict[object, list[int]] = {}
        self._follower: _Follower | None = None

    def act(self, turns: Sequence[Turn]) -> list[int]:
        if self._network.problem != "stochasticpctsp":
            for group in _by_size([turn for turn in turns if not turn.history]):
                found = solve(self._network, _instances(group), self._starts)
                self._plans.update((turn.key, each.actions) for turn, each in zip(group, found, strict=True))
        actions = {turn: action for turn in turns if (action := self._planned(turn)) is not None}
        for group in _by_size([turn for turn in turns if turn not in actions]):
            if self._follower is None or not self._follower.knows(group):
                self._follower = _Follower(self._network, group)
            actions.update(zip(group, self._follower.act(group), strict=True))
        return [actions[turn] for turn in turns]

    def _planned(self, turn: Turn) -> int | None:
        plan, taken = self._plans.get(turn.key, []), len(turn.history)
        if taken + 1 >= len(plan):
            self._plans.pop(turn.key, None)
        kept = taken < len(plan) and [step.reply.action for step in turn.history] == plan[:taken]
        return plan[taken] if kept and turn.observation["action_mask"][plan[taken]] else None


class _Follower:
    """The instances of some episodes, encoded once for all their turns."""

    def __init__(self, network: Network, turns: Sequence[Turn]) -> None:
        self._network, self._device = network, network.embed.weight.device
        distinct = list({turn.key[1]: turn for turn in turns}.values())
        self._rows = {turn.key[1]: row for row, turn in enumerate(distinct)}
        instances = on_device(_instances(distinct), self._device)
        self._view = view_of(network.problem, instances, network.architecture.hints)
        with torch.no_grad():
            self._encoded = network.encode(self._view)

    def knows(self, turns: Sequence[Turn]) -> bool:
        return all(turn.key[1] in self._rows for turn in turns)

    def act(self, turns: Sequence[Turn]) -> list[int]:
        count, size, _ = self._view.nodes.shape
        places, used = [], [0] * count
        for turn in turns:
            row = self._rows[turn.key[1]]
            places.append((row, used[row]))
            used[row] += 1
        shape = (count, max(used))
        mask, current, remaining = np.ones((*shape, size), bool), np.zeros(shape, np.int64), np.zeros(shape)
        for place, turn in zip(places, turns, strict=True):
            seen = turn.observation
            mask[place], current[place] = seen["action_mask"][:size], seen.get("current", 0)
            remaining[place] = seen["remaining"][0]
        now = Situation(*(torch.tensor(field, device=self._device) for field in (mask, current, remaining)))
        with torch.no_grad():
            chosen = self._network.logits(self._view, self._encoded, now).argmax(-1).tolist()
        return [chosen[row][column] for row, column in places]


def _by_size(turns: Sequence[Turn]) -> Iterator[list[Turn]]:
    groups: dict[int, list[Turn]] = {}
    for turn in turns:
        groups.setdefault(int(np.sum(turn.observation.get("present", 0))), []).append(turn)
    yield from groups.values()


def _instances(turns: Sequence[Turn]) -> Instances:
    singles = [instance_of(turn.observation) for turn in turns]
    joined: dict[str, Any] = {}
    for name in singles[0]:
        parts = [single[name] for single in singles]
        joined[name] = sum(parts, ()) if name == "metrics" else np.concatenate(parts)
    return dataclasses.replace(singles[0], **joined)


def build(game: AnyEnv, folder: Path, policy: Mapping[str, Any], options: Mapping[str, Any]) -> Solver:
    """The agent of a policy's folder."""
    if not isinstance(game, Combinatorial):
        raise UsageError(f"{folder}: holds a policy for {policy.get('env')}, which cannot play {game.id}")
    chosen = AgentOptions.parse("the rwpo agent", options)
    if game.problem == "stochasticpctsp" and (chosen.starts or 1) > 1:
        raise UsageError("StochasticPCTSP is scored on one rollout, as the best of several is hindsight; drop starts")
    network = load_network(folder, game.problem).to(choose_device(chosen.device))
    return Solver(network, game.tasks.size, chosen.starts)
