"""The determinism check, which replays episodes in fresh processes and compares them."""
