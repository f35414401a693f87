"""tonga.testing.assert_matches."""

import numpy as np
import pytest
import tonga
from tonga.testing import assert_matches

ONES = np.ones((2, 3), np.float32)


def test_the_tolerance_follows_the_type_unless_given():
    assert_matches(ONES, np.ones((2, 3)) + 1e-5)
    assert_matches(ONES.astype(np.float16), ONES + 5e-3)
    assert_matches(ONES, ONES + 0.1, atol=0.2)
    assert_matches(np.float32([np.nan, np.inf]), [np.nan, np.inf])
    assert_matches(np.float64(1), 1 + 1e-12)
    with pytest.raises(tonga.UsageError):
        assert_matches(ONES, ONES, rtol=-1)


@pytest.mark.parametrize(
    ("got", "expected", "words"),
    [
        (ONES, ONES + 5e-3, "6 of 6"),
        (ONES * np.nan, ONES, "nan"),
        (np.int64([2**62]), np.int64([2**62 + 1]), "1 of 1"),
        (ONES, ONES.T, r"f32\[3,2\] is expected"),
        (ONES, np.float32(1), "is expected"),
        (ONES, ONES + 0j, "is expected"),
        (ONES, None, "should hold nothing"),
        ([ONES, ONES], [ONES], r"holds \[0\] \[1\], but"),
        ({"a": ONES}, {"b": ONES}, r"should hold \['b'\]"),
        (
            {"a": [ONES, ONES]},
            {"a": (ONES, ONES * [1, 1, 2])},
            r"(?s)output\['a'\]\[1\].*2 of 6.*ULP",
        ),
    ],
)
def test_a_difference_is_described(got, expected, words):
    with pytest.raises(AssertionError, match=words):
        assert_matches(got, expected)
