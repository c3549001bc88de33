"""Classical solvers: pure, deterministic functions on arrays that can start from a partial solution.

A routing solver takes a `Distance` and arrays over all nodes, of which 0 is the depot. `current` is where the tour
stands, `unvisited` is a mask of the nodes that it may still take, and `budget` or `required` is what is left. It
returns the further nodes in order, without the depot. A knapsack solver takes the capacity that is left and a mask
`unpacked`, and returns the further items. An exact solver raises `WorkLimitError` rather than run for long.
"""

from agentbench.envs.combinatorial.solvers.exact_knapsack import exact_knapsack
from agentbench.envs.combinatorial.solvers.exact_routing import exact_orienteering, exact_pctsp
from agentbench.envs.combinatorial.solvers.graph import Distance, euclidean, tabulated
from agentbench.envs.combinatorial.solvers.greedy import greedy_knapsack, greedy_pctsp, tsiligirides
from agentbench.envs.combinatorial.solvers.search import search_orienteering, search_pctsp
from agentbench.envs.combinatorial.solvers.work import WorkLimitError

__all__ = [
    "Distance",
    "WorkLimitError",
    "euclidean",
    "exact_knapsack",
    "exact_orienteering",
    "exact_pctsp",
    "greedy_knapsack",
    "greedy_pctsp",
    "search_orienteering",
    "search_pctsp",
    "tabulated",
    "tsiligirides",
]
