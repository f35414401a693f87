"""Folds down the columns of a matrix, recurrences and other schedules that only large programs get:
their values at every level, and how near their times come to the hardware's."""

import random

import numpy as np
import pytest
from harness import emit, estimate, module, round_bf16, run, run_with_report, typed
from test_instruction_choice import UNTHROTTLED, every_level, gather, normal, stored
from test_schedules import reschedule, run_if_it_fits, traffic
from traced import trace, widened

DMA_BYTES_PER_NS, LAUNCH_NS = 272, 14000
RNG = np.random.default_rng(0)


def slowdown(model, moved_bytes):
    return estimate(model, UNTHROTTLED)["time_ns"] / (LAUNCH_NS + moved_bytes / DMA_BYTES_PER_NS)


def rounded(x, element):
    return round_bf16(x) if element == "bf16" else stored(x, element)


def column_norm(x):
    centred = widened(x) - widened(x).mean(-2, keepdims=True)
    return (centred * np.divide(1, np.sqrt((centred * centred).mean(-2, keepdims=True) + 0.5)),)


def column_log_softmax(x):
    shifted = x - x.max(-2, keepdims=True)
    return (shifted - np.log(np.exp(shifted).sum(-2, keepdims=True)),)


COLUMN_FOLDS = {
    "quadrants_of_columns": (column_norm, (784, 512), "bf16"),
    "three_quadrants": (column_norm, (1001, 192), "f32"),
    "quadrants_of_rows": (column_norm, (4 * 1571, 64), "bf16"),
    "softmax_in_quadrants_of_rows": (column_log_softmax, (4 * 1571, 32), "f32"),
    "quadrants_of_images": (column_norm, (7, 1571, 32), "bf16"),
    "softmax": (column_log_softmax, (517, 1280), "f32"),
}


@every_level
@pytest.mark.parametrize("case", COLUMN_FOLDS)
def test_folds_down_columns(case, flags):
    function, shape, element = COLUMN_FOLDS[case]
    x = rounded(normal(*shape) + 0.5, element)
    x[..., 3, 5] = np.nan
    (got,) = run(trace(function, [shape], element), stored(x, element), flags=flags)
    np.testing.assert_allclose(got, function(x.astype(np.float64))[0], rtol=2e-5, atol=2e-5)


@pytest.mark.parametrize("function", [column_norm, column_log_softmax])
def test_folds_down_columns_read_them_once(function):
    model, size = trace(function, [(2048, 1280)]), 2048 * 1280 * 4
    assert traffic(estimate(model)) < 2.05 * size
    assert slowdown(model, 2 * size) < 1.6


def transposition(shape, element):
    x, turned = typed(shape, element), typed((shape[0], shape[2], shape[1]), element)
    body = f"%r = stablehlo.transpose %arg0, dims = [0, 2, 1] : ({x}) -> {turned}"
    return module(body, [x], {"%r": turned})


@pytest.mark.parametrize("element", ["f32", "f16", "ui8"])
@pytest.mark.parametrize("shape", [(1, 416, 203), (3, 96, 160), (5, 77, 32)])
def test_any_schedule_of_blocks_moves_every_bit(shape, element):
    zeros = stored(np.zeros(shape), element)
    x = np.frombuffer(RNG.bytes(zeros.nbytes), zeros.dtype).reshape(shape)
    graph, chooser = emit(transposition(shape, element), "graph"), random.Random(element)
    graphs = [reschedule(graph, chooser).replace("by_dma=0", "by_dma=1") for _ in range(2)]
    for result in filter(None, [run_if_it_fits(text, [x]) for text in [graph, *graphs]]):
        assert result[0].tobytes() == x.transpose(0, 2, 1).tobytes()


def recurrence(steps, batch, width, element):
    """h = tanh(x[i] + h @ w). It returns the last h, twice that, and all of them."""
    h, w = typed((batch, width), element), typed((width, width), element)
    xs, row = typed((steps, batch, width), element), typed((1, batch, width), element)
    places = "tensor<i32>, tensor<i32>, tensor<i32>"
    body = f"""
      %zero = stablehlo.constant dense<0> : tensor<i32>
      %none = stablehlo.constant dense<0.0> : {xs}
      %r:3 = stablehlo.while(%i = %zero, %h = %arg0, %all = %none) : tensor<i32>, {h}, {xs}
      cond {{
        %n = stablehlo.constant dense<{steps}> : tensor<i32>
        %more = stablehlo.compare LT, %i, %n : (tensor<i32>, tensor<i32>) -> tensor<i1>
        stablehlo.return %more : tensor<i1>
      }} do {{
        %s = stablehlo.dynamic_slice %arg1, %i, %zero, %zero, sizes = [1, {batch}, {width}]
          : ({xs}, {places}) -> {row}
        %x = stablehlo.reshape %s : ({row}) -> {h}
        %p = stablehlo.dot_general %h, %arg2, contracting_dims = [1] x [0] : ({h}, {w}) -> {h}
        %a = stablehlo.add %x, %p : {h}
        %t = stablehlo.tanh %a : {h}
        %u = stablehlo.reshape %t : ({h}) -> {row}
        %kept = stablehlo.dynamic_update_slice %all, %u, %i, %zero, %zero
          : ({xs}, {row}, {places}) -> {xs}
        %one = stablehlo.constant dense<1> : tensor<i32>
        %next = stablehlo.add %i, %one : tensor<i32>
        stablehlo.return %next, %t, %kept : tensor<i32>, {h}, {xs}
      }}
      %twice = stablehlo.add %r#1, %r#1 : {h}"""
    return module(body, [h, xs, w], {"%r#1": h, "%twice": h, "%r#2": xs})


@every_level
@pytest.mark.parametrize("steps", [4, 5])
def test_a_recurrence(steps, flags):
    h, xs, w = normal(64, 256), normal(steps, 64, 256), normal(256, 256) / 16
    xs[1, 7, 9] = np.nan
    last, twice, states = run(recurrence(steps, 64, 256, "f32"), h, xs, w, flags=flags)
    for x, state in zip(xs, states, strict=True):
        h = np.tanh(x + h.astype(np.float64) @ w)
        np.testing.assert_allclose(state, h, atol=2e-5)
    np.testing.assert_array_equal(last, states[-1])
    np.testing.assert_array_equal(twice, 2 * last)


def test_a_recurrence_keeps_its_state_on_the_chip():
    report = estimate(recurrence(33, 128, 1024, "bf16"), UNTHROTTLED)
    assert traffic(report) < 2 * (2 * 33 + 4 + 2 * 8) * 128 * 1024
    assert report["time_ns"] < LAUNCH_NS + 1.6 * report["engines"]["tensor"]["busy_ns"]


def quantization(shape, element, result, steps):
    """Each step is an op of the last value, with a constant if it has one."""
    x, lines, last = typed(shape, element), [], "%arg0"
    for i, (op, *constant) in enumerate(steps):
        lines += [f"%c{i} = stablehlo.constant dense<{number}> : {x}" for number in constant]
        lines.append(f"%v{i} = stablehlo.{op} {last}{f', %c{i}' * len(constant)} : {x}")
        last = f"%v{i}"
    lines.append(f"%r = stablehlo.convert {last} : ({x}) -> {typed(shape, result)}")
    return module("\n".join(lines), [x], {"%r": typed(shape, result)})


ROUND = ("round_nearest_even",)
ROUNDINGS = {
    "nearest": ([ROUND], np.rint),
    "clipped": ([ROUND, ("maximum", -7.0), ("minimum", 7.0)], lambda x: np.rint(x).clip(-7, 7)),
    "clipped_to_fractions": ([ROUND, ("minimum", 6.75)], lambda x: np.minimum(np.rint(x), 6.75)),
    "with_a_zero_point": ([ROUND, ("add", 3.0)], lambda x: np.rint(x) + 3),
    "down": ([("floor",)], np.floor),
}


@pytest.mark.parametrize("rounding", ROUNDINGS)
@pytest.mark.parametrize(
    ("element", "result", "flags"),
    [("f32", "i32", "-O0"), ("bf16", "i8", "-O2"), ("f16", "ui8", "-O1"), ("f32", "i16", "-O3")],
)
def test_whole_floats_become_integers(rounding, element, result, flags):
    steps, reference = ROUNDINGS[rounding]
    x = np.concatenate([np.arange(-400, 400) / 4, [np.nan, np.inf, -np.inf, 512, -512, 49152]])
    x = rounded(x, element)
    (got,) = run(quantization(x.shape, element, result, steps), stored(x, element), flags=[flags])
    limits = np.iinfo(got.dtype)
    exact = np.trunc(np.nan_to_num(reference(x.astype(np.float64))))
    np.testing.assert_array_equal(got, exact.clip(limits.min, limits.max))


def test_rounding_to_bytes_keeps_up_with_memory():
    model = quantization((2048, 2048), "bf16", "i8", ROUNDINGS["clipped"][0])
    assert slowdown(model, 3 * 2048 * 2048) < 1.5


def floor_division(size, element, divisor):
    """x // y and x % y as JAX writes them, but for the guard against x % 0."""
    x, test = typed([size], element), typed([size], "i1")
    y = "%arg1" if divisor is None else "%y"
    compared = f"({x}, {x}) -> {test}"
    body = f"""
      %y = stablehlo.constant dense<{divisor or 1}> : {x}
      %zero = stablehlo.constant dense<0> : {x}
      %one = stablehlo.constant dense<1> : {x}
      %q = stablehlo.divide %arg0, {y} : {x}
      %rest = stablehlo.remainder %arg0, {y} : {x}
      %sx = stablehlo.sign %arg0 : {x}
      %sy = stablehlo.sign {y} : {x}
      %opposed = stablehlo.compare NE, %sx, %sy : {compared}
      %inexact = stablehlo.compare NE, %rest, %zero : {compared}
      %lowers = stablehlo.and %opposed, %inexact : {test}
      %lower = stablehlo.subtract %q, %one : {x}
      %floor = stablehlo.select %lowers, %lower, %q : {test}, {x}
      %nr = stablehlo.compare LT, %rest, %zero : {compared}
      %ny = stablehlo.compare LT, {y}, %zero : {compared}
      %differ = stablehlo.compare NE, %nr, %ny : ({test}, {test}) -> {test}
      %raises = stablehlo.and %differ, %inexact : {test}
      %raised = stablehlo.add %rest, {y} : {x}
      %modulus = stablehlo.select %raises, %raised, %rest : {test}, {x}"""
    return module(body, [x, x], {"%floor": x, "%modulus": x})


@pytest.mark.parametrize("divisor", [2, 7, 64, -3, None])
@pytest.mark.parametrize("element", ["i8", "i32", "i64"])
def test_floor_division(element, divisor):
    limits = np.iinfo(stored(np.zeros(1), element).dtype)
    x = stored(np.array([limits.min, limits.max, *range(-127, 127)]), element)
    y = stored(RNG.choice([-9, -2, 1, 3, 8, limits.max], x.shape), element)
    floor, modulus = run(floor_division(x.size, element, divisor), x, y)
    np.testing.assert_array_equal(floor, x // (divisor or y))
    np.testing.assert_array_equal(modulus, x % (divisor or y))


def test_floor_division_by_a_power_of_two_keeps_up_with_memory():
    assert slowdown(floor_division(1 << 22, "i32", 8), 12 << 22) < 1.2


def cumulative_logsumexp(shape, axis, reverse=False):
    x, scalar = typed(shape), typed(())
    padding = [[0, 0] for _ in shape]
    padding[axis][reverse] = shape[axis] - 1
    window = ", ".join(str(size if i == axis else 1) for i, size in enumerate(shape))
    body = f"""
      %first = stablehlo.constant dense<0xFF800000> : {scalar}
      %r = "stablehlo.reduce_window"(%arg0, %first) <{{window_dimensions = array<i64: {window}>,
        padding = dense<{padding}> : tensor<{len(shape)}x2xi64>}}> ({{
        ^bb0(%a: {scalar}, %b: {scalar}):
          %most = stablehlo.maximum %a, %b : {scalar}
          %gap = stablehlo.subtract %a, %b : {scalar}
          %is_nan = stablehlo.compare NE, %gap, %gap : ({scalar}, {scalar}) -> tensor<i1>
          %sum = stablehlo.add %a, %b : {scalar}
          %size = stablehlo.abs %gap : {scalar}
          %below = stablehlo.negate %size : {scalar}
          %ratio = stablehlo.exponential %below : {scalar}
          %more = stablehlo.log_plus_one %ratio : {scalar}
          %total = stablehlo.add %most, %more : {scalar}
          %c = stablehlo.select %is_nan, %sum, %total : tensor<i1>, {scalar}
          stablehlo.return %c : {scalar}
      }}) : ({x}, {scalar}) -> {x}"""
    return module(body, [x], {"%r": x})


@every_level
@pytest.mark.parametrize(
    ("shape", "axis", "reverse"), [((300, 453), 1, False), ((70, 1900), 0, True)]
)
def test_a_cumulative_region_is_scanned_by_pairs(shape, axis, reverse, flags):
    x = 40 * normal(*shape)
    x[:3, :3], x[20, 30], x[40, 50] = -np.inf, np.inf, np.nan
    (got,) = run(cumulative_logsumexp(shape, axis, reverse), x, flags=flags)
    order = (lambda y: np.flip(y, axis)) if reverse else np.asarray
    with np.errstate(invalid="ignore"):
        expected = order(np.logaddexp.accumulate(order(x.astype(np.float64)), axis))
    np.testing.assert_allclose(got, expected, rtol=1e-6, atol=1e-6)


def bags(count, size, rows, width):
    numbers = "offset_dims = [2], collapsed_slice_dims = [0], start_index_map = [0]"
    picked, sums = typed((count, size, width)), typed((count, width))
    model = gather((rows, width), (count, size), (count, size, width), "f32", numbers, (1, width))
    folded = f"""%zero = stablehlo.constant dense<0.0> : tensor<f32>
      %s = stablehlo.reduce(%r init: %zero) applies stablehlo.add across dimensions = [1]
        : ({picked}, tensor<f32>) -> {sums}
      return %s : {sums}"""
    return model.replace(f"return %r : {picked}", folded).replace(f"({picked}) {{", f"({sums}) {{")


@every_level
def test_sums_of_gathered_rows(flags):
    table, ids = normal(5000, 96), RNG.integers(5000, size=(300, 11), dtype=np.int32)
    (got,) = run(bags(300, 11, 5000, 96), table, ids, flags=flags)
    np.testing.assert_allclose(got, table[ids].astype(np.float64).sum(1), atol=1e-5)


def test_gathered_rows_move_whole():
    assert slowdown(bags(2048, 32, 100000, 256), 2048 * 33 * 256 * 4) < 1.5


def distances(x, y, turned):
    return ((x * x).sum(1, keepdims=True) - (x * 2).dot(turned) + (y * y).sum(1),)


@every_level
def test_distances(flags):
    x, y = normal(1100, 384), normal(64, 384)
    arrays = x, y, y.T.copy()
    model = trace(distances, [array.shape for array in arrays])
    (got,) = run(model, *arrays, flags=flags)
    np.testing.assert_allclose(
        got, distances(*(a.astype(np.float64) for a in arrays))[0], rtol=1e-5
    )


def test_distances_load_their_rows_once():
    model = trace(distances, [(8192, 768), (64, 768), (768, 64)], "bf16")
    assert estimate(model)["hbm_read_bytes"] < 1.1 * 8192 * 768 * 2


def marked_labels(rows, classes):
    """x with a new value at one place in each row."""
    x, labels, marks = typed((rows, classes)), typed((rows, 1), "i32"), typed((rows,))
    body = f"""%r = "stablehlo.scatter"(%arg0, %arg1, %arg2) <{{scatter_dimension_numbers =
        #stablehlo.scatter<inserted_window_dims = [1], input_batching_dims = [0],
        scatter_indices_batching_dims = [0], scatter_dims_to_operand_dims = [1], index_vector_dim = 1>}}> ({{
        ^bb0(%old: tensor<f32>, %new: tensor<f32>):
          stablehlo.return %new : tensor<f32>
      }}) : ({x}, {labels}, {marks}) -> {x}"""
    return module(body, [x, labels, marks], {"%r": x})


@every_level
def test_one_place_in_each_row(flags):
    x, marks = normal(700, 300), normal(700)
    labels = RNG.integers(-2, 302, size=(700, 1), dtype=np.int32)
    labels[127:129, 0] = 299, 0
    (got,) = run(marked_labels(700, 300), x, labels, marks, flags=flags)
    np.testing.assert_array_equal(got, np.where(np.arange(300) == labels, marks[:, None], x))


def test_stores_to_other_rows_do_not_wait_for_each_other():
    assert slowdown(marked_labels(4096, 512), 2 * 4096 * 512 * 4) < 1.3


def places_of_extremes(x):
    return x.argmax(-1), x.argmin(-1)


@every_level
@pytest.mark.parametrize("element", ["f32", "bf16"])
def test_an_argmax_searches_for_the_extreme_itself(element, flags):
    x = np.round(normal(500, 2500) * 2)  # many ties
    x[1], x[2], x[3, 7:], x[4, 100:], x[5, ::2] = -np.inf, -0.0, np.inf, -np.inf, 0
    x[2, 9:] = 0
    model, times = trace(places_of_extremes, [x.shape], element), []
    for first in 0, np.nan:
        x[3, 2000] = x[499, 1234:] = first
        result = run_with_report(model, stored(x, element), flags=flags)
        np.testing.assert_array_equal(result.outputs, places_of_extremes(x))
        times.append(result.report["time_ns"])
    assert flags == ["-O0"] or times[1] > 1.5 * times[0]
