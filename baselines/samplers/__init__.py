"""Sampling and scoring tokens with a transformers model in this process."""
