"""The graders of question answering: the official scores, Search-R1's format reward, and a hardened exact match.

The official scores are computed exactly as the official scripts compute them. Everything takes linear time.
"""

import functools
import re
import string
import unicodedata
from collections import Counter
from collections.abc import Iterable
from typing import Literal, NamedTuple, get_args

from agentbench.core.errors import UsageError, brief, suggest
from agentbench.core.unicode import apply_pinned

Golds = str | Iterable[str]
Scorer = Literal["squad", "search_r1", "flashrag", "hotpotqa", "2wiki", "musique", "triviaqa"]

_SCORERS = get_args(Scorer)
_ARTICLE = re.compile(r"\b(?:a|an|the)\b")
_DELETE_MARKS = str.maketrans("", "", string.punctuation)
_SPACE_MARKS = str.maketrans(dict.fromkeys(string.punctuation + "‘’´", " "))
_VERDICTS = ("yes", "no", "noanswer")
_VERDICTS_MUST_AGREE = ("flashrag", "hotpotqa", "2wiki")


def qa_normalize(text: str, *, scorer: Scorer = "squad") -> str:
    """Lower the case, delete ASCII punctuation, drop a, an and the, and collapse white space.

    TriviaQA's scorer turns punctuation into spaces instead.
    """
    if scorer not in _SCORERS:
        raise UsageError(f"no scorer {brief(scorer)}; {suggest(str(scorer), _SCORERS)}")
    marks = _SPACE_MARKS if scorer == "triviaqa" else _DELETE_MARKS
    plain = apply_pinned(lambda part: _ARTICLE.sub(" ", part.lower().translate(marks)), _checked_text(text))
    return " ".join(plain.split())


def qa_em(answer: str, golds: Golds, *, scorer: Scorer = "squad") -> float:
    """Score an exact match: 1.0 if the normalised answer equals a normalised gold, else 0.0."""
    given, wanted = _normalized(answer, golds, scorer)
    return float(given in wanted)


def qa_sub_em(answer: str, golds: Golds, *, scorer: Scorer = "squad") -> float:
    """Score 1.0 if a normalised gold occurs in the normalised answer. Do not train on it: a list of guesses wins."""
    given, wanted = _normalized(answer, golds, scorer)
    return float(any(gold in given for gold in wanted))


def qa_f1(answer: str, golds: Golds, *, scorer: Scorer = "squad") -> float:
    """Score the F1 of the words that the answer shares with a gold, taking the best gold."""
    given, wanted = _normalized(answer, golds, scorer)
    if scorer == "musique" and not given:
        return float(given in wanted)
    if scorer in _VERDICTS_MUST_AGREE:
        wanted = [gold for gold in wanted if gold == given or not (given in _VERDICTS or gold in _VERDICTS)]
    words = Counter(given.split())
    return max((_f1(Counter(gold.split()), words) for gold in wanted), default=0.0)


def _checked_text(text: object) -> str:
    """Refuse an answer, gold or reply that is not a string."""
    if not isinstance(text, str):
        raise TypeError(f"answers, golds and replies are strings, not {type(text).__name__}")
    return text


def _checked_golds(golds: Golds) -> list[str]:
    """Return the golds as a list. A bare string is one gold, not a list of letters."""
    if isinstance(golds, dict) or not isinstance(golds, Iterable):
        raise TypeError(f"golds is a string or a list of strings, not {type(golds).__name__}")
    listed = [golds] if isinstance(golds, str) else [_checked_text(gold) for gold in golds]
    if not listed:
        raise UsageError("golds is empty; give at least one right answer")
    return listed


def _normalized(answer: str, golds: Golds, scorer: Scorer) -> tuple[str, list[str]]:
    return qa_normalize(answer, scorer=scorer), [qa_normalize(gold, scorer=scorer) for gold in _checked_golds(golds)]


def _f1(gold: Counter[str], given: Counter[str]) -> float:
    shared = (gold & given).total()
    if not shared:
        return 0.0
    precision, recall = shared / given.total(), shared / gold.total()
    return 2 * precision * recall / (precision + recall)


STOP = ("</search>", "</answer>")
_ACTIONS: tuple[Literal["search", "answer"], ...] = ("search", "answer")
_TAG = re.compile("(</?(?:think|search|information|answer)>)")
_SHAPES = [["<think>", "</think>", f"<{kind}>", f"</{kind}>"] for kind in _ACTIONS]


class ParsedReply(NamedTuple):
    """The action in a reply that uses Search-R1's tags. `kind` is `None` if the reply has no action."""

    kind: Literal["search", "answer"] | None
    content: str
    well_formed: bool
    """Whether the reply is one thought followed by one action, with only white space around them."""


def parse_reply(reply: str) -> ParsedReply:
    """Cut a reply after its first `</search>`, or failing that `</answer>`, and take the leftmost complete pair."""
    for stop in STOP:
        if (end := reply.find(stop)) >= 0:
            reply = reply[: end + len(stop)]
            break
    pairs = []
    for kind in _ACTIONS:
        before, _, rest = reply.partition(f"<{kind}>")
        content, closed, _ = rest.partition(f"</{kind}>")
        if closed:
            pairs.append((len(before), kind, content))
    if not pairs:
        return ParsedReply(None, "", False)
    _, kind, content = min(pairs)
    parts = _TAG.split(reply, maxsplit=4)
    return ParsedReply(kind, content.strip(), parts[1::2] in _SHAPES and not "".join(parts[::4]).strip())


def format_reward(*, right: bool, well_formed: bool) -> float:
    """Search-R1's v0.3 reward for an episode that ended in an answer."""
    if right:
        return 1.0 if well_formed else 0.8
    return 0.2 if well_formed else 0.1


def qa_format_reward(replies: str | Iterable[str], golds: Golds) -> float:
    """Search-R1's format reward: 1.0 right and well formed, 0.8 right only, 0.2 well formed only, 0.1 neither.

    `replies` is what the agent wrote at each turn, without prompt or passages, so that nothing else can be taken for
    its answer. The first answer ends the episode. Without one the reward is 0.
    """
    wanted = _checked_golds(golds)
    well_formed = True
    for reply in [replies] if isinstance(replies, str) else replies:
        move = parse_reply(_checked_text(reply))
        well_formed &= move.well_formed
        if move.kind == "answer":
            return format_reward(right=bool(qa_em(move.content, wanted)), well_formed=well_formed)
    return 0.0


_CURRENCIES = "$¢£¥€₹₩₽₪₫₺₱"
_PLAIN = str.maketrans(
    {"ł": "l", "ø": "o", "đ": "d", "ð": "d", "ħ": "h", "ı": "i", "æ": "ae", "œ": "oe", "þ": "th", "&": " and "}
    | {"−": "-", "⁄": "/", "♯": "#", "ʻ": "'", "ʼ": "'", "°": " ", "®": " ", "©": " "}
)
_SMALL_NUMBERS = "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen"
_NUMBER_WORDS = {
    word: str(value)
    for value, word in enumerate(f"{_SMALL_NUMBERS} sixteen seventeen eighteen nineteen twenty".split())
}
_MONTH = "january|february|march|april|may|june|july|august|september|october|november|december"
_DAY = r"([0-9]{1,2})(?:st|nd|rd|th)?"
_DAY_FIRST = re.compile(rf"(?<![0-9a-z]){_DAY} (?:of )?({_MONTH})(?![a-z])")
_MONTH_FIRST = re.compile(rf"(?<![a-z])({_MONTH}) {_DAY}(?![0-9a-z])")
_UNIT = re.compile(rf"[{_CURRENCIES}%]|(?<=[0-9] )per ?cent(?![a-z])")
_ACCENTS = re.compile(r"(?<=[a-z\u00df-\u024f\u0370-\u03ff])[\u0300-\u036f]+")
# Decomposing would fuse these with the digit before them: 1½ is not 11/2, and 10² is not 102.
_FRACTION, _POWER = re.compile(r"(?<=[0-9])(?=[¼-¾⅐-⅞])"), re.compile(r"(?<=[0-9])(?=[²³¹⁰⁴-⁹⁻])")
# In folded text all that is not ASCII counts as a letter. Said this way round, the classes compile quickly.
_LETTER, _LETTER_OR_DIGIT = r"[^\x00-`{-\x7f]", r"[^\x00-/:-`{-\x7f]"
_APART = rf"(?<!{_LETTER_OR_DIGIT})"
_TOKEN = re.compile(
    rf"""
      {_APART}(?<!-)(?<![0-9][ ])-(?=\.?[0-9])      # a sign, but not the hyphen of B-52 or of a range
    | (?P<number>(?:[0-9]{{1,3}}(?:,[0-9]{{3}})+(?![0-9])|[0-9]+)(?:\.[0-9]+)*|{_APART}(?<!\.)\.[0-9]+)
    | (?P<article>{_APART}(?<![.'-])(?:the(?!{_LETTER_OR_DIGIT})|an?(?=[ ])))
    | {_LETTER}+
    | (?<=[0-9])[/:^](?=-?[0-9])                    # 1/2, 3:10
    | (?<={_LETTER_OR_DIGIT})[+\#]+                 # C++, C#, A+
    | (?<=[a-z])(?<![a-z]{{3}})-(?=[ .'"*)]{{0,4}}$)  # A-, AB-
    | [<>](?=[ ]?[0-9])
    """,
    re.VERBOSE | re.ASCII,
)
_BLOCK = 256


class _CanonicalForm(NamedTuple):
    spelling: str
    without_articles: str
    units: tuple[str, ...]


def qa_hardened_em(answer: str, golds: Golds) -> float:
    """Score an exact match that is safe as a reward. An empty answer, or one that says more than the gold, gets 0.

    Case, accents, dashes, quotes, spacing, articles, thousands separators and the order of day and month make no
    difference. Signs, decimal points, and the marks in `C#` or `A+` do.
    """
    given = _canonical(_checked_text(answer))
    wanted = _checked_golds(golds)
    return float(bool(given.spelling) and any(_agree(given, _canonical(gold)) for gold in wanted))


def _agree(given: _CanonicalForm, gold: _CanonicalForm) -> bool:
    if given.units and gold.units and given.units != gold.units:
        return False
    return given.spelling == gold.spelling or given.without_articles == gold.without_articles != ""


def _canonical(text: str) -> _CanonicalForm:
    folded = " ".join(apply_pinned(_fold, text).split())
    units = tuple(unit if len(unit) == 1 else "%" for unit in _UNIT.findall(folded))
    plain = _MONTH_FIRST.sub(r"\1 \2", _DAY_FIRST.sub(r"\2 \1", _UNIT.sub("", folded)))
    tokens = [(found.lastgroup, _spell(found)) for found in _TOKEN.finditer(plain)]
    # A text of marks alone, such as the band !!!, is its own spelling.
    spelling = "".join(token for _, token in tokens) or folded.replace(" ", "")
    return _CanonicalForm(spelling, "".join(token for kind, token in tokens if kind != "article"), units)


def _spell(found: re.Match[str]) -> str:
    """Spell a token for comparison. Words are joined, so spacing does not count. Brackets keep numbers apart."""
    token = found[0]
    if found.lastgroup == "number":
        whole, _, fraction = token.replace(",", "").partition(".")
        return f"[{whole or 0}.{fraction}]" if fraction.strip("0") else f"[{whole or 0}]"
    return f"[{_NUMBER_WORDS[token]}]" if token in _NUMBER_WORDS else token


def _fold(text: str) -> str:
    if text.isascii():
        return text.lower().translate(_PLAIN)
    text = _POWER.sub("^", _FRACTION.sub(" ", text)).replace("´", "'").replace("™", " ")
    # Normalising sorts each run of combining marks in quadratic time, so the runs are kept short.
    text = "".join(unicodedata.normalize("NFKD", text[at : at + _BLOCK]) for at in range(0, len(text), _BLOCK))
    return "".join(map(_plain_character, _ACCENTS.sub("", text.casefold()).translate(_PLAIN)))


@functools.lru_cache(maxsize=4096)
def _plain_character(character: str) -> str:
    if character.isascii():
        return character
    category = unicodedata.category(character)
    if category == "Nd":
        return str(unicodedata.digit(character))
    return {"Pd": "-", "Pi": "'", "Pf": "'", "Cf": ""}.get(category, " " if category[0] in "PZ" else character)
