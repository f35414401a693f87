"""Chains of matmuls and convolutions: what stays on the chip, and what runs behind what."""

import numpy as np
import pytest
from harness import emit, estimate
from program import Program
from reference_ops import (
    Convolution,
    DotAxes,
    Indexing,
    Window,
    broadcast,
    concatenate,
    convolution,
    dot,
    gather,
    pad,
    reduce,
    reduce_window,
    scatter,
    static_slice,
)
from test_in_place import count

LEVELS = ["-O0", "-O1", "-O2", "-O3"]
NHWC, NCHW = ("b01f", "01io", "b01f"), ("bf01", "oi01", "bf01")
LAUNCH_NS, DMA_BYTES_PER_NS = 14000, 272


class Network(Program):
    """Its weights are mostly zeros, which keeps every sum exact."""

    def __init__(self, element="bf16", layouts=NHWC, seed=0):
        super().__init__()
        self.element, self.layouts, self.rng = element, layouts, np.random.default_rng(seed)

    def arranged(self, layout, **sizes):
        names = {"b": "batch", "f": "features", "i": "inputs", "o": "features"}
        return [sizes[names.get(axis, "size")] for axis in layout]

    def data(self, *shape):
        return self.input(self.element, self.rng.integers(-2, 3, shape))

    def image(self, batch, size, features):
        return self.data(*self.arranged(self.layouts[0], batch=batch, size=size, features=features))

    def weights(self, shape, terms):
        signs = self.rng.integers(0, 2, shape) * 2 - 1
        return self.input(self.element, signs * (self.rng.random(shape) < 4 / terms))

    def spread(self, x, value, axes=()):
        return broadcast(self, value, x.shape, axes)

    def relu(self, x):
        positive = self.binary("maximum", x, self.spread(x, self.constant(self.element, 0)))
        return self.binary("minimum", positive, self.spread(x, self.constant(self.element, 3)))

    def normalize(self, x):
        axis = self.layouts[0].index("f")
        for op in ("subtract", "multiply", "add"):
            x = self.binary(op, x, self.spread(x, self.data(x.shape[axis]), [axis]))
        return x

    def convolve(self, x, features, size, stride=1, padding=None, spread=1):
        inputs = x.shape[self.layouts[0].index("f")]
        shape = self.arranged(self.layouts[1], size=size, inputs=inputs, features=features)
        low, high = padding or (size // 2, size // 2)
        window = Window([size] * 2, [stride] * 2, [low] * 2, [high] * 2, [spread] * 2, [1, 1])
        conv = Convolution(window, self.layouts, [False] * 2)
        return convolution(self, x, self.weights(shape, inputs * size**2), conv, self.element)

    def dense(self, x, features):
        weights = self.weights((x.shape[1], features), x.shape[1])
        return dot(self, x, weights, DotAxes([], [], [1], [0]), self.element)

    def report(self, outputs, flags=()):
        return estimate(self.text(outputs), flags)


def traffic(report):
    return report["hbm_read_bytes"] + report["hbm_write_bytes"]


def bottlenecks(layouts=NHWC, batch=2, size=14, width=128):
    net = Network(layouts=layouts)
    x = net.relu(net.convolve(net.image(batch, size, 32), 2 * width, 1))
    for _ in range(2):
        y = net.relu(net.normalize(net.convolve(x, width, 1)))
        y = net.relu(net.normalize(net.convolve(y, width, 3)))
        x = net.relu(net.binary("add", net.normalize(net.convolve(y, 2 * width, 1)), x))
    return net, [net.convolve(x, 32, 1)]


def ragged_bottlenecks():
    return bottlenecks(NCHW, 3, 13, 100)


def halves_swapped(rows=394):
    net = Network()
    x = net.relu(net.dense(net.data(rows, 256), 512))
    halves = [static_slice(net, x, [0, at], [rows, at + 256], [1, 1]) for at in (256, 0)]
    return net, [net.dense(net.binary("add", concatenate(net, halves, 1), x), 200)]


def padded_pool():
    net = Network(layouts=NCHW)
    x = net.binary("subtract", *(net.convolve(net.image(1, 30, 8), 128, 3) for _ in range(2)))
    window = Window([1, 1, 3, 3], [1, 1, 2, 2], [0, 0, 1, 1], [0, 0, 1, 1], [1] * 4, [1] * 4)
    lowest = net.identity("maximum", net.element)
    return net, reduce_window(
        net, [x], [lowest], window, lambda a, b: [net.binary("maximum", a, b)]
    )


def wide_pad():
    net = Network()
    filler = net.constant(net.element, 5)
    return net, [pad(net, net.data(6, 40, 60, 128), filler, [0, 1, 2, 0], [0, 3, 1, 0], [0] * 4)]


def upsampled(layouts=NHWC, size=3):
    net = Network(layouts=layouts)
    return net, [net.convolve(net.image(1, 24, 128), 128, size, 1, (size - 1, 1), 2)]


def interleaved():
    net = Network()
    x, y = net.data(250, 1000, 1), net.data(250, 1000, 1)
    return net, [concatenate(net, [x, net.binary("add", x, y), y], 2)]


def joined_then_narrowed(rows=300):
    net = Network("f32")
    joined = concatenate(net, [net.relu(net.data(rows, 1000)), net.data(rows, 1560)], 1)
    return net, [net.convert(net.binary("add", joined, net.data(rows, 2560)), "bf16")]


def recurrence():
    net = Network()
    weights = net.weights((1000, 1000), 1000)

    def step(_, x):
        return [net.relu(dot(net, x, weights, DotAxes([], [], [1], [0]), net.element))]

    return net, count(net, 6, [net.data(8, 1000)], step)


def picked_and_marked(rows=130):
    """A loss's shape: one place of each row is read, and one gets an addend, or none if outside."""
    net = Network("f32")
    x, places = net.data(rows, 2048), net.rng.integers(-20, 2070, (rows, 1))
    labels, by_row = net.input("i32", places), Indexing([], [1], [0], [0], [1], 1)
    shifted = net.binary("subtract", x, net.spread(x, net.data(rows), [0]))
    zeros = net.spread(x, net.constant("f32", 0))
    add = lambda a, b: [net.binary("add", a, b)]  # noqa: E731
    [marks] = scatter(net, [zeros, labels, net.data(rows)], by_row, [1, 1], add)
    [sums] = reduce(net, [marks], [net.constant("f32", 0)], [1], add)
    marked = net.convert(net.binary("add", shifted, marks), "bf16")
    return net, [gather(net, shifted, labels, by_row, [1, 1]), sums, marked]


def long_rows():
    """The tensor between the matmuls is too large for SBUF, and its rows are 8 KiB either way."""
    net = Network("f32")
    inner = net.relu(net.dense(net.data(2048, 4), 2048))
    return net, [net.dense(inner, 2), net.dense(inner, 3)]


CASES = [bottlenecks, ragged_bottlenecks, halves_swapped, padded_pool, wide_pad, upsampled]
CASES += [interleaved, joined_then_narrowed, recurrence, picked_and_marked]


@pytest.mark.parametrize("case", CASES)
def test_values_are_right_at_every_level(case):
    net, outputs = case()
    for flags in [*([level] for level in LEVELS), ["--target", "trn2"]]:
        net.check(outputs, flags)


@pytest.mark.parametrize("case", [bottlenecks, padded_pool])
def test_intermediates_stay_on_the_chip(case):
    net, outputs = case()
    intermediate_bytes = 4 * 2 * outputs[0].array.size  # at least
    assert net.report(outputs)["hbm_write_bytes"] < intermediate_bytes


def test_intermediates_on_the_chip_are_not_copied():
    net, outputs = bottlenecks(batch=4)
    report = net.report(outputs)
    assert report["engines"]["dma"]["busy_ns"] < 2.5 * traffic(report) / DMA_BYTES_PER_NS


def test_nests_agree_on_a_tensors_partitions():
    net, outputs = halves_swapped()
    assert net.report(outputs)["hbm_write_bytes"] < 1.1 * 2 * outputs[0].array.size


def narrow_layers():
    """Bound by their weights, with a stretch of other work after each pair."""
    net = Network()
    x = net.data(128, 1024)
    for _ in range(3):
        x = net.dense(net.relu(net.dense(x, 2048)), 1024)
        for _ in range(4):
            x = net.relu(net.binary("multiply", x, net.binary("add", x, x)) if _ else x)
    return net, [x]


def test_weights_load_while_earlier_layers_compute():
    net, outputs = narrow_layers()
    report = net.report(outputs)
    dma_ns, tensor_ns = (report["engines"][name]["busy_ns"] for name in ("dma", "tensor"))
    assert report["time_ns"] < LAUNCH_NS + dma_ns + tensor_ns / 2


def test_a_pad_writes_each_element_once():
    net, outputs = wide_pad()
    assert net.report(outputs)["hbm_write_bytes"] == 2 * outputs[0].array.size


@pytest.mark.parametrize("size", [2, 3])
def test_a_transposed_convolution_skips_the_zeros_between_its_inputs(size):
    net, outputs = upsampled(NCHW, size)
    plain = Network(layouts=NCHW)
    dense = plain.report([plain.convolve(plain.image(1, 48, 128), 128, size, padding=(1, 1))])
    tensor_ns = [report["engines"]["tensor"]["busy_ns"] for report in (net.report(outputs), dense)]
    assert tensor_ns[0] < tensor_ns[1] / 2


@pytest.mark.parametrize("spread", [2, 3, 5])
def test_transposed_convolutions_of_any_window(spread):
    net, outputs = Network("f32", NCHW), []
    x = net.image(2, 5, 3)
    for size, padding in [(1, (0, 2)), (2, (1, 1)), (3, (-1, 4)), (5, (4, -2)), (6, (2, 3))]:
        outputs.append(net.convolve(x, 2, size, 1, padding, spread))
    net.check(outputs)


def test_interleaved_parts_are_stored_together():
    net, outputs = interleaved()
    report = net.report(outputs)
    assert report["engines"]["dma"]["busy_ns"] < 2 * traffic(report) / DMA_BYTES_PER_NS


def test_work_on_a_concatenation_is_done_on_its_parts():
    net, outputs = joined_then_narrowed(4096)
    assert net.report(outputs)["hbm_write_bytes"] == 2 * outputs[0].array.size


def test_a_loop_loads_its_weights_once():
    net, outputs = recurrence()
    assert net.report(outputs)["hbm_read_bytes"] < 2 * 2 * 1000 * 1000


def test_the_rows_around_the_points_of_a_loss_are_not_stored():
    net, outputs = picked_and_marked()
    assert net.report(outputs)["hbm_write_bytes"] < 1.1 * 2 * outputs[2].array.size


def test_long_rows_are_spread_over_the_channels():
    net, outputs = long_rows()
    assert "shape=(2048, 2304)" in emit(net.text(outputs), "graph")
    net.check(outputs)
