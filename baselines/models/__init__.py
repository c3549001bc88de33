"""Agents backed by a language model."""
