"""A game's text grammar, in TextWorld's TWL2 format: reading it as upstream's parser does, and writing it."""

import functools
import json
import re
from collections.abc import Mapping
from typing import NamedTuple

from agentbench.core.digest import digest
from agentbench.core.errors import DataError, brief
from agentbench.envs.alfworld.problem import UnsupportedError

_TOKEN = re.compile(r'\s*+(?:#.*\s*+)*+("""(?:[^"]++|"(?!""))*+"""|"[^"]*"|[\w/-]+|::|\S|\Z)')
_COMMENT_LINE = re.compile(r"^[^\S\n]*#.*", re.MULTILINE)
_QUOTES = {"template": '"', "feedback": '"', "grammar": '"""', "pddl": '"""'}

# Upstream skips this before each symbol of a text, so a reply never starts with white space.
_SKIPPED = r"(?:^//.*\n?|^\s+|\t)*+"
_LITERAL = r'[^;|"<>\[\]#{}]'
_REFERENCE = r"#(?P<rule>[\w()/!<>\-\s,.]+)#"
_EXPRESSION = r"\{[^|\[\]{}\n<>]+(?:\}|\|[^{}\n]*\})"
_SYMBOL = re.compile(
    rf'{_SKIPPED}(?:(?P<expression>\[?{_EXPRESSION})|{_REFERENCE}|"(?P<quoted>{_LITERAL}*)"|(?P<bare>{_LITERAL}+))',
    re.MULTILINE,
)
_LEADING = re.compile(_SKIPPED, re.MULTILINE)
_WORD = re.compile(r"'[^']*'|#[^#]*#|\w+|\S")
_DEEPEST = 16
_LONGEST_FIXED_TEXT = 100_000


class Action(NamedTuple):
    """The wording of one of the domain's actions: the command that the player types, and the reply."""

    template: str
    feedback: str


class Alternative(NamedTuple):
    """One way to expand a rule. The first whose condition holds is taken."""

    condition: str
    rhs: str


class Grammar(NamedTuple):
    """A parsed grammar. If a file defines a name twice, the later definition counts."""

    actions: Mapping[str, Action]
    """The actions, by their names in lower case."""
    rules: Mapping[str, tuple[Alternative, ...]]


def read_grammar(text: str) -> Grammar:
    """The actions and rules of a game file's `grammar`."""
    actions: dict[str, Action] = {}
    rules: dict[str, tuple[Alternative, ...]] = {}
    reader = _Reader(text)
    while word := reader.take("action", "grammar", ""):
        if word == "grammar":
            rules |= _read_rules(reader.value(word))
            continue
        name, fields = reader.take(), {}
        reader.take("{")
        while (field := reader.take(*_QUOTES, "}")) != "}":
            if field in fields:
                raise DataError(f"the grammar's action {brief(name)} has its {field} twice")
            fields[field] = reader.value(field)
        if missing := [field for field in Action._fields if field not in fields]:
            raise DataError(f"the grammar's action {brief(name)} has no {missing[0]}")
        actions[name.lower()] = Action(fields["template"], fields["feedback"])
        rules |= _read_rules(fields.get("grammar", "{}"))
    return Grammar(actions, rules)


def write_grammar(grammar: Grammar) -> str:
    """A text that `read_grammar` and upstream read as this grammar."""
    rules = {name: [each._asdict() for each in alternatives] for name, alternatives in grammar.rules.items()}
    actions = (
        f'action {name} {{ template :: "{action.template}"; feedback :: "{action.feedback}"; }}'
        for name, action in grammar.actions.items()
    )
    return "\n".join([f'grammar :: """{json.dumps(rules)}""";', *actions])


def fixed_text(grammar: Grammar, text: str, what: str) -> str:
    """The expansion of a text that does not depend on the state. As upstream, it ends at stray markup such as `;`."""
    printed: list[str] = []
    pending, length = [(text, 0)], 0
    while pending:
        text, position = pending.pop()
        if not (symbol := _SYMBOL.match(text, position)):
            continue
        if (length := length + len(symbol[0])) > _LONGEST_FIXED_TEXT:
            raise UnsupportedError(f"a {what} of over {_LONGEST_FIXED_TEXT:,} characters")
        pending.append((text, symbol.end()))
        if symbol["expression"]:
            raise UnsupportedError(f"the expression {brief(symbol['expression'])} in the {what}")
        if symbol["rule"]:
            first = _alternatives(grammar, symbol["rule"])[0]
            if first.condition:
                raise UnsupportedError(f"a condition in the {what}")
            pending.append((first.rhs, 0))
        else:
            printed.append(symbol["quoted"] or symbol["bare"] or "")
    return "".join(printed)


def wording(grammar: Grammar, text: str) -> str:
    """A digest of everything that a text can expand to. The names of rules and unreachable rules do not count."""

    @functools.cache
    def of_rule(name: str, depth: int) -> str:
        if depth > _DEEPEST:
            raise UnsupportedError(f"grammar rules that nest over {_DEEPEST} levels deep, as {brief(name)} does")
        alternatives = _alternatives(grammar, name)
        if not alternatives[0].condition:
            return of_text(alternatives[0].rhs, depth + 1)
        return digest([(_conjuncts(condition), of_text(rhs, depth + 1)) for condition, rhs in alternatives])

    def of_text(text: str, depth: int) -> str:
        text = _LEADING.sub("", text, count=1)
        if whole := re.fullmatch(_REFERENCE, text):
            return of_rule(whole["rule"], depth)
        text = re.sub(_EXPRESSION, lambda found: " ".join(_WORD.findall(found[0])), text)
        return digest(re.sub(_REFERENCE, lambda found: f"#{of_rule(found['rule'], depth)}#", text))

    return of_text(text, 0)


class _Reader:
    """A stream of a grammar's tokens, without white space and comments. It gives "" at the end."""

    def __init__(self, text: str) -> None:
        self._text, self._tokens, self._position = text, _TOKEN.finditer(text), 0

    def take(self, *expected: str) -> str:
        """The next token, which must be one of `expected` if any are given."""
        found = next(self._tokens, None)
        token, self._position = (found[1], found.start(1)) if found else ("", len(self._text))
        if expected and token not in expected:
            raise self._error(token, " or ".join(repr(word) for word in expected if word))
        return token

    def value(self, field: str) -> str:
        """Read `:: "string";` and return the string."""
        self.take("::")
        token, quote = self.take(), _QUOTES[field]
        if len(token) < 2 * len(quote) or not token.startswith(quote) or (quote == '"' and token.startswith('"""')):
            raise self._error(token, f"a text between {quote} signs")
        self.take(";")
        return token[len(quote) : -len(quote)]

    def _error(self, token: str, expected: str) -> DataError:
        line = self._text.count("\n", 0, self._position) + 1
        return DataError(f"line {line} of the grammar has {brief(token) if token else 'its end'} for {expected}")


@functools.lru_cache(maxsize=32)
def _read_rules(block: str) -> Mapping[str, tuple[Alternative, ...]]:
    try:
        found = json.loads(_COMMENT_LINE.sub("", block) if "#" in block else block)
    except (ValueError, RecursionError) as error:
        raise DataError(f"a block of the grammar's rules is not valid JSON: {error}") from None
    if not isinstance(found, dict):
        raise DataError("a block of the grammar's rules is not a JSON object")
    rules = {}
    for name, alternatives in found.items():
        if not isinstance(alternatives, list) or not all(map(_is_alternative, alternatives)):
            raise DataError(f"the grammar's rule {brief(name)} is not a list of objects with an 'rhs' text")
        rules[name] = tuple(Alternative(each.get("condition") or "", each["rhs"]) for each in alternatives)
    return rules


def _is_alternative(value: object) -> bool:
    return (
        isinstance(value, dict) and isinstance(value.get("rhs"), str) and isinstance(value.get("condition") or "", str)
    )


def _alternatives(grammar: Grammar, name: str) -> tuple[Alternative, ...]:
    """The alternatives of a rule that can be taken, which end with the first that has no condition."""
    if not (alternatives := grammar.rules.get(name)):
        raise UnsupportedError(f"a grammar without the rule {brief(name)} that it refers to")
    last = next((number for number, each in enumerate(alternatives) if not each.condition), len(alternatives))
    return alternatives[: last + 1]


def _conjuncts(condition: str) -> list[str]:
    return sorted({" ".join(_WORD.findall(part)) for part in condition.split("&")})
