"""Convolutions and pools that are large enough for the schedules of real networks."""

import random
from functools import cache

import numpy as np
import pytest
from harness import emit, estimate, refusal, run
from program import Program, assert_matches, stored_array
from reference_ops import Convolution, Window, convolution, reduce_window
from test_instruction_choice import UNTHROTTLED, every_level
from test_schedules import reschedule, run_if_it_fits, traffic

LAST, FIRST = ("b01f", "01io", "b01f"), ("bf01", "oi01", "bf01")
# Its SBUF is so small that these tensors would not stay there.
CRAMPED = ["--target", '{"base": "trn1", "sbuf_partition_bytes": 32768}']


def filled(p, element, layout, sizes):
    shape = [sizes[name] for name in layout]
    return p.input(element, np.random.default_rng(shape).integers(-1, 2, shape))


def convolve(p, x, layouts, features, taps, low, high, stride=1, spread=1, gaps=1, groups=1):
    """Return the result, and how to compute it again."""
    rank, channels = len(taps), x.shape[layouts[0].index("f")]
    sizes = {"i": channels // groups, "o": features} | dict(zip("012", taps, strict=False))
    window = Window(taps, [stride] * rank, low, high, [spread] * rank, [gaps] * rank)
    conv = Convolution(window, layouts, [False] * rank, groups)
    kernel = filled(p, x.element, layouts[1], sizes)
    return convolution(p, x, kernel, conv, "f32"), lambda: conv.compute(x.array, kernel.array)


def one_layer(layouts, shape, element="bf16", spoil=None, **layer):
    """`shape` is (batch, channels, places...), whatever the layout."""
    p = Program()
    x = filled(p, element, layouts[0], dict(zip("bf012", shape, strict=False)))
    y, compute = convolve(p, x, layouts, **layer)
    if spoil is not None:
        x.array.flat[[0, x.array.size // 3, -1]] = spoil
        with np.errstate(invalid="ignore"):
            y.array = compute().astype("f4")
    return p, y


def same(size, features, **options):
    edges = {"low": [(size - 1) // 2] * 2, "high": [size // 2] * 2}
    return {"features": features, "taps": (size, size)} | edges | options


LAYERS = {
    "channels_last": (LAST, (2, 136, 23, 20), same(3, 40)),
    "channels_first": (FIRST, (2, 136, 21, 40), same(3, 24, element="f32")),
    "strided": (LAST, (2, 128, 37, 70), same(3, 16, stride=2, low=[0, 1])),
    "dilated_and_cropped": (LAST, (2, 128, 30, 18), same(3, 8, gaps=4, low=[9, -1], high=[2, 4])),
    "transposed": (LAST, (2, 128, 13, 16), same(3, 24, spread=2, low=[2, 2])),
    "sequence": (("bf0", "oi0", "bf0"), (2, 130, 900), same(7, 24, taps=[7], low=[6], high=[0])),
    "volume": (
        ("b012f", "012io", "b012f"),
        (2, 128, 5, 7, 12),
        same(3, 8, taps=[3, 3, 2], low=[1, 1, 0], high=[1, 1, 1]),
    ),
    "depthwise": (LAST, (2, 200, 19, 28), same(3, 200, groups=200)),
    "strided_depthwise": (LAST, (2, 64, 45, 56), same(5, 64, groups=64, stride=2, element="f16")),
}


@cache
def layer(name, spoil=None):
    layouts, shape, options = LAYERS[name]
    return one_layer(layouts, shape, spoil=spoil, **options)


@pytest.mark.parametrize("name", LAYERS)
def test_an_input_gets_its_borders_as_it_is_loaded(name):
    p, y = layer(name)
    graph = emit(p.text([y]), "graph")
    assert 'NestNode("pad"' in graph
    assert_matches(run(graph, *map(stored_array, p.inputs)), [y])


@every_level
@pytest.mark.parametrize("name", ["channels_last", "depthwise"])
@pytest.mark.parametrize("spoil", [None, np.inf])
def test_infinity_keeps_to_its_own_windows_at_every_level(name, spoil, flags):
    p, y = layer(name, spoil)
    p.check([y], flags)


@pytest.mark.parametrize("name", ["channels_last", "dilated_and_cropped", "depthwise"])
def test_any_schedule_of_a_padded_load_gives_the_same_values(name, tries=3):
    p, y = layer(name)
    graph, chooser = emit(p.text([y]), "graph"), random.Random(name)
    inputs = [stored_array(x) for x in p.inputs]
    results = [run_if_it_fits(reschedule(graph, chooser), inputs) for _ in range(tries)]
    assert any(results)
    for outputs in filter(None, results):
        assert_matches(outputs, [y])


def test_a_result_that_spills_is_stored_without_borders():
    p, y = one_layer(FIRST, (7, 8, 30, 30), "f32", **same(1, 128))
    z, _ = convolve(p, y, FIRST, **same(3, 8))
    assert 'NestNode("pad"' in emit(p.text([z]), "graph", CRAMPED)
    p.check([z], CRAMPED)


def test_a_pool_pads_with_its_own_value():
    p = Program()
    x = p.input("f32", -np.random.default_rng(0).integers(1, 999, (2, 128, 31, 30)))
    ones = [1] * 4
    window = Window([1, 1, 3, 3], [1, 1, 2, 2], [0, 0, 1, 1], [0, 0, 1, 1], ones, ones)
    lowest = p.identity("maximum", "f32")
    pooled = reduce_window(p, [x], [lowest], window, lambda a, b: [p.binary("maximum", a, b)])
    assert 'NestNode("pad"' in emit(p.text(pooled), "graph")
    p.check(pooled)


def test_a_pad_must_keep_its_load_within_the_tensor():
    p, y = layer("channels_last")
    graph = emit(p.text([y]), "graph").replace("places=23", "places=24")
    assert "leaves its tensor" in refusal(graph, *map(stored_array, p.inputs))


@pytest.mark.parametrize("name", ["channels_last", "depthwise"])
def test_padding_makes_no_copy(name):
    p, y = layer(name)
    least = sum(stored_array(x).nbytes for x in [*p.inputs, y])
    report = estimate(p.text([y]), UNTHROTTLED)
    assert report["hbm_write_bytes"] < 1.01 * y.array.nbytes
    assert traffic(report) < 1.3 * least
    assert report["engines"]["tensor"]["busy_ns"] > 0
