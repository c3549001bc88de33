"""The steps of the large-catalogue benchmark, each run in a process of its own: `STEP FOLDER` prints JSON."""

import json
import sys
import time
from pathlib import Path

import numpy as np

from agentbench.core.rng import Rng
from agentbench.envs.webshop.catalogue import Catalogue
from tests.benchmarks.retrieval_at_scale import peak_bytes

WORDS, SHIFT = 104, 35
BATCH = 2000
_IMAGES = json.dumps([f"https://images.example/{number:040}.jpg" for number in range(6)])
_UNREAD = json.dumps({f"detail {number}": "text that the loader drops " * 4 for number in range(16)})


def draw(rng, rows):
    """Lines of made-up words, whose vocabulary has the real one's size at 1,000 products and grows as n ** (2/3)."""
    ranks = np.minimum(SHIFT / ((rng.bits_array(rows * WORDS) + 1.0) / 2**64) ** 2, 2.0**62).astype(np.int64)
    letters = np.full((len(ranks), 6), ord(" "), np.uint8)
    letters[:, :5] = ranks[:, None] // 26 ** np.arange(5) % 26 + ord("a")
    return [line.tobytes().decode() for line in letters.reshape(rows, -1)]


def asin(number):
    """Distinct, and not in the order of the file."""
    return f"B{number * 387_420_489 % 10**9:09}"


def listing(number, words):
    """A product as JSON, with about as many indexed words as a real one. Every second one has more than ASCII."""
    title, first, options = words[:108], words[408:504], words[504:].split()
    description = f"{words[108:209]}, the {words[210:299]}. It's 3.5 {words[300:407]}" + " \\u2714 ok" * (number % 2)
    values = [", ".join(f'{{"value": "{value}"}}' for value in half) for half in (options[:10], options[10:])]
    price = f"${number % 90 + 5}.99" + f" - ${number % 70 + 99}.50" * (number % 4 == 0)
    return (
        f'{{"name": "{title}", "product_information": {_UNREAD}, "full_description": "{description}", '
        f'"pricing": "{price}", "images": {_IMAGES}, "product_category": "Home \\u203a Shelf {number % 9000}", '
        f'"small_description": ["{first}", "{words[:250]}", "{words[250:500]}", "{words[300:]}"], '
        f'"customization_options": {{"Color": [{values[0]}], "Size": [{values[1]}]}}, '
        f'"asin": "{asin(number)}", "category": "c{number % 5}", "query": "query {number % 313}", "page": 1}}'
    )


def entry(number, words):
    asked = f', "instruction": "{words[:90]}", "instruction_attributes": ["{words[:11]}"]' * (number % 5 < 2)
    return f'"{asin(number)}": {{"attributes": ["{words[:11]}", "{words[12:41]}", "{words[42:65]}"]{asked}}}'


def write(folder, count):
    rng = Rng("products")
    with (folder / "items_shuffle.json").open("w") as products, (folder / "items_ins_v2.json").open("w") as entries:
        for start in range(0, count, BATCH):
            rows = list(enumerate(draw(rng, min(BATCH, count - start)), start))
            products.write((", " if start else "[") + ", ".join(listing(*row) for row in rows))
            entries.write((", " if start else "{") + ", ".join(entry(*row) for row in rows))
        products.write("]")
        entries.write("}")


def build(folder):
    start = time.process_time()
    return {"products": len(Catalogue.open(folder)), "seconds": time.process_time() - start, "peak": peak_bytes()}


def search(folder):
    start, clock = time.process_time(), time.perf_counter()
    catalogue = Catalogue.open(folder)
    opened = f"{(time.process_time() - start) * 1000:.0f} CPU ms, {(time.perf_counter() - clock) * 1000:.0f} ms in all"
    numbers = range(0, len(catalogue), len(catalogue) // 200 or 1)
    titles = [catalogue[number].title for number in numbers]
    start = time.process_time()
    found = [catalogue.search(title)[0] for title in titles]
    return {"open": opened, "search": (time.process_time() - start) / len(titles), "found": found == list(numbers)}


if __name__ == "__main__":
    print(json.dumps({"build": build, "search": search}[sys.argv[1]](Path(sys.argv[2]))))
