"""Noticing keys and local paths in text that is about to be published."""

import re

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
)
_LOCAL_HOST = re.compile(r"(?i)://(localhost|[\d.]+|\[[\da-f:]+\]|[\w.-]+\.(local|localhost|internal|lan))(?![\w.-])")


def leak_in_fact(text: str) -> str | None:
    """What a fact seems to give away. Authors can reword a fact, so the net is wide."""
    if _KEY.search(text) or _NAMED_KEY.search(text):
        return "a key or password"
    if _PATH.search(text):
        return "a local path"
    return "a private address" if _LOCAL_HOST.search(text) else None


def leak_in_action(text: str) -> str | None:
    """What an action seems to give away. Actions are any text and cannot be reworded, so the net is narrow."""
    return "a key or password" if _KEY.search(text) else "a local path" if _HOME.search(text) else None
