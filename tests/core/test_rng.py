from collections import Counter

import pytest
from scipy.stats import chisquare

from agentbench.core.rng import Rng, mix, permuted


def test_the_stream_is_splitmix64():
    # The reference implementation's first outputs from seed 1234567.
    states = [(1234567 + step * 0x9E3779B97F4A7C15) % 2**64 for step in (1, 2, 3)]
    assert list(map(mix, states)) == [6457827717110365317, 3203168211198807973, 9817491932198370423]


def test_draws_are_frozen():
    rng = Rng(0, "frozen")
    draws = [rng.bits(), rng.random(), rng.between(5, 9), rng.choice("abc"), rng.shuffled(range(5))]
    assert draws == [10869718435081636066, 0.8593923502822111, 6, "a", [3, 2, 1, 0, 4]]
    assert [permuted(position, 7, "frozen") for position in range(7)] == [3, 4, 2, 0, 6, 1, 5]


def test_arrays_continue_the_same_stream():
    one, other = Rng("k"), Rng("k")
    assert [one.bits(), *one.bits_array(5).tolist(), one.bits()] == [other.bits() for _ in range(7)]


def test_neighbouring_keys_share_nothing():
    drawn = [value for seed in range(20) for index in range(20) for value in Rng(seed, index).bits_array(5).tolist()]
    assert len(set(drawn)) == len(drawn)


def test_shuffles_are_uniform():
    counts = Counter(tuple(Rng(seed).shuffled("abcd")) for seed in range(4800))
    assert len(counts) == 24
    assert chisquare(list(counts.values())).pvalue > 0.001


def test_sampling_a_huge_range_and_nothing():
    assert len(set(Rng(1).sample(range(10**15), 100))) == 100
    with pytest.raises(ValueError, match="nothing"):
        Rng(1).sample("ab", 3)


@pytest.mark.parametrize("count", [1, 2, 3, 16, 17, 1000])
def test_permuted_is_a_permutation(count):
    assert sorted(permuted(position, count, "key") for position in range(count)) == list(range(count))
