"""A pytest plugin, loaded by its entry point, whose fixture checks users' own environments for determinism."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any, TypeGuard

import pytest

if TYPE_CHECKING:
    from agentbench.evaluation.determinism.check import CheckResult, CheckTarget

__all__ = ["assert_deterministic"]


@pytest.fixture
def assert_deterministic(request: pytest.FixtureRequest) -> Callable[..., "CheckResult"]:
    """`assert_deterministic(env, **options)` runs `agentbench.check`, and fails the test if it finds a difference."""

    def run(env: "CheckTarget", **options: Any) -> "CheckResult":
        __tracebackhide__ = True
        from agentbench.evaluation.determinism.check import check

        conftests = [each for each in request.config.pluginmanager.get_plugins() if _is_conftest(each)]
        with _by_value([request.module, *conftests]):
            result = check(env, **options)
        if not result:
            pytest.fail(str(result), pytrace=False)
        return result

    return run


def _is_conftest(plugin: object) -> TypeGuard[ModuleType]:
    return isinstance(plugin, ModuleType) and plugin.__name__.rpartition(".")[2] == "conftest"


@contextlib.contextmanager
def _by_value(modules: list[ModuleType | None]) -> Iterator[None]:
    """Pickle by value what these test modules define, if a fresh process could not import them."""
    import cloudpickle

    hidden = [each for each in modules if each and each.__name__ in sys.modules and not _importable(each)]
    for module in hidden:
        cloudpickle.register_pickle_by_value(module)
    try:
        yield
    finally:
        for module in hidden:
            cloudpickle.unregister_pickle_by_value(module)


def _importable(module: ModuleType) -> bool:
    relative = module.__name__.replace(".", "/") + ".py"
    found = next((path for entry in sys.path if (path := Path(entry, relative)).is_file()), None)
    return found is not None and found.samefile(str(module.__file__))
