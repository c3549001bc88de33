"""Reading upstream's `game.tw-pddl` files. `games.py` is the entry point; the other modules parse the parts."""
