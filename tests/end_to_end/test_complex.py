"""complex64, which is computed as pairs of float32."""

import numpy as np
import pytest
from elementwise import Program, evaluate, exactly
from harness import module, run


def upper_side(function):
    """As in XLA, these take -0 for +0 on their branch cuts."""
    return lambda z: function(z + 0j)


UNARY = {
    "negate": np.negative,
    "chlo.conj": np.conj,
    "chlo.square": np.square,
    "sign": lambda z: np.where(z == 0, 0, z / abs(z)),
    "sqrt": upper_side(np.sqrt),
    "rsqrt": lambda z: 1 / np.sqrt(z),
    "exponential": np.exp,
    "exponential_minus_one": np.expm1,
    "log": np.log,
    "log2": np.log2,
    "log_plus_one": lambda z: np.where(abs(z) < 1e-8, z, np.log1p(z)),
    "logistic": lambda z: 1 / (1 + np.exp(-z)),
    "sine": np.sin,
    "cosine": np.cos,
    "tan": np.tan,
    "tanh": np.tanh,
    "chlo.sinh": np.sinh,
    "chlo.cosh": np.cosh,
    "chlo.asin": upper_side(np.arcsin),
    "chlo.acos": upper_side(np.arccos),
    "chlo.atan": np.arctan,
    "chlo.asinh": upper_side(np.arcsinh),
    "chlo.acosh": upper_side(np.arccosh),
    "chlo.atanh": np.arctanh,
}


def from_parts(re, im):
    return np.stack([re, im], -1).astype(np.float32).view(np.complex64).ravel()


def samples(seed, count=400):
    """Both sides of every branch cut, everyday values, and values of every size."""
    random = np.random.default_rng(seed)
    axis = np.array([0, 0.5, 1, 2, 30])
    grid = from_parts(*np.meshgrid(*[np.concatenate([axis, -axis.astype("f4")])] * 2))
    wide = random.normal(size=(2, count)) * 10 ** random.uniform(-36, 37, (2, count))
    return np.concatenate([grid, from_parts(*random.normal(0, 3, (2, count))), from_parts(*wide)])


def assert_close(got, want, *inputs, tolerance=2e-6):
    """Compare, relative to the modulus, wherever the result is in range."""
    with np.errstate(all="ignore"):
        wrong = (abs(want) < 1e38) & ~(abs(got - want) <= tolerance * abs(want) + 1e-37)
    at = wrong.argmax()
    assert not wrong.any(), f"f{[z[at] for z in inputs]} = {got[at]}, not {want[at]}"


@pytest.fixture(scope="module")
def results():
    return evaluate(UNARY, samples(0))


@pytest.mark.parametrize("name", UNARY)
def test_function(results, name):
    assert_close(results[name], exactly(UNARY[name], samples(0)), samples(0))


def test_arithmetic():
    z, w = samples(0), np.random.default_rng(0).permutation(samples(1))
    ops = {"add": np.add, "subtract": np.subtract, "multiply": np.multiply, "divide": np.divide}
    ops |= {"maximum": np.maximum, "minimum": np.minimum}
    for name, got in evaluate(ops, z, w).items():
        assert_close(got, exactly(ops[name], z, w), z, w)
    z, w = z[100:500], samples(1)[100:500]
    assert_close(evaluate(["power"], z, w)["power"], exactly(np.power, z, w), z, w, tolerance=1e-5)


def test_exp2():
    z = samples(0)[100:500]
    assert_close(evaluate(["exp2"], z)["exp2"], exactly(np.exp2, z), z)


def test_limits():
    inf = np.inf
    z = from_parts([-inf, 1, 0, 1], [1, inf, 0, 1])
    w = from_parts([1, 0, 2, inf], [1, 1, 0, inf])
    p = Program(z, w)
    size, root, quotient = p.run(
        p.op("abs", "%arg0", to="f32"), p.op("sqrt", "%arg0"), p.op("divide", *p.arguments)
    )
    np.testing.assert_array_equal(size[:3], [inf, inf, 0])
    np.testing.assert_array_equal(root[:3], from_parts([0, inf, 0], [inf, inf, 0]))
    np.testing.assert_array_equal(abs(quotient), [inf, inf, 0, 0])


def test_parts_and_conversions():
    z = samples(0)
    p = Program(z)
    re, im = p.op("real", "%arg0", to="f32"), p.op("imag", "%arg0", to="f32")
    swapped = p.op("complex", im, re, to="complex<f32>")
    cases = {
        swapped: from_parts(z.imag, z.real),
        p.op("convert", re, to="complex<f32>"): z.real,
        p.op("convert", "%arg0", to="f32"): z.real,
        p.compare("EQ", swapped, "%arg0"): z.real == z.imag,
    }
    for got, want in zip(p.run(*cases), cases.values(), strict=True):
        np.testing.assert_array_equal(got, want)


def test_loop_over_moved_data():
    matrix, count = "tensor<3x3xcomplex<f32>>", "tensor<i32>"
    body = f"""
    %one = stablehlo.constant dense<1> : {count}
    %i = stablehlo.constant dense<(0.0, 1.0)> : {matrix}
    %loop:2 = stablehlo.while(%left = %arg1, %z = %arg0) : {count}, {matrix}
    cond {{
      %more = stablehlo.compare GE, %left, %one : ({count}, {count}) -> tensor<i1>
      stablehlo.return %more : tensor<i1>
    }} do {{
      %next = stablehlo.subtract %left, %one : {count}
      %turned = stablehlo.transpose %z, dims = [1, 0] : ({matrix}) -> {matrix}
      %flipped = stablehlo.reverse %turned, dims = [0] : {matrix}
      %product = stablehlo.multiply %flipped, %i : {matrix}
      stablehlo.return %next, %product : {count}, {matrix}
    }}"""
    z = samples(0)[100:109].reshape(3, 3)
    (got,) = run(module(body, [matrix, count], {"%loop#1": matrix}), z, np.array(3, np.int32))
    np.testing.assert_array_equal(got, np.rot90(z, 3) * -1j)


def test_the_ends_of_the_range():
    parts = np.array([0, 3e-45, 1e-41, 1e-25, 1, 3, 2.9e19, 3e19, 2e38, 3e38], np.float32)
    points = from_parts(*np.meshgrid(parts, np.concatenate([parts, -parts[1:]])))[1:]
    z, w = (grid.ravel() for grid in np.meshgrid(points, points))
    assert_close(evaluate(["divide"], z, w)["divide"], exactly(np.divide, z, w), z, w)

    root = np.full_like(points, 0.5)
    assert_close(evaluate(["power"], points, root)["power"], exactly(np.sqrt, points), points)
    for name, got in evaluate(UNARY, points).items():
        assert_close(got, exactly(UNARY[name], points), points)

    x = points.real[points.real > 0]
    angle = evaluate(["atan2"], from_parts(x, 0 * x), from_parts(x, 0 * x))["atan2"]
    np.testing.assert_allclose(angle, np.pi / 4, rtol=1e-6)


def test_each_part_of_a_square_overflows_by_itself():
    z = from_parts([3e19, 3e38, 4097], [2.9e19, -3e38, 4096])
    got, want = evaluate(["chlo.square"], z)["chlo.square"], exactly(np.square, z)
    np.testing.assert_allclose(got.real, want.real, rtol=3e-7)
    np.testing.assert_array_equal(got.imag, [np.inf, -np.inf, want.imag[2]])
