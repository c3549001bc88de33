"""Reading upstream's files into products and instructions, one product at a time.

Files that have lost rows are refused. A goal's id is its position in a shuffle of all goals, so losing one goal changes
what nearly every id means.
"""

import json
import math
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from agentbench.core.errors import DataError, brief
from agentbench.data.json_values import json_entries
from agentbench.data.records import member_rows
from agentbench.data.text import read_text
from agentbench.envs.webshop.loading.files import File, Files, name_ending
from agentbench.envs.webshop.product import LONGEST_ASIN, Product, lower

DEFAULT_PRICE = 100.0
NO_ATTRIBUTES = ("DUMMY_ATTR",)

# As third parties report them: upstream's loader drops six rows of the full set.
FULL_ROWS, FULL_PRODUCTS = 1_181_436, 1_181_430
SMALL_DIGEST = "80f7288c5b6f7f3650a8793e4232068696097cd7e725674ee0682ac08ca43416"
"""The digest of the small set's products, as parsed."""

_UPSTREAM_ENDINGS = ("", "_1000")
_SMALL_INSTRUCTIONS = {"synthetic": 415, "human": 13}
_FULL_INSTRUCTIONS = {"human": 12_087}


Request = tuple[str, list[str], list[str]]
"""An instruction's text, attributes and options."""

_NOT_NUMBER = re.compile("[^0-9.]+")


class Listing(NamedTuple):
    """A product with the instructions that ask for it."""

    product: Product
    synthetic: list[Request]
    human: list[Request]


class _FieldError(Exception):
    """A field of a row is wrong. The reader adds the file and the row's place."""


def read_listings(files: Files) -> Iterator[Listing]:
    """Yield the listings in file order. Like upstream, drop those with a repeated, overlong or `nan` asin."""
    human = _read_entries(files.human, _human_requests) if files.human else {}
    entries = _read_entries(files.attributes, _attributes_and_requests)
    seen: set[str] = set()
    rows = kept = 0
    with files.products.open() as member:
        for row in member_rows(member, ("asin",)):
            rows += 1
            try:
                asin = _asin(row.fields)
                dropped = asin == "nan" or len(asin) > LONGEST_ASIN or asin in seen
                seen.add(asin)
                if dropped:
                    continue
                if asin not in entries:
                    raise _FieldError(
                        f"{brief(asin)} has no entry in {files.attributes.name}; copy that file again from the same "
                        "catalogue, or give a product without attributes the entry {}"
                    )
                attributes, synthetic = json.loads(entries[asin])
                product = _product(asin, row.fields, attributes)
            except _FieldError as error:
                raise row.error(str(error)) from None
            kept += 1
            yield Listing(product, synthetic, json.loads(human[asin]) if asin in human else [])
        if not kept:
            raise DataError(f"{member.label}, row 1: no row has a usable asin, of at most {LONGEST_ASIN} characters")
    require_all_products(files, member.label, rows, unlisted=[asin for asin in entries if asin not in seen])


def _read_entries(file: File, keep: Callable[[Any], object]) -> dict[str, str]:
    """Map each asin to the JSON of `keep(entry)`. A million such strings take far less memory than the lists would."""
    entries = {}
    with file.open() as member:
        if member.head.startswith(b"version https://git-lfs"):
            raise DataError(f"{member.label}, row 1: is a Git LFS pointer, not the data; run git lfs pull")
        for row, (asin, entry) in enumerate(json_entries(read_text(member), member.label), 1):
            try:
                entries[asin] = json.dumps(keep(entry))
            except _FieldError as error:
                raise DataError(f"{member.label}, row {row}: in the entry {brief(asin)}, {error}") from None
    return entries


def _attributes_and_requests(entry: Any) -> object:
    if not isinstance(entry, dict):
        raise _FieldError(f"expected an object with 'attributes', not {brief(entry)}")
    attributes = _texts(entry, "attributes") if "attributes" in entry else NO_ATTRIBUTES
    if entry.get("instruction") is None or not entry.get("instruction_attributes"):
        return attributes, []
    return attributes, [(_text(entry, "instruction"), _texts(entry, "instruction_attributes"), [])]


def _human_requests(entry: Any) -> list[Request]:
    if not isinstance(entry, list) or not all(isinstance(each, dict) for each in entry):
        raise _FieldError(f"expected a list of objects with 'instruction', not {brief(entry)}")
    return [
        (_instruction(each), wanted, _texts(each, "instruction_options"))
        for each in entry
        if (wanted := _texts(each, "instruction_attributes"))
    ]


def _instruction(fields: dict[str, Any]) -> str:
    text = _text(fields, "instruction")
    if not text.strip():
        raise _FieldError("an 'instruction' is empty, so its goal would ask for nothing; write it, or remove it")
    return text


def _asin(fields: dict[str, Any]) -> str:
    return _text(fields, "asin") or "nan"


def _product(asin: str, fields: dict[str, Any], attributes: Sequence[str]) -> Product:
    lone = not isinstance(fields.get("small_description"), list)
    return Product(
        asin,
        _text(fields, "name"),
        _text(fields, "full_description"),
        (_text(fields, "small_description"),) if lone else tuple(_texts(fields, "small_description")),
        _pricing(fields.get("pricing")),
        _options(_field(fields, "customization_options")),
        tuple(attributes),
        _text(fields, "category"),
        lower(_text(fields, "query")).strip(),
        _text(fields, "product_category"),
    )


def _pricing(label: Any) -> tuple[float, ...]:
    if not label:
        return (DEFAULT_PRICE,)
    try:
        prices = tuple(float(_NOT_NUMBER.sub("", part)) for part in label.split("$", 3)[1:3])
    except (AttributeError, ValueError):
        prices = ()
    if not prices or not all(map(math.isfinite, prices)):
        raise _FieldError(f"'pricing' must be like '$12.50' or '$3.00 - $9.00', or empty, not {brief(label)}")
    return prices


def _options(groups: Any) -> tuple[tuple[str, tuple[str, ...]], ...]:
    try:
        options = {
            lower(name): tuple(lower(choice["value"].strip().replace("/", " | ")) for choice in choices)
            for name, choices in (groups or {}).items()
            if choices is not None
        }
    except (AttributeError, KeyError, TypeError):
        shape = '{"Size": [{"value": "Small"}]}'
        raise _FieldError(f"'customization_options' must be like {shape}, or empty, not {brief(groups)}") from None
    return tuple(options.items())


def _field(fields: dict[str, Any], name: str) -> Any:
    if name not in fields:
        raise _FieldError(f"the field {name!r} is missing")
    return fields[name]


def _text(fields: dict[str, Any], name: str) -> str:
    value = _field(fields, name)
    if isinstance(value, str):
        return value
    if value is None or value != value:
        return ""
    raise _FieldError(f"{name!r} must be text, not {brief(value)}")


def _texts(fields: dict[str, Any], name: str) -> list[str]:
    values = _field(fields, name)
    if values is None:
        return []
    if not isinstance(values, list) or not all(isinstance(value, str) for value in values):
        raise _FieldError(f"{name!r} must be a list of texts, not {brief(values)}")
    return values


def require_all_products(files: Files, label: str, rows: int, *, unlisted: Sequence[str]) -> None:
    """Refuse a products file that lacks asins of its attribute file, unless its name shows it to be a subset.

    It does so by stating the number of rows, as in `_100`, or by a word that the attribute file's name lacks.
    """
    ending = name_ending(files.products.name)
    if re.fullmatch("(_[0-9]+)?", ending):
        whole = rows == (int(ending[1:]) if ending else FULL_ROWS)
    else:
        whole = ending != name_ending(files.attributes.name)
    if unlisted and not whole:
        raise DataError(
            f"{label}: ends after row {rows:,} and lacks {len(unlisted):,} of the products in {files.attributes.name}, "
            f"such as {brief(unlisted[0])}; copy it again, or for a deliberate subset end the files' names in _{rows}"
        )


def require_all_instructions(source: str, name: str, kind: str, count: int, *, products: int, digest: str) -> None:
    """Refuse a file with upstream's name that has fewer instructions for one of upstream's catalogues than upstream's.

    Most products have no instruction, so only the known number shows that some are lost.
    """
    known = _SMALL_INSTRUCTIONS if digest == SMALL_DIGEST else _FULL_INSTRUCTIONS if products == FULL_PRODUCTS else {}
    if count < known.get(kind, 0) and name_ending(name) in _UPSTREAM_ENDINGS:
        raise DataError(
            f"{source}: {name} has {count:,} {kind} instructions for these products, and upstream's has "
            f"{known[kind]:,}; copy it again, or for instructions of your own end the files' names in _mine"
        )
