"""The one wording of pydantic's validation errors."""

from collections.abc import Callable, Iterable, Sequence

from pydantic_core import ValidationError

from agentbench.core.errors import brief, suggest

Location = Sequence[str | int]
"""The keys and list positions that lead to a value."""


def dotted(location: Location) -> str:
    """A location as in `panels.0.tasks`."""
    return ".".join(map(str, location))


def explain_invalid(
    error: ValidationError,
    *,
    name: Callable[[Location], str] = dotted,
    fields: Callable[[Location], Iterable[str]] = lambda _: (),
) -> str:
    """The most telling problem of a validation as one line, such as `seed: it should be a valid integer`.

    Args:
        error: What pydantic raised.
        name: How the message calls a location.
        fields: The keys that the object at a location takes, from which one is suggested for an unknown key.
    """
    # A mistyped key is also reported as a missing one, and the first says more.
    problem = min(error.errors(include_url=False), key=lambda each: each["type"] != "extra_forbidden")
    location, kind = problem["loc"], problem["type"]
    if kind == "extra_forbidden":
        location, key = location[:-1], str(location[-1])
        known = list(fields(location))
        cause = f"it has the unknown field {brief(key)}" + (f"; {suggest(key[:60], known)}" if known else "")
    elif kind == "missing":
        location, cause = location[:-1], f"it lacks the field {location[-1]!r}"
    elif kind in ("model_type", "dict_type"):
        cause = "it should be an object with keys and values"
    else:
        text = problem["msg"].removeprefix("Value error, ")
        subject, _, rest = text.partition(" ")
        cause = f"it {rest}" if subject in ("Input", "String", "List", "Tuple") else text
    return f"{where}: {cause}" if (where := name(location)) else cause
