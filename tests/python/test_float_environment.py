"""Another library in the process may flush subnormals, or round another way."""

import ctypes
import platform
from contextlib import contextmanager

import numpy as np
import pytest
import tonga

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="sets x86's MXCSR")

LIBM = ctypes.CDLL("libm.so.6")
MXCSR = 7  # its word in a fenv_t
FLUSH, ROUND_UP, FLAGS = 0x8040, 0x4000, 0x3F
TYPE = "tensor<512x4096xf32>"  # enough for the simulator to start its threads
MODEL = f"""func.func @main(%x: {TYPE}) -> ({TYPE}, {TYPE}) {{
  %tiny = stablehlo.constant dense<1.0e-40> : {TYPE}
  %tenth = stablehlo.constant dense<0.1> : {TYPE}
  %folded = stablehlo.multiply %tiny, %tenth : {TYPE}
  %sum = stablehlo.add %x, %folded : {TYPE}
  %product = stablehlo.multiply %x, %tenth : {TYPE}
  return %sum, %product : {TYPE}, {TYPE} }}"""


def environment():
    words = (ctypes.c_uint32 * 8)()
    LIBM.fegetenv(words)
    return words


@contextmanager
def mode(bits):
    usual, changed = environment(), environment()
    changed[MXCSR] |= bits
    LIBM.fesetenv(changed)
    try:
        yield
        assert environment()[MXCSR] | FLAGS == changed[MXCSR] | FLAGS, "the caller's mode is lost"
    finally:
        LIBM.fesetenv(usual)


@pytest.mark.parametrize("bits", [FLUSH, ROUND_UP])
def test_the_callers_mode_changes_no_value(bits):
    x = np.random.default_rng(0).uniform(-1e-38, 1e-38, (512, 4096)).astype(np.float32)
    tenth = np.float32(0.1)
    want = [x + np.float32(1e-40) * tenth, x * tenth]
    with mode(bits):
        on_host = x * tenth
        got = tonga.compile(MODEL, threads=2)(x)
    assert not np.array_equal(on_host, want[1])
    np.testing.assert_array_equal(got, want)
