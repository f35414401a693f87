"""Nests with several stores and reductions: each tensor passes through HBM once."""

import math
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pytest
from harness import bf16, emit, estimate, round_bf16, run
from test_schedules import reschedule, run_if_it_fits, traffic
from traced import trace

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
    before = x @ weight * 0.125 + bias
    return np.tanh(before), before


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
]


@pytest.mark.parametrize("case", SMALL_CASES, ids=lambda case: case.function.__name__)
def test_every_schedule_gives_the_same_values(case):
    graph, chooser, arrays = emit(case.model, "graph"), random.Random(0), case.inputs()
    assert graph.count('"store"') > graph.count("LoopNest(")
    results = [run_if_it_fits(reschedule(graph, chooser), arrays) for _ in range(6)]
    assert any(results)
    for result in filter(None, results):
        assert_close(result, case.expected(arrays))
