"""Dimensions whose size is known only at run time."""

import numpy as np
import pytest
from harness import module, refusal, run_with_report

WHOLE, ROWS = "tensor<5x3xf32>", "tensor<?x3xf32, #stablehlo.bounds<5, ?>>"
COLUMNS = "tensor<3x?xf32, #stablehlo.bounds<?, 5>>"
X = np.arange(15, dtype=np.float32).reshape(5, 3) - 20


def model(body, results):
    cut = f"%x = stablehlo.set_dimension_size %arg0, %arg1, dim = 0 : ({WHOLE}, tensor<i32>) -> {ROWS}"
    return module(f"{cut}\n{body}", [WHOLE, "tensor<i32>"], results)


@pytest.mark.parametrize("size", [0, 2, 5])
def test_what_lies_past_the_size_has_no_effect(size):
    body = f"""%y = stablehlo.add %x, %x : {ROWS}
    %t = stablehlo.transpose %y, dims = [1, 0] : ({ROWS}) -> {COLUMNS}
    %low = stablehlo.constant dense<0xFF800000> : tensor<f32>
    %most = stablehlo.reduce(%t init: %low) applies stablehlo.maximum across dimensions = [1]
      : ({COLUMNS}, tensor<f32>) -> tensor<3xf32>
    %gram = stablehlo.dot_general %t, %x, contracting_dims = [1] x [0]
      : ({COLUMNS}, {ROWS}) -> tensor<3x3xf32>
    %size = stablehlo.get_dimension_size %t, dim = 1 : ({COLUMNS}) -> tensor<i32>"""
    results = {"%most": "tensor<3xf32>", "%gram": "tensor<3x3xf32>", "%size": "tensor<i32>"}
    x, given = X[:size], X.copy()
    given[size:] = np.nan
    done = run_with_report(model(body, results | {"%y": ROWS}), given, np.int32(size))
    padded = np.pad(2 * x, [(0, 5 - size), (0, 0)])
    wanted = [2 * x.max(0, initial=-np.inf), 2 * x.T @ x, size, padded]
    for got, each in zip(done.outputs, wanted, strict=True):
        np.testing.assert_array_equal(got, each)
    assert "output3 has a bounded size" in done.stderr


@pytest.mark.parametrize(
    ("op", "result"),
    [
        (f"reverse %x, dims = [0] : {ROWS}", ROWS),
        (f"reshape %x : ({ROWS}) -> tensor<15xf32>", "tensor<15xf32>"),
    ],
)
def test_an_op_that_would_move_the_rest_inside_is_refused(op, result):
    assert "bounded size" in refusal(model(f"%y = stablehlo.{op}", {"%y": result}), X, np.int32(2))
