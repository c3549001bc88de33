"""The multi-turn trainer of language models."""
