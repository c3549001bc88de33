"""Recognising a game's domain and grammar by a digest of their tokens, and changing their dialect."""

import functools
import json
import re

from agentbench.core.digest import digest
from agentbench.core.errors import DataError
from agentbench.envs.alfworld import pddl
from agentbench.envs.alfworld.dialects import HELP, Dialect, Variant
from agentbench.envs.alfworld.problem import UnsupportedError

# The domain's digest leaves out the two parts that vary among releases, and a grammar's the task and the help text.
_DOMAIN = "f6504b4e21dd5fe48fb81845c52178c17c626e8ce99b7c0c93b55e00e0d93e12"
_GRAMMARS: dict[str, Dialect] = {
    "e988fd1262fa8e9e43cbfbde6115e8c08c63d7ae63e87b91781b0f3660b4ead0": "put",
    "9ac5dae1c6d9388a53741637074171b6029021c4bedbb6f23aff2cb3ea88d601": "move",
}
_HELP_ACTION = "(:action help :parameters (?a - agent) :precondition () :effect (and (checked ?a)))"
_SINK, _BASIN = "( receptacletype ?r sinktype ) ", "( receptacletype ?r sinkbasintype ) "

_STRING_BODY = r'((?:[^"\\\n]|\\.)*+)'
_TASK = re.compile(rf'"Your task is to: {_STRING_BODY}"')
_HELP_TEXT = re.compile(rf'("help\.feedback"\s*:\s*\[\s*\{{\s*"rhs"\s*:\s*)"{_STRING_BODY}"')
_HELP_BLOCK = re.compile(r'action\s+help\s*\{[^{}]*?(?:"""(?s:.*?)"""[^{}]*?)?\}')
_TOKEN = re.compile(r'"""|"(?:[^"\\\n]|\\.)*+"?|#[^\n]*|[\w/-]+|\S')
_MARKUP = re.compile(r'[;|"<>\[\]#{}]|^//')
_PHRASES: dict[Dialect, tuple[str, ...]] = {
    "put": ('"put {o} in/on {r}"', '"You put the {o.name} in/on the {r.name}."', '"You arrive at {lend.name}.'),
    "move": ('"move {o} to {r}"', '"You move the {o.name} to the {r.name}."', '"You arrive at {r.name}.'),
}


def recognise(domain: str, grammar: str) -> tuple[Variant, str]:
    """The variant of the rules that a game is written for, and its task sentence."""
    has_help, sinks_clean = _read_domain(domain)
    sentences = _TASK.findall(grammar)
    if len(sentences) != 1:
        raise UnsupportedError('a grammar without one "Your task is to: " sentence')
    dialect, help_text = _read_grammar(_TASK.sub('""', grammar))
    if has_help and not help_text:
        raise UnsupportedError("a domain whose help action the grammar does not word")
    return Variant(dialect, help_text if has_help else "", sinks_clean), _plain(sentences[0], "task sentence")


def guess_dialect(grammar: str) -> Dialect:
    """The dialect of any grammar, known or not."""
    return "put" if _PHRASES["put"][0] in grammar else "move"


def grammar_tokens(grammar: str) -> list[str]:
    """A grammar without its comments and the white space between its strings."""
    return [token for token in _TOKEN.findall(grammar.lstrip("\ufeff")) if not token.startswith("#")]


def translate(domain: str, grammar: str, dialect: Dialect) -> tuple[str, str]:
    """A domain and grammar in a dialect. All else that they say stays."""
    own = guess_dialect(grammar)
    if own == dialect:
        return domain, grammar
    for old, new in zip(_PHRASES[own], _PHRASES[dialect], strict=True):
        grammar = grammar.replace(old, new)
    domain, grammar = _without_help(domain), _HELP_BLOCK.sub("", grammar)
    if dialect == "move":
        domain = f"{domain.removesuffix(')')}{_HELP_ACTION})"
        rule = json.dumps({"help.feedback": [{"rhs": HELP}]})
        grammar += f'\naction help {{ template :: "help"; feedback :: "#help.feedback#"; grammar :: """{rule}"""; }}\n'
    return domain, grammar


def _without_help(domain: str) -> str:
    return " ".join(pddl.tokens(domain)).replace(" ".join(pddl.tokens(_HELP_ACTION)) + " ", "")


@functools.lru_cache(maxsize=16)
def _read_domain(domain: str) -> tuple[bool, bool]:
    words = pddl.tokens(domain)
    pddl.parse(words, "pddl_domain")
    plain = _without_help(domain)
    if digest(plain.replace(_SINK + _BASIN, _BASIN, 1)) != _DOMAIN:
        raise UnsupportedError("this PDDL domain")
    return plain != " ".join(words), _SINK in plain


@functools.lru_cache(maxsize=16)
def _read_grammar(grammar: str) -> tuple[Dialect, str]:
    dialect = _GRAMMARS.get(digest(grammar_tokens(_HELP_TEXT.sub(r'\1""', grammar))))
    if dialect is None:
        raise UnsupportedError("this grammar")
    found = _HELP_TEXT.search(grammar)
    return dialect, _plain(found[2], "help text", skip=" \t\r\n") if found else ""


def _plain(escaped: str, what: str, skip: str = "") -> str:
    """The text of a grammar's string, which must hold nothing that upstream would expand."""
    try:
        text: str = json.loads(f'"{escaped}"').lstrip(skip)
    except ValueError:
        raise DataError(f"the grammar's {what} is not a JSON string") from None
    if _MARKUP.search(text):
        raise UnsupportedError(f"grammar markup in the {what}")
    return text
