"""Scripted SearchQA agents. They see what a model sees: the observations, and their own earlier replies."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from agentbench.core.unicode import drop_newer
from agentbench.graders.qa import parse_reply
from agentbench.rollout.agent import Turn


def _word_set(text: str) -> frozenset[str]:
    return frozenset(text.split())


_AUXILIARIES = _word_set("is are was were do does did has have had can could will")
_FUNCTION_WORDS = _AUXILIARIES | _word_set("""
    a an the of in on at to for from by with and or as that this these those who whom whose what which where when why
    how it its he his him she her they their there be been into through after before many much s both same share
    first earlier later more recently also but however during since while although some
""")
_KINDS = _word_set(
    "film films movie movies song album person people name city place company firm institution year date"
)
_MONTH = "(?:January|February|March|April|May|June|July|August|September|October|November|December)"
_YEAR = re.compile(r"(?<![\d,.])(?:1\d|20)\d\d(?!,?\d)")
_DATE = re.compile(rf"(?:\d\d? {_MONTH},? |{_MONTH} (?:\d\d?, )?)?{_YEAR.pattern}")
_NUMBER = re.compile(r"\d+(?:[,.]\d+)*")
_WORD = re.compile(r"\w+")
_NAME_PART = re.compile(r"[^\W\d_][\w'’-]*")
_NAME_JOINT = re.compile(r" (?:of the |of |the |de |van |von )?|(?<=\b[A-Z])\. ")
_SENTENCE_END = re.compile(r"(?<=[^A-Z\s][.!?])\s+(?=[A-Z\"])")
_DOC = re.compile(r"^Doc \d+\(Title: ", re.MULTILINE)
_LABEL = re.compile(r"\b(?:question|query|q|task) ?:\s*", re.IGNORECASE)
_QUESTION_START = re.compile(rf"[.:!] (?=(?:\w+ )?(?:wh|how )|(?:{'|'.join(sorted(_AUXILIARIES))}) )", re.IGNORECASE)
_WANTS_LESS = re.compile(r"\b(?:first|earl\w+|older|oldest|small\w+|fewer|short\w+|less)\b")
# Each group has everyday English words that state the same relation.
_SYNONYMS = [
    _word_set(group)
    for group in (
        "born birth birthplace birthplaces native older younger",
        "die died death",
        "spouse wife husband married marry marriage",
        "author writer wrote written",
        "founded founder founding foundation established formed",
        "study studied graduate graduated educated school alma mater",
        "composer composed music score scored",
        "released release premiere came",
        "published publisher publication",
        "work worked employer employed",
        "located situated lies",
        "population inhabitants",
    )
]


class Heuristic:
    """An agent that searches for the question, follows the names that it finds, and extracts an answer.

    It reads a question as a name and a chain of relation words, nearest to the name first. For each word it takes the
    name beside it in the subject's passages as the next subject. Where it finds no such chain, it picks a phrase from
    the retrieved sentence most like the question.
    """

    def act(self, turns: Sequence[Turn]) -> list[str]:
        return [self._reply(turn) for turn in turns]

    def _reply(self, turn: Turn) -> str:
        question, docs = _read(turn)
        asked = {parse_reply(step.reply.action).content for step in turn.history}
        reader = _Reader(question, docs, asked, may_search=turn.turns_left > 1)
        try:
            return _format_reply("The passages point to this answer.", "answer", reader.answer())
        except _SearchNeeded as needed:
            return _format_reply("I need to look this up.", "search", needed.query)


class Random:
    """An agent that searches for, or answers with, a phrase drawn at random from what it has seen."""

    def act(self, turns: Sequence[Turn]) -> list[str]:
        return [self._reply(turn) for turn in turns]

    def _reply(self, turn: Turn) -> str:
        question, docs = _read(turn)
        rng = turn.rng
        words = _WORD.findall(rng.choice([question, *(doc.text for doc in docs)])) or ["anything"]
        start = rng.below(len(words))
        phrase = " ".join(words[start : start + rng.between(1, 3)])
        return _format_reply("I will guess.", "search" if rng.below(turn.turns_left) else "answer", phrase)


class _Doc(NamedTuple):
    title: str
    text: str


class _SearchNeeded(Exception):
    """Raised when the reader needs a search to go on."""

    def __init__(self, query: str) -> None:
        self.query = query


class _Reader:
    """A reader that answers a question from the passages so far. One is made at each turn, so no state is kept."""

    def __init__(self, question: str, docs: list[_Doc], asked: set[str], *, may_search: bool) -> None:
        self._question, self._docs, self._asked, self._may_search = question, docs, asked, may_search
        self._lower = question.lower()

    def answer(self) -> str:
        self._search(self._question)
        is_yes_or_no = self._lower.split()[0] in _AUXILIARIES
        if options := re.search(r"[,:] ([^,:]+?),? or (.+?)\??$", self._question):
            return self._compare(options[1], options[2], _cues(self._question[: options.start()]))
        if is_yes_or_no:
            return self._yes_or_no()
        subject = self._subject()
        found = subject and self._follow(subject, self._chain(subject), self._answer_pattern())
        return found or self._best_phrase() or "unknown"

    def _search(self, query: str) -> None:
        """Ask for a search, unless this one was made already or no turn is left for it."""
        if self._may_search and (query := _plain(query)) not in self._asked:
            raise _SearchNeeded(query)

    def _answer_pattern(self) -> re.Pattern[str] | None:
        """The pattern of the answer, or `None` for a name."""
        if re.search(r"\b(?:what|which)(?: \w+){0,3} year\b", self._lower):
            return _YEAR
        if re.search(r"^when\b|\b(?:date of|what date|birthday)\b", self._lower):
            return _DATE
        return _NUMBER if re.search(r"\bhow (?:many|much|long|old)\b|\b(?:population|length)\b", self._lower) else None

    def _subject(self) -> str:
        """The longest retrieved title that the question spells out with its capitals, or else its longest name."""
        names = [name for _, name in _names(self._question)]
        titles = [doc.title for doc in self._docs if names and re.search(rf"\b{re.escape(doc.title)}", self._question)]
        return max([*titles, *names], key=len, default="")

    def _chain(self, subject: str) -> list[str]:
        """The relation words in the order in which they apply: each clause closes before the one around it."""
        before, _, after = self._question.partition(subject)
        owned = re.match(r"(?:['’]s \w+)+", after)
        end = owned.end() if owned else 0
        chain, closing = _cues(after[:end]), _cues(after[end:])
        for word in reversed(_WORD.findall(before.lower())[1:]):
            if word in ("where", "which") and closing:
                chain.append(closing.pop(0))
            chain += _cues(word)
        chain += closing
        return [
            cue for at, cue in enumerate(chain) if not (at and cue != chain[at - 1] and _related(cue, chain[at - 1]))
        ]

    def _follow(self, subject: str, chain: Sequence[str], wanted: re.Pattern[str] | None) -> str:
        """Follow a chain of relation words from a subject. A word that the passages do not support is skipped."""
        value = ""
        for at, cue in enumerate(chain, 1):
            kind = wanted if at == len(chain) else None
            if not (found := self._fact(subject, cue, kind)) and (at == len(chain) or not self._about(subject)):
                self._search(f"{subject} {cue}")
            value = found or ("" if kind else value)
            subject = found or subject
        return value

    def _about(self, subject: str) -> list[_Doc]:
        """The passages whose title is the subject."""
        name = _bare_title(subject).lower().removeprefix("the ")
        return [doc for doc in self._docs if doc.title.lower().removeprefix("the ") == name]

    def _fact(self, subject: str, cue: str, kind: re.Pattern[str] | None) -> str:
        """The phrase of a kind that stands nearest to the cue in the subject's passages; one after it is preferred."""
        docs = self._about(subject)
        ranked = [
            (start - word.start() if start >= word.start() else 2 * (word.start() - start), phrase)
            for sentence in _sentences(docs)
            for word in _WORD.finditer(sentence)
            if _related(cue, word[0].lower())
            for start, phrase in _phrases(sentence, kind)
            if _bare_title(subject).lower() not in phrase.lower() and phrase not in subject
        ]
        if ranked:
            return min(ranked)[1]
        # Wikipedia opens an article with its subject's dates, and does not say what they are.
        dates = [date for _, date in _phrases(docs[0].text[:120], kind)] if docs and kind in (_YEAR, _DATE) else []
        if _related(cue, "died"):
            return "".join(dates[1:2])
        return "".join(dates[:1]) if _related(cue, "born") or _related(cue, "released") else ""

    def _compare(self, left: str, right: str, chain: list[str]) -> str:
        """Answer a question that compares two things by a year or a number."""
        kind = _NUMBER if self._answer_pattern() is _NUMBER else _YEAR
        one, other = (self._follow(side, chain, kind).replace(",", "") for side in (left, right))
        if not (one.isdecimal() and other.isdecimal()):
            return left
        return left if ((len(one), one) < (len(other), other)) == bool(_WANTS_LESS.search(self._lower)) else right

    def _yes_or_no(self) -> str:
        """Answer a yes-or-no question by whether the two things that it names lead to the same value."""
        rest = self._question.partition(" ")[2]
        names = [name for _, name in _names(rest)]
        if len(names) < 2:
            return "yes"
        chain = _cues(rest.replace(names[0], "").replace(names[-1], ""))
        chain = [cue for at, cue in enumerate(chain) if not (at and _related(cue, chain[at - 1]))]
        one, other = (self._follow(name, chain, None) for name in (names[0], names[-1]))
        return "yes" if one and one == other else "no"

    def _best_phrase(self) -> str:
        """A phrase of the wanted kind that the question lacks, from the sentence that is most like the question."""
        cues, wanted = _cues(self._question), self._answer_pattern()
        ranked = []
        for rank, doc in enumerate(self._docs):
            for place, sentence in enumerate(_sentences([doc])):
                words = [(word.start(), word[0].lower()) for word in _WORD.finditer(sentence)]
                spots = [spot for cue in cues if (spot := [at for at, word in words if _related(cue, word)])]
                for start, phrase in _phrases(sentence, wanted):
                    if not any(word in self._lower for word in _cues(phrase)):
                        gap = min((abs(start - at) for spot in spots for at in spot), default=0)
                        ranked.append((2 * rank - len(spots), place, gap, phrase))
        return min(ranked)[-1] if ranked else ""


def _read(turn: Turn) -> tuple[str, list[_Doc]]:
    """The question, and each distinct passage seen so far."""
    prompt, *seen = (drop_newer(text) for text in (*(step.observation for step in turn.history), turn.observation))
    docs = []
    for observation in seen:
        for entry in _DOC.split(observation.partition("<information>")[2].rpartition("</information>")[0])[1:]:
            quoted = re.match(r'"(.*?)"\) |((?:[^()]|\([^()]*\))*)\) ', entry)
            title, text = (quoted[1] or quoted[2] or "", entry[quoted.end() :]) if quoted else ("", entry)
            # wiki-18 repeats the title before the first sentence, which often starts with it again.
            docs.append(_Doc(_bare_title(title), text.replace(f"{title} {title}", title, 1).strip()))
    return _question(prompt), list(dict.fromkeys(docs))


def _question(prompt: str) -> str:
    """The question in a prompt of any wording: what follows a label, or else the text that ends in a question mark."""
    labelled = _LABEL.split(prompt)
    text = labelled[-1] if "?" in labelled[-1] else prompt
    lines = [line for line in text.splitlines() if "?" in line] or [text]
    line = lines[0] if text != prompt else max(reversed(lines), key=lambda line: ("<" not in line, len(line)))
    line = line[: line.rfind("?") + 1] or line
    if text == prompt:
        line = _QUESTION_START.split(line.rpartition(">")[2])[-1].lstrip(". ")
    return _plain(line) or "?"


def _plain(text: str) -> str:
    return " ".join(text.replace("<", " ").split())


def _format_reply(thought: str, tag: str, content: str) -> str:
    return f"<think> {thought} </think>\n<{tag}> {_plain(content)} </{tag}>"


def _bare_title(title: str) -> str:
    """A title without a qualifier such as `(1999 film)`."""
    return title.partition(" (")[0].strip()


def _cues(text: str) -> list[str]:
    """The words of a text that may state a relation."""
    return [word for word in _WORD.findall(text.lower()) if word not in _FUNCTION_WORDS and word not in _KINDS]


def _related(cue: str, word: str) -> bool:
    """Whether two words have the same stem, or are synonyms."""
    return cue[:6] == word[:6] or cue.rstrip("s") == word.rstrip("s") or any(cue in g and word in g for g in _SYNONYMS)


def _sentences(docs: Iterable[_Doc]) -> list[str]:
    return [sentence for doc in docs for sentence in _SENTENCE_END.split(doc.text)]


def _phrases(sentence: str, kind: re.Pattern[str] | None) -> Iterable[tuple[int, str]]:
    return _names(sentence) if kind is None else ((found.start(), found[0]) for found in kind.finditer(sentence))


def _names(text: str) -> Iterator[tuple[int, str]]:
    """The start and the text of each run of capitalised words."""
    spans: list[list[int]] = []
    for word in _NAME_PART.finditer(text):
        opens = word.start() == 0 and word[0].lower() in _FUNCTION_WORDS
        if word[0][0].isupper() and not opens and not re.fullmatch(_MONTH, word[0]):
            if spans and _NAME_JOINT.fullmatch(text, spans[-1][1], word.start()):
                spans[-1][1] = word.end()
            else:
                spans.append([word.start(), word.end()])
    return ((start, re.sub("['’]s$", "", text[start:end])) for start, end in spans)
