import hashlib
import re
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentbench.envs.retrieval.analysis.english import ENGLISH, analyse
from agentbench.envs.retrieval.analysis.porter import stem
from tests.envs.retrieval.real import rows

# Examples of each rule in Porter's paper, carried through the remaining steps.
PAPER = """
caresses:caress ponies:poni ties:ti caress:caress cats:cat feed:feed agreed:agre plastered:plaster bled:bled
motoring:motor sing:sing conflated:conflat troubled:troubl sized:size hopping:hop tanned:tan falling:fall hissing:hiss
fizzed:fizz failing:fail filing:file happy:happi sky:sky relational:relat conditional:condit rational:ration
valenci:valenc digitizer:digit radicalli:radic differentli:differ vileli:vile analogousli:analog vietnamization:vietnam
predication:predic operator:oper feudalism:feudal decisiveness:decis hopefulness:hope callousness:callous
formaliti:formal sensitiviti:sensit sensibiliti:sensibl triplicate:triplic formative:form formalize:formal
electriciti:electr electrical:electr goodness:good revival:reviv allowance:allow inference:infer airliner:airlin
gyroscopic:gyroscop adjustable:adjust defensible:defens irritant:irrit replacement:replac adjustment:adjust
dependent:depend adoption:adopt homologou:homolog communism:commun activate:activ effective:effect probate:probat
rate:rate cease:ceas controll:control roll:roll generalizations:gener oscillators:oscil
"""
REVISED = "possibly:possibl archaeology:archaeolog as:as us:us trekking:trek"


def test_stems():
    expected = dict(pair.split(":") for pair in f"{PAPER} {REVISED}".split())
    assert {word: stem(word) for word in expected} == expected


def test_stems_equal_snowballs_porter_outside_the_revisions(real_data):
    import Stemmer

    text = " ".join(row["text"] for row in rows(real_data, "2wiki-corpus.json")).lower()
    # Snowball also leaves the rarer double consonants doubled, which Porter's own program does not.
    revised = re.compile(r"bl[yi]|log[yi]|([chjkqvwx])\1(ed|ing)")
    words = [word for word in sorted(set(re.findall("[a-z]{3,}", text))) if not revised.search(word)]
    assert len(words) > 25_000
    assert list(map(stem, words)) == Stemmer.Stemmer("porter").stemWords(words)


@pytest.mark.parametrize(
    ("text", "terms"),
    [
        ("The Running of the BULLS", "run bull"),
        ("Röntgen Ro\u0308ntgen Skłodowska Jølsen Straße İzmir", "rontgen rontgen sklodowska jolsen strass izmir"),
        ("Feilden's Devil’S O'Brien ``quoted'' it's", "feilden devil obrien quot"),
        ("1901–1903, snake_case no\u00a0break", "1901 1903 snake case break"),
        ("ﬁlm ＡＢＣ１ 6½ km² Acme™", "film abc1 6 1 2 km 2 acm"),
        ("co\u00adop zero\u200bwidth", "coop zero width"),
        ("東京tower Москва ΟΔΟΣ οδός", "東 京 tower москва οδοσ οδοσ"),
        ("x\U00011f04y \U0001e030 lone\ud800half \0", "x y lone half"),
    ],
)
def test_terms(text, terms):
    assert analyse(ENGLISH, text) == terms.split()


@given(st.text(st.characters(max_codepoint=0x52F) | st.characters(min_codepoint=0x1E00, max_codepoint=0x1EFF)))
def test_composed_and_decomposed_text_have_the_same_words(text):
    assert ENGLISH.words(unicodedata.normalize("NFD", text)) == ENGLISH.words(unicodedata.normalize("NFC", text))


def test_every_character_folds_as_on_every_other_python():
    characters = " ".join(map(chr, [*range(0x3500), *range(0x9F00, 0xAD00), *range(0xD700, 0x20100)]))
    assert hashlib.sha256(" ".join(ENGLISH.words(characters)).encode()).hexdigest()[:16] == "3ebd3422dc5b4a72"
