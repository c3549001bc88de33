"""A policy's folder: its architecture in `policy.json`, and its weights."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch

from agentbench.baselines.rwpo.network import Network
from agentbench.baselines.rwpo.options import Architecture
from agentbench.baselines.rwpo.views import VIEWS
from agentbench.baselines.training.policies import POLICY_FILE, read_policy, write_policy
from agentbench.core.errors import DataError, UsageError, describe
from agentbench.envs.combinatorial.instances import Problem

KIND = "rwpo"
WEIGHTS_FILE = "model.safetensors"


def save_network(network: Network, folder: Path, *, method: str, env: str) -> None:
    """Write a policy into an empty folder."""
    weights = {name: tensor.detach().cpu().contiguous() for name, tensor in network.state_dict().items()}
    safetensors.torch.save_file(weights, folder / WEIGHTS_FILE)
    write_policy(folder, KIND, method=method, env=env, problem=network.problem, architecture=vars(network.architecture))


def load_network(folder: Path, problem: Problem) -> Network:
    """A folder's policy, on the CPU, for a problem of any size. PCTSP and StochasticPCTSP take each other's."""
    policy = read_policy(folder)
    if policy["kind"] != KIND:
        raise UsageError(f"{folder}: holds no policy of rwpo, po or pomo; name a folder that one of them wrote")
    trained, architecture = _described(folder, policy)
    if VIEWS[trained] is not VIEWS[problem]:
        raise UsageError(f"{folder}: holds a policy for {trained}, which cannot play {problem}; train one for it")
    path = folder / WEIGHTS_FILE
    with torch.device("meta"):
        network = Network(problem, architecture)
    try:
        weights = {name: each.to(torch.float32, copy=True) for name, each in safetensors.torch.load_file(path).items()}
        network.load_state_dict(weights, assign=True)
    except (safetensors.SafetensorError, OSError, RuntimeError) as error:
        raise DataError(f"{path}: is missing or damaged ({describe(error, 100)}); restore it, or train anew") from None
    if not all(each.isfinite().all() for each in weights.values()):
        raise DataError(f"{path}: holds weights that are not finite; restore it, or train anew")
    return network


def _described(folder: Path, policy: Mapping[str, Any]) -> tuple[Problem, Architecture]:
    problem, fields = policy.get("problem"), policy.get("architecture")
    cause = "it names no known problem or no whole architecture"
    if problem in tuple(VIEWS) and isinstance(fields, dict) and set(fields) == set(Architecture.defaults()):
        try:
            return problem, Architecture.parse("the network", fields)
        except UsageError as error:
            cause = str(error)
    raise DataError(f"{folder / POLICY_FILE}: is damaged ({cause}); restore it, or train anew")
