"""Meta-World's ML10 and ML45 as trials, around the `metaworld` package."""
