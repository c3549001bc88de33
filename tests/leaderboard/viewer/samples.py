"""Episodes to show, and a reader of the pages that hold them."""

import base64
import json
import re
import zlib

from agentbench import Episode, Reply
from agentbench.data.credit_log import Credited
from agentbench.evaluation.schema import Record

NASTY = '</script><img src=x onerror=alert(1)><!--<script> "&amp; {{ 7*7 }} \0\r\u202e\ud800 é😀'
SHOWN = '</script><img src=x onerror=alert(1)><!--<script> "&amp; {{ 7*7 }} \\x00\\r\\u202e\\ud800 é😀'


def played(env, task, moves, repeat=0):
    """The record of an episode with these actions or replies."""
    episode = Episode(env, task, repeat)
    for move in moves:
        episode.step(move)
    return Record.of("toy", episode)


def mixed(env):
    """In `Count`: a success, a failure, a success with two invalid turns, an error, and a second try at `t1`."""
    return [
        played(env, "t0", [Reply("up", text="One is enough."), Reply("stop", text="Done.")]),
        played(env, "t1", ["stop"]),
        played(env, "t2", ["up", "jump", "up", Reply("fly", text="A needle (here)."), "up", "stop"]),
        played(env, "t3", ["up", Reply(error=RuntimeError("out of memory"))]),
        played(env, "t1", ["up", "up", "stop"], repeat=1),
    ]


def credited(record, update, **changes):
    """A record as a training stores it. Turn n has the advantage n - 1.5 and the belief n / 10."""
    turns = range(1, len(record.actions) + 1)
    credit = {"advantages": [n - 1.5 for n in turns], "notes": {"belief": [n / 10 for n in turns]}}
    replies = record.replies or record.actions
    return Credited(**{**record.model_dump(), "update": update, "replies": replies, **credit, **changes})


def unpacked(path):
    """A page's sections, and all its episodes with their texts put together again."""
    parts = re.findall(r'<script type="application/octet-stream"[^>]*>([^<]*)</script>', path.read_text())
    index, *blocks = (json.loads(zlib.decompress(base64.b64decode(part))) for part in parts)
    episodes = []
    for block in blocks:
        lines = block["lines"].split("\n")

        def text(numbers, lines=lines):
            return "\n".join(lines[number] for number in numbers)

        for episode in block["episodes"]:
            by_turn = ("seen", "reasoning", "replies", "actions", "metadata")
            episode |= {key: list(map(text, episode[key])) for key in by_turn if key in episode}
            episode |= {key: text(episode[key]) for key in ("note", "error") if key in episode}
            episode["reasons"] = {int(turn): text(numbers) for turn, numbers in episode.get("reasons", {}).items()}
            episodes.append(episode)
    return index["sections"], episodes


def drawn(picture, turn, shape, tone):
    """The items of a picture's layers of one kind that show at a turn."""
    items = []
    for layer in picture["layers"]:
        for at, item in enumerate(zip(*layer["columns"], strict=True)):
            since, until = (each[at] if isinstance(each, list) else each for each in (layer["since"], layer["until"]))
            if (layer["shape"], layer["tone"]) == (shape, tone) and since <= turn and (until is None or turn < until):
                items.append(item)
    return items
