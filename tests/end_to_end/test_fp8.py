"""Every fp8 type, over all 256 values."""

from dataclasses import dataclass

import numpy as np
import pytest
from elementwise import Program, assert_same

CODES = np.arange(256, dtype=np.uint8)


@dataclass
class Format:
    mantissa_bits: int
    bias: int
    specials: str  # "ieee"; "fn": no Inf; "fnuz": no Inf and no -0 either

    def values(self):
        exponent, mantissa = np.divmod(CODES.astype(int) & 127, 1 << self.mantissa_bits)
        significand = mantissa / (1 << self.mantissa_bits) + (exponent > 0)
        sizes = np.ldexp(significand, np.maximum(exponent, 1) - self.bias)
        if self.specials == "ieee":
            sizes = np.where(exponent == exponent.max(), np.where(mantissa, np.nan, np.inf), sizes)
        else:
            sizes[[127, 255] if self.specials == "fn" else 128] = np.nan
        return np.where(CODES & 128, -sizes, sizes).astype(np.float32)

    def round(self, x):
        largest = self.values()[np.isfinite(self.values())].max()
        exponent = np.maximum(np.frexp(x)[1] - 1, 1 - self.bias) - self.mantissa_bits
        nearest = np.ldexp(np.rint(np.ldexp(x, -exponent)), exponent)
        overflow = np.copysign(np.inf, x) if self.specials == "ieee" else np.nan
        nearest = np.where(abs(nearest) > largest, overflow, nearest)
        return nearest + 0.0 if self.specials == "fnuz" else nearest


FORMATS = {
    "f8E3M4": Format(4, 3, "ieee"),
    "f8E4M3": Format(3, 7, "ieee"),
    "f8E4M3FN": Format(3, 7, "fn"),
    "f8E4M3FNUZ": Format(3, 8, "fnuz"),
    "f8E4M3B11FNUZ": Format(3, 11, "fnuz"),
    "f8E5M2": Format(2, 15, "ieee"),
    "f8E5M2FNUZ": Format(2, 16, "fnuz"),
}


@pytest.mark.parametrize("name", FORMATS)
def test_conversions(name):
    values = FORMATS[name].values()
    ordered = np.unique(values[np.isfinite(values)])
    ties = np.append((ordered[1:] + ordered[:-1]) / 2, 1.5 * ordered[-1] - 0.5 * ordered[-2])
    ties = ties.astype(np.float32)
    wide = np.concatenate([values, ties, np.nextafter(ties, 0), np.nextafter(ties, 1e9), [1e9]])
    p = Program(wide.astype(np.float32), np.resize(CODES, wide.size))
    widened = p.op("convert", p.op("bitcast_convert", "%arg1", to=name), to="f32")
    narrowed, widened = p.run(p.op("convert", "%arg0", to=name), widened)
    assert_same(widened[:256], values)
    assert_same(narrowed, FORMATS[name].round(wide))


@pytest.mark.parametrize("name", FORMATS)
def test_arithmetic_rounds_once(name):
    others = np.random.default_rng(0).permutation(CODES)
    x, y = (FORMATS[name].values()[codes].astype(float) for codes in (CODES, others))
    p = Program(CODES, others)
    a, b = (p.op("bitcast_convert", argument, to=name) for argument in p.arguments)
    with np.errstate(all="ignore"):
        cases = {
            p.op("add", a, b): x + y,
            p.op("multiply", a, b): x * y,
            p.op("divide", a, b): x / y,
            p.op("negate", a): -x,
            p.op("abs", a): abs(x),
            p.op("sqrt", a): np.sqrt(x),
            p.op("tanh", a): np.tanh(x),
            p.op("select", p.compare("LT", a, b), a, b): np.where(x < y, x, y),
        }
        for got, want in zip(p.run(*cases), cases.values(), strict=True):
            assert_same(got, FORMATS[name].round(want))


def test_scale_type_holds_powers_of_two():
    p = Program(CODES)
    widened = p.op("convert", p.op("bitcast_convert", "%arg0", to="f8E8M0FNU"), to="f32")
    codes = p.op("bitcast_convert", p.op("convert", p.op("abs", widened), to="f8E8M0FNU"), to="ui8")
    values, codes = p.run(widened, codes)
    assert_same(values, np.append(2.0 ** np.arange(-127, 128), np.nan))
    np.testing.assert_array_equal(codes, CODES)
