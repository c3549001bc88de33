"""A canonical encoding of plain values, and the SHA-256 digests built on it.

Stored runs and fingerprints depend on these bytes, so the encoding never changes.
"""

import hashlib
import struct
from collections.abc import Mapping

import numpy as np


def encode(value: object) -> bytes:
    """Encode a value so that equal values give equal bytes on every platform.

    Each item is a type letter and a length-prefixed or fixed-width body. Lists and tuples encode alike, NumPy
    scalars as the Python ones, and mappings in the order of their encoded keys.
    """
    if isinstance(value, str):
        body = value.encode("utf-8", "surrogatepass")
        return b"s%d:%b" % (len(body), body)
    if value is None:
        return b"n"
    if isinstance(value, bool | np.bool_):
        return b"T" if value else b"F"
    if isinstance(value, int | np.integer):
        return b"i%d;" % int(value)
    if isinstance(value, float | np.floating):
        # The sign and payload of a NaN vary by CPU.
        return b"f" + struct.pack("<d", value) if value == value else b"N"
    if isinstance(value, list | tuple):
        return b"l%d:%b" % (len(value), b"".join(map(encode, value)))
    if isinstance(value, Mapping):
        return b"m%d:%b" % (len(value), b"".join(sorted(encode(key) + encode(item) for key, item in value.items())))
    if isinstance(value, bytes):
        return b"b%d:%b" % (len(value), value)
    if isinstance(value, np.ndarray):
        if value.dtype.kind not in "biuf":
            return encode(value.tolist())
        array = np.where(np.isnan(value), value.dtype.type("nan"), value) if value.dtype.kind == "f" else value
        little = array.dtype.newbyteorder("<")
        return b"a" + encode((little.str, array.shape, array.astype(little, copy=False).tobytes()))
    raise TypeError(f"a {type(value).__name__} has no canonical encoding")


def digest(*values: object) -> str:
    """The SHA-256 of the values' canonical encoding, in hex."""
    return hashlib.sha256(encode(values)).hexdigest()
