"""A fictional world: things, and facts that link them. Each relation has one value, so each question has one answer."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from agentbench.core.rng import Rng
from agentbench.envs.searchqa.names import Namer

_NEAR_DUPLICATE_ONE_IN = 6
_WORKING_AGES = range(24, 61)
_TRADES = ("Works", "Holdings", "Foundry", "Textiles", "Instruments", "Shipping")


@dataclass(eq=False)
class Entity:
    """The subject of an article."""

    kind: str
    name: str
    year: int = 0
    """When it was born, founded or first shown."""
    pronoun: str = "it"
    facts: "dict[str, Entity | str]" = field(default_factory=dict, repr=False)

    def __str__(self) -> str:
        return self.name

    @property
    def mention(self) -> str:
        """Its name as it stands in a sentence."""
        return f"the {self.name}" if self.kind == "river" else self.name


class World:
    """Entities by kind. They link only to one another, and no name gives a fact away."""

    def __init__(self, rng: Rng, namer: Namer) -> None:
        self._rng, self._namer = rng, namer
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
        """A new name, or now and then one that is easily taken for another of its kind."""
        if kind in self.entities and not self._rng.below(_NEAR_DUPLICATE_ONE_IN):
            return alike(self._any(kind).name) or new()
        return new()

    def _add_places(self) -> None:
        rng, namer = self._rng, self._namer
        for _ in range(12):
            self._add("country", namer.word("country"), currency=namer.word(), language=namer.word() + "ic")
            source, sea, length = f"Mount {namer.word()}", f"{namer.word()} Sea", str(rng.between(105, 995))
            self._add("river", f"{namer.word()} River", source=source, sea=sea, length=length)

        def alike(name: str) -> str | None:
            return None if " " in name else namer.variant(name, "New {}", "Port {}", "Upper {}", "Old {}")

        for number in range(48):
            name = self._name("city", lambda: namer.word("city"), alike)
            country, year = self.entities["country"][number % 12], rng.between(1050, 1640)
            population = f"{rng.between(8_000, 900_000):,}"
            city = self._add("city", name, year, founded=str(year), population=population)
            city.facts |= {"country": country, "river": self._any("river")}
        for country in self.entities["country"]:
            country.facts["capital"] = rng.choice([c for c in self.entities["city"] if c.facts["country"] is country])
        for _ in range(18):
            name = rng.choice(("{} University", "{} College", "{} Academy", "{} Institute")).format(namer.word())
            year = rng.between(1645, 1815)
            self._add("university", name, year, founded=str(year), campus=self._any("city"))

    def _add_people(self) -> None:
        rng, namer = self._rng, self._namer
        given = {pronoun: tuple(namer.word(pronoun) for _ in range(30)) for pronoun in ("he", "she")}
        families = tuple(namer.word("family") for _ in range(60))
        for number in range(140):
            pronoun, year = ("he", "she")[number % 2], 1820 + number * 4 // 5 + rng.below(8)
            name = None
            if number > 1 and not rng.below(_NEAR_DUPLICATE_ONE_IN):
                name = namer.respelled(rng.choice(self.entities["person"][number % 2 :: 2]).name)
            person = self._add("person", name or namer.person(given[pronoun], families), year)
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
        stems = [self._namer.word() for _ in range(26)]
        for kind, count, years, trades in kinds:
            for stem in rng.sample(stems, count):
                year = rng.between(*years)
                company = self._add(kind, f"{stem} {rng.choice(trades)}", year, founded=str(year))
                company.facts |= {"founder": rng.choice(self.adults(year)), "headquarters": self._any("city")}
        for person in self.entities["person"]:
            if (firms := _before(self.entities["company"], person.year + 45)) and rng.below(2):
                person.facts["employer"] = rng.choice(firms)

    def _add_works(self) -> None:
        rng, namer = self._rng, self._namer

        def alike(name: str) -> str | None:
            rest = name.removeprefix("The ")
            return None if rest == name else namer.variant(rest, "Beyond the {}", "Under the {}", "The Last {}")

        for _ in range(40):
            year = rng.between(1881, 1965)
            novel = self._add("novel", self._name("novel", namer.title, alike), year, published=str(year))
            novel.facts |= {"author": rng.choice(self.adults(year)), "publisher": self._any("publisher")}
            novel.facts["setting"] = self._any("city")
        for _ in range(64):
            year = rng.between(1928, 1980)
            film = self._add("film", self._name("film", namer.title, alike), year, released=str(year))
            director, composer = rng.sample(self.adults(year), 2)
            film.facts |= {"director": director, "composer": composer, "studio": self._any("studio")}
            if (novels := _before(self.entities["novel"], year)) and rng.below(2):
                film.facts["book"] = rng.choice(novels)


def _before(entities: Sequence[Entity], year: int) -> list[Entity]:
    return [entity for entity in entities if entity.year < year]
