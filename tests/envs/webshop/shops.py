"""Small catalogues in upstream's format, and upstream's recordings of the real one."""

import json
import lzma

from agentbench.envs.webshop.catalogue import Catalogue
from agentbench.envs.webshop.product import Product


def recorded(real_data, name):
    text = lzma.decompress((real_data / "webshop" / f"{name}.xz").read_bytes()).decode()
    return [json.loads(line) for line in text.split("\n") if line]


def listing(asin, **fields):
    return {
        "asin": asin,
        "name": f"Café mug {asin}",
        "full_description": "Holds tea.",
        "small_description": ["Glazed", "Boxed"],
        "pricing": "$9.50",
        "customization_options": "",
        "category": "kitchen",
        "query": "mugs",
        "product_category": "Home › Mugs",
    } | fields


def upstream_files(listings=None, ending=""):
    """The three files of a catalogue, by name."""
    listings = listings or [listing("B3"), listing("B1"), listing("B2")]
    asins = [row["asin"] for row in listings]
    asked = {"instruction": "a mug", "instruction_attributes": ["glazed"]}
    content = {
        f"items_shuffle{ending}.json": listings,
        f"items_ins_v2{ending}.json": {asin: {"attributes": ["glazed"], **asked} for asin in asins},
        f"items_human_ins{ending}.json": {asins[0]: [{**asked, "instruction_options": ["red"]}]},
    }
    return {name: json.dumps(value, indent=1, ensure_ascii=False).encode() for name, value in content.items()}


def save(folder, files):
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (folder / name).write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
    return folder


def titled(titles):
    """A catalogue of products that have nothing but an asin and a title."""
    products = [Product(asin, title, "", (), (1.0,), (), (), "", "", "") for asin, title in titles.items()]
    return Catalogue.cached(products, lambda: products)
