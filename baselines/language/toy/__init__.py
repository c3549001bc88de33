"""The small model that `train` makes when it is given none, and its supervised warm start."""
