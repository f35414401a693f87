"""Uniformly quantized tensors, against StableHLO's definitions."""

import numpy as np
import pytest
from harness import module, refusal, run

X = np.linspace(-5, 5, 12, dtype=np.float32).reshape(4, 3)
FLOATS = "tensor<4x3xf32>"


def quantized(parameters, shape="4x3x"):
    return f"tensor<{shape}!quant.uniform<{parameters}>>"


def round_trip(parameters):
    stored = quantized(parameters)
    body = f"""%q = stablehlo.uniform_quantize %arg0 : ({FLOATS}) -> {stored}
    %x = stablehlo.uniform_dequantize %q : ({stored}) -> {FLOATS}"""
    return module(body, [FLOATS], {"%q": stored, "%x": FLOATS})


@pytest.mark.parametrize(
    ("parameters", "scale", "zero", "least", "greatest"),
    [
        ("i8:f32, 3.125000e-02:-3", 1 / 32, -3, -128, 127),
        ("u8<1:200>:f32:1, {0.5:7, 2.5e-02, 0.125:190}", [0.5, 0.025, 0.125], [7, 0, 190], 1, 200),
        ("i4:f32, 0.3", 0.3, 0, -8, 7),
    ],
)
def test_quantizing_rounds_and_clamps(parameters, scale, zero, least, greatest):
    stored, back = run(round_trip(parameters), X)
    wanted = np.clip(np.rint(X / scale + zero), least, greatest)
    np.testing.assert_array_equal(stored, wanted)
    np.testing.assert_allclose(back, (wanted - zero) * scale, rtol=1e-6)


def test_arithmetic_is_on_the_values_that_the_integers_stand_for():
    a, w = quantized("i8:f32, 0.5:10"), quantized("i8:f32:1, {0.25, 2.0}", "3x2x")
    total, product = quantized("i8:f32, 0.25:-1"), quantized("i32:f32, 0.125", "4x2x")
    scalar, row = quantized("i8:f32, 0.5:10", ""), quantized("i8:f32, 0.5:10", "3x")
    body = f"""%w = stablehlo.constant() <{{value = dense<[[1, 2], [3, 4], [5, -6]]>
      : tensor<3x2xi8>}}> : () -> {w}
    %sum = stablehlo.add %arg0, %arg0 : ({a}, {a}) -> {total}
    %bent = stablehlo.tanh %arg0 : ({a}) -> {total}
    %dot = stablehlo.dot %arg0, %w : ({a}, {w}) -> {product}
    %hybrid = stablehlo.dot %arg1, %w : ({FLOATS}, {w}) -> tensor<4x2xf32>
    %zero = stablehlo.constant() {{value = dense<10> : tensor<i8>}} : () -> {scalar}
    %folded = stablehlo.reduce(%arg0 init: %zero) applies stablehlo.add across dimensions = [0]
      : ({a}, {scalar}) -> {row}"""
    results = {"%sum": total, "%bent": total, "%dot": product, "%hybrid": "tensor<4x2xf32>"}
    stored = np.arange(5, 17, dtype=np.int8).reshape(4, 3)
    got = run(module(body, [a, FLOATS], results | {"%folded": row}), stored, X)
    x, weights = (stored - 10) / 2, np.array([[1, 2], [3, 4], [5, -6]]) * [0.25, 2]
    wanted = [8 * x - 1, np.rint(4 * np.tanh(x) - 1), 8 * x @ weights, X @ weights]
    for one, other in zip(got, [*wanted, 2 * x.sum(0) + 10], strict=True):
        np.testing.assert_allclose(one, other, rtol=1e-5)


@pytest.mark.parametrize(
    ("parameters", "cause"),
    [
        ("i8:f32:{0:2}, {{1.0}, {2.0}}", "along one axis"),
        ("i8:f32:1, {1.0, 2.0}", "number of scales"),
        ("i8:i32, 1.0", "floats"),
    ],
)
def test_other_quantizations_are_refused(parameters, cause):
    assert cause in refusal(round_trip(parameters), X)


def test_arithmetic_on_a_bounded_size_is_refused():
    whole = quantized("i8:f32, 0.5", "4x")
    part = quantized("i8:f32, 0.5", "?x")[:-1] + ", #stablehlo.bounds<4>>"
    body = f"""%x = stablehlo.set_dimension_size %arg0, %arg1, dim = 0
      : ({whole}, tensor<i32>) -> {part}
    %y = stablehlo.add %x, %x : {part}"""
    model = module(body, [whole, "tensor<i32>"], {"%y": part})
    assert "fixed sizes" in refusal(model, np.zeros(4, np.int8), np.int32(2))
