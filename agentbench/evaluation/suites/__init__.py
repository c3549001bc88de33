"""Suites: named, versioned, frozen panels of tasks. One run plays a suite, and a leaderboard entry names one."""

from agentbench.evaluation.suites.lookup import builtin_suite, list_suites, load_suite
from agentbench.evaluation.suites.panels import check_locations, make_panel
from agentbench.evaluation.suites.shapes import Panel, Suite

__all__ = ["Panel", "Suite", "builtin_suite", "check_locations", "list_suites", "load_suite", "make_panel"]
