"""Naming the columns and the encoding of one's own files, and hearing what was read."""

import io
import json
import logging
import pickle
import shutil
from pathlib import Path

import gymnasium
import openpyxl
import pytest

import agentbench
from agentbench import DataError, Retriever, UsageError
from agentbench.cli import main
from agentbench.envs.searchqa.generate import builtin_corpus
from tests.servers import serve

FINGERPRINTS = json.loads(Path(__file__).with_name("real_fingerprints.json").read_text())
ODD = "key,ask,reply\nk1,Which river?,Osk\n"
ODD_CORPUS = "docno,name,body\nd1,Velmar,A town on the Osk.\n"


def test_columns_name_the_parts_of_both_files_and_are_stored_in_the_run(write, load, tmp_path):
    columns = "question=ask,gold=reply,id=key,text=body,title=name,passage_id=docno"
    options = {"data": write("q.csv", ODD), "corpus": write("c.csv", ODD_CORPUS), "columns": columns}
    env = load(**options)
    clean = load(
        write("q.jsonl", [{"id": "k1", "question": "Which river?", "answer": "Osk"}]),
        corpus=[{"id": "d1", "title": "Velmar", "text": "A town on the Osk."}],
    )
    assert env.fingerprint == clean.fingerprint
    agentbench.evaluate("searchqa", "oracle", env_options=options, out=tmp_path / "run")
    assert agentbench.Run.open(tmp_path / "run").game(env.id).fingerprint == env.fingerprint


def test_named_columns_may_hold_the_passages_beside_the_questions(write, load):
    path = write("q.csv", "question,answer,name,body\nWhich river?,Osk,Velmar,A town on the Osk.\n")
    env = load(path, corpus=None, columns={"title": "name", "text": "body"})
    assert env.retriever.search(["town"])[0][0][1:3] == ("Velmar", "A town on the Osk.")


def test_positions_name_the_columns_of_a_table_without_a_header(write, load):
    for text in ("Osk,Which river?\n", "answer,question\nOsk,Which river?\n"):
        env = load(write("q.csv", text), columns="question=1,gold=0")
        assert [task[1:3] for task in env.tasks] == [("Which river?", ("Osk",))]


@pytest.mark.parametrize(
    "content",
    [
        "which river\t['Osk']\n",
        "metadata,problem,answer\n{},which river,Osk\n",
        "Prompt\tAnswer\nwhich river\tOsk\n",
        "Questions,\n,\nquestion,answer\nwhich river,Osk\n",
        "question,true_answer\nwhich river,Osk\n",
    ],
)
def test_published_layouts_load_as_they_are(write, load, content):
    assert [task[1:3] for task in load(write("q", content)).tasks] == [("which river?", ("Osk",))]


def test_a_prompt_that_does_not_teach_the_tags_is_the_question(write, load, caplog):
    cell = "A hint: it is short. Question: Which river?"
    both = {"prompt": [{"role": "user", "content": cell}], "question": "Which river?"}
    for row, arguments in (({"Prompt": cell}, {}), (both, {"columns": "question=prompt"})):
        observation = load(write("q.jsonl", [{**row, "answer": "Osk"}]), **arguments).reset(seed=0)[0]
        assert "<search>" in observation
        assert cell in observation
    assert load(write("both.jsonl", [{**both, "answer": "Osk"}])).tasks[0].question == "Which river?"
    assert "skipped 1 prompt without <search> or <answer>" in caplog.text


def test_sheets_are_splits_by_their_names(write, load):
    book, sink = openpyxl.Workbook(), io.BytesIO()
    for name in ("Train", "Test"):
        sheet = book.create_sheet(name)
        sheet.append(["question", "answer"])
        sheet.append([name, 1911])
    book.save(sink)
    assert [task[:3] for task in load(write("dev.xlsx", sink.getvalue()), split="test").tasks] == [
        ("Test/0", "Test?", ("1911",))
    ]


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({}, DataError, "has no header with .* columns=question=NAME,gold=NAME"),
        ({"columns": "question=ask"}, DataError, "has no answer among .*'reply'.* columns=gold=NAME"),
        ({"columns": "question=ask,gold=replay"}, DataError, "no column 'replay' for gold; did you mean 'reply'"),
        ({"columns": "question=ask,gold=reply,id=docno"}, DataError, "named by passage_id"),
        ({"columns": "questoin=ask"}, UsageError, "did you mean 'question'"),
        ({"columns": "ask"}, UsageError, "no role 'ask'"),
        ({"columns": "question=a,question=b"}, UsageError, "two columns as question"),
        ({"columns": "text=body"}, UsageError, "describes a file of your own passages"),
        ({"encoding": "klingon"}, UsageError, "is not an encoding"),
        ({"encoding": "hex"}, UsageError, "is not an encoding"),
        ({"data": "nq", "encoding": "cp1252"}, UsageError, "describes a file of your own questions"),
    ],
)
def test_wrong_arguments_are_explained(write, load, arguments, error, message):
    with pytest.raises(error, match=message):
        load(**{"data": write("q.csv", ODD), **arguments})


def test_each_file_has_its_own_encoding(write, load):
    data = write("q.csv", "question,answer\nWho?,Wałęsa\n".encode("cp1250"))
    corpus = write("c.csv", "text\nWałęsa led it.\n".encode("iso8859-2"))
    with pytest.raises(DataError, match=r"q\.csv, line 2: .* as in encoding="):
        load(data, corpus=corpus)
    with pytest.raises(DataError, match=r"c\.csv, line 2: .* as in corpus_encoding="):
        load(data, corpus=corpus, encoding="cp1250")
    env = load(data, corpus=corpus, encoding="windows-1250", corpus_encoding="iso8859-2")
    assert (env.tasks[0].golds, env.retriever.search(["led"])[0][0].text) == (("Wałęsa",), "Wałęsa led it.")


def test_a_pickled_retriever_reads_its_file_again_as_it_was_told(write, empty_cache):
    retriever = Retriever(write("c.csv", ODD_CORPUS.encode("utf-16-le")), columns="text=body", encoding="utf-16-le")
    pickled = pickle.dumps(retriever)
    shutil.rmtree(empty_cache)
    assert pickle.loads(pickled).fingerprint == retriever.fingerprint


@pytest.mark.parametrize(
    ("name", "content", "ids"),
    [("c.tsv", "7\tOne, here.\nD8\tTwo.\n", ["7", "D8"]), ("c.txt", "One, here.\n\nTwo.\n", ["0", "1"])],
)
def test_corpora_without_a_header(write, name, content, ids):
    assert list(Retriever(write(name, content)).corpus) == [(ids[0], "", "One, here."), (ids[1], "", "Two.")]


@pytest.mark.parametrize("first", ["Paris is a city.", "1969, a year of landings", "[1] Paris"])
def test_prose_is_never_taken_for_a_header(write, first):
    lines = [first, "Contents", "The web holds images, text, and video."]
    assert [passage.text for passage in Retriever(write("c.txt", "\n".join(lines))).corpus] == lines
    numbered = "".join(f"{number}\t{line}\n" for number, line in enumerate(lines))
    assert [passage.text for passage in Retriever(write("c.tsv", numbered)).corpus] == lines


def test_a_column_may_be_inside_another(write):
    path = write("c.jsonl", [{"page_content": "A town.", "metadata": {"Name": "Velmar"}}])
    assert list(Retriever(path, columns="title=metadata.Name").corpus) == [("0", "Velmar", "A town.")]


def test_a_corpus_beside_the_questions_loses_no_row_without_a_word(write, load, caplog):
    write("set/corpus.jsonl", [{"text": "One."}, {"content": "Two."}, {"title": "Three", "text": ""}])
    env = load(write("set/dev.jsonl", [{"question": "Q", "answer": "A"}]).parent, corpus=None)
    assert [passage.text for passage in env.retriever.corpus] == ["One.", "Two."]
    assert "Read 2 passages" in caplog.text
    assert "skipped 1 title without a text" in caplog.text


@pytest.mark.parametrize(
    ("name", "content"), [("c.csv", ODD_CORPUS), ("c.txt", "docno\tbody\nd1\tA town.\n"), ("c.txt", "<html>\n")]
)
def test_an_unknown_table_is_not_taken_for_lines_of_text(write, name, content):
    with pytest.raises(DataError, match="columns=text=NAME"):
        Retriever(write(name, content))


def test_loading_says_what_was_read_and_skipped_also_from_the_cache(write, load, caplog, tmp_path):
    write("set/dev.jsonl", [{"question": "Q", "answer": "A", "aliases": ["B"]}, {"question": "R", "answerable": False}])
    write("set/test.jsonl", [{"question": "S"}])
    write("set/notes.md", "")
    corpus = write("c.csv", "Title line\nid,text\n1,A town.\n")
    copies = shutil.copytree(tmp_path / "set", tmp_path / "copy"), shutil.copy(corpus, tmp_path / "copy.csv")
    for data, passages in ((tmp_path / "set", corpus), copies):
        caplog.clear()
        with caplog.at_level(logging.WARNING):
            load(data, corpus=passages)
        assert caplog.messages == [
            f"Read 1 question (question: 'question'; id: by position; golds: 'answer', 'aliases') from '{data}'; "
            "skipped 1 question marked as unanswerable, 1 file of another kind ('notes.md'), "
            "1 test question without a known column of answers ('test.jsonl').",
            f"Read 1 passage (text: 'text'; id: 'id') from '{passages}'; skipped 1 line above a header ('Title line').",
        ]


def test_the_commands_take_columns_and_say_what_they_read(write, tmp_path, capsys):
    data, corpus = write("q.csv", ODD), write("c.csv", ODD_CORPUS)
    settings = [f"data={data}", f"corpus={corpus}", "columns=question=ask,gold=reply,text=body"]
    command = ["eval", "searchqa", "--agent", "oracle", "--out", str(tmp_path / "run")]
    assert main([*command, *(word for setting in settings for word in ("--set", setting))]) == 0
    assert capsys.readouterr().err.count("Read 1 question (question: 'ask'") == 1
    assert main(["data", "index", str(corpus), "--columns", "text=body,id=docno"]) == 0


def test_the_generated_questions_are_not_asked_of_a_foreign_corpus(write, empty_cache):
    foreign = [{"text": "Paris is in France."}]
    for arguments in ({"corpus": write("c.jsonl", foreign)}, {"corpus": "wiki-18"}, {"retriever": Retriever(foreign)}):
        with pytest.raises(UsageError, match=r"invented people .* set data"):
            gymnasium.make("agentbench/SearchQA-v0", split="dev", **arguments)
    larger = gymnasium.make("agentbench/SearchQA-v0", split="dev", corpus=[*builtin_corpus(0), *foreign])
    assert len(larger.retriever) == len(builtin_corpus(0)) + 1


@pytest.mark.parametrize("own", [True, False])
def test_the_generated_questions_are_not_asked_of_a_foreign_server(own):
    retriever = Retriever(builtin_corpus(0) if own else ["A city in France, where a film was made."])

    def answer(request):
        found = retriever.search(request.json["queries"])
        request.send([[hit._asdict() for hit in hits] for hits in found])

    with serve(answer) as url:
        env = gymnasium.make("agentbench/SearchQA-v0", split="test", retriever=url)
        env.reset(seed=0)
        if own:
            assert "Doc 1" in env.step("<search>city</search>")[0]
        else:
            with pytest.raises(UsageError, match=r"the retriever's server does not hold; set data"):
                env.step("<search>city</search>")


@pytest.mark.parametrize("name", FINGERPRINTS)
def test_real_files_keep_the_fingerprints_of_the_first_release(real_data, load, name):
    path = real_data / "searchqa" / name
    ways = {
        "questions": lambda: load(path, corpus=[{"id": "0", "title": "T", "text": "A passage."}]),
        "pooled": lambda: load(path, corpus=None),
        "corpus": lambda: Retriever(path),
    }
    assert {way: ways[way]().fingerprint[:16] for way in FINGERPRINTS[name]} == FINGERPRINTS[name]
