"""WebShop's reward for a purchase, with its matching of options under upstream's rules and under the strict ones."""

import difflib
import functools
import numbers
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from agentbench.core.errors import UsageError, brief, suggest
from agentbench.core.unicode import apply_pinned, drop_newer

RULES = ("upstream", "strict")

_GOAL_TEXTS = ("asin", "name", "query", "product_category")
_PRODUCT_TEXTS = ("asin", "title", "description", "query", "product_category")
_LETTERS = re.compile(r"[A-Za-z]{2,}")
_STOPWORDS = frozenset(
    _LETTERS.findall(
        "an and are as at be but by for if in into is it no not of on or such that the their then there these they "
        "this to was will with"
    )
)
Wanted = Mapping[str, str] | Sequence[str]
"""A goal's options: a value for each group if the goal is synthetic, and bare values if it is human."""
Groups = Sequence[tuple[str, Sequence[str]]]

COLOURS: tuple[str, ...] = tuple(
    re.findall(
        r"\w+",
        """alabaster apricot aqua ash asphalt azure banana beige black blue blush bordeaux bronze brown burgundy camel
        camo caramel champagne charcoal cheetah chestnut chocolate christmas coffee cognac copper coral cranberry cream
        crystal dark denim eggplant elephant espresso fuchsia gold granite grape graphite grass gray green grey heather
        indigo ivory ivy khaki lavender lemon leopard light lilac lime magenta maroon mauve merlot midnight mint mocha
        multicolor mushroom mustard natural navy nude olive orange peach pewter pink plum purple rainbow red rose royal
        rust sand sapphire seashell silver skull slate steel stone stonewash sunflower tan taupe teal tiger turquoise
        violet walnut wheat white wine yellow""",
    )
)

_IS_COLOUR = frozenset(COLOURS)
_OPTION_TOKEN = re.compile(r"[0-9]+(?:\.[0-9]+)?|[^\W0-9_]+|\+")


THRESHOLD = 85

_WORD = re.compile(r"\w+")
_LATIN_1 = dict.fromkeys(range(0x80, 0x100))


def shopping_reward(
    goal: Mapping[str, Any],
    product: Mapping[str, Any],
    options: Mapping[str, str],
    *,
    price: float,
    nouns: Mapping[str, Sequence[str]] | None = None,
    rules: str = "upstream",
) -> dict[str, Any]:
    """Compute the `reward`, from 0 to 1, and its parts for buying `product` at `price` with `options` selected.

    `goal` has `asin`, `name`, `query`, `product_category`, `attributes`, `price_upper` and `goal_options` (group to
    value, or a list of values). `product` has `asin`, `title`, `description`, `bullets`, `attributes`, `query`,
    `product_category` and, for the strict rules, `options` (pairs of a group and its values). `nouns` maps asins to
    the nouns of their titles; without it, `title_words` stands in for the tagger.
    """
    _check_arguments(goal, product, options, price, nouns, rules)
    attributes, wanted = goal["attributes"], goal["goal_options"]
    is_target = product["asin"] == goal["asin"]

    query_match = product["query"] == goal["query"]
    category_match = len(_segments(product["product_category"]) & _segments(goal["product_category"])) >= 2
    sought, bought = _nouns(nouns, goal["asin"], goal["name"]), _nouns(nouns, product["asin"], product["title"])
    title_score = len(set(sought).intersection(bought)) / len(sought) if sought else 0.2
    if rules == "strict":
        r_type = 1.0 if is_target else _type_factor(title_score, related=query_match or category_match)
        options_met = count_strict(wanted, options, _groups(product), is_target=is_target)
    else:
        r_type = _type_factor(title_score, related=query_match or category_match)
        options_met = count_upstream(wanted, options)
    attributes_met = _count_attributes(attributes, product)
    r_price = bool(price <= goal["price_upper"])

    total = len(attributes) + len(wanted) + 1
    parts = {
        "reward": (attributes_met + options_met + r_price) / total * r_type,
        "r_type": r_type,
        "r_att": attributes_met / len(attributes) if attributes else 1.0,
        "w_att": len(attributes) / total,
        "query_match": query_match,
        "category_match": category_match,
        "title_score": title_score,
    }
    if wanted:
        parts |= {"r_option": options_met / len(wanted), "w_option": len(wanted) / total}
    return parts | {"r_price": r_price, "w_price": 1 / total}


def title_words(title: str) -> list[str]:
    """Approximate a title's nouns without a tagger, as its runs of two or more ASCII letters that are not stopwords."""
    return [word for word in map(str.lower, _LETTERS.findall(title)) if word not in _STOPWORDS]


def _nouns(table: Mapping[str, Sequence[str]] | None, asin: str, title: str) -> Sequence[str]:
    if table is None:
        return title_words(title)
    found = table.get(asin)
    if found is None or not _is_texts(found):
        raise UsageError(f"nouns has no list of words for {brief(asin)}; give the table of this catalogue, or none")
    return found


def _segments(path: str) -> set[str]:
    return {segment.strip() for segment in path.split("›")}


def _type_factor(title_score: float, *, related: bool) -> float:
    if title_score < 0.1:
        return 0.1 if title_score else 0.0
    return 1.0 if related or title_score > 0.2 else 0.5


def _count_attributes(wanted: Sequence[str], product: Mapping[str, Any]) -> int:
    listed = product["attributes"]
    texts = [
        apply_pinned(str.lower, text)
        for text in (product["title"], " ".join(product["bullets"]), product["description"])
    ]
    return sum(
        any(attribute in text for text in texts) or any(similar(each, attribute) for each in listed)
        for attribute in wanted
    )


def _groups(product: Mapping[str, Any]) -> list[tuple[str, Sequence[str]]]:
    groups = product.get("options")
    pairs = list(groups.items()) if isinstance(groups, Mapping) else groups
    if not isinstance(pairs, list | tuple) or not all(
        isinstance(pair, list | tuple) and len(pair) == 2 and isinstance(pair[0], str) and _is_texts(pair[1])
        for pair in pairs
    ):
        raise UsageError(f"the product's 'options' must pair each group with its values, not {brief(groups)}")
    return list(pairs)


def _is_texts(value: object) -> bool:
    return isinstance(value, list | tuple) and all(isinstance(each, str) for each in value)


def _is_text_map(value: object) -> bool:
    return isinstance(value, Mapping) and _is_texts([*value, *value.values()])


def _is_amount(value: object) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool) and float(value) >= 0


def _check_arguments(
    goal: Mapping[str, Any], product: Mapping[str, Any], options: object, price: object, nouns: object, rules: object
) -> None:
    if rules not in RULES:
        raise UsageError(f"no rules {brief(rules)}; {suggest(str(rules), RULES)}")
    for what, record, texts, lists in (
        ("goal", goal, _GOAL_TEXTS, ("attributes",)),
        ("product", product, _PRODUCT_TEXTS, ("attributes", "bullets")),
    ):
        if not isinstance(record, Mapping):
            raise UsageError(f"the {what} must be a mapping, not {brief(record)}")
        for key in texts:
            if not isinstance(record.get(key), str):
                raise UsageError(f"the {what}'s {key!r} must be text, not {brief(record.get(key))}")
        for key in lists:
            if not _is_texts(record.get(key)):
                raise UsageError(f"the {what}'s {key!r} must be a list of texts, not {brief(record.get(key))}")
    if not (_is_text_map(wanted := goal.get("goal_options")) or _is_texts(wanted)):
        raise UsageError(f"the goal's 'goal_options' must map groups to values, or list values, not {brief(wanted)}")
    if not _is_text_map(options):
        raise UsageError(f"options must map each group to its selected value, not {brief(options)}")
    for what, amount in (("the goal's 'price_upper'", goal.get("price_upper")), ("price", price)):
        if not _is_amount(amount):
            raise UsageError(f"{what} must be a number from 0, not {brief(amount)}")
    if nouns is not None and not isinstance(nouns, Mapping):
        raise UsageError(f"nouns must map asins to lists of words, or be None, not {brief(nouns)}")


def count_upstream(wanted: Wanted, selected: Mapping[str, str]) -> int:
    """Count the options met as upstream does: any selected value may fuzzily match any wanted one.

    A value that contains the name of a colour is first reduced to that colour.
    """
    chosen = [_as_colour(value) for value in selected.values()]
    targets = [_pair_text(*pair) for pair in wanted.items()] if isinstance(wanted, Mapping) else map(_as_colour, wanted)
    return sum(any(similar(value, target) for value in chosen) for target in targets)


def count_strict(wanted: Wanted, selected: Mapping[str, str], offered: Groups, *, is_target: bool) -> int:
    """Count the options met strictly: by the wanted value, or by another spelling if the product lacks that value."""
    listed = list(offered)
    selected = {group: selected[group] for group, values in listed if selected.get(group) in values}
    if isinstance(wanted, Mapping):
        accepted = [
            _accepted(value, [entry for entry in listed if entry[0] == group] or listed)
            for group, value in wanted.items()
        ]
    else:
        accepted = [_accepted(value, listed) for value in wanted]
    count = sum(any(choice in each for choice in selected.items()) for each in accepted)
    if count < len(accepted) and is_target and not isinstance(wanted, Mapping) and not _can_meet(accepted):
        # People sometimes named what the target lists in other words. Such a goal stays as winnable as it was.
        return max(count, count_upstream(wanted, selected))
    return count


@functools.lru_cache(maxsize=4096)
def _as_colour(value: str) -> str:
    return next((colour for colour in COLOURS if colour in value), value)


def _pair_text(group: str, value: str) -> str:
    """Return the text that upstream compares for a (group, value) pair: a half that is a colour, or else its `repr`."""
    if colours := [half for half in (group, value) if half in _IS_COLOUR]:
        return min(colours, key=COLOURS.index)
    text = f"{group} {value}"
    if text.isascii():
        return repr(text)
    # Which characters `repr` escapes depends on the interpreter's Unicode version.
    return "".join((repr(each) if drop_newer(each, "") else ascii(each))[1:-1] for each in text)


def _accepted(value: str, groups: Groups) -> list[tuple[str, str]]:
    """List the (group, value) choices that meet a wanted value: exact ones, else respellings, else the same colour."""
    if exact := [(name, value) for name, values in groups if value in values]:
        return exact
    for key in (_spelling, _colour_words):
        if (sought := key(value)) and (
            found := [(name, each) for name, values in groups for each in values if key(each) == sought]
        ):
            return found
    return []


@functools.lru_cache(maxsize=4096)
def _spelling(value: str) -> tuple[str, ...]:
    """Split a value into words and numbers, so that `120ml` equals `120 ML` while `x-large` differs from `large`."""
    tokens = _OPTION_TOKEN.findall(drop_newer(apply_pinned(str.lower, value)))
    return tuple("gray" if token == "grey" else token for token in tokens)


def _colour_words(value: str) -> tuple[str, ...]:
    """Return the colour that a value names beside a seller's code, as in `b3-wine`, or () if the value says more."""
    words = tuple(token for token in _spelling(value) if len(token) > 1 and not token[0].isdigit())
    return words if _IS_COLOUR.issuperset(words) else ()


def _can_meet(accepted: Sequence[Sequence[tuple[str, str]]]) -> bool:
    """Whether one value for each group can meet every wanted option."""
    meets: dict[str, dict[str, int]] = {}
    for place, choices in enumerate(accepted):
        for group, value in choices:
            values = meets.setdefault(group, {})
            values[value] = values.get(value, 0) | 1 << place
    reachable = {0}
    for values in meets.values():
        reachable = {met | more for met in reachable for more in values.values()}
    return (1 << len(accepted)) - 1 in reachable


def similar(first: str, second: str) -> bool:
    """WebShop's fuzzy match: whether the token-set ratio, as thefuzz computes it with difflib, is above 85.

    Two texts match if the words of one are among those of the other. The order of the arguments can matter.
    """
    left, right = _words(first), _words(second)
    if not left or not right:
        return False
    shared = left & right
    if len(shared) in (len(left), len(right)):
        return True
    start = sorted(shared)
    both, one, other = (" ".join(start + sorted(words - shared)) for words in (shared, left, right))
    return _ratio_passes(both, one) or _ratio_passes(both, other) or _ratio_passes(one, other)


@functools.lru_cache(maxsize=4096)
def _words(text: str) -> frozenset[str]:
    if not text.isascii():
        text = drop_newer(text.translate(_LATIN_1))
    return frozenset(" ".join(_WORD.findall(text)).lower().split())


def _ratio_passes(first: str, second: str) -> bool:
    """Whether difflib's ratio is above the threshold. Two cheap upper bounds spare nearly every call to difflib."""
    total = len(first) + len(second)
    return (
        _passes(2.0 * min(len(first), len(second)) / total)
        and _passes(2.0 * _lcs_length()(first, second) / total)
        and _passes(difflib.SequenceMatcher(None, first, second).ratio())
    )


def _passes(ratio: float) -> bool:
    return round(100 * ratio) > THRESHOLD


@functools.cache
def _lcs_length() -> Callable[[str, str], int]:
    """Import rapidfuzz on first use. That takes about 30 ms, and most programs never grade a purchase."""
    from rapidfuzz.distance import LCSseq

    return LCSseq.similarity
