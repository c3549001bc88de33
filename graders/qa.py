"""The standard question-answering scores, exactly as the official scorers compute them."""

import re
import string
from collections import Counter
from collections.abc import Iterable
from typing import Literal, get_args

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
    plain = apply_pinned(lambda part: _ARTICLE.sub(" ", part.lower().translate(marks)), checked_text(text))
    return " ".join(plain.split())


def qa_em(answer: str, golds: Golds, *, scorer: Scorer = "squad") -> float:
    """1.0 if the normalised answer equals a normalised gold, else 0.0."""
    said, wanted = _normalized(answer, golds, scorer)
    return float(said in wanted)


def qa_sub_em(answer: str, golds: Golds, *, scorer: Scorer = "squad") -> float:
    """1.0 if a normalised gold occurs anywhere in the normalised answer. A list of guesses earns it: not a reward."""
    said, wanted = _normalized(answer, golds, scorer)
    return float(any(gold in said for gold in wanted))


def qa_f1(answer: str, golds: Golds, *, scorer: Scorer = "squad") -> float:
    """The F1 of the words that the answer shares with a gold, at its best over the golds."""
    said, wanted = _normalized(answer, golds, scorer)
    if scorer == "musique" and not said:
        return float(said in wanted)
    if scorer in _VERDICTS_MUST_AGREE:
        wanted = [gold for gold in wanted if gold == said or not (said in _VERDICTS or gold in _VERDICTS)]
    words = Counter(said.split())
    return max((_f1(Counter(gold.split()), words) for gold in wanted), default=0.0)


def checked_text(text: object) -> str:
    """An answer or a gold, which must be a string."""
    if not isinstance(text, str):
        raise TypeError(f"answers, golds and replies are strings, not {type(text).__name__}")
    return text


def checked_golds(golds: Golds) -> list[str]:
    """The golds as a list. A bare string is one gold, not a list of letters."""
    if isinstance(golds, dict) or not isinstance(golds, Iterable):
        raise TypeError(f"golds is a string or a list of strings, not {type(golds).__name__}")
    listed = [golds] if isinstance(golds, str) else [checked_text(gold) for gold in golds]
    if not listed:
        raise UsageError("golds is empty; give at least one right answer")
    return listed


def _normalized(answer: str, golds: Golds, scorer: Scorer) -> tuple[str, list[str]]:
    return qa_normalize(answer, scorer=scorer), [qa_normalize(gold, scorer=scorer) for gold in checked_golds(golds)]


def _f1(gold: Counter[str], said: Counter[str]) -> float:
    shared = (gold & said).total()
    if not shared:
        return 0.0
    precision, recall = shared / said.total(), shared / gold.total()
    return 2 * precision * recall / (precision + recall)
