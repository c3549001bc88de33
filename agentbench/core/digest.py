"""A canonical encoding of plain values, and the SHA-256 digests built on it.

Stored runs and fingerprints depend on these bytes, so the encoding never changes.
"""

import functools
import hashlib
import math
import struct
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

# Built once: every turn of every episode is encoded.
_FLAGS, _INTEGERS, _FLOATS, _SEQUENCES = (bool, np.bool_), (int, np.integer), (float, np.floating), (list, tuple)


def encode(value: object) -> bytes:
    """Encode a value so that equal values give equal bytes on every platform.

    Each item is a type letter and a length-prefixed or fixed-width body. Lists and tuples encode alike, NumPy
    scalars as the Python ones, and mappings in the order of their encoded keys.
    """
    if isinstance(value, str):
        body = value.encode("utf-8", "surrogatepass")
        return b"s%d:%b" % (len(body), body)
    if isinstance(value, np.ndarray):
        return _encode_array(value)
    if value is None:
        return b"n"
    if isinstance(value, _FLAGS):
        return b"T" if value else b"F"
    if isinstance(value, _INTEGERS):
        return b"i%d;" % int(value)
    if isinstance(value, _FLOATS):
        # The sign and payload of a NaN vary by CPU.
        return b"f" + struct.pack("<d", value) if value == value else b"N"
    if isinstance(value, _SEQUENCES):
        return b"l%d:%b" % (len(value), b"".join(map(encode, value)))
    if isinstance(value, Mapping):
        return b"m%d:%b" % (len(value), b"".join(sorted(encode(key) + encode(item) for key, item in value.items())))
    if isinstance(value, bytes):
        return b"b%d:%b" % (len(value), value)
    raise TypeError(f"a {type(value).__name__} has no canonical encoding")


def _encode_array(array: NDArray[Any]) -> bytes:
    """`a`, and then the encoding of (little-endian type, shape, bytes)."""
    kind = array.dtype.kind
    if kind not in "biuf":
        return encode(array.tolist())
    if kind == "f" and np.count_nonzero(missing := np.isnan(array)):
        array = np.where(missing, array.dtype.type("nan"), array)
    little, head = _layout(array.dtype, array.shape)
    return head + array.astype(little, copy=False).tobytes()


@functools.lru_cache(256)
def _layout(dtype: np.dtype[Any], shape: tuple[int, ...]) -> tuple[np.dtype[Any], bytes]:
    little, size = dtype.newbyteorder("<"), dtype.itemsize * math.prod(shape)
    return little, b"al3:%b%bb%d:" % (encode(little.str), encode(shape), size)


def digest(*values: object) -> str:
    """The SHA-256 of the values' canonical encoding, in hex."""
    return hashlib.sha256(encode(values)).hexdigest()
