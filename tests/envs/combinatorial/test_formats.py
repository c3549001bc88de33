import csv
import gzip
import itertools
import re
import shutil
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentbench import DataError
from agentbench.envs.combinatorial.distances import AXES, Metric
from agentbench.envs.combinatorial.loading import read_knapsacks, read_orienteering
from agentbench.graders import orienteering_grade
from tests.envs.combinatorial.playing import make

OPLIB = """NAME : four
TYPE: OP
DIMENSION : 4
COST_LIMIT : 12
EDGE_WEIGHT_TYPE : EUC_2D
NODE_COORD_SECTION
1 0 0
2 3.0e+00 0
3 3 4
4 -2.5 0
NODE_SCORE_SECTION
1 7
2 1
3 2
4 3
DEPOT_SECTION
1
-1
EOF
"""
SOLUTION = "TYPE : OP\nROUTE_SCORE : 999\nNODE_SEQUENCE_SECTION\n1\n3\n2\n-1\nEOF\n"
MATRIX = np.array([[0, 1, 2, 3], [1, 0, 4, 5], [2, 4, 0, 6], [3, 5, 6, 0]])
KNAPSACKS = {
    "pisinger": "3 10\n9007199254 6\n5 4\n7 5\n",
    "jooken": "3\n0 9007199254 6\n1 5 4\n2 7 5\n10\n",
    "kplib": "\n3\n10\n\n9007199254 6\n5 4\n7 5\n",
}
SAVED_AS = {
    "plain": str.encode,
    "windows": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "old mac": lambda text: text.replace("\n", "\r").encode(),
    "utf-16": lambda text: text.encode("utf-16"),
    "tabs and blanks": lambda text: text.replace(" ", "\t").replace("\n", " \n\n").encode(),
    "no last line end": lambda text: text.rstrip().encode(),
    "gzip": lambda text: gzip.compress(text.encode()),
}


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder / next(iter(files))


def explicit(form, numbers):
    section = f"EXPLICIT\nEDGE_WEIGHT_FORMAT: {form}\nEDGE_WEIGHT_SECTION\n{numbers}\nNODE_SCORE"
    return re.sub("EUC_2D.*NODE_SCORE", section, OPLIB, flags=re.DOTALL)


@pytest.mark.parametrize("save", SAVED_AS.values(), ids=SAVED_AS)
def test_files_read_the_same_however_they_are_saved(tmp_path, save):
    write(tmp_path, {"four": save(OPLIB), **{name: save(text) for name, text in KNAPSACKS.items()}})
    (record,) = read_orienteering(tmp_path)
    assert (record.name, record.budget, record.prizes.tolist(), record.tour) == ("four", 12, [7, 1, 2, 3], None)
    assert record.metric.row(0).tolist() == [0, 3, 5, 3]
    assert [
        (each.name, each.values.tolist(), each.weights.tolist(), each.capacity) for each in read_knapsacks(tmp_path)
    ] == [(name, [9007199254, 5, 7], [6, 4, 5], 10) for name in sorted(KNAPSACKS)]


@pytest.mark.parametrize("archive", [None, "zip", "gztar"])
def test_namesakes_keep_their_folders_and_their_own_solutions(tmp_path, archive):
    files = {"gen2/a.oplib": OPLIB, "gen2/a.sol": SOLUTION, "gen1/a.oplib.gz": gzip.compress(OPLIB.encode())}
    write(tmp_path / "in", {**files, "b.oplib": OPLIB, "tours/b.sol": SOLUTION, "README": "Notes", "x.png": b"\0\1"})
    path = shutil.make_archive(tmp_path / "all", archive, tmp_path / "in") if archive else tmp_path / "in"
    assert [(each.name, each.tour) for each in read_orienteering(path)] == [
        ("b", (2, 1)),
        ("gen1/a", None),
        ("gen2/a", (2, 1)),
    ]


def test_the_depot_becomes_node_0_and_the_record_is_read_only(tmp_path):
    files = {
        "a.oplib": OPLIB.replace("SECTION\n1\n-1", "SECTION\n3\n-1"),
        "a.sol": SOLUTION.replace("1\n3\n", "3\n1\n"),
    }
    (record,) = read_orienteering(write(tmp_path, files))
    assert (record.node_numbers.tolist(), record.prizes.tolist(), record.tour) == ([3, 1, 2, 4], [2, 7, 1, 3], (1, 2))
    assert record.display[0].tolist() == [3, 4]
    assert not any(array.flags.writeable for array in (record.prizes, record.display, record.metric.data))


@pytest.mark.parametrize(
    ("form", "numbers"),
    [
        ("FULL_MATRIX", "9999 1 2 3 1 0 4\n5 2 4 0 6 3 5 6 0"),
        ("UPPER_ROW", "1 2 3 4 5 6"),
        ("LOWER_ROW", "1 2 4 3 5 6"),
        ("UPPER_DIAG_ROW", "0 1 2 3 0 4 5 0 6 0"),
        ("LOWER_DIAG_ROW", "0 1 0 2 4 0 3 5 6 0"),
        ("UPPER_COL", "1 2 4 3 5 6"),
        ("LOWER_COL", "1 2 3 4 5 6"),
        ("UPPER_DIAG_COL", "0 1 0 2 4 0 3 5 6 0"),
        ("LOWER_DIAG_COL", "0 1 2 3 0 4 5 0 6 0"),
    ],
)
def test_every_matrix_format(tmp_path, form, numbers):
    (record,) = read_orienteering(write(tmp_path, {"a.oplib": explicit(form, numbers)}))
    assert [record.metric.row(node).tolist() for node in range(4)] == MATRIX.tolist()
    assert record.display is None


@pytest.mark.parametrize(
    ("kind", "expected"),
    {"EUC_2D": 4, "EUC_3D": 13, "MAN_2D": 6, "MAN_3D": 18, "MAX_2D": 3, "MAX_3D": 12, "CEIL_2D": 5, "ATT": 2}.items(),
)
def test_every_coordinate_type(tmp_path, kind, expected):
    depth = " 0\n", " 12\n"
    ends = depth if AXES[kind] == 3 else "\n\n"
    head = f"DIMENSION: 2\nCOST_LIMIT: 1\nEDGE_WEIGHT_TYPE: {kind}\nNODE_SCORE_SECTION\n1 0\n2 1\nNODE_COORD_SECTION\n"
    (record,) = read_orienteering(write(tmp_path, {"a": f"{head}1 0 0{ends[0]}2 2.5 -3.2{ends[1]}"}))
    assert record.metric.row(1).tolist() == [expected, 0]


@pytest.mark.parametrize("kind", AXES)
def test_distances_agree_with_the_graders_own(kind):
    points = (np.random.RandomState(0).uniform(-1, 1, (25, 3)) * [90, 180, 50]).round(2)[:, : AXES[kind]]
    points[1] = points[0]
    for one, other in itertools.combinations(range(len(points)), 2):
        there_and_back = 2 * Metric(kind, points).between(one, other)
        instance = {"prize": [0, 1], "coords": points[[one, other]], "metric": kind}
        fits = [orienteering_grade([1], budget=there_and_back - less, **instance).feasible for less in (0, 1)]
        assert fits == [True, False]


def test_7000_nodes_take_no_matrix(tmp_path):
    points = "".join(f"{node} {node % 83} {node % 89}\n" for node in range(1, 7001))
    scores = "".join(f"{node} 1\n" for node in range(1, 7001))
    head = "DIMENSION: 7000\nCOST_LIMIT: 9\nEDGE_WEIGHT_TYPE: GEO\n"
    path = write(tmp_path, {"a": f"{head}NODE_COORD_SECTION\n{points}NODE_SCORE_SECTION\n{scores}"})
    tracemalloc.start()
    row = read_orienteering(path)[0].metric.row(6999)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (len(row), row[-1]) == (7000, 0)
    assert peak < 20e6


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        (" \n", 1, "is empty"),
        (b"NAME: a\n\0\0\0", 1, "NUL bytes"),
        ("3 10\n1 2\n", 1, "expected `KEY : value`"),
        (OPLIB.replace("TYPE: OP", "TYPE: TSP"), 2, "TYPE is 'TSP'"),
        (OPLIB.replace("COST_LIMIT : 12\n", ""), 18, "without COST_LIMIT"),
        (OPLIB.replace(": 12", ": 12.5"), 4, "whole number"),
        (OPLIB.replace(": 12", ": -1"), 4, "0 or more"),
        (OPLIB.replace(": 12", ": 12\nCOST_LIMIT : 13"), 5, "already given on line 4"),
        (OPLIB.replace(": 4", ": 5"), 6, "lacks node 5"),
        (OPLIB.replace(": 4", ": 3"), 10, "from 1 to 3"),
        (OPLIB.replace(": 4", ": 1000000000"), 3, "from 2 to 100000"),
        (OPLIB.replace("EUC_2D", "EUC2D"), 5, "did you mean 'EUC_2D'"),
        (OPLIB.replace("EUC_2D", "XRAY1"), 5, "write them out as EXPLICIT"),
        (OPLIB.replace("3 3 4", "3 3,5 4"), 9, "'3,5', which is not a number"),
        (OPLIB.replace("3 3 4", "3 nan 4"), 9, "not a number"),
        (OPLIB.replace("3 3 4", "3 1e12 4"), 9, "scale the instance down"),
        (OPLIB.replace("3 3 4", "3 3"), 9, "expected `node x y`"),
        (OPLIB.replace("3 3 4", "2 3 4"), 9, "node 2 was already given on line 8"),
        (OPLIB.replace("1\n-1", "1\n2\n-1"), 16, "2 depots"),
        (OPLIB.replace("EOF", "FIXED_EDGES_SECTION\n1 2\n-1"), 19, "restricts the edges"),
        (OPLIB.replace("EOF", "EDGE_WEIGHT_SECTION\n1"), 19, "there is a matrix"),
        (OPLIB + OPLIB, 20, "text after EOF"),
        (SOLUTION, 3, "this is a solution"),
        (explicit("UPPER_ROW", "1 2 3 4 5"), 7, "takes 6 numbers, but there are 5"),
        (explicit("UPPER", "1 2 3 4 5 6"), 6, "did you mean"),
        (explicit("FULL_MATRIX", "0 1 2 3\n1 0 4 5\n2 9 0 6\n3 5 6 0"), 9, "make the matrix symmetric"),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_a_bad_oplib_file_is_named_with_line_and_cause(tmp_path, text, line, cause):
    with pytest.raises(DataError, match=rf"bad\.oplib, line {line}: .*{re.escape(cause)}"):
        read_orienteering(write(tmp_path, {"bad.oplib": text}))


@pytest.mark.parametrize(
    ("tour", "cause"),
    [("3 1", "start at the depot"), ("1 2 2", "no node twice"), ("1 3 4", "15 long"), ("1 5", "1 to 4")],
)
def test_a_bad_tour_is_refused(tmp_path, tour, cause):
    with pytest.raises(DataError, match=rf"a\.sol, line \d: .*{cause}"):
        read_orienteering(write(tmp_path, {"a.oplib": OPLIB, "a.sol": f"NODE_SEQUENCE_SECTION\n{tour} -1\n"}))


def test_decimals_are_scaled_so_that_an_exact_fit_stays_one(tmp_path):
    (record,) = read_knapsacks(write(tmp_path, {"a": "2 0.3\n1.25 0.1\n2e0 0.20\n1 1\n"}))
    assert (record.values.tolist(), record.value_scale) == ([125, 200], 100)
    assert (record.weights.tolist(), record.capacity, record.weight_scale) == ([1, 2], 3, 10)
    assert (record.solution, record.optimum) == ((0, 1), 3.25)


def test_stated_optima_are_found_wherever_the_collections_keep_them(tmp_path):
    jooken = {"test.in": KNAPSACKS["jooken"], "time.out": "12\n"}
    files = {f"{folder}/{name}": text for folder in ("hard", "open") for name, text in jooken.items()}
    answers = {"hard/outp.out": "9007199259\n5 4\n9007199254 6\n", "open/outp.out": "-1\n", "low-optimum/f": "2.5"}
    write(tmp_path, {**files, **answers, "low/f": "1 1\n2.5 1\n", "optima.csv": "name,optimum\n"})
    assert [(each.name, each.optimum, each.solution) for each in read_knapsacks(tmp_path)] == [
        ("hard", 9007199259, (0, 1)),
        ("low/f", 2.5, None),
        ("open", None, None),
    ]
    assert read_knapsacks(tmp_path / "hard" / "test.in")[0].solution == (0, 1)


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        ("", 1, "is empty"),
        (OPLIB, 1, "expected `n` or `n capacity`"),
        ("0 10\n", 1, "from 1 to 100000"),
        ("3 10\n1 2\n3 4\n", 3, "ends before its 3 items"),
        ("2\n1 2\n3 4\n10\n", 2, "expected `id profit weight`"),
        ("2\n0 1 2\n0 3 4\n10\n", 3, "already given on line 2"),
        ("1\n0 1 2\n1 3 4\n10\n", 3, "expected `capacity`"),
        ("1 10\n1 2\n3 4\n", 3, "more than the 1 items"),
        ("2 10\n1 2\n3 -4\n", 3, "0 or more"),
        ("2 10\n1 2\n1,000 4\n", 3, "not a number"),
        ("2 10\n5e15 2\n5e15 4\n", 3, "beyond exact arithmetic"),
        ("2 5\n1 2\n3 4\n1 1\n", 4, "heavier than the capacity"),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_a_bad_knapsack_file_is_named_with_line_and_cause(tmp_path, text, line, cause):
    write(tmp_path, {"bad.kp": text})
    with pytest.raises(DataError, match=rf"bad\.kp, line {line}: .*{re.escape(cause)}"):
        read_knapsacks(tmp_path)


@pytest.mark.parametrize(("answer", "cause"), [("6\n5 4\n", "is worth 5"), ("10\n5 4\n5 4\n", "no further item")])
def test_a_wrong_answer_is_refused(tmp_path, answer, cause):
    with pytest.raises(DataError, match=rf"outp\.out, line \d: .*{cause}"):
        read_knapsacks(write(tmp_path, {"test.in": KNAPSACKS["jooken"], "outp.out": answer}))


@pytest.mark.parametrize("whole_folder", [False, True])
def test_solutions_are_found_whatever_the_case_of_their_names(tmp_path, whole_folder):
    sack = write(tmp_path / "sack", {"TEST.IN": KNAPSACKS["jooken"], "outp.OUT": "12\n5 4\n7 5\n", "Time.out": "1\n"})
    (record,) = read_knapsacks(sack.parent if whole_folder else sack)
    assert (record.solution, record.optimum) == ((1, 2), 12)
    tour = write(tmp_path / "tour", {"four.OPLIB": OPLIB, "four.SOL": SOLUTION})
    assert read_orienteering(tour.parent if whole_folder else tour)[0].tour == (2, 1)


@pytest.mark.parametrize(("read", "text"), [(read_knapsacks, KNAPSACKS["kplib"]), (read_orienteering, OPLIB)])
def test_files_that_are_passed_over_are_named(tmp_path, caplog, read, text):
    read(write(tmp_path, {"a.txt": text}).parent)
    assert not [record for record in caplog.records if record.levelname == "WARNING"]
    caplog.clear()
    read(write(tmp_path, {"empty.txt": "", "photo.png": b"\x89PNG\0\xff", "titled.txt": "My instance\n3 10\n"}).parent)
    skipped = "3 files without an instance ('empty.txt', 'photo.png', 'titled.txt')"
    assert caplog.messages == [f"Read 1 instance from {str(tmp_path)!r}; skipped {skipped}."]


@pytest.mark.parametrize(("read", "text"), [(read_knapsacks, KNAPSACKS["kplib"]), (read_orienteering, OPLIB)])
@pytest.mark.parametrize(("saved", "named"), [("utf-8-sig", "utf-8"), ("utf-16", "utf-8"), ("utf-16-be", "utf-16-be")])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_an_instance_in_a_folder_is_recognised_however_it_was_saved(tmp_path, read, text, saved, named, line_end):
    write(tmp_path, {"a.txt": text.replace("\n", line_end).encode(saved)})
    assert [record.name for record in read(tmp_path, named)] == ["a"]


def test_folders_without_instances_twins_and_huge_files_are_refused(tmp_path, monkeypatch):
    for read in (read_orienteering, read_knapsacks):
        with pytest.raises(DataError, match="holds no"):
            read(tmp_path)
    path = write(tmp_path, {"a.oplib": OPLIB, "a.oplib.gz": gzip.compress(OPLIB.encode())})
    with pytest.raises(DataError, match="remove or rename one"):
        read_orienteering(tmp_path)
    monkeypatch.setattr("agentbench.envs.combinatorial.loading.text.MAX_CHARACTERS", 100)
    with pytest.raises(DataError, match="give a smaller instance"):
        read_orienteering(path)


@given(st.sampled_from([OPLIB, explicit("UPPER_ROW", "1 2 3 4 5 6"), *KNAPSACKS.values()]), st.data())
def test_damage_never_gives_another_error(tmp_path, text, data):
    place = data.draw(st.integers(0, len(text)))
    junk = data.draw(st.sampled_from(["", "\n", "-", " 1", "e999", "e-999", ".", ":", "²", "9" * 5000]))
    path = write(tmp_path, {"a": text[:place] + junk + text[place + data.draw(st.sampled_from([0, 1, 999])) :]})
    try:
        outcome = len((read_orienteering if "NAME" in text else read_knapsacks)(path))
    except DataError as error:
        outcome = len(re.findall(r"\A.*, line \d+: .{1,250}\Z", str(error)))
    assert outcome == 1


def test_every_real_tour_has_its_length_and_recomputed_score(real_data):
    folder = real_data / "co" / "oplib"
    rows = {row["file"]: row for row in csv.DictReader((folder / "expected.csv").read_text().splitlines())}
    records = read_orienteering(folder)
    assert [f"{record.name}.oplib" for record in records] == sorted(rows)
    for record in records:
        row, stops = rows[f"{record.name}.oplib"], [0, *record.tour]
        assert (record.metric.kind, record.budget) == (row["edge_weight_type"], int(row["cost_limit"]))
        assert record.metric.between(stops, np.roll(stops, -1)).sum() == int(row["route_cost"])
        assert record.prizes[stops].sum() == int(row["recomputed_score"])


@pytest.mark.parametrize(
    ("name", "folder", "fingerprint"),
    [
        ("Orienteering", "oplib", "c728268e707c7bbc72fe1f9e9a3a5653532b3f5597a6ad1086da325e100c0371"),
        ("Knapsack", "knapsack/pisinger", "e448da8f058eaaade74a63e3d8dad99b45fe1c53c900a3ec2720cb0209bea404"),
        ("Knapsack", "knapsack/jooken", "c9a7256c34a8d1dc24deac1070d3b0e2941ce57b12eeea4ec8c63eeacf316946"),
        ("Knapsack", "knapsack/kplib", "cb5ee2bbe6a540ca2c016be67fc8e730f2e3b326f7a7f7f313c21e92220663a0"),
    ],
)
def test_the_real_collections_keep_the_fingerprints_that_stored_runs_hold(real_data, name, folder, fingerprint):
    assert make(name, data=real_data / "co" / folder).fingerprint == fingerprint


def test_a_comment_in_another_code_page_needs_its_encoding(tmp_path):
    write(tmp_path, {"old/a.oplib": f"COMMENT : Grötschel\n{OPLIB}".encode("cp1252"), "new/a.oplib": OPLIB})
    with pytest.raises(DataError, match=r"line 1: byte 0xF6 is not valid UTF-8; .* encoding="):
        make("Orienteering", data=tmp_path / "old")
    old = make("Orienteering", data=tmp_path / "old", encoding="cp1252")
    assert old.fingerprint == make("Orienteering", data=tmp_path / "new/a.oplib").fingerprint
