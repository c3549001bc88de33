"""Noticing keys and local paths in text that is about to be published."""

import re
from collections.abc import Iterable

_KEY = re.compile(
    r"(?<![\w-])(sk-[\w-]{20}|hf_[A-Za-z0-9]{20}|gh[pousr]_\w{20}|github_pat_\w{20}|A[KS]IA[A-Z0-9]{16}|AIza[\w-]{30}"
    r"|xox[abprs]-[\w-]{10}|eyJ[\w-]{10,200}\.eyJ)|-----BEGIN [A-Z ]{0,20}PRIVATE KEY|Bearer [\w.~+/-]{20}"
    r"|://[^/\s@:]{0,100}:[^/\s@]{1,200}@",
    re.ASCII,
)
_NAMED_KEY = re.compile(
    r"(?i)(api[_-]?key|(access|auth|hf|hub)[_-]?token|secret|password|signature|credential)\s?[=:]\s?\S"
    r"|[?&](key|token|sig)="
)
_HOME = re.compile(r"(?<![\w./-])/(home|Users|root)/[\w.-]|\b[A-Za-z]:[\\/]+Users[\\/]")
_PATH = re.compile(
    r"(?<![^\s\"'`(\[=,;:])(~[\w.-]*/[A-Za-z_.]|\.\.?[/\\]\w|/[\w.-]+/[\w.-]|[A-Za-z]:[\\/]\w|\\\\\w)|file:/"
    r"|\$\{?HOME\b"
)
_LOCAL_HOST = re.compile(
    r"(?i)://([\w-]+|[\d.]+|\[[\da-f:]+\]|[\w.-]+\.(local|localhost|internal|lan))(?![\w.-])"
    r"|\b\d{1,3}(\.\d{1,3}){3}:\d"
)


def leak_in_facts(facts: Iterable[tuple[str, object]]) -> str | None:
    """The first field that seems to give something away, and what. Authors can reword a fact, so the net is wide."""
    texts = ((field, text) for field, value in facts for text in (value if isinstance(value, list) else [value]))
    leaks = ((field, _leak(text)) for field, text in texts if isinstance(text, str))
    return next((f"{field}: seems to hold {leak}" for field, leak in leaks if leak), None)


def _leak(text: str) -> str | None:
    if _KEY.search(text) or _NAMED_KEY.search(text):
        return "a key or password"
    if _PATH.search(text) or _HOME.search(text):
        return "a local path"
    return "a private address" if _LOCAL_HOST.search(text) else None


def leak_in_action(text: str) -> str | None:
    """What an action seems to give away. Actions are any text and cannot be reworded, so the net is narrow."""
    return "a key or password" if _KEY.search(text) else "a local path" if _HOME.search(text) else None
