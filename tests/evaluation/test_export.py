import json

import pytest

from agentbench import DataError, Reply, UsageError, evaluate, export

ROWS = [
    {
        "question": "Who found X-rays?",
        "answer": "Röntgen",
        "ctxs": [{"title": "X-ray", "text": "Röntgen found X-rays."}],
    },
    {"question": "Where is Paris?", "answer": "France", "ctxs": [{"title": "Paris", "text": "Paris is in France."}]},
]
SAID = ["<think>Hm</think><search>X-rays</search>", "No idea", "<answer>Röntgen</answer>"]


class Model:
    def act(self, turns):
        return [Reply(text := SAID[len(turn.history)] + " " * (len(turn.history) != 1), text=text) for turn in turns]


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "qa.json").write_text(json.dumps(ROWS))
    evaluate("searchqa", Model, env_options={"data": tmp_path / "qa.json"}, out=tmp_path / "run")
    return tmp_path


def exported(folder, **options):
    count = export(folder / "run", folder / "out.jsonl", **options)
    samples = [json.loads(line) for line in (folder / "out.jsonl").read_text().splitlines()]
    assert count == len(samples)
    return samples


@pytest.mark.parametrize(("layout", "lengths"), [(None, [2]), ("turns", [6]), ("rebuild", [2, 2, 2])])
def test_the_spans_are_exactly_what_the_agent_wrote(folder, layout, lengths):
    samples = exported(folder, only_success=True, layout=layout)
    assert [len(sample["messages"]) for sample in samples] == lengths
    spans = [(sample["messages"][at], start, end) for sample in samples for at, start, end in sample["agent_spans"]]
    assert [message["content"][start:end] for message, start, end in spans] == SAID
    assert "Röntgen found X-rays." in "".join(message["content"] for message in samples[-1]["messages"])


def test_failures_are_kept_unless_asked(folder):
    assert [sample["success"] for sample in exported(folder)] == [True, False]


def test_the_runs_own_chat_layer_is_used(folder):
    options = {"layout": "turns", "window": 1, "system": "Be brief."}
    run = evaluate("searchqa", Model, env_options={"data": folder / "qa.json"}, agent_options=options, limit=1)
    assert export(run, folder / "out.jsonl") == 3
    last = json.loads((folder / "out.jsonl").read_text().splitlines()[-1])["messages"]
    assert [message["role"] for message in last] == ["system", "user", "assistant", "user", "assistant"]


def test_moved_data_is_accepted_and_changed_data_is_not(folder):
    expected = exported(folder)
    (folder / "qa.json").rename(folder / "moved.json")
    assert exported(folder, env_options={"data": folder / "moved.json"}) == expected
    before = (folder / "out.jsonl").read_bytes()
    (folder / "qa.json").write_text(json.dumps(ROWS[:1]))
    with pytest.raises(DataError, match="other data"):
        exported(folder)
    assert (folder / "out.jsonl").read_bytes() == before


def test_a_run_is_never_overwritten(folder):
    with pytest.raises(UsageError, match="belongs to a run"):
        export(folder / "run", folder / "run" / "episodes.jsonl")
    with pytest.raises(UsageError, match="the run's own data"):
        export(folder / "run", folder / "qa.json")
