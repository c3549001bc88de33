"""Known names, from the request to the environment."""

import hashlib
import io
import json
import re
import tarfile

import pytest
from typer.testing import CliRunner

from agentbench import DataError, Retriever, UsageError
from agentbench.cli.data import app
from agentbench.data.datasets import list_datasets
from agentbench.data.download import HubFile
from agentbench.envs.retrieval.corpus import CORPORA, WIKI18
from agentbench.envs.searchqa.env import SearchQA
from agentbench.envs.searchqa.sources import benchmark_file, datasets
from agentbench.envs.webshop import sources
from agentbench.envs.webshop.catalogue import Catalogue
from agentbench.evaluation.suites import builtin_suite
from agentbench.leaderboard.replay import require_data
from tests.envs.webshop.shops import listing, save, upstream_files

PASSAGES = b'{"id": "0", "contents": "\\"Nobel Prize\\"\\nFirst given in 1901."}\n'
PRODUCTS, ATTRIBUTES, HUMAN = upstream_files()


def questions(count):
    rows = ({"id": f"q{number}", "question": f"Q{number}?", "golden_answers": ["A"]} for number in range(count))
    return "".join(json.dumps(row) + "\n" for row in rows).encode()


def data(*arguments):
    return json.loads(CliRunner().invoke(app, [*arguments, "--json"], catch_exceptions=False).stdout)


def cached():
    return {row["name"] for row in data("list")["data"] if row["cached"] == "yes"}


@pytest.fixture
def wiki(hub, monkeypatch):
    """wiki-18 in its real packing, pinned to one passage."""
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as tar:
        member = tarfile.TarInfo("data00/flashrag_indexes/wiki_dump.jsonl")
        member.size = len(PASSAGES)
        tar.addfile(member, io.BytesIO(PASSAGES))
    content = packed.getvalue()
    remote = WIKI18()._replace(sha256=hashlib.sha256(content).hexdigest(), size=len(content), rows=1)
    hub.put(remote.mirrors[0], content)
    monkeypatch.setitem(CORPORA, "wiki-18", lambda: remote)
    return remote


@pytest.fixture
def shop(hub, monkeypatch):
    """Both of WebShop's sets, on both mirrors."""
    files = upstream_files([listing("B3")], "_1000") | upstream_files()
    monkeypatch.setattr(sources, "SHA256", {name: hashlib.sha256(files[name]).hexdigest() for name in sources.SHA256})
    for name in sources.SHA256:
        for mirror in sources.catalogue_file(name).mirrors:
            hub.put(mirror, files[name])


def test_the_known_names():
    assert [(dataset.name, dataset.option, len(dataset.files)) for dataset in datasets()] == [
        *(("nq", "data", 3), ("triviaqa", "data", 3), ("popqa", "data", 1), ("hotpotqa", "data", 2)),
        *(("2wikimultihopqa", "data", 2), ("musique", "data", 2), ("bamboogle", "data", 1), ("wiki-18", "corpus", 1)),
    ]


def test_every_known_file_is_pinned():
    for remote in (remote for family in list_datasets().values() for each in family for remote in each.files):
        assert remote.sha256 or remote.rows
        for mirror in remote.mirrors:
            assert re.fullmatch("[0-9a-f]{40}", mirror.revision) if isinstance(mirror, HubFile) else remote.sha256


def test_searchqa_fetches_only_what_is_needed(hub, wiki, tmp_path):
    hub.put(benchmark_file("musique", "dev").mirrors[0], questions(2417))
    with pytest.raises(UsageError, match='set corpus to "wiki-18"'):
        SearchQA(data="musique")
    with pytest.raises(UsageError, match="no split 'train'"):
        SearchQA(data="popqa", split="train", corpus="wiki-18")
    assert hub.requests == []
    env, _ = (SearchQA(data="musique", split="test", corpus="wiki-18") for _ in range(2))
    assert sorted(hub.downloads) == [
        "/datasets/PeterJinGo/wiki-18-corpus/resolve/69c1c00ffe7c5554c68d8548355cb22e46aabc51/wiki-18.jsonl.gz",
        "/datasets/RUC-NLPIR/FlashRAG_datasets/resolve/bcafb8dd07d453be3cbeeeb3f78be1841bddf92c/musique/dev.jsonl",
    ]
    env.reset(seed=1)
    assert 'Doc 1(Title: "Nobel Prize") First given in 1901.' in env.step("<search>nobel</search>")[0]
    (tmp_path / "q").write_bytes(questions(2417))
    (tmp_path / "c").write_bytes(PASSAGES)
    assert env.fingerprint == SearchQA(data=tmp_path / "q", corpus=tmp_path / "c").fingerprint


def test_a_benchmark_must_have_its_published_rows(hub, wiki):
    hub.put(benchmark_file("bamboogle", "test").mirrors[0], questions(87))
    with pytest.raises(DataError, match="has 87 rows, not the published 125"):
        SearchQA(data="bamboogle", corpus="wiki-18")


def test_wiki_18_must_have_its_published_size_and_rows(wiki, monkeypatch):
    monkeypatch.setitem(CORPORA, "wiki-18", WIKI18)
    with pytest.raises(DataError, match="bytes, not 5,123,307,260"):
        Retriever("wiki-18")
    monkeypatch.setitem(CORPORA, "wiki-18", lambda: wiki._replace(rows=WIKI18().rows))
    with pytest.raises(DataError, match="not the published 21,015,324"):
        Retriever("wiki-18")


def test_pulled_data_is_listed_and_needs_no_server(hub, wiki):
    remote = benchmark_file("bamboogle", "test")
    hub.put(remote.mirrors[0], questions(125))
    assert cached() == set()
    assert data("pull", "bamboogle") == {"bamboogle": [str(remote.path)]}
    assert cached() == {"bamboogle"}
    SearchQA(data="bamboogle", corpus="wiki-18")
    assert sum("bamboogle" in path for path in hub.downloads) == 1
    remote.path.write_text("<html>")
    assert cached() == set()


def test_the_verifier_does_not_replace_a_wrong_file(hub, shop):
    panel = builtin_suite("webshop-official-v0").panels[0]
    data("pull", f"webshop/{panel.arguments['data']}")
    require_data(panel, {})
    sources.catalogue_file(HUMAN).path.write_text("<html>")
    with pytest.raises(DataError, match="nothing is downloaded here"):
        require_data(panel, {})


def test_webshops_sets_are_fetched_once(hub, shop, tmp_path):
    small = Catalogue.open("small")
    assert ([product.asin for product in small], len(small.instructions("human"))) == (["B3"], 1)
    assert Catalogue.open("full").digest == Catalogue.open(save(tmp_path / "shop", upstream_files())).digest
    assert Catalogue.open("small") is small
    assert sorted(path.rpartition("/")[2] for path in hub.downloads) == sorted(sources.SHA256)
    assert cached() == {"small", "full"}


@pytest.mark.parametrize("get", [Catalogue.open, lambda name: data("pull", name)], ids=["open", "pull"])
def test_the_second_mirror_stands_in_and_wrong_bytes_are_never_used(hub, shop, get):
    first, other = (path for path in hub.files if path.endswith("items_shuffle_1000.json"))
    del hub.files[next(path for path in hub.files if path.endswith(HUMAN))]
    right = hub.files[other]
    hub.files[first] = hub.files[other] = right.replace(b"9.50", b"0.01")
    with pytest.raises(DataError, match="has SHA-256"):
        get("small")
    hub.files[other] = right
    get("small")
    assert cached() == {"small"}
    assert Catalogue.open("small")[0].pricing == (9.5,)
