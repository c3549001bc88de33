"""A policy's folder: its architecture in `policy.json`, and its weights."""

from pathlib import Path

import torch

from agentbench.baselines.policies import read_policy, write_policy
from agentbench.baselines.rwpo.network import Network
from agentbench.baselines.rwpo.options import Architecture
from agentbench.baselines.rwpo.views import VIEWS
from agentbench.baselines.training.networks import damaged, load_weights, save_weights, stored_architecture
from agentbench.core.errors import UsageError
from agentbench.envs.combinatorial.instances import Problem

KIND = "rwpo"


def save_network(network: Network, folder: Path, *, method: str, env: str) -> None:
    """Write a policy into an empty folder."""
    save_weights(network, folder)
    write_policy(folder, KIND, method=method, env=env, problem=network.problem, architecture=vars(network.architecture))


def load_network(folder: Path, problem: Problem) -> Network:
    """A folder's policy, on the CPU, for a problem of any size. PCTSP and StochasticPCTSP take each other's."""
    policy = read_policy(folder)
    if policy["kind"] != KIND:
        raise UsageError(f"{folder}: holds no policy of rwpo, po or pomo; name a folder that one of them wrote")
    if (trained := policy.get("problem")) not in tuple(VIEWS):
        raise damaged(folder, "it names no known problem")
    architecture = stored_architecture(folder, policy, Architecture)
    if VIEWS[trained] is not VIEWS[problem]:
        raise UsageError(f"{folder}: holds a policy for {trained}, which cannot play {problem}; train one for it")
    with torch.device("meta"):
        network = Network(problem, architecture)
    load_weights(network, folder)
    return network
