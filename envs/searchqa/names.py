"""Invented names. None is given twice, though many are nearly alike."""

from collections.abc import Callable

from agentbench.core.rng import Rng
from agentbench.graders import qa_normalize


def words(text: str) -> tuple[str, ...]:
    """A list of words, written compactly."""
    return tuple(text.split())


_ONSETS = words("b br c cal d dr f g gr h j k kr l m n p pr qu r s sel st t th tr v w y z")
_VOWELS = "aeiou"
_LINKS = words("l r n m v d s t lm rv nd st rk ld mb th ss ll rn sk")
_ENDINGS = {
    "he": words("an or us el im ic o ard in as"),
    "she": words("a ia ine elle ora ith eva is ette una"),
    "family": words("ov sen ett ani escu ard ley man ier ski son ez ström ović ény"),
    "city": words("ford by ton mar heim ava port stad ica wick mouth grad ona"),
    "country": words("ia land ara stan ovia mark esia"),
    "other": words("a on el is ar en ix um ot"),
}
_RUDE = words("nig fag cun cum fuk fuc dik kik kok cok piss puss tit sem nus rap ret slu kill kum gass")
_ADJECTIVES = words("""
    Amber Ashen Bitter Blind Brass Broken Burning Crimson Crooked Distant Drowned Empty Endless Fallen Feral Frozen
    Gentle Gilded Glass Golden Hidden Hollow Hungry Idle Iron Ivory Jade Lonely Lost Marble Midnight Narrow Painted
    Pale Paper Patient Quiet Restless Rusted Sable Scarlet Secret Shattered Silent Silver Sleeping Stolen Sunken
    Tender Thorned Twisted Velvet Wandering Weary Wicked Wild Winter Wooden Woven Yellow
""")
_NOUNS = words("""
    Anchor Arrow Banner Beacon Bell Candle Caravan Carnival Chapel Cipher Comet Compass Crown Dagger Echo Ember Falcon
    Feather Ferry Fortress Fountain Garden Glacier Harvest Heron Horizon Island Kite Labyrinth Ladder Lantern Ledger
    Mask Meadow Mirror Moth Oath Orchard Pilgrim Prophet Raven Riddle Saddle Serpent Shadow Sparrow Staircase Storm
    Swan Thief Throne Tide Tower Veil Violin Voyage Whisper Willow Window Wolf
""")


class Namer:
    """Gives out the names of all worlds."""

    def __init__(self, rng: Rng) -> None:
        self._rng = rng
        self._taken: set[tuple[str, ...]] = set()

    def word(self, kind: str = "other") -> str:
        """A new word that sounds like its kind: `he`, `she`, `family`, `city`, `country` or `other`."""
        return self._fresh(lambda: self._invent(kind))

    def person(self, given: tuple[str, ...], families: tuple[str, ...]) -> str:
        """A new pair of a given name and a family name."""
        return self._fresh(lambda: f"{self._rng.choice(given)} {self._rng.choice(families)}")

    def title(self) -> str:
        """A new title for a film or a novel."""
        pick = self._rng.choice
        forms = ("The {a} {n}", "The {a} {n}", "{a} {n}", "{n} of the {a} {m}", "The {m}'s {n}")
        return self._fresh(lambda: pick(forms).format(a=pick(_ADJECTIVES), n=pick(_NOUNS), m=pick(_NOUNS)))

    def variant(self, name: str, *forms: str) -> str | None:
        """The name in one of the forms, such as `New {}`, or `None` if all are taken."""
        return next((made for form in self._rng.shuffled(forms) if self._claim(made := form.format(name))), None)

    def respelled(self, name: str) -> str | None:
        """The name with another first vowel, or `None` if all are taken."""
        at = next(at for at, letter in enumerate(name) if letter in _VOWELS and name[at - 1] != "Q")
        return self.variant(name, *(name[:at] + vowel + name[at + 1 :] for vowel in _VOWELS))

    def _invent(self, kind: str) -> str:
        pick = self._rng.choice
        ending = pick(_ENDINGS[kind])
        joint = "" if ending[0] in "aeiouoé" else pick(_VOWELS)
        return (pick(_ONSETS) + pick(_VOWELS) + pick(_LINKS) + joint + ending).capitalize()

    def _fresh(self, make: Callable[[], str]) -> str:
        while not self._claim(name := make()):
            pass
        return name

    def _claim(self, name: str) -> bool:
        """Names count as the same if a grader or a bag of words could not tell them apart."""
        key = tuple(sorted(qa_normalize(name.replace("'s", "")).split()))
        rude = any(word.startswith(_RUDE) for word in key)
        if key in self._taken or len(set(key)) < len(key) or len(name) < 5 or rude:
            return False
        self._taken.add(key)
        return True
