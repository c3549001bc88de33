"""The methods to measure, each under its label."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

from agentbench.baselines.credit.estimators import Estimator, make_estimator
from agentbench.core.errors import UsageError, brief

DEFAULT_METHODS = (
    "grpo",
    "ppo",
    "gigpo",
    "vineppo",
    "hpo",
    "hpo,hindsight=offline",
    "agentopsd",
    "twice",
    "twice,noise=independent",
)

Methods = Iterable[str | object] | Mapping[str, str | object]


def make_entries(methods: Methods) -> dict[str, Estimator]:
    """Estimators from texts such as `twice,noise=independent` and from objects. A mapping's keys are their labels."""
    if isinstance(methods, str) or not isinstance(methods, Iterable):
        raise UsageError(f"methods must be a list or a mapping, not {brief(methods)}")
    entries: dict[str, Estimator] = {}
    for given, method in methods.items() if isinstance(methods, Mapping) else ((None, each) for each in methods):
        estimator = make_estimator(*_parse(method)) if isinstance(method, str) else make_estimator(method, {})
        label = str(given or (method if isinstance(method, str) else estimator.name))
        if label in entries:
            raise UsageError(f"the method {label!r} is listed twice; keep one")
        entries[label] = estimator
    if not entries:
        raise UsageError("no method is listed; name one, or leave the list out to measure all")
    return entries


def _parse(text: str) -> tuple[str, dict[str, Any]]:
    name, *pairs = (part.strip() for part in text.split(","))
    options: dict[str, Any] = {}
    for pair in pairs:
        key, equals, value = pair.partition("=")
        key = key.strip().replace("-", "_")
        if not key or not equals or key in options:
            raise UsageError(f"write a method as NAME,KEY=VALUE,... with each key once, not {brief(text)}")
        try:
            options[key] = json.loads(value, parse_constant=str)
        except (ValueError, RecursionError):
            options[key] = {"None": None, "True": True, "False": False}.get(value, value)
    return name, options
