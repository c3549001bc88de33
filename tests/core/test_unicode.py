import unicodedata

import pytest

from agentbench.core.unicode import apply_pinned, drop_newer

EVERYTHING = "".join(map(chr, range(0x110000)))


@pytest.mark.skipif(unicodedata.unidata_version != "14.0.0", reason="needs Python 3.11's tables")
def test_the_table_is_that_of_unicode_14():
    assert drop_newer(EVERYTHING, "") == "".join(each for each in EVERYTHING if unicodedata.category(each) != "Cn")


def test_newer_characters_are_kept_from_the_interpreter():
    # U+A7CB is a capital letter since Unicode 16, and U+1E030 decomposes since 15.
    assert apply_pinned(str.lower, "ÉA\ua7cbB") == "éa\ua7cbb"
    assert drop_newer("é\U0001e030x🙂") == "é x🙂"
