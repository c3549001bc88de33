"""Agents that need no model: one module per environment family, and those that suit every family."""
