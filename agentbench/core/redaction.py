"""Keeping secrets out of stored files.

No list of names can tell every secret, so a user's text is withheld unless it is declared public. A hash stands in its
place, which still tells two values apart.
"""

import functools
import hashlib
import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any
from urllib.parse import quote, quote_plus, unquote

import numpy as np

from agentbench.core.digest import encode
from agentbench.core.errors import AgentBenchError, UsageError, brief, describe
from agentbench.core.imports import qualified_name

WITHHELD = "$withheld"
"""The key under which a stored option has the hash of its value."""
MASK = "***"
"""What stands for a part that was cut out of an address or a message."""

SECRET_NAME = re.compile(
    r"^(keys?|tokens?)$|[_-](key|token)$|(api|access|secret|auth|bearer|hf|hub)[_-]?(key|token)s?$"
    r"|(secret|password|authorization|cookie|credential)s?$",
    re.IGNORECASE,
)
"""A second guard, for the values that are otherwise stored: numbers, and an environment's arguments."""

ADDRESS = re.compile(r"(?<![a-z0-9+])[a-z][a-z0-9+]*://\S+", re.IGNORECASE)
_HOST = re.compile(r"([\w.-]*|\[[0-9a-fA-F:.]+\])(:\d{1,5})?")
_PLAIN_PATH = re.compile(r"(/(v\d{1,2}|api|openai|chat|completions|models|retrieve|search))*/?")
_AUTHORIZATION = re.compile(r"\b(Bearer|Basic) [\w.~+/=-]{8,}")
_LIKE_A_SECRET = re.compile(
    r"""(?<=\w=)(?:'[^']*'|"[^"]*"|[^\s&,;)=]+)"""  # the value in name=value, as in a query or a connection string
    r"|(?<=\w:)[^\s:@/]+(?=@)"  # the password in user:password@host
    r"|(?<![\w+-])(?=[\w+-]*\d)(?=[\w+-]*[A-Za-z])[\w+-]{20,}"  # a long word of letters and digits
)
"""What is masked in the messages of other code than ours, whose secrets we cannot know."""
_MESSAGE_CHARS = 500
_SHORTEST = 4
_SHORTEST_VARIABLE = 8
_EXCERPT = 12
"""Messages often quote only a part of a value, so any excerpt of this many characters is masked."""


def without_credentials(url: str) -> str:
    """A URL without its user name and password."""
    return re.sub(r"(?<=://)[^/]*@", "", url, count=1)


def public_url(url: str) -> str:
    """A URL that is fit to be shown or stored: its scheme, its host, and a path only if that is a common API's."""
    scheme, separator, rest = url.partition("://") if "://" in url else ("", "", url)
    # An unescaped / ? or # in a password looks like the end of the host, so such an address is masked whole.
    if re.search(r"[/?#].*@", rest):
        return scheme + separator + MASK
    host, slash, path = re.split(r"[?#]", rest.rpartition("@")[2])[0].partition("/")
    if not _HOST.fullmatch(host):
        return scheme + separator + MASK
    return scheme + separator + host + slash + (path if _PLAIN_PATH.fullmatch(slash + path) else MASK)


def url_identity(url: str) -> str:
    """A URL's public form, with a hash if that leaves out a path or a query. Other credentials give the same."""
    whole = without_credentials(url).rstrip("/")
    return whole if (public := public_url(whole)) == whole else f"{public} ({slow_hash('address', whole)})"


def slow_hash(salt: str, value: object) -> str:
    """A short scrypt hash of a plain value.

    The salt names the value's place, and is not random, so that equal configurations are stored alike and can be found.
    """
    return _scrypt(f"agentbench {salt}".encode(errors="replace"), hashlib.sha256(encode(value)).digest())


@functools.lru_cache(1024)
def _scrypt(salt: bytes, content: bytes) -> str:
    return hashlib.scrypt(content, salt=salt, n=1 << 14, r=8, p=1, dklen=6).hex()


def public_names(owner: str, declared: object) -> frozenset[str]:
    """The names in the `public_settings` of a user's agent or credit method."""
    if not isinstance(declared, list | tuple | set | frozenset) or not all(isinstance(n, str) for n in declared):
        raise UsageError(f"{owner}.public_settings must be a list of names, not {brief(declared)}")
    return frozenset(declared)


def withhold(settings: Mapping[Any, Any], public: Collection[str] = ()) -> dict[str, Any]:
    """Settings as a file holds them. Only numbers, booleans, null and the `public` ones stay readable."""
    stored = {}
    for key, value in settings.items():
        name, plain = str(key), _plain(value)
        if name in public or (not any(texts_in(plain)) and not SECRET_NAME.search(name)):
            stored[name] = plain
        else:
            stored[name] = {WITHHELD: slow_hash(name, plain)}
    return stored


def is_withheld(value: object) -> bool:
    """Whether a stored value is only a hash."""
    return isinstance(value, Mapping) and WITHHELD in value


def withheld_texts(settings: Mapping[Any, Any], stored: Mapping[str, Any]) -> Iterator[str]:
    """The texts of these settings that their stored form leaves out."""
    for name, value in settings.items():
        if (plain := _plain(value)) != (kept := stored.get(str(name))):
            own = [str(plain)] if isinstance(plain, int | float) else texts_in(plain)
            yield from set(own).difference(texts_in(kept))


def texts_in(value: object) -> Iterator[str]:
    """Every text in a plain value, keys included."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, Mapping):
        yield from texts_in([*value, *value.values()])
    elif isinstance(value, list | tuple):
        for item in value:
            yield from texts_in(item)


def _plain(value: Any) -> Any:
    """A value as JSON holds it, with nothing left out. An object of another kind is known by its class."""
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, set | frozenset):
        return sorted(map(_plain, value), key=encode)
    if isinstance(value, np.generic | np.ndarray):
        return _plain(value.tolist())
    if isinstance(value, bytes | os.PathLike):
        return os.fsdecode(value)
    return value if value is None or isinstance(value, str | int | float) else qualified_name(value)


def redact(text: str, secrets: Iterable[str] = ()) -> str:
    """A message without these secrets, without the process's variables that could be one, and with public URLs."""
    spellings = {each for secret in (*secrets, *_secret_variables()) for each in _spellings(secret)}
    text = _AUTHORIZATION.sub(rf"\1 {MASK}", ADDRESS.sub(_public_address, text))
    masked = bytearray(len(text))
    for short in (each for each in spellings if _SHORTEST <= len(each) < _EXCERPT):
        for found in re.finditer(re.escape(short), text):
            masked[found.start() : found.end()] = b"\1" * len(short)
    joined = "\0".join(spellings)
    for start in range(len(text) - _EXCERPT + 1):
        if text[start : start + _EXCERPT] in joined:
            masked[start : start + _EXCERPT] = b"\1" * _EXCERPT
    return MASK.join(text[kept.start() : kept.end()] for kept in re.finditer(rb"(?:^|(?<=\x01)(?!\x01))\0*", masked))


def describe_redacted(error: BaseException, secrets: Iterable[str]) -> str:
    """An exception as one line that may be stored. It is cut last, since a secret that is cut short is hard to find."""
    text = redact(describe(error, 4 * _MESSAGE_CHARS), secrets)
    return (text if isinstance(error, AgentBenchError) else _LIKE_A_SECRET.sub(MASK, text))[:_MESSAGE_CHARS]


def _public_address(found: re.Match[str]) -> str:
    address = found[0].rstrip("'\")>,.;:")
    return public_url(address) + found[0][len(address) :]


def _spellings(secret: str) -> Iterator[str]:
    """A secret as messages may quote it. Of an address, the parts count that its public form leaves out."""
    parts = [secret]
    if ADDRESS.fullmatch(secret):
        shown = re.split(r"[:/@?&=#]", public_url(secret))
        parts = [part for part in re.split(r"[:/@?&=#]", secret) if part not in shown]
    for part in parts:
        raw = part.encode(errors="replace")
        yield from (" ".join(part.split()), ascii(part)[1:-1], unquote(part), quote(raw, safe=""), quote_plus(raw))


def _secret_variables() -> Iterator[str]:
    """The values of the environment's variables, apart from short ones and from paths on this machine."""
    for name, value in os.environ.items():
        if name == "PYTEST_CURRENT_TEST":
            continue  # This holds a test's parameters, such as the very message that it expects.
        top = re.match(r"(/|[A-Za-z]:\\)[^/\\:]+", value)
        is_path = top is not None and os.path.isdir(top[0])  # noqa: PTH112 (`Path` raises on a name that is too long)
        if SECRET_NAME.search(name) or (len(value) >= _SHORTEST_VARIABLE and not is_path):
            yield value
