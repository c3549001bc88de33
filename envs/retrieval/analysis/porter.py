"""Porter's stemmer (1980) in its author's revised form, which Lucene uses and NLTK calls MARTIN_EXTENSIONS.

It departs from the paper in three ways: `bli` becomes `ble` (for `abli` to `able`), `logi` becomes `log`, and words of
one or two letters stay. Indexes and episodes depend on every rule here.
"""

_STEP_2 = {
    "ational": "ate",
    "tional": "tion",
    "enci": "ence",
    "anci": "ance",
    "izer": "ize",
    "bli": "ble",
    "alli": "al",
    "entli": "ent",
    "eli": "e",
    "ousli": "ous",
    "ization": "ize",
    "ation": "ate",
    "ator": "ate",
    "alism": "al",
    "iveness": "ive",
    "fulness": "ful",
    "ousness": "ous",
    "aliti": "al",
    "iviti": "ive",
    "biliti": "ble",
    "logi": "log",
}
_STEP_3 = {"icate": "ic", "ative": "", "alize": "al", "iciti": "ic", "ical": "ic", "ful": "", "ness": ""}
_STEP_4 = {
    **dict.fromkeys(("al", "ance", "ence", "er", "ic", "able", "ible", "ant", "ement", "ment", "ent", "ion"), ""),
    **dict.fromkeys(("ou", "ism", "ate", "iti", "ous", "ive", "ize"), ""),
}


def _by_last_pair(step: dict[str, str]) -> dict[str, tuple[str, ...]]:
    longest_first = sorted(step, key=len, reverse=True)
    return {suffix[-2:]: tuple(each for each in longest_first if each[-2:] == suffix[-2:]) for suffix in step}


# Each step's suffixes, their replacements, and the measure that the rest of the word must exceed.
STEPS = [(_by_last_pair(step), step, least) for step, least in ((_STEP_2, 0), (_STEP_3, 0), (_STEP_4, 1))]
# Every suffix of every rule ends in one of these, so most names and numbers are done with at once.
_LAST_LETTERS = "sey"
_STEP_PAIRS = frozenset(pair for by_pair, _, _ in STEPS for pair in by_pair)
_LAST_PAIRS = _STEP_PAIRS | {"ed", "ng", "ll"}

_KINDS = bytes(ord("v" if chr(byte) in "aeiou" else "y" if chr(byte) == "y" else "c") for byte in range(256))


def stem(word: str) -> str:
    """The stem of a lower-case word. Any character but a, e, i, o, u and y counts as a consonant."""
    if len(word) <= 2 or (word[-1] not in _LAST_LETTERS and word[-2:] not in _LAST_PAIRS):
        return word
    if word[-1] in "sdgy":
        word = _step_1(word)
    if word[-2:] in _STEP_PAIRS:
        for by_pair, replacements, least in STEPS:
            for suffix in by_pair.get(word[-2:], ()):
                if word.endswith(suffix):
                    rest = word[: -len(suffix)]
                    if _measure(rest) > least and (suffix != "ion" or rest.endswith(("s", "t"))):
                        word = rest + replacements[suffix]
                    break
    if word[-1] == "e" and (measure := _measure(word[:-1])) and (measure > 1 or not _ends_short(word[:-1])):
        word = word[:-1]
    return word[:-1] if word[-2:] == "ll" and _measure(word) > 1 else word


def _step_1(word: str) -> str:
    """Remove plurals, -ed and -ing, and turn a final y into i."""
    if word[-1] == "s" and word[-2] != "s":
        word = word[:-2] if word.endswith(("sses", "ies")) else word[:-1]
    if word[-1] not in "dgy":
        return word
    if word.endswith("eed"):
        if _measure(word[:-3]):
            word = word[:-1]
    elif word.endswith(("ed", "ing")) and b"v" in _shape(rest := word[: -2 if word[-1] == "d" else -3]):
        word = rest
        if word.endswith(("at", "bl", "iz")):
            word += "e"
        elif word[-1] == word[-2:-1] and _shape(word).endswith(b"c"):
            word = word if word[-1] in "lsz" else word[:-1]
        elif _measure(word) == 1 and _ends_short(word):
            word += "e"
    return word[:-1] + "i" if word[-1] == "y" and b"v" in _shape(word[:-1]) else word


def _shape(word: str) -> bytes:
    """Spell a word as `c` for each consonant and `v` for each vowel. A y is a vowel after a consonant."""
    shape = word.encode("ascii", "replace").translate(_KINDS)
    while "y" in word and (at := shape.find(b"y")) >= 0:
        shape = shape.replace(b"y", b"v" if shape[at - 1 : at] == b"c" else b"c", 1)
    return shape


def _measure(word: str) -> int:
    """Porter's m: how often a consonant follows a vowel."""
    return _shape(word).count(b"vc")


def _ends_short(word: str) -> bool:
    """Porter's *o: consonant, vowel, and a consonant other than w, x and y."""
    return _shape(word).endswith(b"cvc") and word[-1] not in "wxy"
