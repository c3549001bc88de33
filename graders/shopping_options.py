"""How many of a WebShop goal's options a selection meets, by upstream's rule and by the strict one."""

import functools
import re
from collections.abc import Mapping, Sequence

from agentbench.core.unicode import apply_pinned, drop_newer
from agentbench.graders.shopping_fuzzy import similar

Wanted = Mapping[str, str] | Sequence[str]
"""Group -> value for a synthetic goal, and bare values for a human one."""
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
_TOKEN = re.compile(r"[0-9]+(?:\.[0-9]+)?|[^\W0-9_]+|\+")


def count_upstream(wanted: Wanted, selected: Mapping[str, str]) -> int:
    """Upstream's count: any selected value may meet any wanted one, fuzzily, once both are cut down to a colour."""
    chosen = [_as_colour(value) for value in selected.values()]
    targets = [_pair_text(*pair) for pair in wanted.items()] if isinstance(wanted, Mapping) else map(_as_colour, wanted)
    return sum(any(similar(value, target) for value in chosen) for target in targets)


def count_strict(wanted: Wanted, selected: Mapping[str, str], offered: Groups, *, is_target: bool) -> int:
    """The strict count: the wanted value itself, or another spelling of it where the product does not offer that."""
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
    """What upstream compares for a pair: a colour if either half is one, or else the words of the pair's `repr`."""
    if colours := [half for half in (group, value) if half in _IS_COLOUR]:
        return min(colours, key=COLOURS.index)
    text = f"{group} {value}"
    if text.isascii():
        return repr(text)
    # Which characters `repr` escapes depends on the interpreter's Unicode version.
    return "".join((repr(each) if drop_newer(each, "") else ascii(each))[1:-1] for each in text)


def _accepted(value: str, groups: Groups) -> list[tuple[str, str]]:
    """The (group, value) choices that meet one wanted option: those of the closest kind that the product has."""
    if exact := [(name, value) for name, values in groups if value in values]:
        return exact
    for key in (_spelling, _shade):
        if (sought := key(value)) and (
            found := [(name, each) for name, values in groups for each in values if key(each) == sought]
        ):
            return found
    return []


@functools.lru_cache(maxsize=4096)
def _spelling(value: str) -> tuple[str, ...]:
    """A value's words and numbers in order, so that `120ml` is `120 ML` while `x-large` is not `large`."""
    tokens = _TOKEN.findall(drop_newer(apply_pinned(str.lower, value)))
    return tuple("gray" if token == "grey" else token for token in tokens)


def _shade(value: str) -> tuple[str, ...]:
    """The colour that a value names beside a seller's code, as in `b3-wine`. Empty if it says anything more."""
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
