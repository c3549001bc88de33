"""Meta-RL environments, in which an episode is a trial of several attempts at one hidden task.

`trials.py` is the base that they share, and `vector.py` and `pool.py` step many trials at once. The other modules here
are MetaPointMaze, and `metaworld/` is Meta-World.
"""
