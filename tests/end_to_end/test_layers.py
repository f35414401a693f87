"""The layers that Neuron's frameworks spell as custom calls."""

import numpy as np
import pytest
import scipy.ndimage
from harness import emit, run
from program import Program
from reference_ops import approximately


def call(p, target, operands, arrays, config=""):
    results = [approximately(p.value("f32", array), 1e-5) for array in arrays]
    attributes = f'call_target_name = "{target}", backend_config = "{config}"'
    return p.emit("custom_call", operands, results, attributes)


def run_as_penguin_op(p, results, op, folder):
    """Run Penguin Python in which `op` takes the place of each call of "stand_in"."""
    call_keywords = "xla_op='mhlo.custom_call', target_name='stand_in', arguments=[]"
    (folder / "model.py").write_text(emit(p.text(results), "penguin").replace(call_keywords, op))
    return run(folder / "model.py", *(value.array for value in p.inputs))


def gradient(function, x, dy):
    """The gradient of sum(function(x) * dy), by a complex step."""
    steps = np.eye(x.size).reshape(-1, *x.shape) * 1e-20j
    return np.reshape([np.sum(function(x + step).imag * dy) * 1e20 for step in steps], x.shape)


def test_softmax_and_its_gradient():
    p, rng = Program(), np.random.default_rng(0)
    x, dy = (p.input("f32", rng.normal(size=(3, 7, 5)) + shift) for shift in (100, 0))

    def softmax(a):
        return np.exp(a) / np.exp(a).sum(1, keepdims=True)

    wide = x.array.astype(np.float64)
    [y] = call(p, "AwsNeuronSoftmax", [x], [softmax(wide)], "1")
    p.check(
        [y, *call(p, "AwsNeuronSoftmaxBackward", [dy, y], [gradient(softmax, wide, dy.array)], "1")]
    )


def test_rms_norm_and_its_gradients(tmp_path):
    p, rng = Program(), np.random.default_rng(0)
    x, dy, weight = (
        p.input("f32", rng.normal(size=shape)) for shape in [(2, 3, 11), (2, 3, 11), 11]
    )
    epsilon = p.constant("f32", 0.125)

    def norm(a, w):
        return a / np.sqrt(np.mean(a * a, -1, keepdims=True) + 0.125) * w

    dx = gradient(lambda a: norm(a, weight.array), x.array, dy.array)
    dweight = gradient(lambda w: norm(x.array, w), weight.array, dy.array)
    y = call(p, "AwsNeuronRmsNorm", [x, weight, epsilon], [norm(x.array, weight.array)], "2")
    p.check(y)
    op = "xla_op='mhlo.rms_norm_backward', epsilon=0.125, reduce_dims=[2]"
    gradients = call(p, "stand_in", [dy, x, weight], [dx, dweight])
    actual = run_as_penguin_op(p, gradients, op, tmp_path)
    for got, expected in zip(actual, [dx, dweight], strict=True):
        np.testing.assert_allclose(got, expected, rtol=1e-5, atol=1e-5)


def test_dropout_zeroes_a_share_that_depends_on_the_seed(tmp_path):
    p = Program()
    x = p.input("f32", np.arange(1, 6001).reshape(3, -1))
    rate, seeds = p.input("f32", 0.25), [p.input("i32", seed) for seed in (1, 1, 2)]
    calls = [call(p, "stand_in", [x, rate, seed], [x.array])[0] for seed in seeds]
    first, again, other = run_as_penguin_op(p, calls, "xla_op='mhlo.dropout'", tmp_path)
    assert np.all((first == 0) | (first == x.array))
    assert np.mean(first == 0) == pytest.approx(0.25, abs=0.02)
    assert np.array_equal(first, again)
    assert np.mean((first == 0) & (other == 0)) == pytest.approx(0.25**2, abs=0.02)


def test_resizes():
    p = Program()
    x = p.input("f32", np.random.default_rng(0).normal(size=(2, 5, 8, 3)))
    shape = (2, 13, 4, 3)
    sources = {
        "00": lambda i, old, new: i * old / new,
        "10": lambda i, old, new: i * (old - 1) / (new - 1),
        "01": lambda i, old, new: (i + 0.5) * old / new - 0.5,
    }
    outputs = []
    for flags, source in sources.items():
        places = np.array(
            [source(*axis) for axis in zip(np.indices(shape), x.shape, shape, strict=True)]
        )
        nearest = x.array[tuple(np.floor(places + 0.5 * (flags != "00")).astype(int))]
        bilinear = scipy.ndimage.map_coordinates(x.array, places, order=1, mode="nearest")
        outputs += call(p, "ResizeNearest", [x], [nearest], flags)
        outputs += call(p, "ResizeBilinear", [x], [bilinear], flags)
    p.check(outputs)
