import pytest

from agentbench import UsageError
from agentbench.graders import knapsack_grade

INSTANCE = {"value": [4, 5, 6], "weight": [10**10, 1, 2], "capacity": 10**10 + 1}


def test_a_packing_may_fill_the_capacity():
    assert knapsack_grade([1, 0], **INSTANCE) == (True, 9, "")
    assert knapsack_grade([], **INSTANCE) == (True, 0, "")
    assert knapsack_grade([0, 1], value=[1, 1], weight=[0.1, 0.2], capacity=0.3).feasible


@pytest.mark.parametrize(
    ("items", "reason"),
    [
        ([0, 2], "the items weigh 10000000002, but the capacity is 10000000001"),
        ([1, 1], "item 1 is named twice"),
        ([3], "there is no item 3: they run from 0 to 2"),
    ],
)
def test_an_infeasible_packing_is_explained(items, reason):
    grade = knapsack_grade(items, **INSTANCE)
    assert (grade.feasible, grade.reason) == (False, reason)


def test_flags_are_not_taken_for_indices():
    with pytest.raises(UsageError, match="integer indices"):
        knapsack_grade([True, False, False], **INSTANCE)
