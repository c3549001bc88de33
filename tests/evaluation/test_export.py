import json
import shutil
import sys

import pytest

from agentbench import DataError, Reply, Run, UsageError, evaluate, export, view
from agentbench.rollout.chats.tools import call_text
from agentbench.rollout.llm_agent import ChatAgent, ChatCompletion, ContextOverflowError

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
        texts = [SAID[len(turn.history)] + " " * (len(turn.history) != 1) for turn in turns if turn.messages]
        return [Reply(text, text=text) for text in texts]


class Server(ChatAgent):
    """Gives the answers in order, keeps the prompts that it answered, and refuses those of too many messages."""

    def __init__(self, answers, most_messages=99):
        self.answers, self.most_messages, self.prompts = answers, most_messages, []

    async def complete(self, messages, tools, seed):
        if len(messages) > self.most_messages:
            raise ContextOverflowError
        self.prompts.append(messages)
        answer = self.answers[len(self.prompts) - 1]
        return ChatCompletion(answer) if isinstance(answer, str) else answer


class Scaffold:
    """Writes its own prompt, and starts it anew at the turn `restart`."""

    def __init__(self, tell=True, restart=None):
        self.tell, self.restart = tell, restart

    def act(self, turns):
        replies = []
        for turn in turns:
            number = len(turn.history)
            if number in (0, self.restart):
                self.messages = [{"role": "system", "content": "Mine."}]
            self.messages.append({"role": "user", "content": turn.observation})
            text = f"PLAN {number}</search> and more"
            messages = self.messages if self.tell else None
            replies.append(Reply(SAID[number], text=text, messages=messages, metadata={"turn": number}))
            self.messages.append({"role": "assistant", "content": text})
        return replies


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


def played(folder, agent, **options):
    """Store a run of the first question in place of the fixture's."""
    shutil.rmtree(folder / "run")
    data = {"data": folder / "qa.json"}
    return evaluate("searchqa", agent, env_options=data, agent_options=options, limit=1, out=folder / "run")


def trained_on(samples):
    return [each["messages"][at]["content"][start:end] for each in samples for at, start, end in each["agent_spans"]]


def prompts_of(samples):
    return [each["messages"][:at] for each in samples for at, _, _ in each["agent_spans"]]


@pytest.mark.parametrize(("layout", "lengths"), [(None, [2]), ("turns", [6])])
def test_the_spans_are_exactly_what_the_agent_wrote(folder, layout, lengths):
    samples = exported(folder, only_success=True, layout=layout)
    assert [len(sample["messages"]) for sample in samples] == lengths
    assert trained_on(samples) == SAID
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
    with pytest.raises(UsageError, match="is not an export"):
        export(folder / "run", folder / "qa.json")


def test_a_new_file_is_not_put_among_the_runs_data(folder):
    (folder / "data").mkdir()
    (folder / "qa.json").rename(folder / "data" / "test.json")
    run = evaluate("searchqa", Model, env_options={"data": folder / "data"})
    with pytest.raises(UsageError, match="the run's own data"):
        export(run, folder / "data" / "chat.jsonl")


def test_a_models_replies_are_not_moved_to_rebuilt_prompts_but_its_actions_are(folder):
    with pytest.raises(UsageError, match="answered prompts in the continue layout"):
        exported(folder, layout="rebuild")
    samples = exported(folder, only_success=True, layout="rebuild", actions_only=True)
    assert trained_on(samples) == ["<search>X-rays</search>", *SAID[1:]]
    assert [len(sample["messages"]) for sample in samples] == [2, 2, 2]


@pytest.mark.parametrize(("restart", "lengths"), [(None, [7]), (2, [5, 3])])
def test_a_scaffolds_own_messages_and_metadata_are_written(folder, restart, lengths):
    played(folder, Scaffold, restart=restart)
    samples = exported(folder)
    assert [len(sample["messages"]) for sample in samples] == lengths
    assert all(sample["messages"][0] == {"role": "system", "content": "Mine."} for sample in samples)
    assert trained_on(samples) == [f"PLAN {turn}</search> and more" for turn in range(3)]
    assert [each["turn"] for sample in samples for each in sample["metadata"]] == [0, 1, 2]
    with pytest.raises(UsageError, match="sent its own messages"):
        exported(folder, layout="turns")


def test_replies_to_an_unknown_prompt_are_never_paired_with_ours(folder):
    played(folder, Scaffold, tell=False)
    with pytest.raises(UsageError, match="which prompts the model answered"):
        exported(folder)
    assert not (folder / "out.jsonl").exists()
    assert "PLAN" not in json.dumps(exported(folder, actions_only=True))


def test_an_episode_whose_prompt_the_agent_shortened_is_left_out(folder):
    class Clipping(Model):
        def act(self, turns):
            texts = [reply.text for reply in super().act(turns)]
            return [
                Reply(text=text, overflow="Paris" in turn.messages[0]["content"])
                for text, turn in zip(texts, turns, strict=True)
            ]

    run = evaluate("searchqa", Clipping, env_options={"data": folder / "qa.json"})
    with pytest.warns(UserWarning, match="1 episode.s. were left out"):
        assert export(run, folder / "out.jsonl") == 1


def test_a_prompt_that_overflowed_is_written_as_it_was_sent(folder):
    server = Server(SAID, most_messages=3)
    server.layout = "turns"
    assert played(folder, server).summary.overflows == 1
    samples = exported(folder)
    assert (prompts_of(samples), trained_on(samples), len(samples)) == (server.prompts, SAID, 2)


def test_a_servers_reasoning_is_kept_and_stays_out_of_later_prompts(folder):
    server = Server([ChatCompletion("<search>X-rays</search>", reasoning="Hm"), SAID[2]])
    server.layout = "turns"
    played(folder, server)
    samples = exported(folder)
    assert (prompts_of(samples), trained_on(samples)) == (server.prompts, [SAID[0], SAID[2]])


@pytest.mark.parametrize("layout", ["turns", "rebuild"])
def test_tool_calls_are_written_as_calls_and_examples_are_not_trained_on(folder, layout):
    calls = [("search", {"query": "X-rays"}), ("answer", {"answer": "Röntgen"})]
    server = Server([f"<think>Hm</think>{call_text(*call)}" for call in calls])
    examples = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Ho"}]
    server.chat_fields = {"chat": "tools", "examples": examples, "layout": layout}
    assert played(folder, server).summary.success.mean == 1
    samples = exported(folder)
    assert (prompts_of(samples), trained_on(samples)) == (server.prompts, ["<think>Hm</think>"] * 2)
    said = [sample["messages"][at] for sample in samples for at, _, _ in sample["agent_spans"]]
    assert [tuple(message["tool_calls"][0]["function"].values()) for message in said] == calls
    assert [tool["function"]["name"] for tool in samples[0]["tools"]] == ["search", "answer"]


def test_react_replies_are_written_without_a_made_up_observation(folder):
    said = ["Thought: Hm\nAction: search[X-rays]", "Action: answer[Röntgen]"]
    server = Server([f"{text}\nObservation: made up" for text in said])
    server.chat_fields = {"chat": "react"}
    assert played(folder, server).summary.success.mean == 1
    samples = exported(folder)
    assert (prompts_of(samples), trained_on(samples), len(samples)) == (server.prompts, said, 1)


def rewrite_records(folder, change):
    path = folder / "run" / "episodes.jsonl"
    path.write_text("".join(json.dumps(change(json.loads(line))) + "\n" for line in path.read_text().splitlines()))


def as_first_release(record):
    return {key: value for key, value in record.items() if key not in ("prompts", "messages", "metadata")}


def test_a_run_of_the_first_release_is_exported_where_its_prompts_were_ours(folder):
    expected = exported(folder, layout="turns")
    rewrite_records(folder, as_first_release)
    assert exported(folder, layout="turns") == expected
    rewrite_records(folder, lambda record: record | {"overflows": 1})
    with pytest.raises(UsageError, match="which prompts"):
        exported(folder)
    played(folder, Scaffold)
    rewrite_records(folder, as_first_release)
    with pytest.raises(UsageError, match="which prompts"):
        exported(folder)


def test_a_recorded_parser_is_never_imported(folder, monkeypatch):
    (folder / "own_parser.py").write_text("def parse(text):\n    return text\n")
    monkeypatch.syspath_prepend(folder)
    server = Server(SAID)
    server.chat_fields = {"parser": "own_parser:parse"}
    played(folder, server)
    (folder / "own_parser.py").rename(folder / "other_parser.py")
    path = folder / "run" / "run.json"
    path.write_text(path.read_text().replace("own_parser:", "other_parser:"))
    monkeypatch.syspath_prepend(folder)
    assert trained_on(exported(folder)) == SAID
    view(Run.open(folder / "run"))
    rewrite_records(folder, as_first_release)
    with pytest.raises(UsageError, match="which prompts"):
        exported(folder)
    rewrite_records(folder, lambda record: record | {"actions": [None] * 3})
    with pytest.raises(DataError, match="does not replay"):
        exported(folder)
    assert "other_parser" not in sys.modules
