"""Stochastic rounding over many calls, as in a training loop."""

import numpy as np
import pytest
import tonga

STEP = """
func.func @main(%w: tensor<64x64xf16>, %u: tensor<64x64xf16>) -> tensor<64x64xf16> {
  %0 = stablehlo.add %w, %u : tensor<64x64xf16>
  return %0 : tensor<64x64xf16>
}
"""


def train(**options):
    step = tonga.compile(STEP, **options)
    w, update = np.ones((64, 64), np.float16), np.full((64, 64), 2**-13, np.float16)
    for _ in range(64):
        (w,), _ = step.run(w, update)
    return w.astype(np.float64)


def test_each_call_draws_new_numbers_and_a_new_program_repeats_them():
    assert np.all(train() == 1)
    w = train(stochastic_rounding=0)
    assert w.mean() == pytest.approx(1 + 2**-7, abs=2e-4)
    assert w.std() == pytest.approx(2**-10 * np.sqrt(7), rel=0.1)
    np.testing.assert_array_equal(train(stochastic_rounding=0), w)
