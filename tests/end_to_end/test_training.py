"""The parts of a training step that have forms of their own: activations' gradients, an
optimiser's quotients and roots, and matmuls that share an operand or sum over very many rows."""

import numpy as np
import pytest
from elementwise import BINARY, SPECIALS, Program, assert_same, assert_within, exactly
from harness import bf16, emit, module, round_bf16, run, typed
from scipy import special
from test_instruction_choice import RNG, SHAPE, every_level, normal, spread

CUBIC, HEIGHT = 0.044715, (2 / np.pi) ** 0.5


def jax_tanh_gelu(p, x, g, cubic=CUBIC):
    square = p.op("multiply", x, x)
    inner = p.op("add", x, p.op("multiply", cubic, p.op("multiply", square, x)))
    t = p.op("tanh", p.op("multiply", HEIGHT, inner))
    half = p.op("multiply", p.op("multiply", 0.5, p.op("multiply", x, g)), p.op("subtract", 1.0, t))
    back = p.op("multiply", HEIGHT, p.op("add", half, p.op("multiply", half, t)))
    direct = p.op("multiply", g, p.op("multiply", 0.5, p.op("add", 1.0, t)))
    through_cube = p.op("multiply", p.op("multiply", cubic, back), p.op("multiply", 3.0, square))
    return p.op("add", p.op("add", direct, back), through_cube)


def jax_gelu(p, x, g, height=2 / np.pi**0.5):
    u = p.op("multiply", p.op("negate", x), 0.5**0.5)
    bell = p.op("exponential", p.op("negate", p.op("chlo.square", u)))
    back = p.op("multiply", -height, p.op("multiply", p.op("multiply", 0.5, x), g))
    back = p.op("negate", p.op("multiply", p.op("multiply", back, bell), 0.5**0.5))
    return p.op("add", back, p.op("multiply", 0.5, p.op("multiply", g, p.op("chlo.erfc", u))))


def torch_gelu(p, x, g):
    below = p.op("multiply", 0.5, p.op("add", 1.0, p.op("chlo.erf", p.op("multiply", x, 0.5**0.5))))
    bell = p.op("exponential", p.op("multiply", p.op("multiply", x, x), -0.5))
    density = p.op("multiply", HEIGHT / 2, bell)
    return p.op("multiply", g, p.op("add", below, p.op("multiply", x, density)))


def jax_silu(p, x, g, other=None):
    s = p.op("logistic", x)
    bump = p.op("multiply", s, p.op("subtract", 1.0, s))
    return p.op(
        "add", p.op("multiply", g, s), p.op("multiply", p.op("multiply", x, other or g), bump)
    )


def tanh_gelu_slope(x, cubic=CUBIC):
    z = 2 * HEIGHT * (x + cubic * x**3)
    return special.expit(z) * (1 + special.expit(-z) * 2 * HEIGHT * (x + 3 * cubic * x**3))


def gelu_slope(x, bell=1.0):
    return special.ndtr(x) + bell * x * HEIGHT / 2 * np.exp(-x * x / 2)


def silu_slope(x):
    return special.expit(x) * (1 + x * special.expit(-x))


GRADIENTS = [
    (jax_tanh_gelu, "gelu_apprx_tanh", tanh_gelu_slope),
    (jax_gelu, "gelu_dx", gelu_slope),
    (torch_gelu, "gelu_dx", gelu_slope),
    (jax_silu, "silu_dx", silu_slope),
]
# The steps of the spelled-out forms round at least as much.
STORES = [(np.float32, 3e-6), (np.float16, 2**-7), (bf16, 2**-5)]


@pytest.mark.parametrize("store, error", STORES)
@pytest.mark.parametrize("spell, name, slope", GRADIENTS)
def test_a_gradient_takes_the_slope_once(spell, name, slope, store, error):
    x = round_bf16(np.r_[np.arange(-1024, 1024) / 128, -120, -50, 50, 120].astype(np.float32))
    g = round_bf16(1 + abs(normal(x.size)))
    p = Program(store(x), store(g))
    result = spell(p, *p.arguments)
    assert name in p.graph(result)
    (got,) = p.run(result)
    np.testing.assert_allclose(got / g, exactly(slope, x), rtol=0, atol=error)


def test_lookalikes_of_gradients_are_left_alone():
    x, g, h = 3 * normal(500), normal(500), normal(500)
    p = Program(x, g, h)
    results = [
        jax_tanh_gelu(p, "%arg0", "%arg1", cubic=0.0448),
        jax_gelu(p, "%arg0", "%arg1", height=1.001 * 2 / np.pi**0.5),
        jax_silu(p, "%arg0", "%arg1", other="%arg2"),
    ]
    x, s = x.astype(float), exactly(special.expit, x)
    wanted = [g * tanh_gelu_slope(x, 0.0448), g * gelu_slope(x, 1.001), g * s + x * h * s * (1 - s)]
    for got, want in zip(p.run(*results), wanted, strict=True):
        np.testing.assert_allclose(got, want, rtol=0, atol=1e-5)


@every_level
def test_large_gradients(flags):
    x, g = 3 * normal(*SHAPE), normal(*SHAPE)
    x[7, 7] = np.nan
    p = Program(x, g)
    outputs = p.run(*(spell(p, *p.arguments) for spell, _, _ in GRADIENTS), flags=flags)
    for got, (_, _, slope) in zip(outputs, GRADIENTS, strict=True):
        np.testing.assert_allclose(got, g * exactly(slope, x), rtol=0, atol=1e-5)


def widened_over_column(element):
    narrow, wide, column = typed(SHAPE, element), typed(SHAPE), typed(SHAPE[:1])
    body = f"""
      %x = stablehlo.convert %arg0 : ({narrow}) -> {wide}
      %y = stablehlo.broadcast_in_dim %arg1, dims = [0] : ({column}) -> {wide}
      %r = stablehlo.divide %x, %y : {wide}"""
    return module(body, [narrow, column], {"%r": wide})


def check_quotients(element, x, y, flags=()):
    stored = bf16(x) if element == "bf16" else x
    (got,) = run(widened_over_column(element), stored, y, flags=flags)
    want, divide = exactly(np.divide, x, y[:, None]).ravel(), BINARY["divide"]
    assert_within(divide.ulps, got.ravel(), want, floor=divide.floor(None, want))
    return got


@every_level
def test_short_dividends(flags):
    x, y = round_bf16(spread(SHAPE, -63, 60)), spread(SHAPE[0], -41, 41)
    x[:, :2], x[0, 2:8], y[:3] = [0.0, -0.0], np.arange(1, 7) * 41, [41, 1, -0.25]
    usual = check_quotients("bf16", x, y, flags)
    x[260:], y[260:] = round_bf16(spread((260, 1000), -133, 127)), spread(260, -149, 127)
    x[260:, : len(SPECIALS)], y[-len(SPECIALS) :] = round_bf16(SPECIALS), SPECIALS
    assert_same(check_quotients("bf16", x, y, flags)[:260], usual[:260])


def test_other_short_dividends():
    y = spread(SHAPE[0], -41, 41)
    check_quotients("f16", spread(SHAPE, -24, 15).astype(np.float16), y)
    check_quotients("i8", (40 * normal(*SHAPE)).clip(-128, 127).astype(np.int8), y)
    assert "usual_short_divide" in emit(widened_over_column("i8"), "graph")


@every_level
def test_a_root_with_an_offset_rounds_as_its_steps_do(flags):
    x, m = abs(spread(SHAPE, -149, 60)), normal(*SHAPE)
    x[0, :4] = 0.0, -0.0, -1e-45, -3
    for x[-1, -1] in 1, 3e38:
        p = Program(x, m)
        root = p.op("sqrt", p.op("add", "%arg0", 0.0))
        sums = [p.op("add", root, offset) for offset in (1e-8, 1e-12, 1e-20)]
        *outputs, quotient = p.run(*sums, p.op("divide", "%arg1", sums[0]), flags=flags)
        with np.errstate(invalid="ignore"):
            for got, offset in zip(outputs, (1e-8, 1e-12, 1e-20), strict=True):
                assert_same(got, np.sqrt(x) + np.float32(offset))
        want = exactly(np.divide, m, outputs[0]).ravel()
        assert_within(BINARY["divide"].ulps, quotient.ravel(), want)


def clipping(sides):
    x, one = typed(SHAPE), typed(())
    body = f"""
      %limit = stablehlo.constant dense<3.0> : {one}
      %fits = stablehlo.compare LT, %arg1, %limit : ({one}, {one}) -> tensor<i1>
      %norm = stablehlo.broadcast_in_dim %arg1, dims = [] : ({one}) -> {x}
      %most = stablehlo.constant dense<3.0> : {x}
      %unit = stablehlo.divide %arg0, %norm : {x}
      %clipped = stablehlo.multiply %most, %unit : {x}
      %r = stablehlo.select %fits, {sides} : tensor<i1>, {x}"""
    return module(body, [x, one], {"%r": x})


@pytest.mark.parametrize("sides", ["%arg0, %clipped", "%clipped, %arg0"])
def test_clipping_chooses_among_factors(sides):
    x = normal(*SHAPE)
    x[0, : len(SPECIALS)] = SPECIALS
    for norm in np.float32([0, 0.7, 41, np.nan]):
        (got,) = run(clipping(sides), x, norm)
        if (norm < 3) == sides.startswith("%arg0"):
            assert_same(got, x)
        else:
            with np.errstate(all="ignore"):
                np.testing.assert_allclose(got, x / norm * 3, rtol=3e-7, atol=1e-44)


def whole(*shape):
    """Small whole numbers, whose sums of products are exact."""
    return -RNG.integers(-1, 2, shape, np.int8).astype(np.float32)


def assert_product(got, a, b):
    """Exactly, by the products of both sides with a few vectors."""
    probes = 1 + abs(whole(b.shape[1], 3)).astype(float)
    np.testing.assert_array_equal(got @ probes, a @ (b @ probes))


def projections(rows, features, count):
    x, w = typed((rows, features), "bf16"), typed((features, features), "bf16")
    body = "\n".join(
        f"%y{i} = stablehlo.dot_general %arg0, %arg{i}, contracting_dims = [1] x [0]"
        f" : ({x}, {w}) -> {x}"
        for i in range(1, count + 1)
    )
    body += f"\n%same = stablehlo.negate %arg0 : {x}"
    results = {f"%y{i}": x for i in range(1, count + 1)} | {"%same": x}
    return module(body, [x] + [w] * count, results)


@every_level
def test_matmuls_that_share_a_transposed_operand(flags):
    x, weights = whole(1100, 640), [whole(640, 640) for _ in range(3)]
    model = projections(*x.shape, len(weights))
    if flags == ["-O2"]:
        assert emit(model, "graph").count("as_operand") == 1
    for x[131, 5] in 1, np.nan:
        *outputs, same = run(model, bf16(x), *map(bf16, weights), flags=flags)
        assert_same(same, -x)
        for got, w in zip(outputs, weights, strict=True):
            assert_product(got, x, w)


def weight_update(rows, inner, outer):
    """As JAX writes it: the gradient comes transposed, and both operands are earlier results."""
    x, d = typed((rows, inner), "bf16"), typed((rows, outer), "bf16")
    w, turned = typed((inner, outer)), typed((outer, inner))
    body = f"""
      %x = stablehlo.add %arg0, %arg0 : {x}
      %d = stablehlo.add %arg1, %arg1 : {d}
      %t = stablehlo.dot_general %d, %x, contracting_dims = [0] x [0] : ({d}, {x}) -> {turned}
      %g = stablehlo.transpose %t, dims = [1, 0] : ({turned}) -> {w}
      %r = stablehlo.subtract %arg2, %g : {w}
      %s = stablehlo.multiply %arg2, %g : {w}"""
    return module(body, [x, d, w], {"%r": w, "%s": w})


@every_level
def test_a_weight_gradient_over_many_rows(flags):
    x, d, w = whole(8192, 768), whole(8192, 1024), whole(768, 1024)
    r, s = run(weight_update(8192, 768, 1024), bf16(x), bf16(d), w, flags=flags)
    assert_product((w - r) / 4, x.T, d)
    np.testing.assert_array_equal(s, w * (w - r))


def deep_product(rows, depth, columns):
    x, w, y = typed((rows, depth), "bf16"), typed((depth, columns), "bf16"), typed((rows, columns))
    body = (
        f"%y = stablehlo.dot_general %arg0, %arg1, contracting_dims = [1] x [0] : ({x}, {w}) -> {y}"
    )
    return module(body, [x, w], {"%y": y})


@every_level
def test_a_sum_too_deep_for_a_resident_operand(flags):
    x, w = whole(1536, 20000), whole(20000, 1000)
    model = deep_product(*x.shape, w.shape[1])
    if flags == ["-O2"]:
        assert "psum_banks=6" in emit(model, "graph")
    assert_product(*run(model, bf16(x), bf16(w), flags=flags), x, w)
