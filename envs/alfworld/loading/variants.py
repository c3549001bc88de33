"""Recognising which variant of ALFWorld's rules a game file holds, and translating a file to the other dialect.

The native engine does not interpret PDDL. It plays a game only if each action of the domain and each wording of the
grammar has the same digest, in a normal form, as in one of upstream's releases.
"""

import functools
import re
from collections.abc import Mapping
from typing import Any

from agentbench.core.digest import digest
from agentbench.core.errors import DataError, brief
from agentbench.envs.alfworld.loading import pddl
from agentbench.envs.alfworld.loading.grammar import (
    Action,
    Alternative,
    Grammar,
    fixed_text,
    read_grammar,
    wording,
    write_grammar,
)
from agentbench.envs.alfworld.problem import HELP, Dialect, UnsupportedError, Variant

# The first digits of the digests that `action_digests` and `wording` give for upstream's own domain and grammar.
_DIGITS = 12
_MEANINGS = {
    "cleanobject": "e210eb60b2ea",
    "closeobject": "1a222b5bf1cf",
    "coolobject": "fecda2ff4281",
    "examineobject": "d0dc3c32cc42",
    "examinereceptacle": "101ee417885d",
    "gotolocation": "676677da0b4e",
    "heatobject": "2987f7f1fe1d",
    "help": "54e855c1f24f",
    "inventory": "54e855c1f24f",
    "look": "8ff2bd1224a0",
    "openobject": "a4efc9fb97dd",
    "pickupobject": "cacc3f4f27b8",
    "putobject": "af16db0daafa",
    "sliceobject": "f713eb76cc56",
    "toggleobject": "6b8acbf2a383",
}
_CLEANING_AT_SINKS = "0633df81fcd6"
_WORDINGS = {
    "cleanobject": "f05674b38596",
    "closeobject": "a396a449ac37",
    "coolobject": "98a39b186e5b",
    "examineobject": "6a8782f81cfd",
    "examinereceptacle": "798c9c94e1da",
    "heatobject": "e903155aaa4a",
    "inventory": "3e2b313b3d84",
    "look": "10488666c056",
    "openobject": "4621375bfab2",
    "pickupobject": "4d840b2292e1",
    "sliceobject": "48fc4f1c3f96",
    "toggleobject": "077281642265",
    "intro": "8f82b90d0709",
    "list_empty": "3d994ab1121d",
    "list_last_separator": "cc1b9bc8ddd4",
    "list_separator": "c70aa7e64721",
}
_DIALECT_WORDINGS: dict[Dialect, dict[str, str]] = {
    "put": {"gotolocation": "35a42c2a1bc0", "putobject": "1e8a989eead4"},
    "move": {"gotolocation": "44d47bef4746", "putobject": "480c255d3547"},
}

_TASK = "Your task is to: "
_PLAIN_TASK = re.compile(rf'"({_TASK}[\w ,.]*)"')
_BLANK_TASK = f"{_TASK}..."
_MARKUP = re.compile(r'[;|"<>\[\]#{}]')
_HELP_ACTION = "(:action help :parameters (?a - agent) :precondition () :effect (and (checked ?a)))"
_PHRASES: dict[Dialect, tuple[str, ...]] = {
    "put": ("put {o} in/on {r}", "You put the {o.name} in/on the {r.name}.", "You arrive at {lend.name}."),
    "move": ("move {o} to {r}", "You move the {o.name} to the {r.name}.", "You arrive at {r.name}."),
}

_shared_grammar = functools.lru_cache(maxsize=16)(read_grammar)

_SECTIONS = ("domain", ":requirements", ":types", ":predicates", ":functions", ":action")
_TYPES = {kind for signature in pddl.SIGNATURES.values() for kind in signature}
_PREDICATES = {*pddl.SIGNATURES, "holds", "holdsany", "checked"}


def game_grammar(text: str) -> Grammar:
    """Parse a game's grammar. Games differ only in their task sentence, so the rest is parsed once and cached."""
    if text.count(_TASK) == 1 and (task := _PLAIN_TASK.search(text)):
        shared = _shared_grammar(text.replace(task[1], _BLANK_TASK))
        if shared.rules.get("task") == (Alternative("", _BLANK_TASK),):
            return Grammar(shared.actions, {**shared.rules, "task": (Alternative("", task[1]),)})
    return read_grammar(text)


def recognise(domain: str, grammar: Grammar) -> tuple[Variant, str]:
    """The variant of the rules that a game is written for, and its task sentence."""
    sentence = _sentence(grammar)
    # Without the sentence, all games of a release are alike.
    rules = {**grammar.rules, "task": (Alternative("", _TASK),)}
    return _variant(domain, tuple(grammar.actions.items()), tuple(rules.items())), sentence


def dialect_of(grammar: Grammar) -> Dialect:
    """The dialect of a grammar, also of one that the native engine cannot play."""
    return "put" if any(_phrase("put", 0).search(each.template) for each in grammar.actions.values()) else "move"


def translate(domain: str, grammar: str, dialect: Dialect) -> tuple[str, str]:
    """A domain and a grammar rewritten in a dialect, with everything else unchanged."""
    parsed = read_grammar(grammar)
    own = dialect_of(parsed)
    if own == dialect:
        return domain, grammar

    def reworded(text: str) -> str:
        for number, phrase in enumerate(_PHRASES[dialect]):
            text = _phrase(own, number).sub(phrase, text)
        return text

    parts: pddl.Tree = [
        part for part in pddl.parse(pddl.tokens(domain), "pddl_domain") if part[:2] != [":action", "help"]
    ]
    actions = {name: Action(*map(reworded, action)) for name, action in parsed.actions.items() if name != "help"}
    rules = {name: tuple(Alternative(when, reworded(rhs)) for when, rhs in rule) for name, rule in parsed.rules.items()}
    if dialect == "move":
        parts.append(_HELP_ACTION)
        actions["help"], rules["help.feedback"] = Action("help", "#help.feedback#"), (Alternative("", HELP),)
    return _pddl_text(["define", *parts]), write_grammar(Grammar(actions, rules))


def _sentence(grammar: Grammar) -> str:
    condition, text = (grammar.rules.get("task") or [("", "")])[0]
    if condition or not text.lstrip().startswith(_TASK):
        raise UnsupportedError(f'a grammar without one "{_TASK}" sentence')
    # Upstream would expand the markup, or cut the sentence short at it.
    if sign := _MARKUP.search(text):
        raise UnsupportedError(f"grammar markup ({sign[0]}) in the task sentence")
    return text.lstrip().removeprefix(_TASK)


@functools.lru_cache(maxsize=16)
def _variant(
    domain: str, actions: tuple[tuple[str, Action], ...], rules: tuple[tuple[str, tuple[Alternative, ...]], ...]
) -> Variant:
    grammar = Grammar(dict(actions), dict(rules))
    meanings = {name: meaning[:_DIGITS] for name, meaning in action_digests(domain).items()}
    _check_domain(meanings)
    dialect = dialect_of(grammar)
    for name, known in (_WORDINGS | _DIALECT_WORDINGS[dialect]).items():
        if _wording_digest(grammar, name) != known:
            raise UnsupportedError(f"this grammar's wording of {name!r}")
    help_text = _help_text(grammar) if "help" in meanings else ""
    return Variant(dialect, help_text, sinks_clean=meanings["cleanobject"] == _CLEANING_AT_SINKS)


def _check_domain(meanings: Mapping[str, str]) -> None:
    if missing := sorted(_MEANINGS.keys() - meanings.keys() - {"help"}):
        raise UnsupportedError(f"a PDDL domain without the action {missing[0]!r}")
    for name, meaning in meanings.items():
        if meaning != _MEANINGS.get(name) and (name, meaning) != ("cleanobject", _CLEANING_AT_SINKS):
            raise UnsupportedError(f"this PDDL domain's action {brief(name)}")


def _wording_digest(grammar: Grammar, name: str) -> str:
    """The digest of the wording of a domain's action, or of a rule that upstream expands by name."""
    if name in _MEANINGS:
        template, feedback = _grammar_action(grammar, name)
        return digest(wording(grammar, template), wording(grammar, feedback))[:_DIGITS]
    return wording(grammar, f"#{name}#")[:_DIGITS]


def _grammar_action(grammar: Grammar, name: str) -> Action:
    if name not in grammar.actions:
        raise UnsupportedError(f"a domain whose {name} action the grammar does not word")
    return grammar.actions[name]


def _help_text(grammar: Grammar) -> str:
    template, feedback = _grammar_action(grammar, "help")
    if fixed_text(grammar, template, "help command") != "help":
        raise UnsupportedError(f"a help command that is typed as {brief(template)}")
    if not (text := fixed_text(grammar, feedback, "help text")):
        raise UnsupportedError("a help command that prints nothing")
    return text


@functools.cache
def _phrase(dialect: Dialect, number: int) -> re.Pattern[str]:
    """A pattern that matches one of `_PHRASES` with any spaces inside its braces."""
    return re.compile(re.escape(_PHRASES[dialect][number]).replace(r"\{", r"\{ *").replace(r"\}", r" *\}"))


def _pddl_text(node: str | pddl.Tree) -> str:
    return node if isinstance(node, str) else f"({' '.join(map(_pddl_text, node))})"


def action_digests(text: str) -> dict[str, str]:
    """A digest of each action of a domain. Layout, case, order, costs and bound variables' names do not count."""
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
                actions[name] = _action_digest(dict(zip(fields[::2], fields[1::2], strict=True)))
            case [":action", *rest]:
                raise DataError(f"pddl_domain has a malformed action {brief(rest[:1])}")
    return actions


def _is_keyword(word: object) -> bool:
    return word in (":parameters", ":precondition", ":effect")


def _action_digest(fields: Mapping[str, Any]) -> str:
    # The grammar refers to parameters by name, so their names count and their order does not.
    parameters = sorted(pddl.typed(fields.get(":parameters", [])))
    return digest(parameters, *(_normal_form(fields.get(part, []), ()) for part in (":precondition", ":effect")))


def _normal_form(node: Any, bound: tuple[str, ...]) -> Any:
    """The normal form of a condition or an effect. Quantified variables are numbered by their place in `bound`."""
    match node:
        case str(word):
            return f"? {len(bound) - bound[::-1].index(word)}" if word in bound else word
        case [] | ["increase", ["total-cost"], _]:  # Costs only guide upstream's planner.
            return ["and"]
        case [("and" | "or") as connective, *parts]:
            operands: dict[str, Any] = {}
            for part in (_normal_form(part, bound) for part in parts):
                operands |= {repr(each): each for each in (part[1:] if part[:1] == [connective] else [part])}
            ordered = [operands[key] for key in sorted(operands)]
            return ordered[0] if len(ordered) == 1 else [connective, *ordered]
        case [("exists" | "forall") as quantifier, list(variables), body]:
            pairs = sorted(pddl.typed(variables), key=lambda pair: pair[1])
            inner = (*bound, *(name for name, _ in pairs))
            return [quantifier, [kind for _, kind in pairs], _normal_form(body, inner)]
    return [_normal_form(part, bound) for part in node]
