import gymnasium
import pytest

from agentbench import UsageError, check
from agentbench.core.env import Outcome
from tests.faulty import Faulty
from tests.toy import Count


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("set", "the hash seed"),
        ("random", "a global random generator"),
        ("numpy", "a global random generator"),
        ("clock", "the clock"),
        ("date", "the clock"),
        ("instance", "state that survives a reset"),
        ("module", "state that survives a reset"),
        ("entropy", "something that differs in every process"),
    ],
)
def test_a_planted_fault_is_caught_with_its_turn_field_and_cause(fault, cause):
    result = check(Faulty, env_options={"fault": fault}, episodes=2)
    assert not result
    assert (result.difference.seed, result.difference.turn, result.difference.field) == (0, 2, "info.extra.value")
    assert result.difference.cause.startswith(cause)
    assert "; and" not in result.difference.cause


def test_state_outside_the_snapshot_is_caught():
    class Forgetful(Count):
        def _start(self, task):
            self.steps = 0
            return 0

        def _advance(self, now, action):
            self.steps += 1
            return Outcome(self.steps)

    difference = check(Forgetful, episodes=1).difference
    assert (difference.turn, difference.field) == (1, "observation")
    assert difference.cause == "state that a snapshot does not hold"


@pytest.mark.parametrize("env", ["Faulty-v0", "tests.faulty:Faulty-v0", "tests.faulty:Faulty"])
def test_a_sound_environment_passes_under_any_name(env):
    result = check(env, episodes=2)
    assert (bool(result), result.turns) == (True, 6)


def test_gymnasiums_own_pass_and_a_timer_can_be_ignored():
    def timed():
        return gymnasium.wrappers.RecordEpisodeStatistics(gymnasium.make("CartPole-v1"))

    assert check("Taxi-v4" if "Taxi-v4" in gymnasium.registry else "Taxi-v3", episodes=1, turns=10)
    assert check(timed, episodes=2, ignore=["info.episode.t"], agent=lambda observation, info: 0)


@pytest.mark.parametrize(
    ("env", "options", "message"),
    [
        (Faulty, {"fault": "crash"}, "raised at turn 2 with seed 0: ZeroDivisionError"),
        ("CartPol-v1", {}, "did you mean 'CartPole-v1'"),
        ("searchqa", {"top": 1}, "has no option 'top'"),
        (Faulty(), {}, "give its id, its class or a function"),
    ],
)
def test_what_cannot_be_checked_is_not_passed(env, options, message):
    with pytest.raises(UsageError, match=message):
        check(env, env_options=options, episodes=1)
