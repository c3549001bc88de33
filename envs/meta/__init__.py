"""Meta-RL tasks: an episode is a trial of several attempts at one hidden task."""
