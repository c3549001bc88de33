"""The combinatorial problems: Orienteering, PCTSP, StochasticPCTSP and Knapsack.

`rules.py` plays batches of `instances.py` on NumPy or torch. `turns.py` adds refusals and the turn limit, and `env.py`
and `vector.py` are the Gymnasium environments around it. Instances are generated (`generate.py`) or read from files
(`loading/`). `solvers/` holds the classical methods behind the oracle and the heuristic agent.
"""
