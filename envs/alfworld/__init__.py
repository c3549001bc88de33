"""ALFWorld's household text game.

A game is upstream's word for one task. It is read from a file (`loading/`) or generated (`generate/`) as a `Problem`,
compiled into a `House`, and played by `rules.py`. `env.py` is the Gymnasium environment around them.
"""
