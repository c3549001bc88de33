"""Orienteering, PCTSP, StochasticPCTSP and Knapsack."""
