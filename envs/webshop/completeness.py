"""Telling files that have lost rows from deliberate subsets.

A goal's id is its position in a shuffle of all goals, so losing one goal changes what nearly every id means.
"""

import re
from collections.abc import Sequence

from agentbench.core.errors import DataError, brief
from agentbench.envs.webshop.locating import Files, name_ending

# As third parties report them: upstream's loader drops six rows of the full set.
FULL_ROWS, FULL_PRODUCTS = 1_181_436, 1_181_430
SMALL_DIGEST = "80f7288c5b6f7f3650a8793e4232068696097cd7e725674ee0682ac08ca43416"
"""The digest of the small set's products, as parsed."""

_UPSTREAM_ENDINGS = ("", "_1000")
_SMALL_INSTRUCTIONS = {"synthetic": 415, "human": 13}
_FULL_INSTRUCTIONS = {"human": 12_087}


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
