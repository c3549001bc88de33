"""Instance files: OPLib for orienteering, and the Pisinger, Jooken and kplib formats for knapsack.

Both readers take a file, folder or archive and return immutable records in the order of their names.
"""

from agentbench.envs.combinatorial.loading.knapsack import KnapsackRecord, read_knapsacks
from agentbench.envs.combinatorial.loading.oplib import OrienteeringRecord, read_orienteering

__all__ = ["KnapsackRecord", "OrienteeringRecord", "read_knapsacks", "read_orienteering"]
