import pytest

import agentbench
from agentbench import UsageError
from agentbench.baselines.study.design import Design


def test_later_layers_override_earlier_ones(write):
    methods = [
        {"method": "grpo"},
        {"method": "hpo", "options": {"learning-rate": 5}},
        {"method": "gigpo", "grid": {"gamma": [0.9, 1]}, "on": {"textcraft": {"grid": {"learning_rate": [7]}}}},
        {"method": "twice", "settings": [{"a": 1}, {"a": 1.0}, {"a": 2}, {"a": 3}, {"a": 4, "tasks": 1}]},
        {"method": "ppo", "on": {"textcraft": {"skip": True}}},
    ]
    environments = [{"env": "textcraft", "steps": 90, "options": {"tasks": 4}, "tune": {"share": 0.5}}]
    tune = {"grid": {"learning_rate": [1, 2]}, "share": 0.1}
    design = Design(write(methods=methods, environments=environments, tune=tune, options={"tasks": 2}, baseline="hpo"))
    (panel,) = design.panels
    assert (design.mistakes, panel.tuning_budget.amount) == ([], 45)
    assert [(len(row.settings), len(row.tuning_seeds)) for row in panel.rows] == [(2, 2), (1, 0), (2, 2), (4, 1)]
    assert [row.recipe(row.settings[-1], panel.budget).options for row in panel.rows] == [
        {"validations": 4, "tasks": 4, "learning_rate": 2},
        {"validations": 4, "tasks": 4, "learning_rate": 5},
        {"validations": 4, "tasks": 4, "learning_rate": 7, "gamma": 1},
        {"validations": 4, "tasks": 1, "a": 4},
    ]


def test_the_names_of_stored_runs_never_change(write):
    (panel,) = Design(write()).panels
    assert panel.rows[0].recipe({}, panel.budget).name == "textcraft-grpo-e0dd20715892"
    assert Design(write(agents=["random"])).panels[0].agents[0].name == "textcraft-random-1056d1961522"


def test_meta_rl_has_its_heuristic_unless_the_file_names_other_agents(write):
    def labels(**changes):
        environments = [{"env": env, "steps": 1} for env in ("textcraft", "metapointmaze", "metaworldml10")]
        environments.append({"env": "metapointmaze", "label": "own", "steps": 1, "agents": ["oracle"]})
        return [
            [row.label for row in each.agents] for each in Design(write(environments=environments, **changes)).panels
        ]

    assert labels() == [[], ["heuristic"], ["heuristic"], ["oracle"]]
    assert labels(agents=[]) == [[], [], [], ["oracle"]]
    assert labels(agents=["random"]) == [["random"]] * 3 + [["oracle"]]


def test_paths_start_at_the_file(write, tmp_path):
    (tmp_path / "policy").mkdir()
    design = Design(write(model="policy", environments=[{"env": "alfworld", "env_options": {"data": "g"}, "steps": 1}]))
    (panel,) = design.panels
    arguments = panel.rows[0].recipe({}, panel.budget).arguments(design.source)
    assert (arguments["model"], arguments["env_options"]) == (str(tmp_path / "policy"), {"data": str(tmp_path / "g")})


def one(**method):
    return {"methods": [{"method": "grpo", "label": "slow", **method}]}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"seed": 3, **one(grids={})}, r"(?s)has 2 mistakes.*methods 1: .*did you mean 'grid'.*did you mean 'seeds'"),
        ({"seeds": [1, 1]}, "seeds: it lists a seed twice"),
        ({"seeds": [10**6]}, "below 1,000,000"),
        ({"seeds": 10**12}, "it should be a count"),
        ({"tune": {"trainings": 4}}, "'fast' on 'textcraft': its 3 settings cannot share 4 tuning trainings"),
        ({"environments": [{"env": "textcraft"}]}, "it needs one budget"),
        ({"environments": [{"env": "textcraft", "steps": 1}] * 2}, "two environments have the label 'textcraft'"),
        ({"environments": [{"env": "textcraft", "steps": 1}], "rank_by": "threshold"}, "needs its threshold"),
        (one(method="grop"), "method 'slow': no method 'grop'"),
        (one(grid={"a": []}), "methods 1, grid, a: it should have at least 1 item"),
        (one(grid={"a": [1]}, options={"a": 2}), "a is both fixed and tuned"),
        (one(grid={name: list(range(100)) for name in "abcdef"}), "over the limit of 100,000 trainings"),
        (one(options={"updates": 2}), "updates is set by the study"),
        (one(on={"TextCraft": {}}), "'TextCraft' is no environment's label"),
        (one(on={"textcraft": {"skip": True}}), "every method skips it"),
        ({"agents": ["heurstic"]}, "agent 'heurstic': no agent 'heurstic'; did you mean 'heuristic'"),
        ({"agents": [{"agent": "random", "label": "slow"}]}, "agent 'slow': another row has this label"),
        ({"agents": [{"agent": "random", "option": {}}]}, "agents 1: .*did you mean 'options'"),
        ({}, "holds no study, so there is nothing to report"),
    ],
)
def test_a_mistake_is_named(write, changes, message):
    with pytest.raises(UsageError, match=message):
        agentbench.study(write(**changes), report_only=True)


def test_a_date_is_no_option(tmp_path):
    (path := tmp_path / "a.toml").write_text('[[methods]]\nmethod = "grpo"\noptions = { a = 2020-01-01 }')
    with pytest.raises(UsageError, match="methods 1, options, a: it is a date"):
        Design(path)
