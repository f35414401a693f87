"""chlo.scan."""

import numpy as np
import pytest
from harness import module, refusal, run

X = np.arange(12, dtype=np.float32).reshape(3, 4)
ROWS, ROW = "tensor<3x4xf32>", "tensor<3xf32>"


def scan(attributes, body, initial=0.0, dimension=1):
    text = f"""%first = stablehlo.constant dense<{initial}> : {ROW}
    %r:2 = chlo.scan(%arg0) inits (%first) dimension={dimension}  attributes {{{attributes}}} {{
    ^bb0(%x: {ROW}, %carry: {ROW}):
      {body} : {ROW}, {ROW}
    }} : ({ROWS}, {ROW}) -> ({ROWS}, {ROW})"""
    return module(text, [ROWS], {"%r#0": ROWS, "%r#1": ROW})


SUM = f"%s = stablehlo.add %x, %carry : {ROW}\nstablehlo.return %s, %s"


@pytest.mark.parametrize("initial", [0.0, 5.0])
def test_a_running_sum(initial):
    sums, last = run(scan("is_associative = true", SUM, initial), X)
    np.testing.assert_array_equal(sums, X.cumsum(1) + initial)
    np.testing.assert_array_equal(last, X.sum(1) + initial)


def test_any_body_runs_in_order():
    body = f"%d = stablehlo.subtract %x, %carry : {ROW}\nstablehlo.return %carry, %d"
    before, last = run(scan("is_reverse = true", body, 1.0), X)
    carry = np.ones(3)
    for i in reversed(range(4)):
        np.testing.assert_array_equal(before[:, i], carry)
        carry = X[:, i] - carry
    np.testing.assert_array_equal(last, carry)


def test_a_body_for_other_slices_is_refused():
    assert "body argument" in refusal(scan("", SUM, dimension=0), X)
