"""Suites: named, versioned, frozen panels of tasks. One run plays a suite, and a leaderboard entry names one."""

from agentbench.evaluation.suites.builtin import builtin_suite, list_suites
from agentbench.evaluation.suites.loading import load_suite
from agentbench.evaluation.suites.suite import Panel, Suite, check_locations, make_panel

__all__ = ["Panel", "Suite", "builtin_suite", "check_locations", "list_suites", "load_suite", "make_panel"]
