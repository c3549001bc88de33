"""RWPO (Zhang et al.), PO and POMO: one attention policy and one loop for the combinatorial environments."""
