"""Agents that need no model.

`general` has those that suit every environment, and `recorded` plays actions from a file. Every other module is named
after a family, and holds its `Heuristic` and, if drawing among admissible actions will not do, its `Random`.
"""
