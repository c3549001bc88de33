"""A game's PDDL domain, reduced to what each of its actions means."""

from collections.abc import Mapping
from typing import Any

from agentbench.core.digest import digest
from agentbench.core.errors import DataError, brief
from agentbench.envs.alfworld import pddl
from agentbench.envs.alfworld.problem import UnsupportedError

_SECTIONS = ("domain", ":requirements", ":types", ":predicates", ":functions", ":action")
_TYPES = {kind for signature in pddl.SIGNATURES.values() for kind in signature}
_PREDICATES = {*pddl.SIGNATURES, "holds", "holdsany", "checked"}


def read_actions(text: str) -> dict[str, str]:
    """A digest of each action, by name. Layout, case, order, costs and quantified variables' names do not count."""
    parts = pddl.parse(pddl.tokens(text), "pddl_domain")
    if unknown := [part[0] for part in parts if part[0] not in _SECTIONS and part[1:]]:
        raise UnsupportedError(f"this PDDL domain's section {brief(unknown[0])}")
    types = [pair for part in parts if part[0] == ":types" for pair in pddl.typed(part[1:])]
    if subtypes := [name for name, parent in types if parent != "object"]:
        raise UnsupportedError(f"this PDDL domain's subtype {brief(subtypes[0])}")
    if missing := sorted(_TYPES - {"object", *(name for name, _ in types)}):
        raise UnsupportedError(f"a PDDL domain without the type {brief(missing[0])}")
    declared = {each[0] for part in parts if part[0] == ":predicates" for each in part[1:] if pddl.has_head(each)}
    if missing := sorted(_PREDICATES - declared):
        raise UnsupportedError(f"a PDDL domain without the predicate {brief(missing[0])}")
    actions = {}
    for part in parts:
        match part:
            case [":action", str(name), *_] if name in actions:
                raise UnsupportedError(f"a PDDL domain with two actions called {brief(name)}")
            case [":action", str(name), *fields] if len(fields) % 2 == 0 and all(map(_is_keyword, fields[::2])):
                actions[name] = _action(dict(zip(fields[::2], fields[1::2], strict=True)))
            case [":action", *rest]:
                raise DataError(f"pddl_domain has a malformed action {brief(rest[:1])}")
    return actions


def _is_keyword(word: object) -> bool:
    return word in (":parameters", ":precondition", ":effect")


def _action(fields: Mapping[str, Any]) -> str:
    # The grammar refers to parameters by name, so their names count and their order does not.
    parameters = sorted(pddl.typed(fields.get(":parameters", [])))
    return digest(parameters, *(_normal(fields.get(part, []), ()) for part in (":precondition", ":effect")))


def _normal(node: Any, bound: tuple[str, ...]) -> Any:
    """One spelling of a condition or effect. Quantified variables are numbered by their place in `bound`."""
    match node:
        case str(word):
            return f"? {len(bound) - bound[::-1].index(word)}" if word in bound else word
        case [] | ["increase", ["total-cost"], _]:  # Costs only guide upstream's planner.
            return ["and"]
        case [("and" | "or") as connective, *parts]:
            operands: dict[str, Any] = {}
            for part in (_normal(part, bound) for part in parts):
                operands |= {repr(each): each for each in (part[1:] if part[:1] == [connective] else [part])}
            ordered = [operands[key] for key in sorted(operands)]
            return ordered[0] if len(ordered) == 1 else [connective, *ordered]
        case [("exists" | "forall") as quantifier, list(variables), body]:
            pairs = sorted(pddl.typed(variables), key=lambda pair: pair[1])
            inner = (*bound, *(name for name, _ in pairs))
            return [quantifier, [kind for _, kind in pairs], _normal(body, inner)]
    return [_normal(part, bound) for part in node]
