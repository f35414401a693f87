"""--stochastic-rounding: neighbours only, without bias, and the same for a seed."""

import numpy as np
import pytest
from harness import bf16, module, run, typed
from nki_kernels import kernel
from numpy.testing import assert_array_equal

SHAPE = (128, 512)
SEEDED = ["--stochastic-rounding", "7"]


def narrowing(element, shape=SHAPE):
    wide, narrow = typed(shape), typed(shape, element)
    return module(f"%y = stablehlo.convert %arg0 : ({wide}) -> {narrow}", [wide], {"%y": narrow})


def expect_quarter_up(y, low, high):
    assert set(np.unique(y)) == {low, high}
    assert np.mean(y == high) == pytest.approx(0.25, abs=0.01)


@pytest.mark.parametrize(
    ("element", "low", "high"),
    [
        ("bf16", 1, 1 + 2**-7),
        ("bf16", -2 + 2**-7, -2),
        ("bf16", 2**-130, 2**-130 + 2**-133),
        ("f16", 1024, 1025),
        ("f16", 2**-24, 2**-23),
        ("f16", 0, 2**-24),
        ("f8E5M2", 4, 5),
        ("f8E4M3", 2**-8, 3 * 2**-9),
    ],
)
def test_the_nearer_neighbour_is_likelier(element, low, high):
    x = np.full(SHAPE, low + (high - low) / 4, np.float32)
    expect_quarter_up(run(narrowing(element), x, flags=SEEDED)[0], low, high)
    assert np.all(run(narrowing(element), x)[0] == low)


def test_exact_and_special_values_stay():
    x = np.resize(np.float32([0, -0.0, 1.5, 65504, 2**-24, np.inf, -np.inf, np.nan, 1e9]), SHAPE)
    (y,) = run(narrowing("f16"), x, flags=SEEDED)
    with np.errstate(over="ignore"):
        assert_array_equal(y, x.astype(np.float16))
    assert_array_equal(np.signbit(y[x == 0]), np.signbit(x[x == 0]))


@pytest.mark.parametrize(
    "call",
    [
        "nisa.tensor_copy(d, t)",
        "nisa.tensor_copy(d, t, engine=nisa.engine.gpsimd)",
        "nisa.activation(d, nl.copy, t)",
        "nisa.tensor_scalar(d, t, nl.multiply, 1.0)",
        "nisa.nc_matmul(p := new(512, nl.bfloat16, 128, nl.psum), nl.load(e), t); nisa.tensor_copy(d, p)",
    ],
)
def test_every_engine_rounds_so(call):
    text = kernel(
        "x, e", f"t, d = nl.load(x), new(512, nl.bfloat16, 128)\n{call}\nreturn stored(d)"
    )
    x, identity = np.full(SHAPE, 1 + 2**-9, np.float32), np.eye(128, dtype=np.float32)
    (y,) = run(text, x, identity, flags=[*SEEDED, "--target", "trn3"])
    expect_quarter_up(y, 1, 1 + 2**-7)


def test_a_dma_still_rounds_to_nearest():
    text = kernel("x", "d = new(512, nl.bfloat16, 128); nisa.dma_copy(d, x); return stored(d)")
    (y,) = run(text, np.full(SHAPE, 1 + 2**-9, np.float32), flags=SEEDED)
    assert np.all(y == 1)


def test_tf32_is_rounded_so():
    body = """
        narrow, d = new(512, nl.tfloat32, 128), new(512, rows=128)
        nisa.tensor_copy(narrow, nl.load(x)); nisa.tensor_copy(d, narrow)
        return stored(d)"""
    (y,) = run(kernel("x", body), np.full(SHAPE, 1 + 2**-12, np.float32), flags=SEEDED)
    expect_quarter_up(y, 1, 1 + 2**-10)


def test_the_seed_alone_decides(monkeypatch):
    shape = (1024, 4096)
    x = np.random.default_rng(0).standard_normal(shape, np.float32)
    model = narrowing("bf16", shape)
    (y,) = run(model, x, flags=[*SEEDED, "--threads", "1"])
    assert np.mean(y != run(model, x, flags=["--stochastic-rounding", "8"])[0]) > 0.2
    monkeypatch.setenv("NEURON_RT_STOCHASTIC_ROUNDING_EN", "1")
    monkeypatch.setenv("NEURON_RT_STOCHASTIC_ROUNDING_SEED", "7")
    monkeypatch.setenv("TONGA_SIMD", "portable")
    assert_array_equal(run(model, x, flags=["--threads", "2"])[0], y)


def test_small_updates_add_up_in_a_loop():
    t, counter = typed(SHAPE, "bf16"), "tensor<i32>"
    body = f"""
      %zero = stablehlo.constant dense<0> : {counter}
      %one = stablehlo.constant dense<1> : {counter}
      %end = stablehlo.constant dense<128> : {counter}
      %r:2 = stablehlo.while(%i = %zero, %w = %arg0) : {counter}, {t} cond {{
        %go = stablehlo.compare LT, %i, %end : ({counter}, {counter}) -> tensor<i1>
        stablehlo.return %go : tensor<i1>
      }} do {{
        %next = stablehlo.add %i, %one : {counter}
        %sum = stablehlo.add %w, %arg1 : {t}
        stablehlo.return %next, %sum : {counter}, {t}
      }}"""
    model = module(body, [t, t], {"%r#1": t})
    inputs = [bf16(np.full(SHAPE, value, np.float32)) for value in (1, 2**-10)]
    assert np.all(run(model, *inputs)[0] == 1)
    (y,) = run(model, *inputs, flags=SEEDED)
    assert y.mean() == pytest.approx(1.125, abs=1e-3)
    assert y.std() == pytest.approx(2**-7 * np.sqrt(128 / 8 * 7 / 8), rel=0.05)
