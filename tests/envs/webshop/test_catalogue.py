"""Loading WebShop's files: what they become, how they are found and fetched, and what a wrong one is told."""

import bz2
import codecs
import copy
import gzip
import json
import lzma
import math
import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from agentbench.core.errors import DataError, UsageError
from agentbench.data import limits
from agentbench.envs.webshop import catalogue as module
from agentbench.envs.webshop.catalogue import Catalogue
from agentbench.envs.webshop.product import Instruction, Product
from tests.envs.webshop.shops import listing, recorded, save, titled, upstream_files

PRODUCTS, ATTRIBUTES, HUMAN = upstream_files()


@pytest.fixture
def folder(tmp_path):
    return save(tmp_path / "shop", upstream_files())


def asins(catalogue):
    return [product.asin for product in catalogue]


def refusal(data):
    with pytest.raises(DataError) as caught:
        Catalogue.open(data)
    assert "\n" not in str(caught.value)
    return str(caught.value)


def test_the_real_products_are_upstreams(real_data):
    catalogue, rows = Catalogue.open(str(real_data / "webshop")), recorded(real_data, "products_loaded.jsonl")
    assert len(catalogue) == len(rows) == 1000
    for number, row in enumerate(rows):
        options = tuple((name, tuple(values)) for name, values in row["options"].items())
        texts = (row["asin"], row["Title"], row["Description"], tuple(row["BulletPoints"]))
        shelf = (row["category"], row["query"], row["product_category"])
        assert catalogue[number] == (*texts, tuple(row["pricing"]), options, tuple(row["Attributes"]), *shelf)
        assert catalogue.number(row["asin"].lower()) == number
    for field, look_up in (("category", catalogue.in_category), ("query", catalogue.with_query)):
        for text in {row[field] for row in rows}:
            assert list(look_up(text)) == [number for number, row in enumerate(rows) if row[field] == text]
    for kind, count in (("synthetic", 415), ("human", 13)):
        goals = recorded(real_data, f"goals_{kind}_seed0.jsonl")
        wanted = [(catalogue[each.product].asin, each.attributes) for each in catalogue.instructions(kind)]
        assert len(wanted) == count
        assert set(wanted) == {(goal["asin"], tuple(goal["attributes"])) for goal in goals}


def test_a_row_becomes_a_product(tmp_path):
    options = {"Size": [{"value": " S/M "}, {"value": "XL", "image": None}], "Gone": None, "COLOR": []}
    fields = {"small_description": "One", "pricing": "$1,200.50 - $3.00$7", "customization_options": options}
    rows = [listing("B1", query=" Big MUGS ", **fields), listing("B2", pricing=None), listing("B3", name="\ud83d")]
    entries = {"B1": {"attributes": []}, "B2": {}, "B3": {}}
    catalogue = Catalogue.open(save(tmp_path, {PRODUCTS: rows, ATTRIBUTES: entries}))
    groups = (("size", ("s | m", "xl")), ("color", ()))
    assert catalogue[0] == Product(
        "B1", "Café mug B1", "Holds tea.", ("One",), (1200.5, 3.0), groups, (), "kitchen", "big mugs", "Home › Mugs"
    )
    assert catalogue[1].attributes == catalogue[2].attributes == ("DUMMY_ATTR",)
    assert catalogue[-1].title == "\ud83d"
    np.testing.assert_array_equal(catalogue.pricing, [[1200.5, 3], [100, math.nan], [9.5, math.nan]])
    assert not catalogue.pricing.flags.writeable
    with pytest.raises(IndexError):
        catalogue[3]


def test_the_rows_that_upstream_drops(tmp_path):
    rows = [listing("B2"), {"asin": "nan"}, {"asin": "B1234567890"}, listing("B2", name="again"), listing("B123456789")]
    catalogue = Catalogue.open(save(tmp_path, upstream_files(rows)))
    assert asins(catalogue) == ["B2", "B123456789"]
    assert catalogue[0].title == "Café mug B2"


def test_instructions_come_in_the_order_of_the_products(folder, monkeypatch):
    def asked(text, *attributes):
        return {"instruction": text, "instruction_attributes": attributes, "instruction_options": ["red"]}

    monkeypatch.setattr(module, "INSTRUCTIONS_PER_WRITE", 2)
    human = {"B2": [asked("c.", "x")], "B9": [asked("z", "x")], "B3": [asked("a", "x"), asked("no"), asked("b", "y")]}
    catalogue = Catalogue.open(save(folder, {HUMAN: human}))
    found = catalogue.instructions("human")
    assert [(each.product, each.text) for each in found] == [(0, "a"), (0, "b"), (2, "c.")]
    assert found[-1] == Instruction(2, "c.", ("x",), ("red",))
    assert found[1:] == (found[1], found[2])
    assert list(catalogue.instructions("synthetic")) == [Instruction(at, "a mug", ("glazed",)) for at in range(3)]
    with pytest.raises(UsageError, match="did you mean 'human'"):
        catalogue.instructions("humans")


def test_looking_up(tmp_path):
    rows = [listing("b1"), listing("C2", category="garden"), listing("B1", query="cups"), listing("A0")]
    catalogue = Catalogue.open(save(tmp_path, upstream_files(rows)))
    assert [catalogue.number(asin) for asin in ("b1", "B1", "c2", "A0", "", "Z", "\ud800")] == [0, 2, 1, 3, *[None] * 3]
    assert list(catalogue.in_category("kitchen")) == [0, 2, 3]
    assert list(catalogue.with_query("mugs")) == [0, 1, 3]
    assert len(catalogue.in_category("Kitchen")) == len(catalogue.with_query("mug")) == 0
    assert pickle.loads(pickle.dumps(catalogue.in_category("garden"))) == (1,)


COPIES = {
    "gzip": (".gz", gzip.compress),
    "xz": (".xz", lambda content: lzma.compress(content, preset=0)),
    "bzip2": (".bz2", bz2.compress),
    "bom": ("", lambda content: codecs.BOM_UTF8 + content),
    "crlf": ("", lambda content: content.replace(b"\n", b"\r\n")),
    "utf-16": ("", lambda content: content.decode().encode("utf-16")),
    "escaped": ("", lambda content: json.dumps(json.loads(content)).encode()),
}


@pytest.mark.parametrize(("suffix", "change"), COPIES.values(), ids=COPIES)
def test_copies_have_one_digest(folder, tmp_path, suffix, change):
    other = save(tmp_path / "copy", {name + suffix: change(content) for name, content in upstream_files().items()})
    assert Catalogue.open(other).digest == Catalogue.open(folder).digest


@pytest.mark.parametrize("kind", ["zip", "gztar"])
def test_archives(folder, tmp_path, kind):
    save(folder, {"episodes.jsonl": b"not json", "README.md": b"hello"})
    archive = shutil.make_archive(str(tmp_path / "all"), kind, tmp_path, "shop")
    assert Catalogue.open(archive).digest == Catalogue.open(folder).digest


def test_the_digest_follows_every_file_and_never_the_version(folder):
    first = Catalogue.open(folder)
    assert first.digest == "00e52b168bbea26a12f823102400649e12cf5e1735ff2724a1212b9daebf43f1"
    for name, old in ((PRODUCTS, b"Boxed"), (ATTRIBUTES, b"a mug"), (HUMAN, b"red")):
        changed = Catalogue.open(save(folder, upstream_files() | {name: upstream_files()[name].replace(old, b"new")}))
        assert changed.digest != first.digest
        assert (changed.digest_with("synthetic") == first.digest_with("synthetic")) == (name == HUMAN)


def test_two_sets_in_one_folder(folder):
    save(folder, upstream_files([listing("S1")], "_1000"))
    assert "items_shuffle.json and items_shuffle_1000.json; pass the path" in refusal(folder)
    assert asins(Catalogue.open(folder / "items_shuffle_1000.json")) == ["S1"]
    assert asins(Catalogue.open(folder / PRODUCTS)) == ["B3", "B1", "B2"]


def test_a_small_set_takes_the_full_sets_companions(folder):
    (folder / PRODUCTS).unlink()
    save(folder, {"items_shuffle_1.json": [listing("B3")], "items_shuffle_1.json.gz": b"ignored"})
    catalogue = Catalogue.open(folder.parent)
    assert (catalogue[0].attributes, len(catalogue.instructions("human"))) == (("glazed",), 1)


def test_a_warm_cache_is_not_read_again_and_a_damaged_one_is(folder, empty_cache, monkeypatch):
    first, builds, write = Catalogue.open(folder), [], module.write_store
    monkeypatch.setattr(module, "write_store", lambda *arguments: builds.append(write(*arguments)))
    assert Catalogue.open(save(folder, {"notes.txt": b"unrelated"})) is first
    assert not builds
    next(empty_cache.glob("catalogues/*/synthetic")).unlink()
    Catalogue.open(folder)
    assert len(builds) == 1


def test_generated_products(empty_cache):
    products = [Product(asin, "mug", "", (), (1.0, 2.0), (("a", ("b",)),), (), "", "", "") for asin in ("B", "A")]
    catalogue = Catalogue.cached(("shop", 1), lambda: iter(products))
    assert list(catalogue) == products
    assert Catalogue.cached(("shop", 1), lambda: pytest.fail("generated twice")) is catalogue
    with pytest.raises(DataError, match="generated catalogue has no human"):
        catalogue.instructions("human")
    with pytest.raises(DataError, match="two products have the asin 'B'"):
        Catalogue.cached("twice", lambda: products * 2)
    with pytest.raises(DataError, match="no products"):
        Catalogue.cached("none", list)


def test_pickles_hold_no_products_and_outlive_the_cache(folder, empty_cache, monkeypatch):
    catalogue = Catalogue.open(folder)
    pickled = pickle.dumps(catalogue)
    assert b"mug" not in pickled
    assert pickle.loads(pickled) is copy.deepcopy(catalogue) is catalogue
    shutil.rmtree(empty_cache)
    monkeypatch.setenv("AGENTBENCH_CACHE", str(empty_cache / "other"))
    assert asins(pickle.loads(pickled)) == ["B3", "B1", "B2"]
    shutil.rmtree(empty_cache)
    save(folder, upstream_files([listing("B7")]))
    with pytest.raises(DataError, match="has changed since it was pickled"):
        pickle.loads(pickled)


def test_threads_share_one_catalogue(empty_cache, monkeypatch):
    monkeypatch.setattr(module, "REMEMBERED_PRODUCTS", 2)
    titles = {f"B{number}": f"mug w{number}" for number in range(40)}

    def shop(number):
        catalogue = titled(titles)
        return catalogue, catalogue[catalogue.search(f"w{number} mug")[0]].asin

    with ThreadPoolExecutor(4) as pool:
        catalogues, found = zip(*pool.map(shop, range(40)), strict=True)
    assert list(found) == list(titles)
    assert all(catalogue is catalogues[0] for catalogue in catalogues)


@pytest.mark.parametrize("name", [PRODUCTS, ATTRIBUTES, HUMAN])
def test_a_file_cut_anywhere_is_refused(folder, name):
    whole = upstream_files()[name]
    ends = [at + step for at in range(len(whole) - 1) if whole[at] in b"}]" for step in (0, 1)]
    for cut in (0, 1, *ends, *range(5, len(whole), 61)):
        assert f"{name}, " in refusal(save(folder, {name: whole[:cut]}))
    assert "cut short" in refusal(save(folder, {name: gzip.compress(whole)[:-30]}))


def second(**fields):
    return [listing("B3"), listing("B1", **fields)]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        (PRODUCTS, [], "row 1: the file has no rows"),
        (PRODUCTS, [{"asin": "nan"}], "row 1: no row has a usable asin"),
        (PRODUCTS, [listing("B3"), {"name": "mug"}], "row 2: the field 'asin' is missing"),
        (PRODUCTS, [listing("B3"), {"asin": "B1"}], "row 2: the field 'name' is missing"),
        (PRODUCTS, second(name=["mug"]), "row 2: 'name' must be text"),
        (PRODUCTS, second(small_description=[1]), "row 2: 'small_description' must be a list of texts"),
        (PRODUCTS, second(pricing="9 EUR"), "row 2: 'pricing' must be like"),
        (PRODUCTS, second(pricing="$1.2.3"), "row 2: 'pricing' must be like"),
        (PRODUCTS, second(pricing="$" + "9" * 400), "row 2: 'pricing' must be like"),
        (PRODUCTS, second(customization_options={"Size": ["S"]}), "row 2: 'customization_options' must be like"),
        (PRODUCTS, b"<!DOCTYPE html><title>Quota exceeded</title>", "row 1: is not JSON"),
        (PRODUCTS, b"version https://git-lfs.github.com/spec/v1\n", "row 1: is a Git LFS pointer"),
        (ATTRIBUTES, b"version https://git-lfs.github.com/spec/v1\n", "row 1: is a Git LFS pointer"),
        (ATTRIBUTES, [listing("B3")], "line 1: must be one JSON object"),
        (ATTRIBUTES, b'{"B3": {} "B1": {}}', "line 1: not valid JSON: expecting ','"),
        (ATTRIBUTES, b'{"B3" {}}', "line 1: not valid JSON: expecting ':'"),
        (ATTRIBUTES, b'{"B3": {}}{"B1": {}}', "line 1: must be one JSON object"),
        (ATTRIBUTES, {"B3": {}, "B1": []}, "row 2: in the entry 'B1', expected an object"),
        (ATTRIBUTES, {"B3": {"attributes": "glazed"}}, "row 1: in the entry 'B3', 'attributes' must be a list"),
        *(
            (HUMAN, {"B3": [{"instruction": text, "instruction_attributes": ["x"]}]}, "row 1: in the entry 'B3', an 'i")
            for text in (None, " ")
        ),
        (HUMAN, {"B3": {"attributes": []}}, "row 1: in the entry 'B3', expected a list"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_wrong_file_is_named_with_its_row(folder, name, content, message):
    assert refusal(save(folder, {name: content})).startswith(f"{folder / name}, {message}")


def test_human_instructions_are_missed_only_when_they_are_wanted(folder):
    other = Catalogue.open(save(folder, {HUMAN: upstream_files([listing("X1")])[HUMAN]}))
    with pytest.raises(DataError, match=f"{HUMAN}: no row has a human instruction for any of the 3 products"):
        other.instructions("human")
    (folder / HUMAN).unlink()
    assert len(Catalogue.open(folder).instructions("synthetic")) == 3
    with pytest.raises(DataError, match=f"shop: {HUMAN} is missing"):
        Catalogue.open(folder).instructions("human")


def test_missing_files(folder):
    assert "no such file or folder" in refusal(folder / "nowhere")
    assert "is not the products file" in refusal(folder / ATTRIBUTES)
    (folder / ATTRIBUTES).unlink()
    assert f"{ATTRIBUTES} is missing" in refusal(folder)
    renamed = (folder / PRODUCTS).rename(folder / "products.json")
    assert f"has no {PRODUCTS}" in refusal(folder)
    assert f"name it {PRODUCTS}" in refusal(renamed)


@pytest.mark.parametrize(
    ("data", "message"), [("smal", "did you mean 'small'"), ("", "choose from"), ("http://x", "URL"), (3, "a path")]
)
def test_what_is_no_catalogue(data, message):
    with pytest.raises(UsageError, match=message):
        Catalogue.open(data)


def test_an_object_may_be_over_the_limit_of_a_row(folder, monkeypatch):
    monkeypatch.setattr(limits, "MAX_ROW_CHARACTERS", 2000)
    entries = {f"B{number}": {"attributes": [f"a{number}"]} for number in range(5000)}
    (folder / PRODUCTS).rename(folder / "items_shuffle_3.json")
    assert Catalogue.open(save(folder, {ATTRIBUTES: entries}))[0].attributes == ("a3",)
