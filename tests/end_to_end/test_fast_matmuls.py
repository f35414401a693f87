"""2:4 sparse matmuls, and fp8 dots in double-row mode."""

import numpy as np
import pytest
from harness import emit, estimate, module, refusal, run, typed
from low_precision import (
    accumulate,
    add_pairs,
    call,
    model_of_call,
    products,
    random_codes,
)
from numpy.testing import assert_array_equal
from test_fp8 import FORMATS

SPARSE = "TongaSparseMatmul"


def sparse_types(rows, k, n, element):
    return [typed((*rows, k), element), typed((k // 2, n), element), typed((k // 2, n), "ui8")]


def sparse_model(rows, k, n, element="bf16", result="f32"):
    return model_of_call(SPARSE, sparse_types(rows, k, n, element), [typed((*rows, n), result)])


def sparse_case(rows, k, n):
    """The inputs, and the product with the dense weights that they stand for."""
    rng = np.random.default_rng(0)
    x, weights = (rng.integers(-7, 8, shape).astype("f4") for shape in [(*rows, k), (k // 2, n)])
    places = np.sort(rng.random((k // 4, 4, n)).argsort(1)[:, :2], 1)
    dense = np.zeros((k // 4, 4, n), "f4")
    np.put_along_axis(dense, places, weights.reshape(-1, 2, n), 1)
    return [x, weights, places.reshape(-1, n).astype("u1")], x @ dense.reshape(k, n)


@pytest.mark.parametrize(
    ("rows", "k", "n", "element", "target"),
    [
        ((), 4, 1, "bf16", "trn2"),
        ((1,), 512, 200, "bf16", "trn3"),
        ((600,), 16, 3, "f8E4M3FN", "trn2"),
        ((3, 50), 1100, 130, "bf16", "trn2"),
        ((64,), 1024, 64, "f8E5M2", "trn3"),
    ],
)
def test_sparse(rows, k, n, element, target):
    inputs, expected = sparse_case(rows, k, n)
    (y,) = run(sparse_model(rows, k, n, element), *inputs, flags=["--target", target])
    assert_array_equal(y, expected)


@pytest.mark.parametrize("stage", ["penguin", "graph", "isa", "bir", "nki"])
def test_sparse_with_an_epilogue_from_every_stage(stage):
    inputs, product = sparse_case((40,), 640, 24)
    types, wide, sums = sparse_types((40,), 640, 24, "bf16"), "tensor<40x24xf32>", "tensor<40xf32>"
    body = f"""%y = {call(SPARSE, {f"%arg{i}": t for i, t in enumerate(types)}, [wide])}
        %a = stablehlo.abs %y : {wide}
        %z = stablehlo.constant dense<0.0> : tensor<f32>
        %s = stablehlo.reduce(%a init: %z) applies stablehlo.add across dimensions = [1]
            : ({wide}, tensor<f32>) -> {sums}"""
    emitted = emit(module(body, types, {"%s": sums}), stage, ["--target", "trn2"])
    assert_array_equal(run(emitted, *inputs)[0], abs(product).sum(1))


def test_sparse_refusals():
    inputs, _ = sparse_case((8,), 16, 8)
    trn2 = ["--target", "trn2"]
    assert "trn1 has no sparse matmul" in refusal(sparse_model((8,), 16, 8), *inputs)
    assert "up to 16 bits" in refusal(sparse_model((8,), 16, 8, "f32"), flags=trn2)
    assert "multiple of 4" in refusal(sparse_model((8,), 18, 8), flags=trn2)
    inputs[2][3, 3] = 4
    assert "index" in refusal(sparse_model((8,), 16, 8), *inputs, flags=trn2)


def test_large_sparse_matmul_keeps_the_tensor_engine_at_the_sparse_rate():
    size = 4096
    report = estimate(
        sparse_model((size,), size, size, result="bf16"), ["--target", "trn2", "--lnc", "1"]
    )
    dense_cycles = size**3 / 128**2
    matmul_cycles = report["engines"]["tensor"]["busy_ns"] * 2.4
    assert 1.6 < dense_cycles / matmul_cycles <= 2  # with the transposes
    assert dense_cycles / report["cycles"] > 1.25


def fp8_dot(m, n, k, element, result="f32"):
    types = [typed((k, m), element), typed((k, n), element)]
    body = f"""%y = stablehlo.dot_general %arg0, %arg1, contracting_dims = [0] x [0]
        : ({", ".join(types)}) -> {typed((m, n), result)}"""
    return module(body, types, {"%y": typed((m, n), result)})


@pytest.mark.parametrize(
    ("target", "element", "k", "is_doubled"),
    [
        ("trn2", "f8E4M3", 512, True),
        ("trn3", "f8E4M3FN", 256, True),
        ("trn3", "f8E5M2", 768, True),
        ("trn2", "f8E4M3", 128, False),
        ("trn1", "f8E4M3", 256, False),
    ],
)
def test_fp8_rounding(target, element, k, is_doubled):
    rng = np.random.default_rng(2)
    lhs, rhs = (FORMATS[element].values()[random_codes(rng, (k, f), element)] for f in (24, 40))
    terms = products(lhs.T, rhs.T)
    if is_doubled:  # terms k and k + 128 share a cell
        cells = terms.reshape(24, 40, -1, 2, 128).swapaxes(-1, -2).reshape(terms.shape)
        terms = add_pairs(cells, 11)
    (y,) = run(fp8_dot(24, 40, k, element), lhs, rhs, flags=["--target", target])
    assert_array_equal(y, accumulate(terms, 32, 128))


@pytest.mark.parametrize(("target", "rate"), [("trn1", 1), ("trn2", 2), ("trn3", 2)])
def test_fp8_rate(target, rate):
    size = 4096
    report = estimate(
        fp8_dot(size, size, size, "f8E5M2", "bf16"), ["--target", target, "--lnc", "1"]
    )
    assert 0.8 * rate < size**3 / 128**2 / report["cycles"] <= rate
