"""simplify_ops, recognize_activations and --auto-cast."""

import numpy as np
import pytest
from elementwise import SPECIALS, Program, assert_same
from harness import bf16, emit, module, round_bf16, run
from scipy import special

X = np.linspace(-6, 6, 97, dtype=np.float32)


def test_identities_keep_signed_zeros_and_nans():
    p = Program(SPECIALS)
    cases = [("add", 0.0), ("add", -0.0), ("subtract", 0.0), ("subtract", -0.0), ("multiply", 0.0)]
    results = p.run(*(p.op(name, "%arg0", constant) for name, constant in cases))
    with np.errstate(invalid="ignore"):
        for got, (name, constant) in zip(results, cases, strict=True):
            assert_same(got, getattr(np, name)(SPECIALS, constant))


def test_negation_flips_the_sign_of_nan_too():
    p = Program(SPECIALS)
    negated = p.op("negate", "%arg0")
    alone, summed = p.run(negated, p.op("add", negated, 1.0))
    np.testing.assert_array_equal(np.signbit(alone), ~np.signbit(SPECIALS))
    assert_same(summed, 1 - SPECIALS)


def test_folding_gives_the_nan_that_the_engines_give():
    p = Program(np.full(4, np.inf, np.float32))
    infinity = p.constant("0x7F800000", "%arg0")
    results = p.run(p.op("subtract", infinity, infinity), p.op("subtract", "%arg0", "%arg0"))
    assert (np.array(results).view(np.uint32) == 0x7FC00000).all()


def test_rounding_conversions_stay():
    p = Program(X * 100)
    through = [p.op("convert", p.op("convert", "%arg0", to=t), to="f32") for t in ("bf16", "i32")]
    np.testing.assert_array_equal(p.run(*through), [round_bf16(X * 100), np.trunc(X * 100)])


def test_constants_fold_and_equal_and_dead_ops_go():
    p = Program(X)
    one = p.op("divide", p.op("add", p.constant(1.5, "%arg0"), 1.5), 3.0)
    p.op("tanh", "%arg0")
    total = p.op(
        "subtract",
        p.op("exponential", p.op("multiply", "%arg0", one)),
        p.op("exponential", "%arg0"),
    )
    graph = p.graph(total, flags=["-O0"])
    assert graph.count("np.exp") == 1
    assert not any(name in graph for name in ("np.tanh", "np.multiply", "np.add"))


def test_ops_on_broadcasts():
    full = "tensor<3x4x5xf32>"
    body = f"""
    %rows = stablehlo.broadcast_in_dim %arg0, dims = [2, 0] : (tensor<5x3xf32>) -> {full}
    %columns = stablehlo.broadcast_in_dim %arg1, dims = [1, 2] : (tensor<1x5xf32>) -> {full}
    %negated = stablehlo.negate %rows : {full}
    %sum = stablehlo.add %negated, %columns : {full}"""
    a, b = X[:15].reshape(5, 3), X[20:25].reshape(1, 5)
    (got,) = run(module(body, ["tensor<5x3xf32>", "tensor<1x5xf32>"], {"%sum": full}), a, b)
    np.testing.assert_array_equal(got, np.broadcast_to(b - a.T[:, None], (3, 4, 5)))


def jax_gelu(p, x, scale=0.5**0.5):
    tail = p.op("chlo.erfc", p.op("multiply", p.op("negate", x), scale))
    return p.op("multiply", p.op("multiply", 0.5, x), tail)


def torch_gelu(p, x):
    gate = p.op("add", p.op("chlo.erf", p.op("divide", x, 2**0.5)), 1.0)
    return p.op("multiply", p.op("multiply", x, gate), 0.5)


def tanh_gelu(p, x):
    cubic = p.op("add", x, p.op("multiply", 0.044715, p.op("multiply", p.op("multiply", x, x), x)))
    gate = p.op("add", 1.0, p.op("tanh", p.op("multiply", (2 / np.pi) ** 0.5, cubic)))
    return p.op("multiply", x, p.op("multiply", 0.5, gate))


def sigmoid(p, x):
    return p.op("divide", 1.0, p.op("add", 1.0, p.op("exponential", p.op("negate", x))))


def jax_softplus(p, x):
    gap = p.op("subtract", x, 0.0)
    rest = p.op("log_plus_one", p.op("exponential", p.op("negate", p.op("abs", gap))))
    value = p.op("add", p.op("maximum", x, 0.0), rest)
    return p.op("select", p.compare("NE", gap, gap), p.op("add", x, 0.0), value)


def torch_softplus(p, x):
    return p.op("select", p.compare("GT", x, 20.0), x, p.op("log_plus_one", p.op("exponential", x)))


ACTIVATIONS = [
    (jax_gelu, ".gelu,", lambda x: x * special.ndtr(x)),
    (torch_gelu, ".gelu,", lambda x: x * special.ndtr(x)),
    (
        tanh_gelu,
        ".gelu_apprx_tanh",
        lambda x: x * special.expit((8 / np.pi) ** 0.5 * (x + 0.044715 * x**3)),
    ),
    (sigmoid, ".expit", special.expit),
    (lambda p, x: p.op("multiply", x, sigmoid(p, x)), ".silu", lambda x: x * special.expit(x)),
    (jax_softplus, ".softplus", lambda x: np.logaddexp(x, 0)),
    (torch_softplus, ".softplus", lambda x: np.logaddexp(x, 0)),
]


@pytest.mark.parametrize("store, tolerance", [(np.float32, 2e-6), (bf16, 2**-8)])
def test_activations_become_one_function(store, tolerance):
    x = round_bf16(X)
    p = Program(*[store(x)] * len(ACTIVATIONS))
    results = [spell(p, a) for (spell, _, _), a in zip(ACTIVATIONS, p.arguments, strict=True)]
    graph = p.graph(*results).replace(")", ",")
    assert not any(name in graph for name in ("np.multiply", "np.add", "np.select"))
    for got, (_, name, reference) in zip(p.run(*results), ACTIVATIONS, strict=True):
        assert name in graph
        np.testing.assert_allclose(got, reference(x.astype(float)), rtol=tolerance, atol=1e-7)


def test_a_lookalike_is_left_alone():
    p = Program(X)
    (got,) = p.run(jax_gelu(p, "%arg0", scale=0.707))
    np.testing.assert_allclose(got, 0.5 * X * special.erfc(-0.707 * X), rtol=1e-5)


def softmax(sum_axis=1, max_axes=(1,), start="0xFF800000", repeat=0):
    full, row, scalar = "tensor<8x8xf32>", "tensor<8xf32>", "tensor<f32>"
    greatest, kept = (row, [repeat]) if len(max_axes) == 1 else (scalar, [])
    body = f"""
    %start = stablehlo.constant dense<{start}> : {scalar}
    %zero = stablehlo.constant dense<0.0> : {scalar}
    %max = stablehlo.reduce(%arg0 init: %start) applies stablehlo.maximum
      across dimensions = {list(max_axes)} : ({full}, {scalar}) -> {greatest}
    %shift = stablehlo.broadcast_in_dim %max, dims = {kept} : ({greatest}) -> {full}
    %shifted = stablehlo.subtract %arg0, %shift : {full}
    %terms = stablehlo.exponential %shifted : {full}
    %sum = stablehlo.reduce(%terms init: %zero) applies stablehlo.add
      across dimensions = [{sum_axis}] : ({full}, {scalar}) -> {row}
    %total = stablehlo.broadcast_in_dim %sum, dims = [{1 - sum_axis}] : ({row}) -> {full}
    %shares = stablehlo.divide %terms, %total : {full}"""
    return module(body, [full], {"%shares": full})


def test_only_a_true_softmax_skips_the_correction_of_its_quotient():
    def is_corrected(model):
        return "bitwise_and" in emit(model, "graph")

    assert not is_corrected(softmax())
    for change in {"sum_axis": 0}, {"max_axes": (0, 1)}, {"start": "0.0"}, {"repeat": 1}:
        assert is_corrected(softmax(**change)), change


def test_steps_that_cancel_only_on_paper_are_not_an_activation():
    p = Program(X)
    shifted = p.op("add", p.op("add", "%arg0", 2.0**24), -(2.0**24))
    scaled = p.op("multiply", p.op("multiply", "%arg0", 2.0**-149 * 2**23), 2.0**126)
    results = [p.op("multiply", "%arg0", p.op("logistic", x)) for x in (shifted, scaled)]
    assert ".silu" not in p.graph(*results)
    want = X * special.expit((X + np.float32(2**24)) - np.float32(2**24))
    np.testing.assert_allclose(p.run(results[0])[0], want, rtol=1e-6)


SQUARE = "tensor<16x16xf32>"
MATMUL_THEN_ADD = module(
    f"""%product = stablehlo.dot_general %arg0, %arg1, contracting_dims = [1] x [0]
      : ({SQUARE}, {SQUARE}) -> {SQUARE}
    %sum = stablehlo.add %product, %arg0 : {SQUARE}""",
    [SQUARE, SQUARE],
    {"%sum": SQUARE},
)


def round_to(bits, x):
    mantissa, exponent = np.frexp(x)
    return np.ldexp(np.rint(np.ldexp(mantissa, bits)), exponent - bits)


@pytest.mark.parametrize("mode", ["none", "matmult", "all"])
@pytest.mark.parametrize("name, bits", [("bf16", 8), ("fp16", 11), ("tf32", 11), ("fp8_e4m3", 4)])
def test_auto_cast(mode, name, bits):
    x = np.random.default_rng(0).uniform(1, 2, (16, 16)).astype(np.float32)
    flags = ["--auto-cast", mode, "--auto-cast-type", name]
    (got,) = run(MATMUL_THEN_ADD, x, 2 * np.eye(16, dtype=np.float32), flags=flags)
    narrowed = x if mode == "none" else round_to(bits, x)
    narrows_sum = mode == "all" and name in ("bf16", "fp16")
    assert_same(got, round_to(bits, 3 * narrowed) if narrows_sum else 2 * narrowed + x)


def test_auto_cast_spares_the_steps_within_a_function():
    p = Program(X)
    angle = p.define("stablehlo.iota dim = 0 : tensor<97xf32>", "tensor<97xf32>")
    (got,) = p.run(p.op("sine", angle), flags=["--auto-cast", "all"])
    assert_same(got, round_bf16(np.sin(np.arange(97))))
