"""Lucene 8's English analyser as Pyserini sets it up, which WebShop's search uses.

The tokeniser splits text at Unicode's word boundaries (UAX #29) in linear time. It replaces each character by a
one-letter class, and matches patterns over those classes.
"""

import functools
import itertools
import re
from collections.abc import Iterator

from agentbench.core.unicode import apply_pinned
from agentbench.envs.retrieval.analysis.english import STOPWORDS
from agentbench.envs.retrieval.analysis.porter import stem

_POSSESSIVES = ("'s", "\u2019s", "\uff07s")


class LuceneEnglish:
    """Lower-cases, splits at Unicode's word boundaries, drops a final 's and stopwords, and stems."""

    name = "lucene-english-1"

    def words(self, text: str) -> list[str]:
        return tokens(apply_pinned(str.lower, text))

    def term(self, word: str) -> str:
        if word.endswith(_POSSESSIVES):
            word = word[:-2]
        if word.isascii() or max(word) <= "\uffff":
            return "" if word in STOPWORDS else stem(word)
        # Java's stemmer sees two letters in a character beyond the basic plane.
        units = "".join(map(chr, memoryview(word.encode("utf-16-le")).cast("H")))
        return stem(units).encode("utf-16-le", "surrogatepass").decode("utf-16-le")


LUCENE_ENGLISH = LuceneEnglish()


MAX_TOKEN_UNITS = 255
"""Lucene looks no further ahead than this many UTF-16 units, so it cuts a longer token into pieces."""

# The patterns below are over the classes of `_RUNS`. Marks belong to the character before them.
_MARKS = "[XsZCTV]*+"
_CONNECTORS = f"(?:U{_MARKS})"
_LETTERS_AND_DIGITS = (
    f"(?:H{_MARKS}(?:q{_MARKS}|d{_MARKS}H{_MARKS})"
    f"|[AHL]{_MARKS}(?:[mbq]{_MARKS}[AHL]{_MARKS})*+"
    f"|[DN]{_MARKS}(?:[nbq]{_MARKS}[DN]{_MARKS})*+)++"
)
_RUN = f"(?:{_LETTERS_AND_DIGITS}|(?:K{_MARKS})++)"
_WORD = f"{_CONNECTORS}*+{_RUN}(?:{_CONNECTORS}++{_RUN}?)*+"
_EMOJI_MARKS = "[XsZC]*+"
_PICTURE = f"(?:(?:Z*+B{_EMOJI_MARKS})?E{_EMOJI_MARKS}|Z*+[PBL]{_EMOJI_MARKS}V?)"
_EMOJI = f"{_PICTURE}(?:(?:(?<=Z)|Z){_PICTURE})*+"
_KEYCAP = f"k(?:{_EMOJI_MARKS}VC|[XsZ]*+C){_EMOJI_MARKS}"
_TOKEN = re.compile(f"{_WORD}|I{_MARKS}|{_EMOJI}|{_KEYCAP}|R{_MARKS}R{_MARKS}|(?:[Ss]{_MARKS})++")
_EMOJI_TOKEN = re.compile(_EMOJI)
_START = re.compile("[AHLDNKUISsPBERkZ]")
_LEAD_IN = re.compile("U++|Z++|.")

_LOOSE_PUNCTUATION = re.compile(rb"[.,:;'](?!(?<=[A-Za-z][.:'])[A-Za-z]|(?<=[0-9][.,;'])[0-9])")
_BLANK_OTHERS = bytes(byte if re.match(rb"[\w.,:;']", bytes([byte])) else ord(" ") for byte in range(256))


def tokens(text: str) -> list[str]:
    """Split a text into its words, numbers, ideographs and emoji."""
    if text.isascii():
        return _ascii_tokens(text)
    found: list[str] = []
    for plain, pieces in itertools.groupby(text.split(" "), str.isascii):
        found += (_ascii_tokens if plain else scan)(" ".join(pieces))
    return found


def _ascii_tokens(text: str) -> list[str]:
    """Tokenise ASCII text. The result equals that of `scan`, which is several times slower."""
    found = _LOOSE_PUNCTUATION.sub(b" ", text.encode().translate(_BLANK_OTHERS)).decode().split()
    if len(text) > MAX_TOKEN_UNITS and max(map(len, found), default=0) > MAX_TOKEN_UNITS:
        return list(scan(text))
    return [token for token in found if token.strip("_")] if "_" in text else found


def scan(text: str) -> Iterator[str]:
    """Tokenise any text by taking the longest token that starts at each position."""
    classes, at = classify(text), 0
    while start := _START.search(classes, at):
        at = start.start()
        end = reach = _token_end(classes, at, at + MAX_TOKEN_UNITS)
        if end - at > MAX_TOKEN_UNITS // 2:
            end = _token_end(classes, at, at + _characters_in_sight(text[at:end]))
        if end > at:
            yield text[at:end]
            at = end
        elif reach > at:
            at += 1
        elif run := _LEAD_IN.match(classes, at):
            # Skip connectors or joiners that start no token. In a very long run, the last ones still might.
            at = run.end() if run.end() - at < MAX_TOKEN_UNITS else run.end() - MAX_TOKEN_UNITS + 1


def _token_end(classes: str, at: int, limit: int) -> int:
    token = _TOKEN.match(classes, at, limit)
    end = token.end() if token else at
    if classes[at] == "L" and (emoji := _EMOJI_TOKEN.match(classes, at, limit)):
        return max(end, emoji.end())
    return end


def _characters_in_sight(text: str) -> int:
    units = text.encode("utf-16-le", "surrogatepass")[: 2 * MAX_TOKEN_UNITS]
    return len(units.decode("utf-16-le", "ignore"))


# The class of each character, from Unicode 9's word breaks and Emoji 11's pictographs. The table is held here, and not
# read from `unicodedata`, so that tokens are the same on every Python.
#
#   A letter             H Hebrew letter         L letter that is also a pictograph
#   D ASCII digit        N other digit           K Katakana           U connector, such as _
#   m joins letters      n joins digits          b joins both         q apostrophe        d double quote
#   I Han or Hiragana    S Thai and the like     s mark of such a script
#   P pictograph         B one that takes a skin tone                 E skin tone
#   R half of a flag     k # or *                C keycap             Z zero-width joiner
#   X mark or format     T text selector         V emoji selector     . anything else
#
# Each entry is a run of code points, starting from 0: a class, and the run's length in hex.
_RUNS = """
.22 d1 k1 .3 q1 .2 k1 .1 n1 .1 b1 .1 Da m1 n1 .5 A1a .4 U1 .1 A1a .2e P1 A1 .2 X1 P1 .6 A1 .1 m1 .2 A1 .5 A17 .1 A1f
.1 A1ca .4 Ac .5 m1 .8 A5 .7 A1 .1 A1 .11 X70 A5 .1 A2 .2 A4 n1 A1 .6 A1 m1 A3 .1 A1 .1 A14 .1 A53 .1 A8b .1 X7 Aa6 .1
A26 .2 A1 .7 A27 .1 n1 .7 X2d .1 X1 .1 X2 .1 X2 .1 X1 .8 H1b .5 H3 A1 m1 .b X6 .6 n2 .2 Xb .1 X1 .3 A2b X15 Na .1 N1
n1 .1 A2 X1 A63 .1 A1 X8 .1 X6 A2 X2 .1 X4 A2 Na A3 .2 A1 .f X1 A1 X1 A1e X1b .2 A59 Xb A1 .e Na A21 X9 A2 .2 n1 .1 A1
.5 A16 X4 A1 X9 A1 X3 A1 X5 .12 A19 X3 .44 A15 .1 A8 .16 X30 A36 X3 A1 X12 A1 X7 Aa X2 .2 Na .1 A10 X3 .1 A8 .2 A2 .2
A16 .1 A7 .1 A1 .3 A4 .2 X1 A1 X7 .2 X2 .2 X3 A1 .8 X1 .4 A2 .1 A3 X2 .2 Na A2 .f X3 .1 A6 .4 A2 .2 A16 .1 A7 .1 A2 .1
A2 .1 A2 .2 X1 .1 X5 .4 X2 .2 X3 .3 X1 .7 A4 .1 A1 .7 Na X2 A3 X1 .b X3 .1 A9 .1 A3 .1 A16 .1 A7 .1 A2 .1 A5 .2 X1 A1
X8 .1 X3 .1 X3 .2 A1 .f A2 X2 .2 Na .9 A1 .7 X3 .1 A8 .2 A2 .2 A16 .1 A7 .1 A2 .1 A5 .2 X1 A1 X7 .2 X2 .2 X3 .8 X2 .4
A2 .1 A3 X2 .2 Na .1 A1 .10 X1 A1 .1 A6 .3 A3 .1 A4 .3 A2 .1 A1 .1 A2 .3 A2 .3 A3 .3 Ac .4 X5 .3 X3 .1 X4 .2 A1 .6 X1
.e Na .10 X4 .1 A8 .1 A3 .1 A17 .1 A10 .3 A1 X7 .1 X3 .1 X4 .7 X2 .1 A3 .5 A2 X2 .2 Na .10 A1 X3 .1 A8 .1 A3 .1 A17 .1
Aa .1 A5 .2 X1 A1 X7 .1 X3 .1 X4 .7 X2 .7 A1 .1 A2 X2 .2 Na .1 A2 .e X3 .1 A8 .1 A3 .1 A29 .2 A1 X7 .1 X3 .1 X4 A1 .5
A3 X1 .7 A3 X2 .2 Na .a A6 .2 X2 .1 A12 .3 A18 .1 A9 .1 A1 .2 A7 .3 X1 .4 X6 .1 X1 .1 X8 .6 Na .2 X2 .d S30 s1 S2 s7
.5 S7 s8 .1 Na .27 S2 .1 S1 .2 S2 .1 S1 .2 S1 .6 S4 .1 S7 .1 S3 .1 S1 .1 S1 .2 S2 .1 S4 s1 S2 s6 .1 s2 S1 .2 S5 .1 S1
.1 s6 .2 Na .2 S4 .20 A1 .17 X2 .6 Na .b X1 .1 X1 .1 X1 .4 X2 A8 .1 A24 .4 X14 .1 X2 A5 Xb .1 X24 .9 X1 .39 S2b s14 S1
Na .6 S6 s4 S4 s3 S1 s3 S2 s7 S3 s4 Sd sc S1 s1 Na s4 S2 A26 .1 A1 .5 A1 .2 A2b .1 A14d .1 A4 .2 A7 .1 A1 .1 A4 .2 A29
.1 A4 .2 A21 .1 A4 .2 A7 .1 A1 .1 A4 .2 Af .1 A39 .1 A4 .2 A43 .2 X3 .20 A10 .10 A56 .2 A6 .3 A26c .2 A11 .1 A1a .5
A4b .3 Ab .7 Ad .1 A4 X3 .b A12 X3 .b A12 X2 .c Ad .1 A3 .1 X2 .c S34 s20 .3 S1 .4 S1 s1 .2 Na .21 X4 .1 Na .6 A58 .8
A5 X2 A22 X1 A1 .5 A46 .a A1f .1 Xc .4 Xc .a Na S1e .2 S5 .b S2c .4 S1a .6 Na S1 .3 S2 .20 A17 X5 .4 S35 sa .1 s1d .2
X1 Na .6 Na .6 Se .2 Xf .41 X5 A2f X11 A7 .4 Na .11 X9 .c X3 A1e Xd A2 Na A2c Xe .c A24 X14 .8 Na .3 A3 Na A24 .2 A9
.47 X3 .1 X15 A4 X1 A4 X3 A2 .1 X2 .6 Ac0 X36 .5 X5 A116 .2 A6 .2 A26 .2 A6 .2 A8 .1 A1 .1 A1 .1 A1 .1 A1f .2 A35 .1
A7 .1 A1 .3 A3 .1 A7 .3 A4 .2 A6 .4 Ad .5 A3 .1 A7 .f X1 Z1 X2 .8 b2 .a b1 .2 m1 .2 X5 U1 .c P1 .2 U2 .3 n1 .4 P1 .a
U1 .b X5 .1 Xa .1 A1 .d A1 .10 Ad .33 X13 C1 Xd .11 A1 .4 A1 .2 Aa .1 A1 .3 A5 .4 P1 .1 A1 .1 A1 .1 A1 .1 A4 .1 Aa L1
.2 A4 .5 A5 .4 A1 .11 A29 .b P6 .f P2 .16f P2 .c P1 .5f P1 .46 P1 .19 Pb .4 P3 .bb Ac L1 A27 .c0 P2 .a P1 .9 P1 .3a P4
.1 P6 .1 Pc .1 P9 B1 P68 .a P69 B1 Pc .2 P2 B4 P5 .1 P1 .1 P1 .6 P1 .3 P1 .6 P1 .a P2 .f P1 .2 P1 .4 P1 .1 P1 .4 P3 .1
P1 .b P5 .2d P3 .9 P1 .e P1 .e P1 .174 P2 .1cf P3 .13 P2 .33 P1 .4 P1 .aa A2f .1 A2f .1 A85 .6 A4 X3 A2 .c A26 .1 A1
.5 A1 .2 A38 .7 A1 .f X1 A17 .9 A7 .1 A7 .1 A7 .1 A7 .1 A7 .1 A7 .1 A7 .1 A7 .1 X20 .2f A1 .50 I1a .1 I59 .c Id6 .2f
A1 .1 I1 .19 I9 X6 P1 K5 .2 I3 A2 P1 .3 I56 .2 X2 K2 I3 K5b .1 K4 .5 A29 .3 A5e .11 A1b .35 K10 .97 P1 .1 P1 .36 K2f
.1 K58 .a8 I19b6 .4a I51d6 .2a A48d .43 A2e .2 A10d .3 A10 Na A2 .14 A2f X4 .1 Xa .1 A1f X2 A50 X2 .25 A9 .2 A67 .2
A24 .1 A8 .3f Ab X1 A3 X1 A4 X1 A17 X5 .18 A34 .c X2 A32 X12 .a Na .6 X12 A6 .3 A1 .1 A1 .2 Na A1c X8 .2 A17 Xd .c A1d
.3 X4 A2f Xe .e A1 Na .6 S5 s1 Sa Na S5 .1 A29 Xe .9 A3 X1 A8 X2 .2 Na .6 S1b s3 S32 s1 S1 s3 S2 s2 S5 s2 S1 s1 S1 .18
S5 Ab X5 .2 A3 X2 .a A6 .2 A6 .2 A6 .9 A7 .1 A7 .1 A2b .1 Aa .a A73 X8 .1 X2 .2 Na .6 A2ba4 .c A17 .4 A31 .2104 I16e
.2 I6a .26 A7 .c A5 .5 H1 X1 Ha .1 Hd .1 H5 .1 H1 .1 H2 .1 H2 .1 Ha A62 .21 A16b .12 A40 .2 A36 .28 Ac .4 Xe T1 V1 n1
.2 m1 n1 .b X10 .3 U2 .18 U3 n1 .1 b1 .1 n1 m1 .1a A5 .1 A87 .2 X1 .7 b1 .4 n1 .1 b1 .1 Na m1 n1 .5 A1a .4 U1 .1 A1a
.b K38 X2 A1f .3 A6 .2 A6 .2 A6 .2 A3 .1c X3 .4 Ac .1 A1a .1 A13 .1 A2 .1 Af .2 Ae .22 A7b .45 A35 .88 X1 .82 A1d .3
A31 .f X1 .1f A20 .10 A1b .5 A26 X5 .5 A1e .2 A24 .4 A8 .1 A5 .2a A9e .2 Na .6 A24 .4 A24 .4 A28 .8 A34 .9c A137 .9
A16 .a A8 .98 A6 .2 A1 .1 A2c .1 A2 .3 A1 .2 A17 .a A17 .9 A1f .41 A13 .1 A2 .a A16 .a A1a .46 A38 .6 A2 .40 A1 X3 .1
X2 .5 X4 A4 .1 A3 .1 A1b .4 X3 .4 X1 .20 A1d .3 A1d .23 A8 .1 A1c X2 .19 A36 .a A16 .a A13 .d A12 .6e A49 .37 A33 .d
A33 .30d X3 A35 Xf .1f Na .f X4 A2d Xb .2 X1 .12 A19 .7 Na .6 X3 A24 Xe .1 Na .10 A23 X1 .2 A1 .9 X3 A30 Xe A4 .5 X3
.3 Na A1 .1 A1 .23 A12 .1 A19 Xc .6 X1 .41 A7 .1 A1 .1 A4 .1 Af .1 Aa .7 A2f Xc .5 Na .6 X4 .1 A8 .2 A2 .2 A16 .1 A7
.1 A2 .1 A5 .2 X1 A1 X7 .2 X2 .2 X3 .2 A1 .6 X1 .5 A5 X2 .2 X7 .3 X5 .8b A35 X12 A4 .5 Na .26 A30 X14 A2 .1 A1 .8 Na
.a6 A2f X7 .2 X9 .17 A4 X2 .22 A30 X11 .3 A1 .b Na .26 A2b Xd .8 Na .36 S1a .3 sf .4 Na S2 .3 S1 .160 A40 Na .15 A1
.1c0 A39 .107 A9 .1 A25 X8 .1 X8 A1 .f Na .18 A1e .2 X16 .1 Xe .349 A39a .66 A6f .11 Ac4 .abc A42f .fd1 A247 .21b9
A239 .7 A1f .1 Na .66 A1e .2 X5 .b A30 X7 .9 A4 .c Na .9 A15 .5 A13 .370 A45 .b A1 X2e .10 X4 Ad .40 A1 .401f K1 I1
.bfe A6b .5 Ad .3 A9 .7 Aa .3 X2 .1 X4 .14c1 X5 .3 X16 .2 X7 .1e X4 .94 X3 .1bb A55 .1 A47 .1 A2 .2 A1 .2 A2 .2 A4 .1
Ac .1 A1 .1 A7 .1 A41 .1 A4 .2 A8 .1 A7 .1 A1c .1 A4 .1 A5 .1 A1 .3 A7 .1 A154 .2 A19 .1 A19 .1 A1f .1 A19 .1 A1f .1
A19 .1 A1f .1 A19 .1 A1f .1 A19 .1 A8 .2 N32 .200 X37 .4 X32 .8 X1 .e X1 .16 X5 .1 Xf .550 X7 .1 X11 .2 X7 .1 X2 .1 X5
.7d5 Ac5 .b X7 .29 A44 X7 .5 Na .4a6 A4 .1 A1b .1 A2 .1 A1 .2 A1 .1 Aa .1 A4 .1 A1 .1 A1 .6 A1 .4 A1 .1 A1 .1 A1 .1 A3
.1 A2 .1 A1 .2 A1 .1 A1 .1 A1 .1 A1 .1 A1 .1 A2 .1 A1 .2 A4 .1 A7 .1 A4 .1 A4 .1 A1 .1 Aa .1 A11 .5 A3 .1 A5 .1 A11
.144 P100 .d P3 .1f P1 A1a .6 A1a .2 P4 L2 Ac L2 Aa .4 P1 .2 Pa .12 P39 R1a I1 Pf .a P1 .14 P1 .2 P9 .1 P4 .9 P13c B1
P3c B3 P2 B1 P2 B3 P2e E5 P42 B2 P2 Bb P15 B4 P4 B1 P1 B9 P3 B1 P4 B3 P1 B3 P22 B1 P93 .8 P2e B2 P4 B1 P15 B1 P4 B2
Pae B3 P3 B5 .30 P23 B1 P10 B3 P9 B1 Pb B1 P33 .74 Pc .55 P2b .c P4 .38 P8 .a P6 .28 P8 .1e P52 .c Pc B5 P1 B2 P6 B1
P9 Ba P1 .1 P1 B2 P7 .1 P6e B2 P1 B2 P17 Bd P620 .2 Ia6d7 .29 I1035 .b Ide .2 I1682 .295e I21e .b05e3 X1 .1e X60 .80
Xf0 .2fe10
"""


@functools.cache
def _table() -> str:
    return "".join(run[0] * int(run[1:], 16) for run in _RUNS.split())


def classify(text: str) -> str:
    """Replace each character of a text by the letter of its word-break class."""
    return text.translate(_table())
