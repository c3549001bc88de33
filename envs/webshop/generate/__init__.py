"""The built-in shop: a catalogue and its goals, generated from a seed.

Products come in lines of near-duplicates, such as the suede loafers. The affordable members of a line differ in one
feature of the description, which search can see, and in one feature of the later bullets, which only a reader can see.
A line's price traps have every feature, and cost more than its goals allow. Every affordable member is equally likely
to be a target, and a line belongs to one split.
"""

import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from agentbench.core.errors import UsageError, brief, suggest
from agentbench.core.rng import Rng
from agentbench.envs.webshop.generate import wording
from agentbench.envs.webshop.generate.departments import AISLES, Aisle, Feature
from agentbench.envs.webshop.product import KINDS, Goal, Product
from agentbench.graders.shopping import count_upstream

VERSION = "1"
"""The version of the generator, which is part of its cache keys."""

_LINE_SPLITS = ("train", "train", "train", "dev", "test")
"""The split of each of the five lines that a kind of product has."""
_GOALS_A_LINE = {"train": 15, "dev": 5, "test": 5}
_SHAPES = ((2, 3), (2, 3), (2, 3), (1, 3), (2, 2))
"""How many description features and bullet features a line varies. Three members can be read through in 15 turns."""
_REDRAWS = 60
_ASIN_CHARACTERS = "0123456789ABCDEFGHJKLMNPQRSTUVWXYZ"

_Groups = tuple[tuple[str, tuple[str, ...]], ...]


class _Member(NamedTuple):
    product: Product
    marks: tuple[Feature, ...]
    """The features that no other affordable member has all of. Empty for a price trap."""


class _Line(NamedTuple):
    split: str
    cap: int
    common: tuple[Feature, ...]
    members: tuple[_Member, ...]


class _Shop(NamedTuple):
    lines: tuple[_Line, ...]
    products: tuple[Product, ...]


def products(world_seed: int) -> Iterable[Product]:
    """Generate the products, in a shuffled order that gives no target away."""
    return _shop(world_seed).products


def goals(world_seed: int, kind: str) -> dict[str, tuple[Goal, ...]]:
    """Generate each split's goals. Every 100 test or dev goals, or 300 train goals, ask once for each line."""
    if kind not in KINDS:
        raise UsageError(f"no goals {brief(kind)}; {suggest(str(kind), KINDS)}")
    shop = _shop(world_seed)
    numbers = {product.asin: number for number, product in enumerate(shop.products)}
    having: dict[str, list[Product]] = {}
    for product in shop.products:
        for attribute in product.attributes:
            having.setdefault(attribute, []).append(product)
    found = {}
    for split, rounds in _GOALS_A_LINE.items():
        rng = Rng("webshop", world_seed, "goals", kind, split)
        streams = [_line_goals(rng, line, kind, numbers, having) for line in shop.lines if line.split == split]
        found[split] = tuple(next(stream) for _ in range(rounds) for stream in rng.shuffled(streams))
    return found


@functools.lru_cache(maxsize=2, typed=True)
def _shop(world_seed: int) -> _Shop:
    asins = _asins(Rng("webshop", world_seed, "asins"))
    lines = []
    for aisle in AISLES:
        for kind, cost in aisle.kinds:
            rng = Rng("webshop", world_seed, "kind", kind)
            # A feature is hidden from search in all lines of a kind or in none, so searching for it favours no line.
            features = rng.shuffled(aisle.features)
            shown, hidden = features[::2], features[1::2]
            for split, style in zip(_LINE_SPLITS, rng.sample(aisle.styles, len(_LINE_SPLITS)), strict=True):
                cap = 10 * max(2, cost * rng.between(80, 150) // 1000)
                lines.append(_line(rng, asins, aisle, kind, style, split=split, cap=cap, shown=shown, hidden=hidden))
    catalogue = (member.product for line in lines for member in line.members)
    return _Shop(tuple(lines), tuple(Rng("webshop", world_seed, "order").shuffled(catalogue)))


def _line(
    rng: Rng,
    asins: Iterator[str],
    aisle: Aisle,
    kind: str,
    style: str,
    *,
    split: str,
    cap: int,
    shown: Sequence[Feature],
    hidden: Sequence[Feature],
) -> _Line:
    rows, columns = rng.choice(_SHAPES)
    always_described, *described = rng.sample(shown, 1 + rows)
    always_listed, *listed = rng.sample(hidden, 1 + columns)
    groups = _draw_options(rng, aisle.options)
    makers = [wording.brand(rng) for _ in range(3)]
    name, query = f"{style} {kind}", f"{style} {wording.plural(kind)}"

    def listing(told: Sequence[Feature], pointed: Sequence[Feature], options: _Groups, cents: int) -> Product:
        maker = rng.choice(makers)
        told, pointed = [always_described, *told], [always_listed, *pointed]
        return Product(
            asin=next(asins),
            title=wording.title(rng, maker, name),
            description=wording.description(rng, maker, name, told),
            bullets=wording.bullets(rng, pointed),
            pricing=(cents / 100,),
            options=options,
            attributes=tuple(sorted(feature.text for feature in (*told, *pointed))),
            category=aisle.category,
            query=query,
            product_category=f"{aisle.path} › {wording.plural(kind).title()} › {query.title()}",
        )

    members = [
        _Member(listing([row], [column], _with_sold_out(rng, groups), _cents(rng, cap // 2, cap - 1)), (row, column))
        for row, column in itertools.product(described, listed)
    ]
    for _ in range(rng.between(1, 2)):
        advertised, *rest = rng.shuffled(listed)
        members.append(_Member(listing([*described, advertised], rest, groups, _cents(rng, cap, cap * 7 // 5)), ()))
    return _Line(split, cap, (always_described, always_listed), tuple(members))


def _asins(rng: Rng) -> Iterator[str]:
    used = set()
    while True:
        bits = rng.bits()
        asin = "B0" + "".join(_ASIN_CHARACTERS[(bits >> shift & 255) % 34] for shift in range(0, 64, 8))
        if asin not in used:
            used.add(asin)
            yield asin


def _cents(rng: Rng, low: int, high: int) -> int:
    """Draw a price in cents, above `low` dollars and below `high` + 1."""
    return 100 * rng.between(low, high) + rng.choice((25, 49, 50, 75, 95, 99))


def _some(rng: Rng, values: Sequence[str], count: int) -> tuple[str, ...]:
    """Draw `count` of the values, keeping their order."""
    return tuple(values[place] for place in sorted(rng.sample(range(len(values)), count)))


def _draw_options(rng: Rng, options: _Groups) -> _Groups:
    """Draw up to six values for each group, such that upstream's fuzzy matching confuses no two of them."""
    kept: list[tuple[str, str]] = []
    for group, values in options:
        room = len(kept) + rng.between(5, 6)
        for value in rng.shuffled(values):
            new = (group, value)
            if len(kept) < room and not any(_matches_upstream(new, old) or _matches_upstream(old, new) for old in kept):
                kept.append(new)
    return tuple((group, tuple(value for value in values if (group, value) in kept)) for group, values in options)


@functools.cache
def _matches_upstream(chosen: tuple[str, str], wanted: tuple[str, str]) -> bool:
    return any(count_upstream(goal, dict([chosen])) for goal in (dict([wanted]), [wanted[1]]))


def _with_sold_out(rng: Rng, groups: _Groups) -> _Groups:
    """Return the line's options for one product, now and then without a value that is sold out."""
    return tuple((group, values if rng.below(4) else _some(rng, values, len(values) - 1)) for group, values in groups)


def _line_goals(
    rng: Rng, line: _Line, kind: str, numbers: dict[str, int], having: dict[str, list[Product]]
) -> Iterator[Goal]:
    """Yield distinct goals whose targets are the line's affordable members, each in turn.

    The reward barely checks a product's type, so a goal that another line meets is drawn again, `_REDRAWS` times.
    """
    asked = set()
    members = rng.shuffled(member for member in line.members if member.marks)
    competitors = [
        [
            ({*other.attributes}, {value for _, values in other.options for value in values})
            for other in having[marks[0].text]
            if marks[1].text in other.attributes and other.pricing[0] <= line.cap and other is not product
        ]
        for product, marks in members
    ]
    for (product, marks), others in itertools.cycle(zip(members, competitors, strict=True)):
        for attempt in itertools.count():
            extra = tuple(feature for feature in line.common if not rng.below(3))
            options = tuple(sorted((group, rng.choice(values)) for group, values in product.options))
            contested = attempt < _REDRAWS and any(
                all(feature.text in features for feature in extra) and all(value in values for _, value in options)
                for features, values in others
            )
            if not contested and (marks, extra, options) not in asked:
                break
        asked.add((marks, extra, options))
        features = rng.shuffled((*marks, *extra))
        if kind == "human":
            request = wording.human_request(rng, product.query, features, options)
            options = tuple(("", value) for _, value in options)
        else:
            request = wording.synthetic_request(product.query, features, options)
        text = f"{request}, and price lower than {line.cap:.2f} dollars"
        yield Goal(numbers[product.asin], text, tuple(feature.text for feature in features), options, float(line.cap))
