"""WebShop's reward for a purchase."""

import numbers
import re
from collections.abc import Mapping, Sequence
from typing import Any

from agentbench.core.errors import UsageError, brief, suggest
from agentbench.core.unicode import apply_pinned
from agentbench.graders.shopping_fuzzy import similar
from agentbench.graders.shopping_options import count_strict, count_upstream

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


def shopping_reward(
    goal: Mapping[str, Any],
    product: Mapping[str, Any],
    options: Mapping[str, str],
    *,
    price: float,
    nouns: Mapping[str, Sequence[str]] | None = None,
    rules: str = "upstream",
) -> dict[str, Any]:
    """The `reward`, from 0 to 1, for buying `product` at `price` with `options` selected, and the parts of it.

    `goal` has `asin`, `name`, `query`, `product_category`, `attributes`, `price_upper` and `goal_options` (group to
    value, or a list of values). `product` has `asin`, `title`, `description`, `bullets`, `attributes`, `query`,
    `product_category` and, for the strict rules, `options` (pairs of a group and its values). `nouns` maps asins to
    the nouns of their titles; without it, `title_words` stands in for the tagger.
    """
    _check(goal, product, options, price, nouns, rules)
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
    """The no-model stand-in for a title's nouns: each run of two or more ASCII letters that is not a stopword."""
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


def _is_amount(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool) and float(value) >= 0


def _check(goal: Any, product: Any, options: object, price: object, nouns: object, rules: object) -> None:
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
