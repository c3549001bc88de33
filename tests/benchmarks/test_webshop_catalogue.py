"""The speed of WebShop's search on the real catalogue, and the time and memory that large catalogues take."""

import json
import os
import shutil
import statistics
import subprocess
import sys
import time

from agentbench.envs.retrieval.analysis import lucene
from agentbench.envs.retrieval.analysis.english import analyse
from agentbench.envs.retrieval.bm25.scoring import lucene_weight
from agentbench.envs.webshop.catalogue import Catalogue, indexed_text
from tests.benchmarks import webshop_at_scale as scale
from tests.conftest import ROOT
from tests.envs.webshop.shops import recorded

ROUNDS = 7


def step(name, folder):
    command = [sys.executable, "-m", scale.__name__, name, str(folder)]
    return json.loads(subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, check=True).stdout)


def terms_a_product(catalogue):
    sample = range(min(len(catalogue), 1000))
    return statistics.fmean(len(analyse(lucene.LUCENE_ENGLISH, indexed_text(catalogue[number]))) for number in sample)


def test_the_real_catalogue(real_data, empty_cache, report):
    """Each round of searches starts with no word looked up and no weight computed."""
    folder, what = real_data / "webshop", "WebShop, 1,000 real products"
    built, catalogue = step("build", folder), Catalogue.open(folder)
    report(f"{what}: build", f"{built['seconds']:.2f} CPU s, {terms_a_product(catalogue):.0f} terms a product")
    report(f"{what}: open in a new process", step("search", folder)["open"])
    every = recorded(real_data, "search.jsonl")
    long = [row for row in every if 18 <= len(row["query"].split()) <= 22]
    for name, rows in (("recorded queries", every), ("queries of 18 to 22 words", long)):
        seconds = []
        for _ in range(ROUNDS):
            catalogue.index._words.clear()
            lucene_weight.cache_clear()
            began = time.process_time()
            found = [catalogue.search(row["query"]) for row in rows]
            seconds.append((time.process_time() - began) / len(rows))
        assert [[catalogue[number].asin for number in hits] for hits in found] == [row["asins"] for row in rows]
        report(f"{what}: {len(rows):,} {name}", f"{statistics.median(seconds) * 1000:.3f} CPU ms each", "< 0.3 ms")


def test_large_catalogues(tmp_path, empty_cache, report, request):
    """AGENTBENCH_BENCH_PRODUCTS sets other sizes, with commas between. A product takes about 8 kB of disk."""
    request.addfinalizer(lambda: shutil.rmtree(tmp_path))
    folder = tmp_path / "shop"
    folder.mkdir()
    for count in map(int, os.environ.get("AGENTBENCH_BENCH_PRODUCTS", "100000,1000000").split(",")):
        scale.write(folder, count)
        time.sleep(2.5)  # The hash of a file is remembered only once the file has settled.
        built, used = step("build", folder), step("search", folder)
        assert built["products"] == count
        assert used["found"]
        size, terms = (folder / "items_shuffle.json").stat().st_size / count, terms_a_product(Catalogue.open(folder))
        disk = sum(file.stat().st_size for file in empty_cache.rglob("*") if file.is_file())
        what, seconds = f"WebShop, {count:,} generated products", built["seconds"]
        report(f"{what}: size", f"{size / 1000:.1f} kB and {terms:.0f} terms each; cache {disk / 1e6:,.0f} MB")
        report(f"{what}: build time", f"{seconds:.0f} CPU s, {seconds / count * 1000:.3f} ms a product", "linear")
        report(f"{what}: build memory", f"{built['peak'] / 1e6:,.0f} MB peak", "< 2 GB")
        report(f"{what}: open in a new process", used["open"])
        report(f"{what}: search for an 18-word title", f"{used['search'] * 1000:.1f} CPU ms")
        shutil.rmtree(empty_cache)
