"""The values of custom calls, as torch-neuronx and JAX spell them."""

import json

import numpy as np
import pytest
from harness import module, run, run_with_report, tensor_type
from scipy.special import erf, expit, softmax

X = np.random.default_rng(0).standard_normal((5, 12)).astype(np.float32)
EPSILON = "%epsilon = stablehlo.constant dense<0.25> : tensor<f32>\n"


def call(target, inputs, like, attributes="", epsilon=False, functions=""):
    """Run a call whose results have the types of `like`."""
    types = [tensor_type(array) for array in inputs]
    names = [f"%arg{i}" for i in range(len(inputs))] + ["%epsilon"] * epsilon
    results = {f"%r{i}": tensor_type(array) for i, array in enumerate(like)}
    body = (
        f"{EPSILON}{', '.join(results)} = stablehlo.custom_call @{target}({', '.join(names)}) "
        f"{{{attributes}}} : ({', '.join(types + ['tensor<f32>'] * epsilon)}) "
        f"-> ({', '.join(results.values())})"
    )
    return run(module(body, types, results).replace("module {", "module {" + functions), *inputs)


def check(target, inputs, expected, *attributes, **options):
    outputs = call(target, inputs, expected, *attributes, **options)
    for actual, wanted in zip(outputs, expected, strict=True):
        np.testing.assert_allclose(actual, wanted, rtol=1e-4, atol=1e-5)


CDF = 0.5 * (1 + erf(X / np.sqrt(2)))
ACTIVATIONS = {
    "AwsNeuronErf": erf(X),
    "AwsNeuronGelu": X * CDF,
    "AwsNeuronGeluApprxTanh": 0.5 * X * (1 + np.tanh(np.sqrt(2 / np.pi) * (X + 0.044715 * X**3))),
    "AwsNeuronGeluBackward": CDF + X * np.exp(-X * X / 2) / np.sqrt(2 * np.pi),
    "AwsNeuronSilu": X * expit(X),
    "AwsNeuronSiluBackward": expit(X) * (1 + X * (1 - expit(X))),
}


@pytest.mark.parametrize("target", ACTIVATIONS)
def test_activation(target):
    check(target, [X], [ACTIVATIONS[target].astype(np.float32)])


def test_softmax_and_its_gradient():
    y = softmax(X, 0)
    check("AwsNeuronSoftmax", [X], [y], 'backend_config = "0"')
    check("AwsNeuronSoftmaxBackward", [X, y], [y * (X - (X * y).sum(0))], 'backend_config = "0"')


def test_rms_norm():
    expected = X / np.sqrt((X * X).mean(1, keepdims=True) + np.float32(0.25)) * X[0]
    check("AwsNeuronRmsNorm", [X, X[0]], [expected], 'backend_config = "1"', epsilon=True)


def test_top_k_and_arg_extremes():
    order = np.argsort(-X, 1).astype(np.uint32)
    values = np.take_along_axis(X, order, 1)
    check("AwsNeuronTopK", [X], [values[:, :3], order[:, :3]], 'backend_config = "3"')
    check("AwsNeuronArgMax", [X], [X.argmax(0).astype(np.uint32)], 'backend_config = "0"')
    check("AwsNeuronArgMin", [X], [X.argmin(1).astype(np.int32)], 'backend_config = "1"')
    smallest = [values[:, :-3:-1], order[:, :-3:-1].astype(np.int32)]
    check("mhlo.topk", [X], smallest, "mhlo.attributes = {k = 2, largest = false}")


def test_arg_extremes_take_the_first_zero_or_nan():
    x = np.float32([[-0.0, 0, -1], [0, -0.0, 1], [1, np.nan, -np.nan], [1, -np.nan, np.nan]])
    check("AwsNeuronArgMax", [x], [x.argmax(1).astype(np.int32)], 'backend_config = "1"')
    check("AwsNeuronArgMin", [x], [x.argmin(1).astype(np.int32)], 'backend_config = "1"')


def test_approximate_top_k_is_exact():
    comparator = """
    func.func private @gt(%a: tensor<f32>, %b: tensor<f32>, %i: tensor<i32>, %j: tensor<i32>) -> tensor<i1> {
      %0 = stablehlo.compare GT, %a, %b : (tensor<f32>, tensor<f32>) -> tensor<i1>
      return %0 : tensor<i1>
    }"""
    positions = np.tile(np.arange(12, dtype=np.int32), (5, 1))
    inputs = [X, positions, np.array(-np.inf, np.float32), np.array(-1, np.int32)]
    best = np.argsort(-X, 1)[:, :2].astype(np.int32)
    attributes = "called_computations = [@gt], mhlo.backend_config = {reduction_dim = 1, top_k = 2}"
    check(
        "ApproxTopK",
        inputs,
        [np.take_along_axis(X, best, 1), best],
        attributes,
        functions=comparator,
    )


def test_resize():
    image = X.reshape(1, 5, 4, 3)
    doubled = image.repeat(2, 1).repeat(2, 2)
    check("ResizeNearest", [image], [doubled], r'backend_config = "\2200\22"')
    check("ResizeNearestGrad", [image.repeat(2, 1).repeat(3, 2)], [6 * image])
    line = np.float32([0, 4]).reshape(1, 1, 2, 1)
    aligned = np.float32([0, 1, 2, 3, 4]).reshape(1, 1, 5, 1)
    check("ResizeBilinear", [line], [aligned], 'backend_config = "10"')


@pytest.mark.parametrize(
    ("target", "flags"),
    [("Bilinear", "01"), ("Bilinear", "10"), ("Bilinear", "00"), ("Nearest", "10")],
)
def test_a_resize_gradient_is_the_transpose_of_its_resize(target, flags):
    config, gradient = f'backend_config = "{flags}"', X.reshape(1, 5, 12, 1)[:, :, :2].copy()
    pixels = np.eye(9, dtype=np.float32).reshape(9, 3, 3, 1)
    (spread,) = call(f"Resize{target}", [pixels], [gradient.repeat(9, 0)], config)
    wanted = (spread * gradient).sum((1, 2, 3)).reshape(1, 3, 3, 1)
    check(f"Resize{target}Grad", [gradient], [wanted], config)


def test_integer_matmul():
    a, b = (X * 40).astype(np.int8), (X.T * 30).astype(np.int8)
    wanted = a.astype(np.int32) @ b
    np.testing.assert_array_equal(call("AwsNeuronIntMatmult", [a, b], [wanted])[0], wanted)


def test_dropout_gives_the_mask_that_it_applied():
    kept, mask = call("AwsNeuronDropout", [X, np.float32(0.25), np.uint32(7)], [X, X > 0])
    np.testing.assert_array_equal(kept, X * mask)
    assert 0.55 < mask.mean() < 0.95


def test_device_print():
    body = """stablehlo.custom_call @AwsNeuronDevicePrint(%arg0) {backend_config = "seen"}
        : (tensor<2xi32>) -> ()"""
    model = module(body, ["tensor<2xi32>"], {"%arg0": "tensor<2xi32>"})
    result = run_with_report(model, np.int32([417, 932]))
    assert all(piece in result.stdout + result.stderr for piece in ("seen", "417", "932"))


def test_control_dep_shows_as_ordering_in_the_trace(tmp_path):
    big, small = "tensor<128x4096xf32>", "tensor<4xf32>"
    body = f"""
    %slow = stablehlo.tanh %arg0 : {big}
    %held = stablehlo.custom_call @AwsNeuronControlDep(%slow, %arg1) : ({big}, {small}) -> {small}
    %fast = stablehlo.multiply %held, %held : {small}"""
    model = module(body, [big, small], {"%slow": big, "%fast": small})
    trace = tmp_path / "trace.json"
    run(model, np.ones((128, 4096), np.float32), X[0, :4], flags=["--trace", trace])
    slices = [event for event in json.loads(trace.read_text())["traceEvents"] if event["ph"] == "X"]
    slow_end = max(s["ts"] + s["dur"] for s in slices if "tanh.1" in json.dumps(s))
    fast_end = min(s["ts"] + s["dur"] for s in slices if "multiply.1" in json.dumps(s))
    assert fast_end > slow_end
