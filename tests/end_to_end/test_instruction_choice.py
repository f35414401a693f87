"""Ops that have an instruction of their own, or a quick form under a guard: their values at every
level, on data that defeats the shortcuts too, and how near their times come to the hardware's."""

import random
import re

import numpy as np
import pytest
from elementwise import BINARY, SPECIALS, UNARY, assert_same, assert_within, exactly
from harness import bf16, emit, estimate, module, round_bf16, run, run_with_report, typed
from test_schedules import reschedule, run_if_it_fits

RNG = np.random.default_rng(0)
LEVELS = [["-O0"], ["-O1"], ["-O2"], ["-O3"], ["--target", "trn2"]]
UNTHROTTLED = ["--target", '{"base": "trn1", "throttling": 0}']
every_level = pytest.mark.parametrize("flags", LEVELS, ids=" ".join)
NUMPY = {"f32": "f4", "f16": "f2", "i1": "?"} | {
    f"{sign}{bits}": f"{sign[0]}{bits // 8}" for sign in ("i", "ui") for bits in (8, 16, 32, 64)
}
FOLDS = {"add": np.add, "multiply": np.multiply, "maximum": np.maximum, "xor": np.bitwise_xor}


def normal(*shape):
    return RNG.standard_normal(shape).astype(np.float32)


def stored(x, element):
    return bf16(x) if element == "bf16" else x.astype(NUMPY[element])


def one_op(op, arguments, result, attributes="", region=""):
    operands = ", ".join(f"%arg{i}" for i in range(len(arguments)))
    body = f'%r = "stablehlo.{op}"({operands}) {region} {{{attributes}}}'
    return module(f"{body} : ({', '.join(arguments)}) -> {result}", arguments, {"%r": result})


def top_k(shape, k, element="f32"):
    x, values, places = (
        typed(shape, element),
        *(typed((*shape[:-1], k), t) for t in (element, "i32")),
    )
    body = f"%v, %i = chlo.top_k(%arg0, k = {k}) : {x} -> ({values}, {places})"
    return module(body, [x], {"%v": values, "%i": places})


def cumulative(shape, axis, op="add", element="f32", reverse=False, then=""):
    x, scalar, reach = typed(shape, element), typed((), element), shape[axis] - 1
    padding = [[0, 0] for _ in shape]
    padding[axis][reverse] = reach
    window = ", ".join(str(reach + 1 if i == axis else 1) for i in range(len(shape)))
    lowest = {"f16": "0xFC00", "bf16": "0xFF80"}.get(element, "0xFF800000")
    first = {"multiply": "1", "maximum": lowest}.get(op, "0")
    first += ".0" if "f" in element and op != "maximum" else ""
    body = f"""
      %first = stablehlo.constant dense<{first}> : {scalar}
      %r = "stablehlo.reduce_window"(%arg0, %first) <{{window_dimensions = array<i64: {window}>,
        padding = dense<{padding}> : tensor<{len(shape)}x2xi64>}}> ({{
        ^bb0(%a: {scalar}, %b: {scalar}):
          %c = stablehlo.{op} %a, %b : {scalar}
          stablehlo.return %c : {scalar}
      }}) : ({x}, {scalar}) -> {x}
      {then.replace("TYPE", x)}"""
    return module(body, [x], {"%s" if then else "%r": x})


def gather(table, index, result, element, numbers, sizes):
    attributes = (
        f"dimension_numbers = #stablehlo.gather<{numbers}, index_vector_dim = {len(index)}>, "
        f"slice_sizes = array<i64: {', '.join(map(str, sizes))}>"
    )
    arguments = [typed(table, element), typed(index, "i32")]
    return one_op("gather", arguments, typed(result, element), attributes)


def take_along_axis(table, axis, count, element="f32"):
    index = (*table[:axis], count, *table[axis + 1 :])
    others = [i for i in range(len(table)) if i != axis]
    numbers = (
        f"collapsed_slice_dims = [{axis}], operand_batching_dims = {others}, "
        f"start_indices_batching_dims = {others}, start_index_map = [{axis}]"
    )
    return gather(table, index, index, element, numbers, [1] * len(table))


def take(table, axis, count, element="f32"):
    result, sizes = ((*table[:axis], size, *table[axis + 1 :]) for size in (count, 1))
    others = [i for i in range(len(table)) if i != axis]
    numbers = f"offset_dims = {others}, collapsed_slice_dims = [{axis}], start_index_map = [{axis}]"
    return gather(table, (count,), result, element, numbers, sizes)


def depthwise(shape, size, element="bf16", stride=1, order="b, f, 0, 1", to=None):
    """`shape` is (batch, channels, height, width), whatever the order."""
    edge, (n, c, h, w) = size // 2, shape
    sizes = [(n, c, h, w), (n, c, (h - 1) // stride + 1, (w - 1) // stride + 1)]
    x, y = ([s["bf01".index(name)] for name in order.split(", ")] for s in sizes)
    types = [typed(x, element), typed((c, 1, size, size), element)]
    body = f"""%r = stablehlo.convolution(%arg0, %arg1)
      dim_numbers = [{order}]x[o, i, 0, 1]->[{order}],
      window = {{stride = [{stride}, {stride}], pad = {[[edge, edge]] * 2}}}
      {{batch_group_count = 1 : i64, feature_group_count = {c} : i64}}
      : ({", ".join(types)}) -> {typed(y, to or element)}"""
    return module(body, types, {"%r": typed(y, to or element)})


def matmul(m, k, n, elements, result, through=None):
    """The operands are converted to `through` first."""
    sources = [typed((m, k), elements[0]), typed((k, n), elements[1])]
    lhs, rhs = typed((m, k), through or elements[0]), typed((k, n), through or elements[1])
    body = f"""
      %a = stablehlo.convert %arg0 : ({sources[0]}) -> {lhs}
      %b = stablehlo.convert %arg1 : ({sources[1]}) -> {rhs}
      %r = stablehlo.dot_general %a, %b, contracting_dims = [1] x [0]
        : ({lhs}, {rhs}) -> {typed((m, n), result)}"""
    return module(body, sources, {"%r": typed((m, n), result)})


def scaled_matmul(m, k, n):
    """By int8 weights with a scale for each column."""
    x, weights, scales = typed((m, k), "bf16"), typed((k, n), "i8"), typed((n,), "bf16")
    wide, result = typed((k, n), "bf16"), typed((m, n), "f32")
    body = f"""
      %w = stablehlo.convert %arg1 : ({weights}) -> {wide}
      %s = stablehlo.broadcast_in_dim %arg2, dims = [1] : ({scales}) -> {wide}
      %b = stablehlo.multiply %w, %s : {wide}
      %r = stablehlo.dot_general %arg0, %b, contracting_dims = [1] x [0] : ({x}, {wide}) -> {result}"""
    return module(body, [x, weights, scales], {"%r": result})


def unary(op, shape, element="f32"):
    return one_op(op, [typed(shape, element)], typed(shape, element))


def divide(shape, dims, element="f32"):
    """The divisor has those dimensions of the shape."""
    x, y = typed(shape, element), typed([shape[i] for i in dims], element)
    body = f"""
      %y = stablehlo.broadcast_in_dim %arg1, dims = {dims} : ({y}) -> {x}
      %r = stablehlo.divide %arg0, %y : {x}"""
    return module(body, [x, y], {"%r": x})


def transpose(shape, element="f32"):
    result = typed(shape[::-1], element)
    return one_op("transpose", [typed(shape, element)], result, "permutation = array<i64: 1, 0>")


def layer_norm(shape, element="bf16"):
    """As Flax writes it."""
    x, row = typed(shape, element), typed(shape[1:], element)
    wide, column = typed(shape, "f32"), typed(shape[:1], "f32")

    def mean(name):
        return f"""%{name}_sum = stablehlo.reduce(%{name} init: %zero) applies stablehlo.add
          across dimensions = [1] : ({wide}, tensor<f32>) -> {column}
          %{name}_mean = stablehlo.divide %{name}_sum, %count : {column}"""

    def spread_row(name, argument):
        return f"""%{name}_row = stablehlo.broadcast_in_dim {argument}, dims = [1] : ({row}) -> {x}
          %{name} = stablehlo.convert %{name}_row : ({x}) -> {wide}"""

    body = f"""
      %zero = stablehlo.constant dense<0.0> : tensor<f32>
      %count = stablehlo.constant dense<{shape[1]}.0> : {column}
      %epsilon = stablehlo.constant dense<1.0e-6> : {column}
      %x = stablehlo.convert %arg0 : ({x}) -> {wide}
      %squares = stablehlo.multiply %x, %x : {wide}
      {mean("x")}
      {mean("squares")}
      %excess = stablehlo.multiply %x_mean, %x_mean : {column}
      %variance = stablehlo.subtract %squares_mean, %excess : {column}
      %padded = stablehlo.add %variance, %epsilon : {column}
      %root = stablehlo.rsqrt %padded : {column}
      %roots = stablehlo.broadcast_in_dim %root, dims = [0] : ({column}) -> {wide}
      %means = stablehlo.broadcast_in_dim %x_mean, dims = [0] : ({column}) -> {wide}
      {spread_row("gain", "%arg1")}
      {spread_row("bias", "%arg2")}
      %centred = stablehlo.subtract %x, %means : {wide}
      %factor = stablehlo.multiply %roots, %gain : {wide}
      %scaled = stablehlo.multiply %centred, %factor : {wide}
      %sum = stablehlo.add %scaled, %bias : {wide}
      %r = stablehlo.convert %sum : ({wide}) -> {x}"""
    return module(body, [x, row, row], {"%r": x})


def slowdown(model):
    """The time over that of the program's own traffic at 272 bytes a nanosecond."""
    signature = model[model.index("@main") : model.index("{\n", model.index("@main"))]
    moved = 0
    for spelling in signature.split("tensor<")[1:]:
        *sizes, element = spelling.split(">")[0].split("x")
        bits = 8 if "f8" in element else int(element.lstrip("buif"))
        moved += np.prod([int(size) for size in sizes]) * bits / 8
    return estimate(model, UNTHROTTLED)["time_ns"] / (moved / 272)


def check_top_k(x, k, element, flags):
    """Returns the time of GpSimd, which sorts on the slow path."""
    result = run_with_report(top_k(x.shape, k, element), stored(x, element), flags=flags)
    keys = x.astype(np.int64) if "f" not in element else x.view(np.int32).astype(np.int64)
    keys = np.where(keys < 0, keys ^ 0x7FFFFFFF, keys) if "f" in element else keys
    places = np.argsort(-keys, -1, kind="stable")[..., :k]
    np.testing.assert_array_equal(result.outputs[1], places)
    assert_same(result.outputs[0], np.take_along_axis(x, places, -1))
    return result.report["engines"]["gpsimd"]["busy_ns"]


@every_level
def test_top_k_is_in_the_total_order(flags):
    x = np.round(normal(300, 1000) * 4) + np.float32(0)  # many ties
    x[1], x[2, 5:], x[3, ::7], x[4] = -np.inf, -np.inf, np.inf, np.maximum(x[4] - 9, 0)
    x[5, 7] = -0.0  # far from the top
    quick = check_top_k(x, 19, "f32", flags)
    zeros, nans = x.copy(), x.copy()
    zeros[4, :9] = -0.0
    nans[299], nans[7, 3], nans[2, 0] = np.nan, np.nan, -np.nan
    for unusual in zeros, nans:
        assert check_top_k(unusual, 19, "f32", flags) > 5 * quick


@pytest.mark.parametrize(
    "shape, k, element, scale",
    [
        ((3, 50021), 50, "f32", 100),
        ((2, 70, 700), 1, "bf16", 9),
        ((1000, 8), 2, "f16", 0.5),
        ((200, 600), 16, "i8", 30),
        ((200, 600), 9, "i32", 1e4),
        ((200, 600), 3, "i32", 4e8),
    ],
)
def test_top_k_of_other_shapes_and_types(shape, k, element, scale):
    x = np.round(normal(*shape) * scale).clip(-4 * scale, 4 * scale)
    if "f" not in element:  # neighbours that float32 cannot tell apart
        x = x.astype(int) // int(scale) * int(scale) + RNG.integers(0, 3, shape)
    check_top_k(x, k, element, ())


@every_level
def test_top_k_of_long_rows_looks_at_few_blocks(flags):
    x = np.round(normal(70, 9003) * 4) + np.float32(0)  # many ties
    x[1], x[2, 5:], x[3, ::700], x[4, -3:], x[5, 64:104] = -np.inf, -np.inf, np.inf, 99, 99
    quick = check_top_k(x, 40, "f32", flags)
    x[6, ::64], x[7, 3] = -np.nan, np.nan
    assert check_top_k(x, 40, "f32", flags) > 2 * quick


def test_top_k_of_a_constant():
    model = top_k((4, 900), 3).replace("%v, %i = chlo.top_k(%arg0", "%v, %i = chlo.top_k(%c")
    constant = f"%c = stablehlo.constant dense<2.5> : {typed((4, 900))}\n"
    values, places = run(model.replace("%v, %i =", f"{constant}%v, %i ="), normal(4, 900))
    assert (values == 2.5).all()
    assert (places == np.arange(3)).all()


@pytest.mark.parametrize("shape", [(1, 4000), (127, 4000)])
def test_two_cores_do_not_divide_the_ranks(shape):
    check_top_k(normal(*shape), 64, "f32", ["--target", "trn2", "--lnc", "2"])


def check_cumulative(shape, axis, op, element, reverse, flags=()):
    high = 2 ** (int(element.lstrip("ui")) - 1) if "f" not in element else 4
    x = RNG.integers(-high, high, shape).astype(NUMPY.get(element, "f4"))
    (got,) = run(cumulative(shape, axis, op, element, reverse), stored(x, element), flags=flags)
    turned = (lambda a: np.flip(a, axis)) if reverse else (lambda a: a)
    want = turned(FOLDS[op].accumulate(turned(x), axis, dtype=x.dtype))
    np.testing.assert_array_equal(got, round_bf16(want) if element == "bf16" else want)


@every_level
@pytest.mark.parametrize("axis", [0, 1])
def test_cumulative_sums_carry_from_tile_to_tile(axis, flags):
    check_cumulative([(300, 4096), (130, 9001)][axis], axis, "add", "f32", False, flags)
    check_cumulative([(300, 4096), (130, 9001)][axis], axis, "add", "i32", True, flags)


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize(
    "shape, axis, op, element",
    [
        ((100003,), 0, "add", "f32"),
        ((3, 40000), 1, "maximum", "f32"),
        ((5000, 7), 0, "add", "i64"),
        ((130, 5, 700), 1, "multiply", "i16"),
        ((4, 300, 96), 1, "add", "bf16"),
        ((257, 1, 4), 0, "maximum", "f16"),  # narrowed and transposed, tile by tile
        ((257, 1, 4), 0, "add", "bf16"),
        ((200, 333), 1, "xor", "ui8"),
    ],
)
def test_cumulative_folds(shape, axis, op, element, reverse):
    check_cumulative(shape, axis, op, element, reverse)


@pytest.mark.parametrize(
    "then, want",
    [
        ("%s = stablehlo.subtract %r, %arg0 : TYPE", lambda r, x: r - x),
        ("%s = stablehlo.reverse %r, dims = [1] : TYPE", lambda r, x: r[:, ::-1]),
        (
            "%t = stablehlo.transpose %r, dims = [1, 0] : (TYPE) -> TYPE\n"
            "%s = stablehlo.add %t, %arg0 : TYPE",
            lambda r, x: r.T + x,
        ),
    ],
)
def test_users_of_a_scan_keep_its_order(then, want):
    x = np.round(normal(600, 600))
    (got,) = run(cumulative(x.shape, 1, then=then), x)
    np.testing.assert_array_equal(got, want(x.cumsum(1), x))


@every_level
def test_gathers_on_the_chip(flags):
    for build, pick, table, axis, count, element in [
        (take_along_axis, np.take_along_axis, (3, 100, 512), 2, 300, "bf16"),
        (take_along_axis, np.take_along_axis, (2, 40, 200), 1, 90, "i32"),
        (take, np.take, (256,), 0, 50001, "f32"),
        (take, np.take, (16, 3), 0, 20000, "i8"),
        (take, np.take, (300, 500), 1, 400, "f32"),
    ]:
        x, model = np.round(normal(*table) * 20), build(table, axis, count, element)
        shape = (count,) if build is take else (*table[:axis], count, *table[axis + 1 :])
        index = RNG.integers(-5, table[axis] + 5, shape, np.int32)
        (got,) = run(model, stored(x, element), index, flags=flags)
        np.testing.assert_array_equal(got, pick(x, index.clip(0, table[axis] - 1), axis))
        assert "GatherOp" in emit(model, "isa", flags)


def convolve(x, kernel, stride=1):
    edge = kernel.shape[-1] // 2
    x = np.pad(x.astype(float), [(0, 0), (0, 0), (edge, edge), (edge, edge)])
    windows = np.lib.stride_tricks.sliding_window_view(x, kernel.shape[2:], (2, 3))
    with np.errstate(invalid="ignore"):
        return np.einsum("nchwij,cij->nchw", windows[:, :, ::stride, ::stride], kernel[:, 0])


@every_level
def test_depthwise_convolution_keeps_nan_to_its_own_windows(flags):
    x, kernel = np.round(normal(4, 96, 20, 30)), np.round(normal(96, 1, 5, 5))
    model = depthwise(x.shape, 5)
    for spoil in None, np.inf, np.nan:
        x[3, 95, 19, 29] = spoil or 1
        (got,) = run(model, bf16(x), bf16(kernel), flags=flags)
        np.testing.assert_array_equal(got, convolve(x, kernel))
    assert flags == ["-O0"] or estimate(model, flags)["engines"]["tensor"]["busy_ns"]


@pytest.mark.parametrize(
    "shape, element, stride, order",
    [
        ((1, 150, 57, 57), "f32", 2, "b, f, 0, 1"),
        ((2, 144, 28, 28), "f32", 1, "b, 0, 1, f"),
        ((3, 200, 14, 14), "i8", 1, "b, f, 0, 1"),
    ],
)
def test_other_depthwise_convolutions(shape, element, stride, order):
    x, kernel = (RNG.integers(-128, 128, s) for s in (shape, (shape[1], 1, 3, 3)))
    axes = ["bf01".index(name) for name in order.split(", ")]
    model = depthwise(shape, 3, element, stride, order, "i32" if element == "i8" else None)
    (got,) = run(model, stored(x.transpose(axes).copy(), element), stored(kernel, element))
    np.testing.assert_array_equal(got, convolve(x, kernel, stride).transpose(axes))


@every_level
@pytest.mark.parametrize(
    "elements, through", [(("ui8", "ui8"), None), (("ui8", "i8"), "i32"), (("i8", "i8"), None)]
)
def test_products_of_bytes_are_exact(elements, through, flags):
    a, b = (
        RNG.integers(0, 256, shape).astype(NUMPY[element])
        for shape, element in zip([(130, 2500), (2500, 520)], elements, strict=True)
    )
    for i, extreme in enumerate([0, 127, 128, 255]):
        a.view(np.uint8)[i] = b.view(np.uint8)[:, i] = extreme
    (got,) = run(matmul(130, 2500, 520, elements, "i32", through), a, b, flags=flags)
    np.testing.assert_array_equal(got, a.astype(float) @ b.astype(float))


@pytest.mark.parametrize("element", ["i16", "i32"])
def test_products_of_wider_integers_wrap(element):
    a, b = (RNG.integers(0, 2**32, s).astype(NUMPY[element]) for s in [(130, 600), (600, 140)])
    np.testing.assert_array_equal(
        run(matmul(130, 600, 140, [element] * 2, element), a, b)[0], a @ b
    )


@every_level
def test_int8_weights(flags):
    x, weights = np.round(normal(2, 700)), RNG.integers(-128, 128, (700, 4500), np.int8)
    model = matmul(2, 700, 4500, ("bf16", "i8"), "f32", "bf16")
    np.testing.assert_array_equal(run(model, bf16(x), weights, flags=flags)[0], x @ weights)
    scales = 2.0 ** RNG.integers(-3, 3, 4500)
    (got,) = run(scaled_matmul(2, 700, 4500), bf16(x), weights, bf16(scales), flags=flags)
    np.testing.assert_array_equal(got, x @ weights * scales)


@every_level
def test_fp8_weights_go_straight_to_the_tensor_engine(flags):
    x, weights = np.round(normal(70, 700)), np.round(normal(700, 900) * 2).clip(-8, 8)
    model = matmul(70, 700, 900, ("bf16", "f8E5M2"), "f32", "bf16")
    fp8 = (weights.astype(np.float16).view(np.uint16) >> 8).astype(np.uint8).view("V1")
    np.testing.assert_array_equal(run(model, bf16(x), fp8, flags=flags)[0], x @ weights)
    assert "penguin.convert" not in emit(model, "graph", flags)


@every_level
def test_transposes_of_whole_blocks(flags):
    x = normal(384, 1280)
    x[::5, ::7] = np.nan
    np.testing.assert_array_equal(run(transpose(x.shape), x, flags=flags)[0], x.T)


@pytest.mark.parametrize("element", ["f32", "i16"])
def test_transposes_by_dma(element):
    x = stored(normal(300, 1000) * 1000, element)
    graph = emit(transpose(x.shape, element), "graph", ["--target", "trn2"])
    graph = re.sub(r", (lead|transposes_by_dma)=\d", "", graph)
    graph = graph.replace("psum_banks=", "transposes_by_dma=1, psum_banks=")
    assert "DMATransposeOp" in emit(graph, "isa")
    np.testing.assert_array_equal(run(graph, x)[0], x.T)


@pytest.mark.parametrize(
    "shape, flags", [((4100, 700), flags) for flags in LEVELS] + [((1050, 4500), ["-O2"])], ids=str
)
def test_layer_norm_keeps_nan_to_its_own_rows_and_columns(shape, flags):
    x, gain, bias = (round_bf16(normal(*s)) for s in (shape, shape[1:], shape[1:]))
    x[5, 7], x[-1, -1], gain[3], gain[-2], gain[9] = np.nan, np.inf, np.inf, np.nan, 0
    model = layer_norm(shape)
    (got,) = run(model, bf16(x), bf16(gain), bf16(bias), flags=flags)
    x = x.astype(float)
    with np.errstate(invalid="ignore"):
        mean, variance = x.mean(1, keepdims=True), x.var(1, keepdims=True)
        want = (x - mean) / np.sqrt(variance + 1e-6) * gain + bias
    np.testing.assert_allclose(got, want, rtol=2**-8, atol=1e-5)
    assert flags != ["-O2"] or estimate(model)["engines"]["tensor"]["busy_ns"]


def spread(shape, low, high):
    """Both signs, and magnitudes from 2^low to 2^high."""
    return (RNG.choice([-1, 1], shape) * 2 ** RNG.uniform(low, high, shape)).astype(np.float32)


def check_guard(model, function, inputs, unusual, flags):
    """An unusual element takes the slow path, and changes no other element's bits."""

    def check(*arrays):
        result = run_with_report(model, *arrays, flags=flags)
        want = exactly(function.reference, *arrays)
        assert_within(function.ulps, *(a.ravel() for a in (result.outputs[0], want)),
                      floor=np.ravel(function.floor(None, want)))  # fmt: skip
        return result

    usual = check(*inputs)
    assert usual.report["time_ns"] == pytest.approx(estimate(model, flags)["time_ns"])
    for operand, value in unusual:
        arrays = [x.copy() for x in inputs]
        arrays[operand].flat[-1] = value
        result = check(*arrays)
        if arrays[operand].ndim:
            assert_same(result.outputs[0].ravel()[:-1], usual.outputs[0].ravel()[:-1])


SHAPE = (520, 1000)


@every_level
def test_sines(flags):
    x = spread(SHAPE, -30, 14.9)
    x.flat[:20000] = np.arange(20000) * (np.pi / 2)
    x[-1, :3] = -0.0, 1e-45, 2**15
    for name, value in ("sine", 1e30), ("cosine", -np.inf):
        check_guard(unary(name, SHAPE), UNARY[name], [x], [(0, value)], flags)


@every_level
def test_division_by_a_scalar(flags):
    x, y = spread(SHAPE, -63, 60), np.array(-41, np.float32)
    x[0], x[1, :2] = np.arange(1000) * 41, [0.0, -0.0]
    check_guard(divide(SHAPE, []), BINARY["divide"], [x, y], [(0, 2e-38), (1, 0)], flags)


def test_division_by_a_tensor():
    x, y = spread(SHAPE, -63, 60), spread(SHAPE, -41, 30)
    x[1, :500], x[2, :500] = 0.0, -0.0
    unusual = [(0, np.inf), (0, 3e38), (0, 1e-45), (1, 1e-20), (1, 1e20), (1, np.nan)]
    check_guard(divide(SHAPE, [0, 1]), BINARY["divide"], [x, y], unusual, ())
    model = divide(SHAPE, [0, 1], "bf16")
    for y[-1, -1] in 1, 1e-39:
        (got,) = run(model, bf16(x), bf16(y))
        with np.errstate(over="ignore"):
            assert_same(got, round_bf16(exactly(np.divide, round_bf16(x), round_bf16(y))))


@pytest.mark.parametrize("name", ["sqrt", "rsqrt", "log"])
def test_roots_and_logarithms(name):
    x = abs(spread(SHAPE, -62, 50))
    x[0, :3] = [-1, 0.0, -0.0] if name == "sqrt" else -1
    unusual = [(0, value) for value in SPECIALS[[0, 1, 7, 9]]]
    check_guard(unary(name, SHAPE), UNARY[name], [x], unusual, ())


def scheduled_cases():
    x, image = np.round(normal(3, 150, 300) * 3), np.round(normal(3, 50, 17, 30))
    spoilt, index = x.copy(), RNG.integers(0, 150, (3, 70, 300), np.int32)
    spoilt[2, 149, 299] = np.nan
    return {
        "prefix": (cumulative(x.shape, 1), [x]),
        "suffix": (cumulative(x.shape, 2, "add", "i32", True), [x.astype("i4")]),
        "top": (top_k(x.shape, 11), [x]),
        "top_redone": (top_k(x.shape, 11), [spoilt]),
        "transpose": (transpose((256, 768)), [normal(256, 768)]),
        "gather": (take_along_axis(x.shape, 1, 70), [x, index]),
        "taps": (depthwise(image.shape, 3), [bf16(image), bf16(np.round(normal(50, 1, 3, 3)))]),
        "norm": (layer_norm((300, 900), "f32"), [np.round(normal(300, 900)), *normal(2, 900)]),
        "divide": (divide(x.shape, [0, 2]), [x, x[:, 0] + 0.5]),
        "divide_redone": (divide(x.shape, [0, 2]), [x * 2**-140, x[:, 0] + 0.5]),
    }


@pytest.mark.parametrize("name", scheduled_cases())
def test_any_schedule_gives_the_same_values(name, tries=3):
    model, inputs = scheduled_cases()[name]
    graph, want, chooser = emit(model, "graph"), run(model, *inputs), random.Random(name)
    results = [run_if_it_fits(reschedule(graph, chooser), inputs) for _ in range(tries)]
    assert any(results)
    for outputs in filter(None, results):
        for got, expected in zip(outputs, want, strict=True):
            np.testing.assert_array_equal(got, expected)


SQUARE = (4096, 4096)
GOALS = {
    "top_k": (top_k(SQUARE, 8), 2),
    "top_k_of_a_vocabulary": (top_k((1, 128256), 50), 120),
    "cumulative": (cumulative(SQUARE, 1), 1.1),
    "cumulative_integers": (cumulative(SQUARE, 1, element="i32", reverse=True), 1.1),
    "cumulative_columns": (cumulative(SQUARE, 0), 1.3),
    "take_along_axis": (take_along_axis((24, 512, 512), 2, 512, "bf16"), 2),
    "small_table": (take((256,), 0, 1 << 22), 2),
    "depthwise": (depthwise((8, 96, 56, 56), 7), 12),
    "uint8_matmul": (matmul(4096, 4096, 4096, ("ui8", "ui8"), "i32"), 10),
    "int8_weights": (matmul(1, 4096, 14336, ("bf16", "i8"), "bf16", "bf16"), 1.3),
    "scaled_int8_weights": (scaled_matmul(8, 4096, 14336), 2.5),
    "fp8_weights": (matmul(1, 4096, 14336, ("bf16", "f8E5M2"), "bf16", "bf16"), 1.3),
    "transpose": (transpose(SQUARE), 1.9),
    "sine": (unary("sine", SQUARE), 2.5),
    "sqrt": (unary("sqrt", SQUARE), 1.3),
    "divide_by_scalar": (divide(SQUARE, []), 1.6),
    "divide": (divide(SQUARE, [0, 1]), 2.5),
    "layer_norm": (layer_norm((16384, 4096)), 1.4),
}


@pytest.mark.parametrize("name", GOALS)
def test_times_come_near_the_traffic(name):
    model, most = GOALS[name]
    assert slowdown(model) <= most


@pytest.mark.parametrize("level", ["-O0", "-O1", "-O2", "-O3"])
@pytest.mark.parametrize("rows", [1, 3])
def test_a_few_long_rows_are_transposed_on_the_chip(rows, level):
    x, weights = np.round(normal(rows, 2500)), np.round(normal(2500, 40))
    x[-1, -1], weights[-1] = np.inf, 1
    model, flags = matmul(rows, 2500, 40, ["bf16"] * 2, "f32"), [level, "--target", "trn2"]
    np.testing.assert_array_equal(run(model, bf16(x), bf16(weights), flags=flags)[0], x @ weights)


def test_fewer_rows_take_no_longer():
    one, two, eight = (
        estimate(matmul(rows, 8192, 256, ["bf16"] * 2, "f32"), ["--target", "trn2"])["time_ns"]
        for rows in (1, 2, 8)
    )
    assert max(one, two) < 1.1 * eight
