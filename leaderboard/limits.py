"""The limits on a submission, so that a wrong file is refused quickly instead of filling memory or a day."""

MAX_BYTES = 256 << 20
"""Both before and after decompression."""
MAX_VALUES = 20_000_000
"""Keys, strings, numbers, lists and objects. They are counted before the JSON is parsed."""
MAX_NESTING = 12
MAX_KEYS = 32
"""In one object."""
MAX_NUMBER_CHARACTERS = 32
MAX_INTEGER = (1 << 53) - 1
"""Every JSON reader holds integers up to this one exactly."""

MAX_PANELS = 64
MAX_SEEDS = 32
MAX_ATTEMPTS = 1000
"""In one meta-RL trial."""
MAX_EPISODES = 400_000
"""In the whole file."""
MAX_TURNS = 16_000_000
"""In the whole file."""

MAX_ACTION_CHARACTERS = (1 << 20) + 1
"""Environments refuse all longer texts alike, so cutting one to this length changes no episode."""
MAX_VECTOR = 64
"""Numbers in one action."""
MAX_NAME_CHARACTERS = 80
MAX_TEXT_CHARACTERS = 500
MAX_LINKS = 8
MAX_META_BYTES = 64 << 10

MAX_SECONDS = 1800.0
"""The CPU time that one file's replay may take, unless the caller sets another."""
