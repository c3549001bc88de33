from typing import Any, Literal

import numpy as np
import pytest
from gymnasium.spaces import Discrete

from agentbench import UsageError
from agentbench.core.options import Options, option


class Base(Options):
    count: int = option(3, ge=1)
    """How many,
    at least one."""
    share: float | None = option(None, gt=0, le=1)
    name: str = "x"
    mode: Literal["a", "b"] | None = None
    flag: bool = False
    extra: dict[str, Any] = option({})
    sizes: list[int] = option([])
    space: Discrete | None = None
    """A type that pydantic does not know."""


class Child(Base):
    count: int = option(5, ge=2)


def test_values_convert_and_only_changes_count():
    options = Child.parse("it", {"count": "5", "share": 1, "name": 2024, "flag": "true", "mode": None})
    assert repr(options.changed()) == "{'share': 1.0, 'name': '2024', 'flag': True}"
    assert type(Child.parse("it", {"count": np.int64(7)}).count) is int
    assert Child.help("count") == "How many, at least one."
    assert Child.help("space") == "A type that pydantic does not know."
    assert Child.help("flag") == ""
    assert Child.parse("it", {"sizes": ["1", 2]}).sizes == [1, 2]


def test_validation_parses_no_source_since_threads_cannot_do_that_at_once(monkeypatch):
    class Fresh(Base):
        pass

    with monkeypatch.context() as patch:
        patch.setattr("ast.parse", None)
        assert Fresh.parse("it", {"count": "4"}).count == 4


def test_options_are_checked_against_each_other():
    class Picky(Base):
        def __post_init__(self):
            if self.count == 3:
                raise ValueError("three is too few")

    for values in ({}, {"flag": True}):
        with pytest.raises(UsageError, match=r"^thing: three is too few$"):
            Picky.parse("thing", values)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("count", 1),
        ("count", 2.5),
        ("count", None),
        ("share", 0),
        ("share", float("nan")),
        ("mode", "c"),
        ("extra", []),
        ("sizes", ["a"]),
        ("space", 3),
    ],
)
def test_a_wrong_value_is_named(name, value):
    with pytest.raises(UsageError, match=f"^thing cannot take {name}=.*: it should be"):
        Child.parse("thing", {name: value})
