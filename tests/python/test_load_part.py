"""The load part, from Python and on a device."""

import pickle

import numpy as np
import pytest
import tonga

SQUARED = """
func.func @main(%w: tensor<64x64xf32>, %x: tensor<64x64xf32>) -> tensor<64x64xf32> {
  %0 = stablehlo.dot %w, %w : (tensor<64x64xf32>, tensor<64x64xf32>) -> tensor<64x64xf32>
  %1 = stablehlo.dot %x, %0 : (tensor<64x64xf32>, tensor<64x64xf32>) -> tensor<64x64xf32>
  return %1 : tensor<64x64xf32>
}
"""
W, OTHER, X = np.random.default_rng(0).integers(-3, 4, (3, 64, 64)).astype(np.float32)


@pytest.mark.parametrize("weights", [(0, 1), range(1), slice(None, 1), "0:1", [(0, 1), (2, 2)]])
def test_spellings(weights):
    program = pickle.loads(pickle.dumps(tonga.compile(SQUARED, weights=weights)))
    (y,), report = program.run(W, X)
    np.testing.assert_array_equal(y, X @ W @ W)
    assert report.load_time_ns > 0
    assert len(program.inputs) == 2


def test_a_device_loads_again_only_for_another_weight():
    device = tonga.Instance().devices[0]
    loaded = tonga.compile(SQUARED, weights=(0, 1)).load(device)
    first, second = device.put(W), device.put(OTHER)
    assert loaded.run(first, device.put(X), values=False).report.load_time_ns > 0
    calls = [(first, W, True), (first, W, False), (second, OTHER, True), (second, OTHER, False)]
    for buffer, w, loads in calls:
        (y,), report = loaded.run(buffer, device.put(X))
        np.testing.assert_array_equal(y.numpy(), X @ w @ w)
        assert (report.load_time_ns > 0) == loads


def test_jit_takes_weights_by_argument():
    pytest.importorskip("jax")

    def model(x, sign, params):
        return sign * x @ (params["a"] @ params["b"])

    params = {"a": W, "b": OTHER}
    simulated = tonga.jit(model, static_argnums=1, weight_argnums=2)
    for y, report in (simulated.run(X, -1, params), simulated.run(X, params=params, sign=-1)):
        np.testing.assert_array_equal(y, -X @ W @ OTHER)
        assert report.load_time_ns > 0
        assert report.flops == 2 * 64**3
