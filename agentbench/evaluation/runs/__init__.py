"""Run folders: writing one, resuming it, and reading it back."""
