"""Elementwise functions of floats, against double precision over their whole range."""

import math

import numpy as np
import pytest
from elementwise import (
    BINARY,
    SPECIALS,
    UNARY,
    Program,
    assert_same,
    assert_within,
    evaluate,
    exactly,
    float_pairs,
    float_samples,
)
from harness import bf16, round_bf16
from scipy import special

SAMPLES = float_samples(3000)
PAIRS = float_pairs(3000)


@pytest.fixture(scope="module")
def float32_results():
    return evaluate(UNARY, SAMPLES) | evaluate(BINARY, *PAIRS)


@pytest.mark.parametrize("name", UNARY | BINARY)
def test_float32(float32_results, name):
    function, inputs = (UNARY[name], [SAMPLES]) if name in UNARY else (BINARY[name], PAIRS)
    want = exactly(function.reference, *inputs)
    floor = function.floor(inputs[0], want)
    assert_within(function.ulps, float32_results[name], want, *inputs, floor=floor)


def round_f16(values):
    with np.errstate(all="ignore"):
        return values.astype(np.float16)


@pytest.mark.parametrize(
    "store, rounded, bits", [(bf16, round_bf16, 8), (round_f16, round_f16, 11)]
)
def test_16_bit_floats_round_once(store, rounded, bits):
    for table, inputs in (UNARY, [SAMPLES]), (BINARY, PAIRS):
        for name, got in evaluate(table, *map(store, inputs)).items():
            with np.errstate(all="ignore"):
                want = rounded(exactly(table[name].reference, *map(rounded, inputs)))
            np.testing.assert_allclose(got, want, rtol=2.0 ** (1 - bits), atol=1e-6, err_msg=name)
            assert np.mean((got == want) | np.isnan(want)) > 0.998, name


def test_whole_quotients_are_exact():
    random = np.random.default_rng(0)
    quotient, divisor = random.integers(-4096, 4096, (2, 4000)).astype(np.float32)
    divisor = np.ldexp(divisor + (divisor == 0), random.integers(-149, 100, 4000, np.int32))
    assert_same(evaluate(["divide"], quotient * divisor, divisor)["divide"], quotient)


def test_constant_operands():
    p = Program(SAMPLES)
    divisors = [3.0, -768.0, 0.125, 2.0**127, 2.0**-140, 0.0]
    exponents = [2.0, 3.0, -1.0, 0.5]
    results = p.run(
        *(p.op("divide", "%arg0", divisor) for divisor in divisors),
        *(p.op("power", "%arg0", exponent) for exponent in exponents),
    )
    cases = [(np.divide, x) for x in divisors] + [(np.power, x) for x in exponents]
    for got, (function, constant) in zip(results, cases, strict=True):
        assert_within(
            2.5, got, exactly(function, SAMPLES, np.full_like(SAMPLES, constant)), SAMPLES
        )


def test_whole_powers_of_two_are_exact():
    n = np.arange(-149, 128, dtype=np.float32)
    assert_same(evaluate(["exp2"], n)["exp2"], 2.0 ** n.astype(float))
    assert_same(evaluate(["log2"], np.float32(2.0 ** n.astype(float)))["log2"], n)


def test_tiny_quotients():
    random = np.random.default_rng(0)
    quotient = np.ldexp(
        random.integers(1, 2**12, 4000), random.integers(-149, -120, 4000, np.int32)
    )
    divisor = np.ldexp(random.integers(1, 2**12, 4000), random.integers(0, 110, 4000, np.int32))
    x, y = (quotient * divisor).astype(np.float32), divisor.astype(np.float32)
    assert_same(evaluate(["divide"], x, y)["divide"], quotient)


@pytest.mark.parametrize(
    "store, rounded, digits, exponents",
    [
        (bf16, round_bf16, 8, [(0, 0), (-133, 0), (-133, -4), (-14, 120), (-133, -133)]),
        (round_f16, round_f16, 11, [(0, 0), (-24, 0), (-24, -6)]),
    ],
)
def test_16_bit_quotients_round_correctly(store, rounded, digits, exponents):
    """Every pair of significands, with results that are normal and that are not."""
    x, y = np.meshgrid(np.arange(1.0, 2**digits), np.arange(2.0 ** (digits - 1), 2**digits))
    for high, low in exponents:
        a, b = np.ldexp(x, high), np.ldexp(y, low)
        assert_same(evaluate(["divide"], store(a), store(b))["divide"], rounded(a / b))


@pytest.mark.parametrize("element, digits", [("bf16", 8), ("f16", 11), ("f8E4M3FN", 4)])
def test_narrowed_quotients_round_ties_to_even(element, digits):
    ties, divisors = np.meshgrid(np.arange(2**digits + 1, 2 ** (digits + 1), 2), np.arange(1, 100))
    p = Program(*np.float32([ties * divisors, divisors, ties * 41]))
    quotients = p.op("divide", "%arg0", "%arg1"), p.op("divide", "%arg2", 41.0)
    for got in p.run(*(p.op("convert", q, to=element) for q in quotients)):
        np.testing.assert_array_equal(got, np.rint(ties / 2) * 2)


@pytest.mark.parametrize("step", [-1e-4, 0.3, np.pi / 2, 52.0, 1e5])
def test_angles_with_known_bounds(step):
    p = Program(np.zeros(5000, np.float32))
    positions = p.define("stablehlo.iota dim = 0 : tensor<5000xi32>", "tensor<5000xi32>")
    angle = p.op("multiply", p.op("convert", positions, to="f32"), step)
    results = p.op("sine", angle), p.op("cosine", angle)
    x = np.arange(5000, dtype=np.float32) * np.float32(step)
    for got, function in zip(p.run(*results), (np.sin, np.cos), strict=True):
        assert_within(3, got, exactly(function, x), x)
    assert ("uint64" in p.graph(*results)) == (step > 52)


def test_bounds_of_angles_allow_for_integers_that_a_double_rounds():
    p = Program(np.zeros(100, np.int64))
    positions = p.define("stablehlo.iota dim = 0 : tensor<100xi64>", "tensor<100xi64>")
    positions = p.op("subtract", p.op("add", positions, 2**60), 2**60)
    (got,) = p.run(p.op("sine", p.op("multiply", p.op("convert", positions, to="f32"), 2.0**40)))
    x = np.arange(100) * 2.0**40
    assert_within(3, got, np.sin(x), x)


def test_next_after():
    with np.errstate(all="ignore"):
        for x, y in PAIRS, map(round_f16, PAIRS):
            want = np.where(x == y, y, np.nextafter(x, y))
            assert_same(evaluate(["chlo.next_after"], x, y)["chlo.next_after"], want)


def test_classification():
    tests = {
        "is_finite": np.isfinite,
        "chlo.is_inf": np.isinf,
        "chlo.is_pos_inf": np.isposinf,
        "chlo.is_neg_inf": np.isneginf,
    }
    p = Program(SPECIALS)
    results = p.run(*(p.op(name, "%arg0", to="i1") for name in tests))
    np.testing.assert_array_equal(results, [test(SPECIALS) for test in tests.values()])


def test_total_order():
    ascending = np.array([-np.nan, -np.inf, -1, -1e-45, -0.0, 0, 2, np.inf, np.nan], np.float32)
    i, j = np.indices((9, 9))
    p = Program(ascending[i], ascending[j])
    results = p.run(*(p.compare(direction, *p.arguments, total=True) for direction in ("LT", "EQ")))
    np.testing.assert_array_equal(results, [i < j, i == j])


def test_reduce_precision():
    p = Program(SAMPLES)
    as_bf16, as_f16, unchanged = p.run(
        *(
            p.op(
                "reduce_precision",
                "%arg0",
                attributes=f"exponent_bits = {exponent} : i32, mantissa_bits = {mantissa} : i32",
            )
            for exponent, mantissa in [(8, 7), (5, 10), (11, 52)]
        )
    )
    assert_same(as_bf16, round_bf16(SAMPLES))
    is_flushed = abs(SAMPLES) < 2.0**-14 * (1 - 2.0**-12)
    assert_same(as_f16, np.where(is_flushed, np.copysign(0, SAMPLES), round_f16(SAMPLES)))
    assert_same(unchanged, SAMPLES)


def test_zeta_and_polygamma():
    random = np.random.default_rng(0)
    order = random.integers(0, 9, 500).astype(np.float32)
    s, x = (
        (1 + random.exponential(5, 500)).astype("f4"),
        np.exp(random.normal(0, 2, 500), dtype="f4"),
    )
    p = Program(s, order, x)
    zeta, polygamma = p.run(
        p.op("chlo.zeta", "%arg0", "%arg2"), p.op("chlo.polygamma", "%arg1", "%arg2")
    )
    np.testing.assert_allclose(
        zeta, exactly(special.zeta, s, x).astype("f4"), rtol=3e-6, atol=1e-38
    )
    want = exactly(special.polygamma, order, x)
    np.testing.assert_allclose(polygamma, want, rtol=5e-6, atol=5e-7)


def test_zeta_and_polygamma_of_negative_and_far_arguments():
    s, x = (a.ravel() for a in np.meshgrid([2, 3, 4, 7], [-1e-3, -0.5, -3.25, -9.9, -70.5, -999.2]))
    s, x = s.astype("f4"), x.astype("f4")
    terms = x.astype(float)[:, None] + np.arange(2000)
    want = list(map(math.fsum, terms ** -s[:, None])) + special.zeta(s, x.astype(float) + 2000)
    np.testing.assert_allclose(evaluate(["chlo.zeta"], s, x)["chlo.zeta"], want, rtol=5e-6)

    n, x = np.float32([20, 29, 40, 40, 100]), np.float32([200, 60, 100, 2, 37])
    got = evaluate(["chlo.polygamma"], n, x)["chlo.polygamma"]
    np.testing.assert_allclose(got, exactly(special.polygamma, n, x), rtol=2e-4)
