import gzip
import io
import json
import lzma
import shutil

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentbench import Batch, DataError, UsageError
from agentbench.envs.searchqa import tasks as loading
from agentbench.envs.searchqa.env import SearchQA
from agentbench.envs.searchqa.loading.cells import unpack
from agentbench.graders import qa_sub_em

ROWS = [
    {"id": "a", "question": "Who, then", "golden_answers": ["Röntgen", "O'Neil"]},
    {"id": "b", "question": "When?", "golden_answers": ["1901"]},
]
JSONL = "".join(json.dumps(row) + "\n" for row in ROWS)
CSV = 'id,question,golden_answers\na,"Who, then","[""Röntgen"", ""O\'Neil""]"\nb,When?,1901\n'


def parquet(rows):
    sink = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), sink)
    return sink.getvalue()


def row(number, **more):
    return {"question": f"Q{number}?", "answer": f"A{number}", **more}


COPIES = {
    "bom and crlf": "\ufeff" + JSONL.replace("\n", "\r\n\r\n"),
    "array": json.dumps(ROWS, indent=1),
    "wrapped": json.dumps({"version": 1, "data": ROWS}),
    "gz": gzip.compress(JSONL.encode()),
    "xz": lzma.compress(CSV.encode()),
    "parquet": parquet(ROWS),
    "csv": CSV,
    "csv with bom, crlf and blank lines": "\ufeff\r\n" + CSV.replace("\n", "\r\n\r\n"),
    "semicolons and header case": "ID;Question;Golden Answers\na;Who, then;['Röntgen', \"O'Neil\"]\nb;When?;[1901]\n",
    "numpy": "id\tquestion\tanswers\na\tWho, then\t['Röntgen' \"O'Neil\"]\nb\tWhen?\tarray(['1901'], dtype='<U4')\n",
}


@pytest.mark.parametrize("name", COPIES)
def test_a_copy_gives_the_same_tasks_and_fingerprint(write, load, name):
    clean, copy = load(write("clean.jsonl", JSONL)), load(write("elsewhere/train.bin", COPIES[name]))
    assert [task[:3] for task in clean.tasks] == [("a", "Who, then?", ("Röntgen", "O'Neil")), ("b", "When?", ("1901",))]
    assert (copy.tasks, copy.fingerprint) == (clean.tasks, clean.fingerprint)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "row 1: the file is empty"),
        (JSONL[:-9], "line 2: the file is cut short"),
        (gzip.compress(JSONL.encode())[:-30], "cut short"),
        (parquet(ROWS)[:-20], "row 1: the parquet file is cut short"),
        ("<html><body>Not found</body></html>", "row 1: is not JSON, and has no header"),
        ([{"id": 1, "contents": "T\ntext"}], "row 1: is a passage, not a question"),
        ([row(1), {"answer": "x"}], "row 2: has no question among its columns"),
        ([row(1), row(2, question=" ")], "row 2: has no question: 'question' is empty"),
        ([row(1, question=["a"])], r"row 1: has \['a'\] where text should be"),
        ([row(1), row(2, answer=[""])], "row 2: has no answer: 'answer' is empty"),
        ([row(1, answer=float("nan"))], "row 1: has no answer"),
        ([row(1, answer={"a": 1})], "row 1: has the answer {'a': 1}"),
        ([row(1, answer="['a', 'b")], "row 1: .* starts as a list but is cut short"),
        ("question,reply\nQ,A\n", r"row 1 \(line 2\): has no answer among its columns \['question', 'reply'\]"),
        ([row(1, answerable=False)], "holds no questions with answers"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_a_bad_file_gives_one_line_with_file_row_and_cause(write, load, content, message):
    path = write("bad.jsonl", content)
    with pytest.raises(DataError, match=message) as caught:
        load(path)
    assert str(caught.value).startswith(str(path))
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize(
    ("fields", "golds"),
    [
        ({"answer": 0}, ("0",)),
        ({"answer": [1990.0, 2.5, "x", "x", None]}, ("1990", "2.5", "x")),
        ({"answer": False}, ("no",)),
        ({"answer": "None"}, ("None",)),
        ({"answer": "Paris, Texas"}, ("Paris, Texas",)),
        ({"answer": "[sic] it"}, ("[sic] it",)),
        ({"answer": "[REC]"}, ("[REC]",)),
        ({"answer": "('Til) Dawn"}, ("('Til) Dawn",)),
        ({"answer": "[np.str_('a'), np.int64(2)]"}, ("a", "2")),
        ({"answer": "a", "answer_aliases": ["b"]}, ("a", "b")),
        ({"answer": {"value": "a", "aliases": ["b"]}}, ("a", "b")),
        ({"answers": "{'text': array(['a'], dtype=object), 'answer_start': array([7], dtype=int32)}"}, ("a",)),
        ({"reward_model": "{'ground_truth': {'target': array(['a', 'b'],\n dtype=object)}}"}, ("a", "b")),
        ({"env_kwargs": {"ground_truth": {"target": ["a"]}}}, ("a",)),
    ],
)
def test_answers(write, load, fields, golds):
    assert load(write("q.jsonl", [{"question": "Q", **fields}])).tasks[0].golds == golds


@given(st.lists(st.text(st.characters(exclude_characters="\0", exclude_categories=["Cs"])), min_size=1, max_size=40))
def test_printed_lists_are_read_back(texts):
    array = np.array(texts, dtype=object)
    assert [unpack(text) for text in (json.dumps(texts), str(texts), str(array), repr(array))] == [texts] * 4


def test_deep_brackets_are_only_text():
    assert unpack("[" * 100_000) == "[" * 100_000


def test_ids_are_unique_and_types_are_found(write, load):
    rows = [row(0), row(1, id=7, data_source="nq"), row(2, id=7, data_source="popqa", metadata={"prop": "genre"})]
    rows += [
        row(3, _id="x", type="bridge"),
        row(4, id="x", prop="genre"),
        row(5, id="x#2", question_decomposition=[1, 2]),
    ]
    assert [(task.id, task.type) for task in load(write("q.jsonl", rows)).tasks] == [
        ("0", "question"),
        ("nq/7", "nq"),
        ("popqa/7", "popqa"),
        ("x", "bridge"),
        ("x#3", "genre"),
        ("x#2", "2hop"),
    ]


def test_a_prompt_column_is_used_where_it_instructs(write, load):
    def user(text):
        return {"role": "user", "content": text}

    rows = [
        row(0, prompt=[user("Use <answer>. Question: Q0?\n")]),
        row(1, prompt=[user("Q1")]),
        row(2, prompt=[{"role": "system", "content": "Be nice."}, user("Q2?")]),
        row(3, prompt=[{"role": "system", "content": "Use <answer>."}, user("Q3?")]),
        {"prompt": [user("Use <search>. Question: Q4")], "answer": "A4"},
    ]
    path = write("q.jsonl", rows)
    env = load(path)
    ours = load(write("plain.jsonl", [row(1), row(2)]))
    assert [env.reset(seed=number)[0] for number in range(5)] == [
        "Use <answer>. Question: Q0?\n",
        ours.reset(seed=0)[0],
        ours.reset(seed=1)[0],
        "Use <answer>.\n\nQ3?",
        "Use <search>. Question: Q4",
    ]
    assert env.tasks[4].question == "Q4?"
    assert load(path, prompt="> {question}").reset(seed=0)[0] == "> Q0?"


def test_a_single_file_has_splits_only_by_two_labels(write, load):
    one = write("test.jsonl", [row(0, split="test"), row(1, split="test")])
    assert [load(one, split=split).task_ids for split in (None, "train", "other")] == [("0", "1")] * 3
    two = write("two.jsonl", [row(0, split="Validation"), row(1, extra_info={"split": "train"})])
    assert [load(two, split=split).task_ids for split in (None, "test", "all")] == [("1",), ("0",), ("1", "0")]


@pytest.mark.parametrize("packing", [None, "zip", "gztar"])
def test_folders_and_archives_have_splits_by_name(write, load, tmp_path, packing):
    write("set/hotpot_train_v1.1.json", [row(0, context=[["T", ["One.", " Two."]]])])
    write("set/validation/part.csv", "question,answer\nQ1,A1\n")
    write("set/test.jsonl", [{"question": "private"}])
    write("set/corpus.jsonl", [{"id": 1, "contents": "U\nThree."}])
    write("set/README.md", "words")
    data = shutil.make_archive(tmp_path / "packed", packing, tmp_path, "set") if packing else tmp_path / "set"
    train, test, both = (load(data, split=split, corpus=None) for split in (None, "test", "all"))
    assert (train.task_ids, test.task_ids) == (("hotpot_train_v1.1/0",), ("validation/part/0",))
    assert both.tasks == train.tasks + test.tasks
    assert both.fingerprint == load(tmp_path / "set", split="all", corpus=None).fingerprint
    assert {hit.text for hit in test.retriever.search(["two three"])[0]} == {"One. Two.", "Three."}
    with pytest.raises(UsageError, match="no split 'hard'; set split to one of train, dev, all"):
        load(data, split="hard")


def test_a_test_file_with_some_answers_must_have_them_all(write, load):
    with pytest.raises(DataError, match="row 1: has no answer"):
        load(write("set/test.jsonl", [{"question": "Q"}, row(1)]).parent)


@pytest.mark.parametrize(
    "fields",
    [
        {"ctxs": [{"title": "My Title", "text": "Some text."}] * 2},
        {"ctxs": "[{'title': 'My Title', 'text': 'Some text.'}]"},
        {"paragraphs": [{"title": "My Title", "paragraph_text": "Some text."}]},
        {"context": [["My Title", ["Some", "text."]]]},
        {"context": [["12", "My Title\nSome text."]]},
        {"context": "Some text.", "title": "My_Title"},
        {"golden_context": ["My Title\n Some text.", ""]},
        {"metadata": {"context": {"title": ["My Title"], "sentences": [["Some", " text."]]}}},
        {"metadata": {"question_decomposition": [{"support_paragraph": {"title": "My Title", "text": "Some text."}}]}},
    ],
)
def test_carried_passages_are_pooled_once(write, load, fields):
    env = load(write("q.jsonl", [row(0, **fields), row(1, **fields)]), corpus=None)
    assert len(env.retriever) == 1
    assert env.retriever.search(["text"])[0][0][1:3] == ("My Title", "Some text.")


def test_missing_or_odd_passages_are_explained(write, load):
    with pytest.raises(UsageError, match="carries no passages to search; set corpus"):
        load(write("q.jsonl", [row(0)]), corpus=None)
    with pytest.raises(DataError, match="row 1: has 5 among its passages"):
        load(write("odd.jsonl", [row(0, ctxs=[5])]), corpus=None)


def test_squad_2_questions_without_an_answer_are_left_out(write, load):
    qas = [{"question": "No", "answers": [], "is_impossible": True}, {"question": "Q", "answers": [{"text": "A"}]}]
    env = load(write("q.json", [{"data": [{"title": "T", "paragraphs": [{"context": "A b.", "qas": qas}]}]}]))
    assert [task[:3] for task in env.tasks] == [("1", "Q?", ("A",))]


def test_data_is_shared_until_its_content_changes(write, load):
    path = write("q.jsonl", [row(0)])
    assert load(path).tasks is load(write("copy.jsonl", [row(0)])).tasks
    write("q.jsonl", [row(1)])
    assert load(path).tasks[0].question == "Q1?"


def test_a_large_file_is_parsed_once_for_all_processes(write, load, monkeypatch):
    path = write("q.jsonl", [row(n, prompt=f"Use <answer>. Q{n}?", padding="x" * 30_000) for n in range(80)])
    first = load(path)
    loading.loaded_files.clear()
    monkeypatch.setattr(loading, "read_splits", None)
    again = load(path)
    assert again.fingerprint == first.fingerprint
    assert again.reset(seed=79)[0] == "Use <answer>. Q79?"


@pytest.mark.parametrize(
    ("name", "count", "passages"),
    [
        ("2wiki-dev-qa-covered.json", 815, 0),
        ("2wiki-dev-qa.json", 8761, 0),
        ("bamboogle-verl.jsonl", 87, 0),
        ("bamboogle.jsonl", 87, 0),
        ("flashrag-nq-test-sample.jsonl", 11, 0),
        ("hotpotqa-dev-qa.json", 5185, 0),
        ("hotpotqa-train-sample.json", 65, 650),
        ("musique-dev-qa.json", 1654, 0),
        ("musique-train-sample.json", 70, 1355),
        ("nq-efficientqa-test-rated.jsonl", 1265, 0),
        ("nq-open-dev.jsonl", 2510, 0),
        ("nq-open-oracle.jsonl", 1844, 1816),
        ("popqa-1000.json", 698, 1052),
        ("rollouts-2wiki.jsonl", 345, 0),
        ("rollouts-bamboogle.jsonl", 87, 0),
        ("rollouts-hotpotqa.jsonl", 364, 0),
        ("searchr1-nq-test.parquet", 2510, 0),
        ("squad-xquad-en.json", 832, 165),
        ("triviaqa-qa.json", 359, 0),
        ("triviaqa-retrievalqa.jsonl", 40, 900),
        ("wiki18-e5-2wiki-answers.json", 349, 832),
        ("wiki18-e5-hotpotqa-answers.json", 348, 696),
        ("wiki18-e5-musique-answers.json", 360, 756),
    ],
)
def test_real_files_load_and_the_oracle_wins_them(real_data, load, name, count, passages):
    env = load(
        real_data / "searchqa" / f"{name}.xz", max_turns=1, rules="strict", **{"corpus": None} if passages else {}
    )
    assert len(set(env.task_ids)) == count
    assert len(env.retriever) == (passages or 3)
    for task in env.task_ids:
        env.reset(options={"task": task})
        assert env.step(env.oracle_action())[4]["success"], task


def test_real_prompts(real_data, load):
    path = real_data / "searchqa" / "searchr1-nq-test.parquet.xz"
    rows = pyarrow.parquet.read_table(io.BytesIO(lzma.decompress(path.read_bytes()))).to_pylist()
    env = load(path)
    assert [env.reset(seed=n)[0] for n in range(len(rows))] == [row["prompt"][0]["content"] for row in rows]
    assert "<search>" in load(real_data / "searchqa" / "bamboogle-verl.jsonl.xz").reset(seed=0)[0]


def test_one_search_finds_a_gold_for_nine_real_questions_in_ten(real_data):
    env = SearchQA(data=real_data / "searchqa" / "nq-open-oracle.jsonl.xz")
    batch = Batch(env, env.task_ids, group_size=1)
    batch.step([f"<search>{task.question}</search>" for task in env.tasks])
    found = [qa_sub_em(episode.observation, task.golds) for episode, task in zip(batch.active, env.tasks, strict=True)]
    assert np.mean(found) >= 0.9
