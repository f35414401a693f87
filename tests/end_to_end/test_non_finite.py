"""A NaN or an infinity stays in its own row, and fusion neither overflows early nor skips a rounding."""

import json

import numpy as np
import pytest
from harness import bf16, emit, estimate, module, round_bf16, run, run_with_report, tonga, typed
from test_schedules import attend, attention, convolution, fold

RNG = np.random.default_rng(0)
LEVELS = ["-O0", "-O1", "-O2", "-O3"]
# With transfers that have no latency, the branch costs nothing and every matmul is selected twice.
EAGER = ["--target", json.dumps({"base": "trn1", "dma_latency_ns": 0, "dma_signal_ns": 0})]
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def whole(*shape):
    return RNG.integers(1, 4, shape).astype(np.float32)


def spoil(x):
    """Puts each kind of value at the start, in the middle and at the ragged end of a block."""
    rows = x.reshape(-1, x.shape[-1])
    rows[0, 1], rows[len(rows) // 2, 0], rows[-1, -1] = -np.inf, np.nan, np.inf
    return x


def dot(name, left, right, rows, inner, columns, element="f32", axis=0):
    weights = (inner, columns)[:: -1 if axis else 1]
    return f"""
      %{name} = stablehlo.dot_general {left}, {right}, contracting_dims = [1] x [{axis}] :
        ({typed((rows, inner), element)}, {typed(weights, element)}) -> {typed((rows, columns))}"""


def matmul(rows, inner, columns, element="f32", axis=0):
    weights = (inner, columns)[:: -1 if axis else 1]
    arguments = [typed((rows, inner), element), typed(weights, element)]
    body = dot("y", "%arg0", "%arg1", rows, inner, columns, element, axis)
    return module(body, arguments, {"%y": typed((rows, columns))})


def product(x, w):
    return (x[:, :, None] * w[None]).sum(1)


def is_selected_twice(model, flags=()):
    return '"is_rare"' in emit(model, "bir", flags)


@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize(("shape", "twice"), [((24, 40, 16), False), ((651, 523, 70), True)])
def test_a_row_spoils_no_other(shape, twice, level):
    x, w = spoil(whole(*shape[:2])), whole(*shape[1:])
    result = run_with_report(matmul(*shape), x, w, flags=[level])
    np.testing.assert_array_equal(result.outputs[0], product(x, w))
    assert "warning" not in result.stderr
    assert is_selected_twice(matmul(*shape), [level]) == twice


@pytest.mark.parametrize("place", [(0, 0), (127, 5), (128, 130), (255, 258), (256, 0), (260, 258)])
@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("side", [0, 1])
def test_one_value_anywhere_is_noticed(side, value, place):
    operands = [whole(261, 259), whole(261, 259)]
    operands[side][place] = value
    (y,) = run(matmul(261, 259, 261, "bf16", axis=1), *map(bf16, operands), flags=EAGER)
    np.testing.assert_array_equal(y, product(operands[0], operands[1].T))


def test_only_a_spoilt_run_takes_the_slow_path():
    model, x, w = matmul(651, 523, 70), whole(651, 523), whole(523, 70)
    usual = estimate(model)
    assert run_with_report(model, x, w).report["time_ns"] == usual["time_ns"]
    assert run_with_report(model, spoil(x), w).report["time_ns"] > 1.5 * usual["time_ns"]
    assert not usual["assumptions"]


def test_watching_costs_little():
    model = matmul(2048, 2048, 2048, "bf16")
    assert estimate(model)["time_ns"] < 1.05 * estimate(model, ["--no-exact-transposes"])["time_ns"]


def test_the_vendors_behaviour_on_request():
    x, w = whole(24, 40), whole(40, 16)
    x[3, 0] = np.nan
    result = run_with_report(matmul(24, 40, 16), x, w, flags=["--no-exact-transposes"])
    assert np.isnan(result.outputs[0]).all()
    assert "NCC_WSIM104" in result.stderr


@pytest.mark.parametrize("stage", ["penguin", "graph", "isa", "nki", "bir"])
def test_a_saved_stage_keeps_the_slow_path(stage, tmp_path):
    (tmp_path / "model.mlir").write_text(matmul(651, 523, 70))
    saved = tmp_path / ("saved.json" if stage == "bir" else "saved.py")
    tonga("compile", tmp_path / "model.mlir", "--emit", stage, "-o", saved)
    x, w = spoil(whole(651, 523)), whole(523, 70)
    np.testing.assert_array_equal(run(saved, x, w)[0], product(x, w))
    assert not estimate(saved)["assumptions"]


@pytest.mark.parametrize("level", LEVELS)
def test_a_comparison_cannot_hide_a_spoilt_row(level):
    x, w, u = spoil(whole(150, 140)), whole(140, 130), whole(130, 20)
    hidden, mask = typed((150, 130)), typed((150, 130), "i1")
    body = f"""{dot("h", "%arg0", "%arg1", 150, 140, 130)}
      %limit = stablehlo.constant dense<560.0> : {hidden}
      %above = stablehlo.compare GT, %h, %limit : ({hidden}, {hidden}) -> {mask}
      %g = stablehlo.convert %above : ({mask}) -> {hidden}
      {dot("y", "%g", "%arg2", 150, 130, 20)}"""
    model = module(body, [typed(a.shape) for a in (x, w, u)], {"%y": typed((150, 20))})
    assert is_selected_twice(model, [level, *EAGER])
    (y,) = run(model, x, w, u, flags=[level, *EAGER])
    np.testing.assert_array_equal(y, product(product(x, w) > 560, u))


@pytest.mark.parametrize("level", LEVELS)
def test_a_loop_repeats_a_trip_before_it_overwrites_its_variable(level):
    x, w, state, count = (
        spoil(whole(150, 140)),
        whole(140, 140),
        typed((150, 140)),
        typed((), "i32"),
    )
    body = f"""
      %zero = stablehlo.constant dense<0> : {count}
      %r:2 = stablehlo.while(%i = %zero, %h = %arg0) : {count}, {state}
      cond {{
        %two = stablehlo.constant dense<2> : {count}
        %more = stablehlo.compare LT, %i, %two : ({count}, {count}) -> tensor<i1>
        stablehlo.return %more : tensor<i1>
      }} do {{
        %one = stablehlo.constant dense<1> : {count}
        %next = stablehlo.add %i, %one : {count}
        {dot("y", "%h", "%arg1", 150, 140, 140)}
        stablehlo.return %next, %y : {count}, {state}
      }}"""
    model = module(body, [state, typed(w.shape)], {"%r#1": state})
    assert is_selected_twice(model, [level, *EAGER])
    np.testing.assert_array_equal(
        run(model, x, w, flags=[level, *EAGER])[0], product(product(x, w), w)
    )


@pytest.mark.parametrize("level", LEVELS)
def test_a_spoilt_index_updates_no_place(level):
    """The cache is donated, and the row to update comes from a product that is spoilt at first."""
    x, w, cache = np.zeros((150, 140), np.float32), whole(140, 20), whole(400, 20)
    x[0, 0], x[1, 0], w[0, 0] = np.nan, 100, 2
    one, index = typed((1, 1)), typed((), "i32")
    body = f"""{dot("y", "%arg0", "%arg1", 150, 140, 20)}
      %corner = stablehlo.slice %y [1:2, 0:1] : ({typed((150, 20))}) -> {one}
      %scalar = stablehlo.reshape %corner : ({one}) -> tensor<f32>
      %row = stablehlo.convert %scalar : (tensor<f32>) -> {index}
      %zero = stablehlo.constant dense<0> : {index}
      %new = stablehlo.dynamic_update_slice %arg2, %y, %row, %zero :
        ({typed(cache.shape)}, {typed((150, 20))}, {index}, {index}) -> {typed(cache.shape)}"""
    arguments = [
        typed(x.shape),
        typed(w.shape),
        typed(cache.shape) + " {tf.aliasing_output = 0 : i32}",
    ]
    model = module(body, arguments, {"%new": typed(cache.shape)})
    (updated,) = run(model, x, w, cache, flags=[level, *EAGER])
    cache[200:350] = product(x, w)
    np.testing.assert_array_equal(updated, cache)


@pytest.mark.parametrize("level", LEVELS)
def test_a_convolution_spoils_only_the_windows_that_hold_the_value(level):
    x, w = spoil(whole(2, 23, 23, 70)), whole(3, 3, 70, 37)
    padded = np.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (1, 2))
    (y,) = run(convolution(2, 23, 70, 37, 1), x, w, flags=[level, *EAGER])
    np.testing.assert_array_equal(y, np.einsum("bhwcij,ijcf->bhwf", windows, w))


@pytest.mark.parametrize("level", LEVELS)
def test_a_query_spoils_only_its_own_row_of_attention(level):
    q, k, v = (RNG.standard_normal((3, 301, 21)).astype(np.float32) / 2 for _ in range(3))
    q[1, 7, 3] = np.nan
    (y,) = run(attention(3, 301, 21), q, k, v, flags=[level])
    np.testing.assert_allclose(y, attend(q, k, v), atol=1e-5)
    assert np.isnan(y).sum() == 21


@pytest.mark.parametrize("target", ["trn1", "trn2"])
@pytest.mark.parametrize(("element", "scale"), [("f32", 1e38), ("f32", 1e-33), ("bf16", 1e38)])
def test_attention_over_extreme_values(element, scale, target):
    q, k = (round_bf16(RNG.standard_normal((2, 301, 21)) / 8) for _ in range(2))
    v = round_bf16(whole(2, 301, 21) * np.float32(scale))
    inputs = [bf16(a) if element == "bf16" else a for a in (q, k, v)]
    (y,) = run(attention(2, 301, 21, element), *inputs, flags=["--target", target])
    expected = attend(*(a.astype(np.float64) for a in (q, k, v)))
    np.testing.assert_allclose(y, expected, rtol=1e-5 if element == "f32" else 1e-2)


def test_a_scale_that_is_not_the_sum_stays_before_the_matmul():
    """exp(x - max x) / d is large, so a product with v must not underflow first."""
    x, d, v = whole(64, 256), np.full(64, 1e-36, np.float32), whole(256, 32) * np.float32(1e-42)
    scores, rows = typed(x.shape), typed(d.shape)
    body = f"""{fold("m", "%arg0", "maximum", "0xFF800000", [1], x.shape)}
      %mb = stablehlo.broadcast_in_dim %m, dims = [0] : ({rows}) -> {scores}
      %s = stablehlo.subtract %arg0, %mb : {scores}
      %e = stablehlo.exponential %s : {scores}
      %one = stablehlo.constant dense<1.0> : {rows}
      %r = stablehlo.divide %one, %arg1 : {rows}
      %rb = stablehlo.broadcast_in_dim %r, dims = [0] : ({rows}) -> {scores}
      %p = stablehlo.multiply %e, %rb : {scores}
      {dot("y", "%p", "%arg2", 64, 256, 32)}"""
    (y,) = run(module(body, [scores, rows, typed(v.shape)], {"%y": typed((64, 32))}), x, d, v)
    weights = np.exp(x.astype(np.float64) - x.max(1, keepdims=True)) / d[:, None]
    np.testing.assert_allclose(y, weights @ v.astype(np.float64), rtol=1e-5)


@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize("columns", [1, 64])
@pytest.mark.parametrize("is_reversed", [False, True])
def test_a_comparison_sees_a_product_rounded(is_reversed, columns, level):
    x, w = whole(128, 200), whole(200, columns)
    rounded = np.broadcast_to(round_bf16(x @ w), (128, 64))
    wide, narrow = typed((128, 64), "bf16"), typed((128, columns), "bf16")
    arguments = [wide, typed(x.shape, "bf16"), typed(w.shape, "bf16")]
    body = f"""
      %y = stablehlo.dot_general %arg1, %arg2, contracting_dims = [1] x [0] :
        ({arguments[1]}, {arguments[2]}) -> {narrow}
      %b = stablehlo.broadcast_in_dim %y, dims = [0, 1] : ({narrow}) -> {wide}
      %same = stablehlo.compare EQ, {"%b, %arg0" if is_reversed else "%arg0, %b"} :
        ({wide}, {wide}) -> {typed((128, 64), "i1")}"""
    model = module(body, arguments, {"%same": typed((128, 64), "i1")})
    assert (round_bf16(x @ w) != x @ w).any()
    assert run(model, bf16(rounded), bf16(x), bf16(w), flags=[level])[0].all()
