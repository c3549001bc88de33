import hashlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentbench.core.digest import digest, encode

values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=4) | st.binary(max_size=4),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=2), inner, max_size=3),
    max_leaves=6,
)


def test_the_encoding_is_frozen():
    value = {"b": [1, -2.5, True, None], "a": "é", "c": np.array([[1, 2]], dtype=">i2")}
    expected = (
        b"m3:s1:as2:\xc3\xa9s1:bl4:i1;f\x00\x00\x00\x00\x00\x00\x04\xc0Tns1:cal3:s3:<i2l2:i1;i2;b4:\x01\x00\x02\x00"
    )
    assert encode(value) == expected
    assert digest(value) == hashlib.sha256(b"l1:" + expected).hexdigest()


@given(values, values)
def test_only_equal_values_share_an_encoding(first, second):
    assert first == second or encode(first) != encode(second)


def test_what_must_differ_and_what_must_not():
    different = [0, 0.0, -0.0, False, "0", b"0", None, [], {}, [[]], ["a", "b"], ["ab"], "\ud800", np.zeros(1)]
    assert len(set(map(encode, different))) == len(different)
    assert encode([np.int8(3), np.float32(0.5), np.True_]) == encode((3, 0.5, True))
    assert encode(float("nan")) == encode(-float("nan"))
    assert encode(np.array([np.nan])) == encode(-np.array([np.nan]))
    assert encode(np.arange(4).reshape(2, 2).T) == encode(np.array([[0, 2], [1, 3]]))


def test_a_set_is_refused():
    with pytest.raises(TypeError, match="set"):
        encode({1, 2})
