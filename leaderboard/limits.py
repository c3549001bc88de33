"""The limits on a submission, so that a wrong file is refused before it takes much memory or time."""

MAX_BYTES = 256 << 20
"""The size of the file, both before and after decompression."""
MAX_VALUES = 20_000_000
"""The number of keys, strings, numbers, lists and objects. They are counted before the JSON is parsed."""
MAX_NESTING = 12
MAX_KEYS = 32
"""The number of keys in one object."""
MAX_NUMBER_CHARACTERS = 32
MAX_INTEGER = (1 << 53) - 1
"""Every JSON reader holds integers up to this one exactly."""

MAX_PANELS = 64
MAX_SEEDS = 32
MAX_ATTEMPTS = 1000
"""The number of attempts in one meta-RL trial."""
MAX_EPISODES = 400_000
"""The number of episodes in the whole file."""
MAX_TURNS = 16_000_000
"""The number of turns in the whole file."""

MAX_ACTION_CHARACTERS = (1 << 20) + 1
"""Environments refuse all longer texts alike, so cutting one to this length changes no episode."""
MAX_VECTOR = 64
"""The length of one vector action."""
MAX_NAME_CHARACTERS = 80
MAX_TEXT_CHARACTERS = 500
MAX_LINKS = 8
MAX_META_BYTES = 64 << 10

MAX_SECONDS = 1800.0
"""The CPU time that one file's replay may take, unless the caller sets another."""
