"""Nests with several stores and reductions: each tensor passes through HBM once."""

import math
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pytest
from harness import bf16, emit, estimate, round_bf16, run
from program import Program
from test_schedules import reschedule, run_if_it_fits, traffic
from traced import trace, widened

DMA_BYTES_PER_NS, LAUNCH_NS = 272, 14000
LEVELS = ["-O0", "-O1", "-O2", "-O3"]


def adam(p, m, v, g):
    m, v = m * 0.875 + g * 0.125, v * v * 0.75 + g * g * 0.25
    return p - m / (np.sqrt(v) + 0.5) * 0.125, m, v


def momentum_over_two(p, q, m, n, g, h):
    m, n = m * 0.875 + g, n * 0.875 + h
    return p - m * 0.125, q - n * 0.125, m, n


def residual_and_norm(x, skip, weight):
    total = x + skip
    scale = np.divide(1, np.sqrt((total * total).mean(-1, keepdims=True) + 0.5))
    return total * scale * weight, total, scale


def kept_activation(x, weight, bias):
    before = x.dot(weight) * 0.125 + bias
    return np.tanh(before), before


def norm_gradient(x, weight, upstream):
    scale = np.divide(1, np.sqrt((x * x).mean(-1, keepdims=True) + 0.5))
    normed, weighted = x * scale, upstream * weight
    along = (weighted * normed).mean(-1, keepdims=True)
    return (weighted - normed * along) * scale, (upstream * normed).sum(0)


def moments(x):
    return widened(x).mean(-1), widened(x).var(-1)


def raw_moments(x):
    mean = x.mean(-1)
    return mean, (x * x).mean(-1) - mean * mean


def extremes(x):
    return x.min(-1), x.max(-1)


def places_of_extremes(x):
    return x.argmax(-1), x.argmin(-1)


def argmax(x):
    return (x.argmax(-1),)


def softmax(x):
    terms = np.exp(x - x.max(-1, keepdims=True))
    return (terms / terms.sum(-1, keepdims=True),)


def logsumexp(x):
    greatest = x.max(-1, keepdims=True)
    return (np.log(np.exp(x - greatest).sum(-1, keepdims=True)) + greatest,)


def unrelated_folds(a, b, c):
    return (a.sum() + b.max() * (c * c).sum(),)


def column_sums(x):
    return (widened(x).sum(0),)


def column_statistics(x):
    return x.mean(0), x.var(0)


def column_extremes(x):
    return x.min(0), x.max(0)


def margins(x):
    return x.sum(0), x.sum(1)


def inner_products(a, b):
    return (a.dot(a) + b.dot(b),)


def clipped(a, b):
    scale = np.divide(1, np.maximum(np.sqrt((a * a).sum() + (b * b).sum()), 1))
    return a * scale, b * scale


@dataclass
class Case:
    function: Callable
    shapes: Sequence[Sequence[int]]
    slowdown: float = 1.6  # at most, over moving the arguments and results once
    traffic: float = 1.05
    element: str = "f32"
    donated: int = 0

    @property
    def model(self):
        return trace(self.function, self.shapes, self.element, self.donated)

    def inputs(self):
        numbers = np.random.default_rng(0)
        arrays = [numbers.standard_normal(shape, np.float32) + 0.25 for shape in self.shapes]
        return [round_bf16(x) for x in arrays] if self.element == "bf16" else arrays

    def stored(self, arrays):
        return [bf16(x) for x in arrays] if self.element == "bf16" else arrays

    def expected(self, arrays):
        with np.errstate(all="ignore"):
            return self.function(*(x.astype(np.float64) for x in arrays))


CASES = {
    "adam": Case(adam, [(515, 1021)] * 4, slowdown=7, donated=3),
    "momentum": Case(momentum_over_two, [(700, 700), (100003,)] * 3),
    "residual_and_norm": Case(residual_and_norm, [(1100, 1024), (1100, 1024), (1024,)]),
    "kept_activation": Case(kept_activation, [(2048, 32), (32, 1024), (1024,)]),
    "norm_gradient": Case(norm_gradient, [(1500, 1024), (1024,), (1500, 1024)], slowdown=2.5),
    "moments_of_long_rows": Case(moments, [(40, 65536)]),
    "moments_of_prime_rows": Case(moments, [(50, 50261)], slowdown=2),
    "moments_of_narrow_rows": Case(moments, [(384, 24000)], slowdown=2, element="bf16"),
    "moments_of_a_huge_row": Case(moments, [(7000003,)]),
    "raw_moments": Case(raw_moments, [(128, 50000)]),
    "extremes": Case(extremes, [(3, 700001)]),
    "argmax_of_long_rows": Case(argmax, [(40, 65536)], slowdown=2.2),
    "argmax_of_a_huge_row": Case(argmax, [(6000000,)], slowdown=2.2),
    "softmax": Case(softmax, [(48, 50257)]),
    "logsumexp": Case(logsumexp, [(7000003,)]),
    "unrelated_folds": Case(unrelated_folds, [(1021, 1031), (1000003,), (7, 333, 513)]),
    "sums_of_three_columns": Case(column_sums, [(700001, 3)]),
    "sums_of_many_columns": Case(column_sums, [(4099, 1100)], element="bf16"),
    "column_extremes": Case(column_extremes, [(8209, 260)], slowdown=2),
    "margins": Case(margins, [(1500, 2050)]),
    "inner_products": Case(inner_products, [(1000003,), (1 << 20,)]),
    "clipped": Case(clipped, [(1021, 1031), (500009,)], slowdown=2, traffic=1.55),
}


def assert_close(outputs, expected):
    for got, want in zip(outputs, expected, strict=True):
        want = np.asarray(want)
        scale = np.abs(np.nan_to_num(want, posinf=0, neginf=0)).max() * (want.dtype.kind == "f")
        np.testing.assert_allclose(got, want, rtol=0, atol=2e-6 * scale)


@pytest.mark.parametrize("name", CASES)
def test_values_at_every_level(name):
    case = CASES[name]
    arrays = case.inputs()
    expected = case.expected(arrays)
    for flags in [*([level] for level in LEVELS), ["--target", "trn2"]]:
        assert_close(run(case.model, *case.stored(arrays), flags=flags), expected)


@pytest.mark.parametrize("name", CASES)
def test_each_tensor_moves_once_at_the_speed_of_memory(name):
    case = CASES[name]
    width = 2 if case.element == "bf16" else 4
    least = width * sum(map(math.prod, case.shapes))
    least += 4 * sum(np.size(x) for x in case.expected(case.inputs()))
    report = estimate(case.model)
    assert traffic(report) <= case.traffic * least
    assert report["time_ns"] - LAUNCH_NS <= case.slowdown * least / DMA_BYTES_PER_NS


SMALL_CASES = [
    Case(residual_and_norm, [(150, 300), (150, 300), (300,)]),
    Case(kept_activation, [(1030, 24), (24, 601), (601,)]),
    Case(norm_gradient, [(1030, 300), (300,), (1030, 300)]),
    Case(moments, [(5, 9001)]),
    Case(extremes, [(3, 20011)]),
    Case(places_of_extremes, [(7, 9001)]),
    Case(softmax, [(3, 20011)]),
    Case(column_statistics, [(1100, 70)]),
    Case(column_extremes, [(1100, 70)]),
]


@pytest.mark.parametrize("case", SMALL_CASES, ids=lambda case: case.function.__name__)
def test_every_schedule_gives_the_same_values(case):
    graph, chooser, arrays = emit(case.model, "graph"), random.Random(0), case.inputs()
    results = [run_if_it_fits(reschedule(graph, chooser), arrays) for _ in range(6)]
    assert any(results)
    for result in filter(None, results):
        assert_close(result, case.expected(arrays))


def spoil_rows(x):
    """Gives each of the first rows one kind of trouble."""
    middle = x.shape[1] // 2
    x[0] += np.linspace(1e4, 1e4 + 3, x.shape[1], dtype=np.float32)  # a drifting, distant mean
    x[1, middle] = np.inf
    x[2, -1] = -np.inf
    x[3, [7, middle]], x[3, 5] = np.nan, np.inf
    x[4, :middle] = -np.inf
    x[5] = 0.375
    return x


@pytest.mark.parametrize("function", [moments, logsumexp, places_of_extremes])
@pytest.mark.parametrize("length", [50261, 3200000])
def test_one_pass_is_as_accurate_as_two_on_troublesome_rows(function, length):
    case = Case(function, [(6, length)])
    x = spoil_rows(case.inputs()[0])
    for got, want in zip(run(case.model, x), case.expected([x]), strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-5 * (want.dtype.kind == "f"))


def test_squares_about_a_centre_that_is_no_mean_stay_infinite():
    def about_clamped_mean(x):
        mean = x.mean(-1, keepdims=True)
        centred = x - np.minimum(np.maximum(mean, -1), 1)
        return ((centred * centred).sum(-1),)

    x = np.full([1, 7000000], 1e36, np.float32)
    assert run(trace(about_clamped_mean, [x.shape]), x)[0] == np.inf


def test_a_tuple_of_independent_folds_needs_no_tree():
    p, numbers = Program(), np.random.default_rng(0)
    x, y = (p.input("i32", numbers.integers(-99, 99, [256, 2048])) for _ in range(2))

    def combine(total, greatest, other_total, other_greatest):
        return [p.binary("add", total, other_total), p.binary("maximum", other_greatest, greatest)]

    starts = [p.constant("i32", 5), p.constant("i32", -99)]
    results = [p.value("i32", x.array.sum(1) + 5), p.value("i32", y.array.max(1))]
    region = p.scalar_region(combine, starts * 2)
    p.emit("reduce", [x, y, *starts], results, "dimensions = array<i64: 1>", [region])
    p.check(results)
    assert traffic(estimate(p.text(results))) <= 1.05 * 2 * x.array.nbytes
