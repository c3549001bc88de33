"""`agentbench board`: a static site from a folder of submissions."""

EPISODES = 50
"""How many episodes of each entry and panel the site shows, unless told otherwise."""
