"""Golds as people and their programs save them."""

import csv
import datetime
import decimal
import io

import openpyxl
import pandas
import pytest

from agentbench import DataError
from tests.envs.searchqa.test_tasks import parquet


def table(header, *rows):
    text = io.StringIO()
    csv.writer(text).writerows([["question", *header], *([f"Q{n}?", *row] for n, row in enumerate(rows))])
    return text.getvalue()


def column(name, *cells):
    return table([name], *([cell] for cell in cells))


@pytest.fixture
def golds(write, load):
    def read(content, **arguments):
        if isinstance(content, list):
            content = [{"question": "Q?", **row} for row in content]
        return [task.golds for task in load(write("questions", content), **arguments).tasks]

    return read


@pytest.mark.parametrize("text", ["[0.5, 9.75]", "[2,500]", "[0, 1)", "[[1, 0], [0, 1]]", "{1, 2}", "P(A|B)", "|x|"])
def test_brackets_and_bars_in_mathematics_are_one_answer(golds, text):
    assert golds(column("answer", text)) == golds([{"answer": text}]) == [(text,)]


def test_only_the_whole_interval_scores(write, load):
    env = load(write("q.jsonl", [{"question": "Which interval?", "answer": "[0.5, 9.75]"}]))
    scores = [(env.reset(seed=0), env.step(f"<answer>{text}</answer>"))[1][1] for text in ("[0.5, 9.75]", "0.5")]
    assert scores == [1, 0]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ([{"reward_model": {"ground_truth": "a<|answer_split|>b c"}}], [("a", "b c")]),
        ([{"ground_truth": ["a<|answer_split|> b", "c"]}], [("a", "b", "c")]),
        ([{"answer": "a", "aliases": ["b"]}], [("a", "b")]),
        ([{"Answer": {"Value": "a", "Aliases": ["a", "b"], "HumanAnswers": ["c"]}}], [("a", "b", "c")]),
        (table(["answer", "answer2", "Answer 3"], ["a", "b", "c"], ["d", "NaN", ""]), [("a", "b", "c"), ("d",)]),
        (table(["answer_0", "answer_1"], ["a", "b"]), [("a", "b")]),
        (column("answers", "[1969, 1970]", "[2,500]"), [("1969", "1970"), ("[2,500]",)]),
        ([{"answer": "The Osk", "answers": ["osk", "Oska"]}], [("osk", "Oska")]),
        ([{"ground_truth": "a", "answer": ["a", "b"]}], [("a", "b")]),
        (column("Final answer", "a"), [("a",)]),
        (column("answers", 'c("a", "b")'), [("a", "b")]),
        ('"question"\t"answer"\n"Q"\t"Jane \\"J\\" Roe"\n', [('Jane "J" Roe',)]),
        ([{"answer": "a", "gold": [{"title": "T"}]}], [("a",)]),
        (table(["a", "b", "answer"], ["1", "2", "3"]), [("3",)]),
        ([{"answers": ["No Answer Present."]}, {"answers": ["a"]}], [("a",)]),
    ],
)
def test_every_listed_answer_is_a_gold(golds, content, expected):
    assert golds(content) == expected


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (column("answer", "1911.0", "2.5"), [("1911",), ("2.5",)]),
        (column("answer", "2.0", "7.5"), [("2", "2.0"), ("7.5",)]),
        ([{"answer": "2.0"}, {"answer": "7"}], [("2.0",), ("7",)]),
        (column("answer", "2.0", "Osk"), [("2", "2.0"), ("Osk",)]),
        ([{"answer": "2.0"}, {"answer": "Osk"}], [("2.0",), ("Osk",)]),
        ([{"answer": 0.00001}, {"answer": 0.0009765625}], [("0.00001",), ("0.0009765625",)]),
        ([{"answer": "1911-05-02T00:00:00.000Z"}], [("1911-05-02",)]),
        ([{"answer": "1911-05-02 08:30:00"}], [("1911-05-02 08:30:00",)]),
        (parquet([{"question": "Q", "answer": decimal.Decimal("1910.00")}]), [("1910",)]),
        (column("answer", "True", "FALSE"), [("yes",), ("no",)]),
        (column("answer", "True", "Gold"), [("True", "yes"), ("Gold",)]),
        ("question,answer\nTrue or false: it is?,TRUE\n", [("yes", "true")]),
        (column("answer", '["True"]', '["NULL"]', '["1.0"]'), [("True",), ("NULL",), ("1.0",)]),
    ],
)
def test_typed_values_are_written_as_a_person_would(golds, content, expected):
    assert golds(content) == expected


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (pandas.Series([1911, 2.71], dtype="float32"), [("1911",), ("2.71",)]),
        (pandas.Series([True, False]), [("yes",), ("no",)]),
        (pandas.Series([datetime.datetime(1911, 5, 2)]), [("1911-05-02",)]),
        (pandas.Series([["a", "b"], ["c"]]), [("a", "b"), ("c",)]),
    ],
    ids=["float32", "bool", "date", "lists"],
)
def test_a_data_frame_gives_the_same_golds_in_every_format(golds, values, expected):
    frame, sheet = pandas.DataFrame({"question": "Q", "answer": values}), io.BytesIO()
    frame.to_excel(sheet)
    lines = frame.to_json(orient="records", lines=True, date_format="iso")
    for saved in (frame.to_csv(), frame.to_parquet(), sheet.getvalue(), lines):
        assert golds(saved) == expected


@pytest.mark.parametrize("marker", ["NaN", "nan", "#N/A", "NULL", "NA", "#REF!"])
def test_a_missing_value_is_refused_by_its_row(golds, marker):
    with pytest.raises(DataError, match=rf"row 2 \(line 3\): has no answer: 'answer' is '{marker}'"):
        golds(column("answer", "Osk", marker))


def test_an_error_in_a_sheet_is_refused_by_its_row(golds):
    book, sink = openpyxl.Workbook(), io.BytesIO()
    for row in ([], [], ["question", "answer"], ["Q?", "#N/A"]):
        book.active.append(row)
    book.save(sink)
    with pytest.raises(DataError, match=r"row 1 \(line 4\): has no answer"):
        golds(sink.getvalue())


@pytest.mark.parametrize(
    ("name", "cell", "separator"),
    [
        ("answers", "Osk|River Osk", "|"),
        ("answer", "Osk || River Osk", "||"),
        ("golden_answers", "Osk; River Osk", ";"),
        ("answers", "Osk\nRiver Osk", "\n"),
        ("answers", "Osk, River Osk", ","),
        ("answers", "[Osk, River Osk]", [";", ","]),
    ],
)
def test_several_answers_in_a_cell_need_their_separator(golds, name, cell, separator):
    content = column(name, "Dun", cell)
    with pytest.raises(DataError, match=r"row 2 .*looks like several answers; set gold_separator="):
        golds(content)
    assert golds(content, gold_separator=separator) == [("Dun",), ("Osk", "River Osk")]
    assert golds(content, gold_separator=[]) == [("Dun",), (cell,)]


def test_commas_in_names_dates_and_numbers_are_no_lists(golds):
    assert golds(column("answer", "Paris, Texas")) == [("Paris, Texas",)]
    assert golds(column("answers", "May 2, 1911", "2,500")) == [("May 2, 1911",), ("2,500",)]


@pytest.mark.parametrize(
    "content",
    [
        [{"choices": ["Dun", "Osk"], "answer": 1}],
        [{"choices": ["Dun", "Osk"], "answer": "B"}],
        [{"choices": ["Dun", "Osk"], "answer": "Osk"}],
        [{"options": {"A": "Dun", "B": "Osk"}, "answer": "(B)"}],
        [{"choices": {"text": ["Dun", "Osk"], "label": ["1", "2"]}, "answerKey": "2"}],
        table(["choices", "answer"], ["['Dun' 'Osk']", "1"]),
        [{"choices": ["Dun", "Osk"], "golden_answers": [1]}],
        [{"options": ["A. Dun", "B. Osk"], "answer": "B"}],
        table(["A", "B", "C", "answer"], ["Dun", "Osk", "Vel", "1"]),
        table(["A", "B", "answer"], ["Dun", "Osk", "b"]),
        table(["option_1", "option_2", "answer"], ["Dun", "Osk", "2"]),
    ],
)
def test_the_gold_of_a_multiple_choice_question_is_the_choices_text(golds, content):
    assert golds(content) == [("Osk",)]


def test_the_label_counts_too_where_the_question_shows_the_choices(golds):
    assert golds([{"question": "A. Dun B. Osk", "choices": ["Dun", "Osk"], "answer": "B"}]) == [("Osk", "B")]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ([{"choices": [*"wxyz"], "answer": n} for n in (1, 2, 3, 1)], "from 0 or from 1"),
        ([{"choices": ["Dun", "Osk"], "answer": text} for text in ("A", "B", "A,B")], "row 3: .* names no choice"),
        ([{"answer": "?"}] * 2, "the same placeholder"),
        ([{"answer": -14256000000}], "date_format"),
        ("question,answer,\nHow many?,1,000\n", "quote any text that holds ','"),
        *((column("answers", text), "several answers") for text in ("Osk (river)|Osk", "$5|five", "AT&T Inc; ATT")),
    ],
)
def test_other_doubtful_answers_are_refused(golds, content, message):
    with pytest.raises(DataError, match=message):
        golds(content)


def test_numbers_are_labels_or_texts_as_the_whole_column_shows(golds):
    tricky = {"choices": ["1", "2"], "answer": 1}
    assert golds([tricky, {"choices": ["Osk", "Dun"], "answer": 0}]) == [("2",), ("Osk",)]
    assert golds([tricky, {"choices": ["7", "9"], "answer": 9}]) == [("1",), ("9",)]
    with pytest.raises(DataError, match="both a choice and a choice's label"):
        golds([tricky])
    with pytest.raises(DataError, match=r"row 1: 'answer' is 2, which names no choice \(they count from 0\)"):
        golds([{"choices": ["Dun", "Osk"], "answer": 2}])


@pytest.mark.parametrize(
    ("content", "both"),
    [
        ([{"answers": ["Osk"], "answer": "Osk"}, {"answers": ["Osk"], "answer": "Dun"}], "row 2: 'answers'.*'answer'"),
        (table(["answer", "true_answer"], ["Dun", "Osk"]), "'answer'.*'true_answer'"),
        (table(["answer1", "answer2", "correct_answer"], ["Dun", "Osk", "Osk"]), "'correct_answer'.*'answer1'"),
        (table(["answer1", "answer2", "answer"], ["Dun", "Osk", "Osk"]), "'answer'.*'answer1'"),
        (table(["answer1", "answer2", "label"], ["Dun", "Osk", "2"]), "'answer1'.*'label'"),
    ],
)
def test_columns_that_disagree_are_both_named(golds, content, both):
    with pytest.raises(DataError, match=f"{both}.*columns=gold="):
        golds(content)


def test_named_columns_are_the_only_golds(golds):
    content = table(["answer", "Truth", "also"], ["Dun", "Osk", "Oska"])
    assert golds(content, columns="gold=truth") == [("Osk",)]
    assert golds(content, columns={"gold": ["Truth", "also"]}) == [("Osk", "Oska")]
    assert golds([{"meta": {"Best": "Osk"}}], columns="gold=meta.Best") == [("Osk",)]
