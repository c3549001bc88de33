"""A fictional world of entities with invented names, and the facts that link them.

Each relation has one value, so each question has one answer. No name is given twice, though many are nearly alike.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from agentbench.core.rng import Rng
from agentbench.graders import qa_normalize

_NEAR_DUPLICATE_ONE_IN = 6
_WORKING_AGES = range(24, 61)
_TRADES = ("Works", "Holdings", "Foundry", "Textiles", "Instruments", "Shipping")


def words(text: str) -> tuple[str, ...]:
    """Split a compactly written list of words."""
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


class NameGenerator:
    """Invents the names of all worlds, and never repeats one."""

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
        """Put a name into one of the forms, such as `New {}`. Return `None` if all the results are taken."""
        return next((made for form in self._rng.shuffled(forms) if self._claim(made := form.format(name))), None)

    def respelled(self, name: str) -> str | None:
        """Change a name's first vowel. Return `None` if all the results are taken."""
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
        """Reserve a name if it is new and usable. Two names are equal if their normalised bags of words are."""
        key = tuple(sorted(qa_normalize(name.replace("'s", "")).split()))
        rude = any(word.startswith(_RUDE) for word in key)
        if key in self._taken or len(set(key)) < len(key) or len(name) < 5 or rude:
            return False
        self._taken.add(key)
        return True


@dataclass(eq=False)
class Entity:
    """The subject of an article."""

    kind: str
    name: str
    year: int = 0
    """The year in which the entity was born, founded or first shown."""
    pronoun: str = "it"
    facts: "dict[str, Entity | str]" = field(default_factory=dict, repr=False)

    def __str__(self) -> str:
        return self.name

    @property
    def mention(self) -> str:
        """The entity's name as it stands in a sentence."""
        return f"the {self.name}" if self.kind == "river" else self.name


class World:
    """The entities of one world, by kind. They link only to one another, and no name gives a fact away."""

    def __init__(self, rng: Rng, names: NameGenerator) -> None:
        self._rng, self._names = rng, names
        self.entities: dict[str, list[Entity]] = {}
        self._add_places()
        self._add_people()
        self._add_companies()
        self._add_works()

    def adults(self, year: int) -> list[Entity]:
        """The people of working age in a year."""
        return [person for person in self.entities["person"] if year - person.year in _WORKING_AGES]

    def _add(self, kind: str, name: str, year: int = 0, **facts: Entity | str) -> Entity:
        entity = Entity(kind, name, year, facts=facts)
        self.entities.setdefault(kind, []).append(entity)
        return entity

    def _any(self, kind: str) -> Entity:
        return self._rng.choice(self.entities[kind])

    def _name(self, kind: str, new: Callable[[], str], alike: Callable[[str], str | None]) -> str:
        """Choose a new name, or now and then one that is easily mistaken for another of the same kind."""
        if kind in self.entities and not self._rng.below(_NEAR_DUPLICATE_ONE_IN):
            return alike(self._any(kind).name) or new()
        return new()

    def _add_places(self) -> None:
        rng, names = self._rng, self._names
        for _ in range(12):
            self._add("country", names.word("country"), currency=names.word(), language=names.word() + "ic")
            source, sea, length = f"Mount {names.word()}", f"{names.word()} Sea", str(rng.between(105, 995))
            self._add("river", f"{names.word()} River", source=source, sea=sea, length=length)

        def alike(name: str) -> str | None:
            return None if " " in name else names.variant(name, "New {}", "Port {}", "Upper {}", "Old {}")

        for number in range(48):
            name = self._name("city", lambda: names.word("city"), alike)
            country, year = self.entities["country"][number % 12], rng.between(1050, 1640)
            population = f"{rng.between(8_000, 900_000):,}"
            city = self._add("city", name, year, founded=str(year), population=population)
            city.facts |= {"country": country, "river": self._any("river")}
        for country in self.entities["country"]:
            country.facts["capital"] = rng.choice([c for c in self.entities["city"] if c.facts["country"] is country])
        for _ in range(18):
            name = rng.choice(("{} University", "{} College", "{} Academy", "{} Institute")).format(names.word())
            year = rng.between(1645, 1815)
            self._add("university", name, year, founded=str(year), campus=self._any("city"))

    def _add_people(self) -> None:
        rng, names = self._rng, self._names
        given = {pronoun: tuple(names.word(pronoun) for _ in range(30)) for pronoun in ("he", "she")}
        families = tuple(names.word("family") for _ in range(60))
        for number in range(140):
            pronoun, year = ("he", "she")[number % 2], 1820 + number * 4 // 5 + rng.below(8)
            name = None
            if number > 1 and not rng.below(_NEAR_DUPLICATE_ONE_IN):
                name = names.respelled(rng.choice(self.entities["person"][number % 2 :: 2]).name)
            person = self._add("person", name or names.person(given[pronoun], families), year)
            person.pronoun = pronoun
            person.facts |= {"born": str(year), "died": str(year + rng.between(61, 88))}
            person.facts |= {"birthplace": self._any("city"), "deathplace": self._any("city")}
            person.facts["school"] = self._any("university")
        people = self.entities["person"]
        couples = [pair for pair in zip(people[::2], people[1::2], strict=True) if rng.below(4)]
        for husband, wife in couples:
            husband.facts["spouse"], wife.facts["spouse"] = wife, husband
        for person in people:
            in_laws = spouse.facts.get("mother") if isinstance(spouse := person.facts.get("spouse"), Entity) else None
            parents = [pair for pair in couples if 22 <= person.year - pair[1].year <= 40 and pair[1] is not in_laws]
            if parents and rng.below(4):
                person.facts["father"], person.facts["mother"] = rng.choice(parents)

    def _add_companies(self) -> None:
        rng = self._rng
        kinds = (
            ("studio", 12, (1895, 1915), ("Pictures", "Studios")),
            ("publisher", 10, (1855, 1880), ("Press", "Books")),
            ("company", 14, (1855, 1935), _TRADES),
        )
        stems = [self._names.word() for _ in range(26)]
        for kind, count, years, trades in kinds:
            for stem in rng.sample(stems, count):
                year = rng.between(*years)
                company = self._add(kind, f"{stem} {rng.choice(trades)}", year, founded=str(year))
                company.facts |= {"founder": rng.choice(self.adults(year)), "headquarters": self._any("city")}
        for person in self.entities["person"]:
            if (firms := _before(self.entities["company"], person.year + 45)) and rng.below(2):
                person.facts["employer"] = rng.choice(firms)

    def _add_works(self) -> None:
        rng, names = self._rng, self._names

        def alike(name: str) -> str | None:
            rest = name.removeprefix("The ")
            return None if rest == name else names.variant(rest, "Beyond the {}", "Under the {}", "The Last {}")

        for _ in range(40):
            year = rng.between(1881, 1965)
            novel = self._add("novel", self._name("novel", names.title, alike), year, published=str(year))
            novel.facts |= {"author": rng.choice(self.adults(year)), "publisher": self._any("publisher")}
            novel.facts["setting"] = self._any("city")
        for _ in range(64):
            year = rng.between(1928, 1980)
            film = self._add("film", self._name("film", names.title, alike), year, released=str(year))
            director, composer = rng.sample(self.adults(year), 2)
            film.facts |= {"director": director, "composer": composer, "studio": self._any("studio")}
            if (novels := _before(self.entities["novel"], year)) and rng.below(2):
                film.facts["book"] = rng.choice(novels)


def _before(entities: Sequence[Entity], year: int) -> list[Entity]:
    return [entity for entity in entities if entity.year < year]
