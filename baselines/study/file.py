"""The file in which a user describes a study."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, JsonValue, ValidationError

from agentbench.core.errors import UsageError
from agentbench.core.validation import Location, explain_invalid
from agentbench.data.config import read_config

FIRST_TUNING_SEED = 1_000_000
"""The seeds of the final trainings lie below this one, so that none has a part in the choice of settings."""
MOST_TRAININGS = 100_000


def _underscored(values: dict[str, Any]) -> dict[str, Any]:
    renamed = {name.replace("-", "_"): value for name, value in values.items()}
    if len(renamed) < len(values):
        raise ValueError("it gives an option both with hyphens and with underscores; keep one")
    return renamed


def _seeds(given: JsonValue) -> list[int]:
    seeds: Any = list(range(given)) if type(given) is int and given <= MOST_TRAININGS else given
    if not (isinstance(seeds, list) and seeds and all(type(s) is int and 0 <= s < FIRST_TUNING_SEED for s in seeds)):
        raise ValueError(f"it should be a count, or a list of whole numbers from 0 and below {FIRST_TUNING_SEED:,}")
    if len(set(seeds)) < len(seeds):
        raise ValueError("it lists a seed twice")
    return sorted(seeds)


Values = Annotated[dict[str, JsonValue], AfterValidator(_underscored)]
Grid = Annotated[dict[str, Annotated[list[JsonValue], Field(min_length=1)]], AfterValidator(_underscored)]
Count = Annotated[int, Field(ge=1)]
Label = Annotated[str, Field(min_length=1, max_length=100)]


class _Table(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, frozen=True, allow_inf_nan=False, defer_build=True)


class Tune(_Table):
    """How settings are chosen. An environment's keys override the study's."""

    grid: Grid = {}
    trainings: Count | None = None
    share: Annotated[float, Field(gt=0, le=1)] = 1.0
    criterion: Literal["area", "last"] = "area"


class Test(_Table):
    """How a final training is scored. An environment's keys override the study's."""

    policy: Literal["best", "last"] = "best"
    env_options: Values = {}
    options: Values = {}
    limit: Count | None = None
    repeats: Count = 1


class Agent(_Table):
    """An agent that needs no training, and is scored beside the methods."""

    agent: Annotated[str, Field(min_length=1)]
    label: Label | None = None
    options: Values = {}


Agents = list[Annotated[Agent, BeforeValidator(lambda given: {"agent": given} if isinstance(given, str) else given)]]


class Environment(_Table):
    """An environment, with the budget that every method has on it."""

    env: str
    label: Label | None = None
    env_options: Values = {}
    steps: Count | None = None
    tokens: Count | None = None
    instances: Count | None = None
    updates: Count | None = None
    threshold: float | None = None
    metric: str = "score"
    agents: Agents | None = None
    options: Values = {}
    tune: Tune = Tune()
    test: Test = Test()


class _Choices(_Table):
    options: Values = {}
    grid: Grid = {}
    settings: Annotated[list[Values], Field(min_length=1)] | None = None


class Override(_Choices):
    """What differs about a method on one environment."""

    skip: bool = False


class Method(_Choices):
    """A row of the tables."""

    method: str
    label: Label | None = None
    preset: str | None = None
    model: str | None = None
    reference: bool = False
    on: dict[str, Override] = {}


class StudyFile(_Table):
    """The whole file."""

    environments: Annotated[list[Environment], Field(min_length=1)]
    methods: Annotated[list[Method], Field(min_length=1)]
    agents: Agents | None = None
    seeds: Annotated[Any, AfterValidator(_seeds)] = [0, 1, 2, 3, 4]
    baseline: str | None = None
    rank_by: Literal["test", "area", "threshold"] = "test"
    preset: str | None = None
    model: str | None = None
    options: Values = {}
    validations: Annotated[int, Field(ge=1, le=1000)] = 20
    tune: Tune = Tune()
    test: Test = Test()
    out: Annotated[str, Field(min_length=1)] | None = None
    keep: Literal["figures", "policies", "everything"] = "policies"
    device: str = "auto"
    threads: Count = 1


def read_study_file(path: Path) -> StudyFile:
    """Read a study's file, or name every key that is unknown, missing or of the wrong type."""
    try:
        return StudyFile.model_validate(read_config(path, "a study"))
    except ValidationError as error:
        problems: list[Any] = error.errors(include_url=False)
        raise refusal(path, map(_explain, problems)) from None


def refusal(path: Path, mistakes: Iterable[str]) -> UsageError:
    """One error for all the mistakes of a file."""
    first, *others = listed = list(dict.fromkeys(mistakes))
    if not others:
        return UsageError(f"{path}: {first}")
    lines = (f"({number}) {mistake}" for number, mistake in enumerate(listed, 1))
    return UsageError("\n".join((f"{path}: has {len(listed)} mistakes:", *lines)))


def _explain(problem: Any) -> str:
    if problem["type"] == "invalid-json-value":
        return f"{_place(problem['loc'])}: it is a date or a time; put it in quotes"
    return explain_invalid(ValidationError.from_exception_data("", [problem]), name=_place, fields=_fields)


def _place(location: Location) -> str:
    """A location as in `methods 2, grid`, with items counted from 1."""
    return "".join(f" {key + 1}" if isinstance(key, int) else f", {key}" for key in location).removeprefix(", ")


def _fields(location: Location) -> Iterable[str]:
    tables: dict[object, type[_Table]] = {"environments": Environment, "methods": Method, "tune": Tune, "test": Test}
    tables["agents"] = Agent
    if "on" in location:
        return Override.model_fields
    return next((tables[key] for key in reversed(location) if key in tables), StudyFile).model_fields
