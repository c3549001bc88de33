"""A canonical encoding of plain values, and the SHA-256 digests built on it.

Stored runs and fingerprints depend on these bytes, so the encoding never changes.
"""

import functools
import hashlib
import math
import struct
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Encoder = Callable[[Any], bytes]


def encode(value: object) -> bytes:
    """Encode a value so that equal values give equal bytes on every platform.

    Each item is a type letter and a length-prefixed or fixed-width body. Lists and tuples encode alike, NumPy
    scalars as the Python ones, and mappings in the order of their encoded keys.
    """
    return _encoder[type(value)](value)


def _encode_text(text: str) -> bytes:
    body = text.encode("utf-8", "surrogatepass")
    return b"s%d:%b" % (len(body), body)


def _encode_float(number: float) -> bytes:
    # The sign and payload of a NaN vary by CPU.
    return struct.pack("<cd", b"f", number) if number == number else b"N"


def _encode_sequence(items: Sequence[object]) -> bytes:
    return b"l%d:%b" % (len(items), b"".join([_encoder[type(item)](item) for item in items]))


def _encode_mapping(mapping: Mapping[object, object]) -> bytes:
    pairs = [_encoder[type(key)](key) + _encoder[type(item)](item) for key, item in mapping.items()]
    return b"m%d:%b" % (len(pairs), b"".join(sorted(pairs)))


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


_KINDS: Sequence[tuple[type | tuple[type, ...], Encoder]] = (
    (str, _encode_text),
    (np.ndarray, _encode_array),
    (type(None), lambda _: b"n"),
    ((bool, np.bool_), {True: b"T", False: b"F"}.__getitem__),
    ((int, np.integer), lambda number: b"i%d;" % int(number)),
    ((float, np.floating), _encode_float),
    ((list, tuple), _encode_sequence),
    (Mapping, _encode_mapping),
    (bytes, lambda body: b"b%d:%b" % (len(body), body)),
)


class _Encoders(dict[type, Encoder]):
    """Each type's encoder: the first of `_KINDS` that fits. It is found once, since every turn is encoded."""

    def __missing__(self, kind: type) -> Encoder:
        for bases, encoder in _KINDS:
            if issubclass(kind, bases):
                return self.setdefault(kind, encoder)
        raise TypeError(f"a {kind.__name__} has no canonical encoding")


_encoder = _Encoders()


def digest(*values: object) -> str:
    """The SHA-256 of the values' canonical encoding, in hex."""
    return hashlib.sha256(encode(values)).hexdigest()
