"""Known names, from the request to the environment."""

import hashlib
import io
import tarfile

import pytest

from agentbench import DataError, UsageError
from agentbench.data.datasets import find_dataset
from agentbench.envs.searchqa.env import SearchQA
from agentbench.envs.searchqa.sources import datasets
from agentbench.envs.webshop import sources
from agentbench.envs.webshop.catalogue import Catalogue
from tests.envs.webshop.shops import listing, save, upstream_files
from tests.servers import serve

JSONL = '{"id": "a", "question": "Who?", "golden_answers": ["A"]}\n'
PRODUCTS, ATTRIBUTES, HUMAN = upstream_files()


def test_known_names_fetch_only_what_is_needed(empty_cache, monkeypatch, tmp_path):
    passages = b'{"id": "0", "contents": "\\"Nobel Prize\\"\\nFirst given in 1901."}\n'
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as tar:
        member = tarfile.TarInfo("data00/flashrag_indexes/wiki_dump.jsonl")
        member.size = len(passages)
        tar.addfile(member, io.BytesIO(passages))
    asked = []

    def hub(request):
        asked.append(request.path)
        request.send(packed.getvalue() if "wiki-18" in request.path else JSONL.encode())

    with serve(hub) as url:
        monkeypatch.setenv("HF_ENDPOINT", url)
        with pytest.raises(UsageError, match='set corpus to "wiki-18"'):
            SearchQA(data="hotpotqa")
        with pytest.raises(UsageError, match="no split 'train'"):
            SearchQA(data="popqa", split="train", corpus="wiki-18")
        assert asked == []
        env, _ = (SearchQA(data="hotpotqa", split="test", corpus="wiki-18") for _ in range(2))
    assert asked[0] == "/datasets/RUC-NLPIR/FlashRAG_datasets/resolve/main/hotpotqa/dev.jsonl"
    assert len(asked) == 2
    env.reset(seed=0)
    assert 'Doc 1(Title: "Nobel Prize") First given in 1901.' in env.step("<search>nobel</search>")[0]
    (tmp_path / "q").write_text(JSONL)
    (tmp_path / "c").write_bytes(passages)
    assert env.fingerprint == SearchQA(data=tmp_path / "q", corpus=tmp_path / "c").fingerprint


def test_the_known_names():
    assert [(dataset.name, dataset.option, len(dataset.files)) for dataset in datasets()] == [
        *(("nq", "data", 3), ("triviaqa", "data", 3), ("popqa", "data", 1), ("hotpotqa", "data", 2)),
        *(("2wikimultihopqa", "data", 2), ("musique", "data", 2), ("bamboogle", "data", 1), ("wiki-18", "corpus", 1)),
    ]


@pytest.fixture
def hub(monkeypatch, empty_cache, no_waiting):
    """A hub whose mirrors have both sets: the paths that it serves, and those that it was asked for."""
    files = upstream_files([listing("B3")], "_1000") | upstream_files()
    monkeypatch.setattr(sources, "SHA256", {name: hashlib.sha256(files[name]).hexdigest() for name in sources.SHA256})
    served = {
        f"/datasets/{repository}/resolve/{revision}/{name}": content
        for repository, revision in sources.MIRRORS
        for name, content in files.items()
    }
    asked = []

    def handle(request):
        asked.append(request.path)
        request.send(served.get(request.path, b""), 200 if request.path in served else 404)

    with serve(handle) as url:
        monkeypatch.setenv("HF_ENDPOINT", url)
        yield served, asked


def test_known_names_are_fetched_once(hub, tmp_path):
    _, asked = hub
    small = Catalogue.open("small")
    assert ([product.asin for product in small], len(small.instructions("human"))) == (["B3"], 1)
    assert Catalogue.open("full").digest == Catalogue.open(save(tmp_path / "shop", upstream_files())).digest
    assert Catalogue.open("small") is small
    assert sorted(path.rpartition("/")[2] for path in asked) == sorted(sources.SHA256)
    assert all(remote.path.is_file() for name in sources.NAMES for remote in find_dataset(f"webshop/{name}").files)


def test_the_second_mirror_stands_in_and_wrong_bytes_are_never_used(hub):
    served, _ = hub
    first, other = (path for path in served if path.endswith("items_shuffle_1000.json"))
    del served[next(path for path in served if path.endswith(HUMAN))]
    right = served[other]
    served[first] = served[other] = right.replace(b"9.50", b"0.01")
    with pytest.raises(DataError, match="has SHA-256"):
        Catalogue.open("small")
    served[other] = right
    assert Catalogue.open("small")[0].pricing == (9.5,)
