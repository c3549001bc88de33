"""Writing a world up as articles, and cutting those into passages that are shaped like wiki-18's."""

from agentbench.core.rng import Rng
from agentbench.envs.retrieval import Passage
from agentbench.envs.searchqa.generate.wording import DISTRACTORS, OPENINGS, RELATIONS
from agentbench.envs.searchqa.generate.world import Entity, World

_PASSAGE_WORDS = 100
_FIRST_YEAR, _LAST_YEAR = 1856, 1985  # Every world has several adults in each of these years.
_POSSESSIVES = {"he": "his", "she": "her", "it": "its"}


class Encyclopedia:
    """The passages of all worlds, and where each fact is stated."""

    def __init__(self) -> None:
        self.passages: list[Passage] = []
        self.evidence: dict[tuple[Entity, str], Passage] = {}
        """The passage that states each fact, by the fact's subject and relation."""

    def add(self, world: World, rng: Rng) -> None:
        """Write an article on each entity of a world."""
        for entities in world.entities.values():
            for entity in entities:
                self._add_article(entity, _sentences(entity, world, rng))

    def _add_article(self, entity: Entity, sentences: list[tuple[str, str]]) -> None:
        """Cut an article into passages. As in wiki-18, the text repeats the title, and a longer title is quoted."""
        title = f'"{entity}"' if " " in entity.name else entity.name
        chunks: list[list[tuple[str, str]]] = [[("", entity.name)]]
        size = len(entity.name.split())
        for relation, sentence in sentences:
            size += (length := len(sentence.split()))
            if size > _PASSAGE_WORDS:
                chunks.append([])
                size = length
            chunks[-1].append((relation, sentence))
        for chunk in chunks:
            passage = Passage(str(len(self.passages)), title, " ".join(sentence for _, sentence in chunk))
            self.passages.append(passage)
            self.evidence.update(((entity, relation), passage) for relation, _ in chunk if relation)


def _sentences(entity: Entity, world: World, rng: Rng) -> list[tuple[str, str]]:
    """Write an article as (relation, sentence) pairs. The relation is "" for a sentence that states no fact."""
    facts = [(relation, rng.choice(RELATIONS[relation].sentences)) for relation in entity.facts]
    distractors = [
        ("", distractor)
        for distractor in rng.sample(DISTRACTORS[entity.kind], len(DISTRACTORS[entity.kind]) - rng.below(2))
    ]
    written: list[tuple[str, str]] = []
    for relation, form in [("", rng.choice(OPENINGS[entity.kind])), *rng.shuffled(facts + distractors)]:
        subject = entity.mention if not written or not rng.below(4) else entity.pronoun
        possessive = _POSSESSIVES[entity.pronoun]
        slots = {"v": entity.facts[relation]} if relation else _distractor_slots(entity, world, rng, form)
        sentence = form.format(S=subject, s=subject, P=possessive, p=possessive, **slots)
        written.append((relation, sentence[0].upper() + sentence[1:]))
    return written


def _distractor_slots(entity: Entity, world: World, rng: Rng, form: str) -> dict[str, Entity | str]:
    """Fill the slots of a distractor sentence with a year in the subject's lifetime, and with other entities."""
    first, last = (entity.year + 25, entity.year + 55) if entity.kind == "person" else (entity.year + 1, _LAST_YEAR)
    year = rng.between(max(first, _FIRST_YEAR), min(last, _LAST_YEAR))
    slots: dict[str, Entity | str] = {"year": str(year)}
    for kind in ("person", "city", "company", "university"):
        if f"{{{kind}}}" in form:
            others = world.adults(year) if kind == "person" else world.entities[kind]
            slots[kind] = rng.choice([other for other in others if other is not entity])
    return slots
