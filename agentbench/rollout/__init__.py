"""Playing episodes with an agent: the agent protocol, the drivers, and language models as agents. It needs no torch."""
