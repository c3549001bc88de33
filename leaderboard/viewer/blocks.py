"""Episodes in compressed blocks, so that a page is small and a browser unpacks only what it shows."""

import base64
import json
import zlib

from agentbench.leaderboard.pages import visible

BLOCK_CHARACTERS = 1 << 20
"""A block closes at this size. Larger ones share more lines, and take longer to open."""


def packed(value: object) -> str:
    """A value as JSON, deflated, in Base64."""
    return _deflated(_json(value))


class Blocks:
    """A block holds each distinct line of text once, and its episodes name lines by their numbers."""

    def __init__(self) -> None:
        self.closed: list[str] = []
        self.ends: list[int] = []
        """How many episodes had been added when each block closed."""
        self.episodes = 0
        self._lines: dict[str, int] = {}
        self._open: list[str] = []
        self._size = 0

    def text(self, text: str) -> list[int]:
        """The numbers of a text's lines, for the episode that is added next."""
        numbers = []
        for line in text.split("\n") if text else ():
            if (number := self._lines.get(line)) is None:
                number = self._lines[line] = len(self._lines)
                self._size += len(line)
            numbers.append(number)
        return numbers

    def add(self, episode: object) -> None:
        """Add an episode whose texts went through `text`."""
        self._open.append(_json(episode))
        self._size += len(self._open[-1])
        self.episodes += 1
        if self._size >= BLOCK_CHARACTERS:
            self.close()

    def close(self) -> None:
        """End the open block."""
        if self._open:
            lines = _json(visible("\n".join(self._lines)))
            self.closed.append(_deflated(f'{{"lines":{lines},"episodes":[{",".join(self._open)}]}}'))
            self.ends.append(self.episodes)
            self._lines, self._open, self._size = {}, [], 0


def _json(value: object) -> str:
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False, allow_nan=False)


def _deflated(text: str) -> str:
    return base64.b64encode(zlib.compress(text.encode())).decode()
