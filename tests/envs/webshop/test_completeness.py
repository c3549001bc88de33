"""Files that have lost rows are refused, and deliberate subsets load."""

import json
import pickle

import pytest

from agentbench.core.errors import DataError
from agentbench.envs.webshop.catalogue import Catalogue
from agentbench.envs.webshop.loading import listings
from tests.envs.webshop.shops import listing, save, upstream_files
from tests.envs.webshop.support import make, recorded

PRODUCTS, ATTRIBUTES, HUMAN = upstream_files()
ROWS = [listing(f"B{number}") for number in range(10)]
ENTRIES = json.loads(upstream_files(ROWS)[ATTRIBUTES])


def without(entries, *asins):
    return {asin: entry for asin, entry in entries.items() if asin not in asins}


def shop(folder, rows=ROWS, entries=ENTRIES, endings=("", "")):
    return save(folder, {f"items_shuffle{endings[0]}.json": rows, f"items_ins_v2{endings[1]}.json": entries})


@pytest.mark.parametrize("lost", [["B0"], ["B9"], ["B5", "B6", "B7", "B8", "B9"], list(ENTRIES)])
@pytest.mark.parametrize("endings", [("", ""), ("_10", ""), ("_mine", "_mine")])
def test_a_product_without_an_entry_is_refused(tmp_path, lost, endings):
    with pytest.raises(DataError, match=rf"row {int(lost[0][1]) + 1}\b.*'{lost[0]}' has no entry in items_ins_v2"):
        Catalogue.open(shop(tmp_path, entries=without(ENTRIES, *lost), endings=endings))


@pytest.mark.parametrize("endings", [("", ""), ("_10", "_10"), ("_10", ""), ("_1000", ""), ("_mine", "_mine")])
@pytest.mark.parametrize(("rows", "lost"), [(ROWS[:9], "B9"), (ROWS[:4] + ROWS[5:], "B4")], ids=["end", "middle"])
def test_a_products_file_that_lost_a_row_is_refused(tmp_path, endings, rows, lost):
    with pytest.raises(DataError, match=f"ends after row 9 and lacks 1 of the products .* '{lost}'.* names in _9$"):
        Catalogue.open(shop(tmp_path, rows, endings=endings))


def test_json_lines_that_are_cut_between_two_rows_are_refused(tmp_path):
    lines = "".join(json.dumps(row) + "\n" for row in ROWS[:6]).encode()
    with pytest.raises(DataError, match="ends after row 6 and lacks 4"):
        Catalogue.open(shop(tmp_path, lines))


@pytest.mark.parametrize("endings", [("_9", ""), ("_9", "_9"), ("_mine", "")])
def test_a_subset_that_its_name_declares_loads(tmp_path, endings):
    subset = Catalogue.open(shop(tmp_path / "subset", ROWS[:9], endings=endings))
    assert subset.digest == Catalogue.open(shop(tmp_path / "whole", ROWS[:9], without(ENTRIES, "B9"))).digest


def test_rows_that_upstream_drops_count_as_rows_and_need_no_entry(tmp_path):
    rows = [*ROWS[:2], ROWS[0], {"asin": "nan"}, {"asin": "B1234567890"}]
    assert len(Catalogue.open(shop(tmp_path / "subset", rows, endings=("_5", "")))) == 2
    assert len(Catalogue.open(shop(tmp_path / "whole", rows, {"B0": {}, "B1": {}, "nan": {}}))) == 2


def test_the_full_set_is_known_by_its_counts(tmp_path, monkeypatch, empty_cache):
    monkeypatch.setattr(listings, "FULL_ROWS", 9)
    monkeypatch.setattr(listings, "FULL_PRODUCTS", 9)
    asked = json.loads(upstream_files(ROWS)[HUMAN])["B0"]
    folder = shop(tmp_path / "shop", ROWS[:9])
    assert len(Catalogue.open(save(folder, {HUMAN: {"B0": asked * 12_087}})).instructions("human")) == 12_087
    with pytest.raises(DataError, match="has 12,086 human instructions for these products, and upstream's has 12,087"):
        Catalogue.open(save(folder, {HUMAN: {"B0": asked * 12_086}})).instructions("human")


def test_a_catalogue_cached_before_these_checks_is_not_used(tmp_path, monkeypatch, empty_cache):
    folder = shop(tmp_path / "shop", ROWS[:9])
    with monkeypatch.context() as older:
        older.setattr(Catalogue, "FORMAT", 1)
        older.setattr(listings, "FULL_ROWS", 9)
        pickled = pickle.dumps(Catalogue.open(folder))
    with pytest.raises(DataError, match="ends after row 9"):
        Catalogue.open(folder)
    with pytest.raises(DataError, match="ends after row 9"):
        pickle.loads(pickled)


@pytest.fixture(scope="module")
def real(real_data):
    """The small set's products, attributes and human instructions."""
    names = ("items_shuffle", "items_ins_v2", "items_human_ins")
    return [recorded(real_data, f"{name}_1000.json") for name in names]


def real_shop(folder, contents, ending="_1000"):
    return save(folder, dict(zip(upstream_files(ending=ending), contents, strict=True)))


def test_the_real_files_are_refused_with_one_row_less(real, tmp_path):
    products, entries, human = real
    with pytest.raises(DataError, match="ends after row 999"):
        make(data=real_shop(tmp_path, [products[:-1], entries, human]))
    with pytest.raises(DataError, match=r"row 1000\b.* has no entry"):
        make(data=real_shop(tmp_path, [products, without(entries, products[-1]["asin"]), human]))


def test_a_lost_human_instruction_is_refused_when_human_goals_are_asked_for(real, tmp_path):
    products, entries, human = real
    contents = [products, entries, without(human, next(iter(human)))]
    with pytest.raises(DataError, match="has 12 human instructions for these products, and upstream's has 13"):
        make(data=real_shop(tmp_path / "cut", contents), goals="human")
    assert len(make(data=tmp_path / "cut").task_ids) == 6910
    assert len(make(data=real_shop(tmp_path / "own", contents, "_mine"), goals="human").task_ids) == 12


def test_a_lost_synthetic_instruction_is_refused(real, tmp_path):
    products, entries, human = real
    asin = next(asin for asin, entry in entries.items() if "instruction" in entry)
    with pytest.raises(DataError, match="has 414 synthetic instructions for these products, and upstream's has 415"):
        make(data=real_shop(tmp_path, [products, entries | {asin: without(entries[asin], "instruction")}, human]))
