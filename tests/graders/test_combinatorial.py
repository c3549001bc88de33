import csv
import math

import numpy as np
import pytest

from agentbench import UsageError
from agentbench.envs.combinatorial.loading import read_orienteering
from agentbench.graders import knapsack_grade, orienteering_grade, pctsp_grade

COORDS = [[0, 0], [3, 0], [3, 4], [0, 40]]
OP = {"coords": COORDS, "prize": [7, 1, 2, 3], "budget": 12}
PCTSP = {"coords": COORDS, "prize": [0, 0.3, 0.7, 0.1], "penalty": [0, 1, 2, 0.5]}


@pytest.mark.parametrize("tour", [[1, 2], [0, 1, 2], (1, 2, 0), np.array([0, 2, 1, 0])])
def test_a_tour_is_closed_whether_or_not_it_names_the_depot(tour):
    assert orienteering_grade(tour, **OP) == (True, 10, "")
    assert pctsp_grade(tour, **PCTSP) == (True, 12.5, "")


@pytest.mark.parametrize("tour", [[], [0], [0, 0]])
def test_staying_home_earns_the_depots_prize(tour):
    assert orienteering_grade(tour, **{**OP, "budget": 0}, metric="GEO") == (True, 7, "")


@pytest.mark.parametrize(
    ("tour", "reason"),
    [([1, 2, 1], "node 1 is named twice"), ([4], "no node 4"), ([-1], "no node -1"), ([1, 0, 2], "goes on after")],
)
def test_a_malformed_tour_is_infeasible(tour, reason):
    for grade in (orienteering_grade(tour, **OP), pctsp_grade(tour, **PCTSP)):
        assert not grade.feasible
        assert math.isnan(grade.objective)
        assert reason in grade.reason


def test_rounding_is_forgiven_only_in_fractions():
    assert (
        orienteering_grade([1, 2], **{**OP, "budget": 11}).reason == "the closed tour is 12 long, but the budget is 11"
    )
    assert orienteering_grade([1], prize=[0, 1], matrix=[[0, 0.1], [0.2, 0]], budget=0.3).feasible
    assert not orienteering_grade([1], prize=[0, 1], matrix=[[0, 0.1], [0.2, 0]], budget=0.299999).feasible
    assert not orienteering_grade([1], prize=[0, 1], matrix=[[0, 1e12], [1e12, 0]], budget=2e12 - 1).feasible


def test_a_short_prize_is_feasible_only_with_every_node():
    assert "prize of 0.8, but needs 1" in pctsp_grade([2, 3], **PCTSP).reason
    assert pctsp_grade([1, 2, 3], **PCTSP, required=5).objective == pytest.approx(47 + math.hypot(3, 36))


@pytest.mark.parametrize(
    ("tour", "changes", "message"),
    [
        ([1.0], {}, "integer indices"),
        ([True, False], {}, "integer indices"),
        (None, {}, "integer indices"),
        ([1], {"prize": [[7, 1, 2, 3]]}, "of one instance"),
        ([1], {"prize": [1, 2]}, r"coords must have the shape \(2, 2\)"),
        ([1], {"budget": math.nan}, "finite numbers"),
        ([1], {"coords": [[0, 0], [1]]}, "finite numbers"),
        ([1], {"coords": None}, "in one way"),
        ([1], {"matrix": np.zeros((4, 4))}, "in one way"),
        ([1], {"metric": "EUC2D"}, "did you mean 'EUC_2D'"),
    ],
)
def test_wrong_arguments_are_refused(tour, changes, message):
    with pytest.raises(UsageError, match=message):
        orienteering_grade(tour, **{**OP, **changes})


def test_every_oplib_tour_fits_its_stated_cost_exactly_and_earns_its_recomputed_score(real_data):
    folder = real_data / "co" / "oplib"
    records = {f"{record.name}.oplib": record for record in read_orienteering(folder)}
    for row in csv.DictReader((folder / "expected.csv").read_text().splitlines()):
        record, kind, cost = records.pop(row["file"]), row["edge_weight_type"], int(row["route_cost"])
        instance = {
            "prize": record.prizes,
            "metric": kind,
            "matrix" if kind == "EXPLICIT" else "coords": record.metric.data,
        }
        assert orienteering_grade(record.tour, budget=cost, **instance) == (True, int(row["recomputed_score"]), "")
        assert not orienteering_grade(record.tour, budget=cost - 1, **instance).feasible
    assert not records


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
