"""Meta-World's ML1, ML10 and ML45 as trials, around the `metaworld` package."""
