"""The steps of a random program. Each applies an op, or a few, to a value."""

import math
from collections.abc import Callable, Sequence

import numpy as np
import reference_ops as ops
from generator import ELEMENTS, FLOATS, Generator, need, need_finite
from program import (
    COMPARISONS,
    COMPLEX,
    EXACT_LIMITS,
    FP8,
    INTEGERS,
    STORAGE,
    Value,
)

Step = Callable[[Generator, Value], Sequence[Value]]
STEPS: dict[str, Step] = {}


def step(function: Step) -> Step:
    STEPS[function.__name__] = function
    return function


@step
def arithmetic(g: Generator, x: Value) -> list[Value]:
    op = g.choice(g.arithmetic(x.element) + ["subtract"] * (x.element != "i1"))
    return [g.p.binary(op, *g.shuffled([x, g.operand(x.element, x.shape)]))]


@step
def select(g: Generator, x: Value) -> list[Value]:
    y = g.operand(x.element, x.shape)
    direction = g.choice(["EQ", "NE"] if x.element == COMPLEX else list(COMPARISONS))
    return [g.p.select(g.p.compare(direction, x, y), x, g.operand(x.element, x.shape))]


@step
def convert(g: Generator, x: Value) -> list[Value]:
    element = g.choice(ELEMENTS)
    need(x.element != COMPLEX or element in EXACT_LIMITS)
    need_finite(x)
    return [g.p.convert(x, element)]


@step
def activation(g: Generator, x: Value) -> list[Value]:
    need(x.element == "f32")
    return [ops.approximately(g.p.op("tanh", [x], np.tanh(x.array)), 1e-5)]


@step
def iota(g: Generator, x: Value) -> list[Value]:
    need(x.rank and x.element != "i1")
    return [g.p.binary("add", x, g.p.iota(x.element, x.shape, g.randrange(x.rank)))]


@step
def transpose(g: Generator, x: Value) -> list[Value]:
    need(x.rank > 1)
    return [ops.transpose(g.p, x, g.shuffled(range(x.rank)))]


@step
def reshape(g: Generator, x: Value) -> list[Value]:
    shape, rest = [], x.array.size
    for _ in range(g.randint(0, 3)):
        shape.append(g.choice([n for n in range(1, 600) if rest % n == 0]))
        rest //= shape[-1]
    return [ops.reshape(g.p, x, g.shuffled([*shape, rest]))]


@step
def broadcast(g: Generator, x: Value) -> list[Value]:
    need(x.rank < 5)
    room = g.most // max(x.array.size, 1)
    shape = [*x.shape, g.size(min(room, 600))]
    order = g.shuffled(range(len(shape))) if g.random() < 0.3 else sorted(range(len(shape)))
    order.insert(g.randint(0, x.rank), order.pop())
    axes = [order.index(axis) for axis in range(x.rank)]
    return [ops.broadcast(g.p, x, [shape[axis] for axis in order], axes)]


@step
def reverse(g: Generator, x: Value) -> list[Value]:
    return [ops.reverse(g.p, x, g.some(range(x.rank)))]


@step
def static_slice(g: Generator, x: Value) -> list[Value]:
    starts = [g.choice([0, g.randint(0, n // 2)]) for n in x.shape]
    limits = [g.choice([n, g.randint(min(n // 2 + 1, n), n)]) for n in x.shape]
    return [ops.static_slice(g.p, x, starts, limits, [g.choice([1, 1, 2, 3]) for _ in starts])]


@step
def concatenate(g: Generator, x: Value) -> list[Value]:
    need(x.rank)
    axis, parts = g.randrange(x.rank), [x]
    for _ in range(g.randint(1, 3)):
        length = g.choice([x.shape[axis], g.size(130)])
        parts.append(g.operand(x.element, [*x.shape[:axis], length, *x.shape[axis + 1 :]]))
    return [ops.concatenate(g.p, g.shuffled(parts), axis)]


@step
def pad(g: Generator, x: Value) -> list[Value]:
    w = g.window(x.shape)
    interior = [d - 1 for d in w.base_dilations]
    return [ops.pad(g.p, x, g.operand(x.element, []), w.low, w.high, interior)]


@step
def dynamic_slice(g: Generator, x: Value) -> list[Value]:
    sizes = [g.choice([n, g.randint(min(n, 1), n)]) for n in x.shape]
    element = g.choice(["i32"] * 6 + INTEGERS)
    starts = [g.indices([], n - size, element) for n, size in zip(x.shape, sizes, strict=True)]
    if g.random() < 0.5:
        return [ops.dynamic_slice(g.p, x, starts, sizes)]
    return [ops.dynamic_update_slice(g.p, x, g.operand(x.element, sizes), starts)]


def product_type(g: Generator, x: Value) -> str:
    wider = {"bf16": "f32", "f16": "f32", FP8: "f32", "i8": "i32", "ui8": "i32", "i16": "i64"}
    return g.choice([x.element, wider.get(x.element, x.element)])


@step
def dot(g: Generator, x: Value) -> list[Value]:
    shared = g.some(range(x.rank)) or list(range(x.rank))[-1:]
    batch = g.choice([0, 0, g.randint(0, len(shared))])
    free = g.shape(g.choice([0, 1, 1, 1, 2]), min(600, 10**7 // max(x.array.size, 1)))
    shape = [x.shape[axis] for axis in shared] + free
    order = g.shuffled(range(len(shape)))
    y = g.operand(x.element, [shape[axis] for axis in order])
    paired = [order.index(i) for i in range(len(shared))]
    need(x.rank + len(free) - len(shared) + batch <= 6)
    if g.random() < 0.5:
        x, y, shared, paired = y, x, paired, shared
    need_finite(x, y)
    axes = ops.DotAxes(shared[:batch], paired[:batch], shared[batch:], paired[batch:])
    return [ops.dot(g.p, x, y, axes, product_type(g, x))]


@step
def convolution(g: Generator, x: Value) -> list[Value]:
    need(x.rank >= 2 and x.element != "i1" and 0 < x.array.size <= 30_000 and x.rank <= 5)
    spatial = "012"[: x.rank - 2]
    layouts = ["".join(g.shuffled(axes + spatial)) for axes in ("bf", "io", "bf")]
    size = dict(zip(layouts[0], x.shape, strict=True))
    window = g.window([size[axis] for axis in spatial])
    conv = ops.Convolution(window, layouts, [g.random() < 0.2 for _ in spatial])
    grouped = g.choice("fffb")
    groups = g.choice([1] + [n for n in range(1, 40) if size[grouped] % n == 0])
    conv.feature_groups, conv.batch_groups = (groups, 1) if grouped == "f" else (1, groups)
    size = dict(zip(spatial, window.extents, strict=True)) | {
        "i": size["f"] // conv.feature_groups,
        "o": groups * g.choice([1, 2, 5, 130 // groups]),
    }
    kernel = g.operand(x.element, [size[axis] for axis in layouts[1]])
    need(x.array.size * kernel.array.size <= 3 * 10**7 * size["i"])
    need_finite(x, kernel)
    return [ops.convolution(g.p, x, kernel, conv, product_type(g, x))]


@step
def reduce(g: Generator, x: Value) -> list[Value]:
    axes = g.some(range(x.rank)) or list(range(x.rank))[-1:]
    terms = math.prod(x.shape[axis] for axis in axes)
    body, identity = g.monoid(x, terms)
    return ops.reduce(g.p, [x], [identity], axes, body)


@step
def normalize(g: Generator, x: Value) -> list[Value]:
    """Combine x with a reduction of itself, as softmax and layer norms do."""
    axes = g.some(range(x.rank))[:2] or list(range(x.rank))[-1:]
    terms = math.prod(x.shape[axis] for axis in axes)
    body, identity = g.monoid(x, terms)
    [folded] = ops.reduce(g.p, [x], [identity], axes, body)
    spread = ops.broadcast(g.p, folded, x.shape, ops.others(x.rank, axes))
    return [g.p.binary(g.choice(g.arithmetic(x.element)), x, spread)]


@step
def stencil(g: Generator, x: Value) -> list[Value]:
    """Combine two views of x."""
    need(x.array.size)
    sizes = [g.choice([n, n, max(n - 1, 1), (n + 1) // 2]) for n in x.shape]
    ones, starts = [1] * x.rank, [n - size for n, size in zip(x.shape, sizes, strict=True)]
    first = ops.static_slice(g.p, x, [0] * x.rank, sizes, ones)
    last = ops.reverse(
        g.p, ops.static_slice(g.p, x, starts, x.shape, ones), g.some(range(x.rank))[1:]
    )
    return [g.p.binary(g.choice(g.arithmetic(x.element)), first, last)]


@step
def attend(g: Generator, x: Value) -> list[Value]:
    """Two dots with a row maximum between them, the shape of attention."""
    need(x.element in FLOATS and 2 <= x.rank <= 4)
    p, batch, last = g.p, list(range(x.rank - 2)), x.rank - 1
    length = g.size(min(2100, 4 * g.most // max(math.prod(x.shape[:-1]), 1)))
    keys, values = (
        g.operand(x.element, [*x.shape[:-2], length, n]) for n in (x.shape[-1], g.size(130))
    )
    need_finite(x, keys, values)
    scores = ops.dot(p, x, keys, ops.DotAxes(batch, batch, [last], [last]), "f32")
    initial = p.identity("maximum", "f32")
    [best] = ops.reduce(p, [scores], [initial], [last], lambda a, b: [p.binary("maximum", a, b)])
    is_best = p.compare("EQ", scores, ops.broadcast(p, best, scores.shape, range(last)))
    axes = ops.DotAxes(batch, batch, [last], [last - 1])
    return [ops.dot(p, p.convert(is_best, x.element), values, axes, "f32")]


@step
def bitcast(g: Generator, x: Value) -> list[Value]:
    need(x.element in INTEGERS)
    element = g.choice(INTEGERS)
    ratio = x.array.itemsize / np.dtype(STORAGE[element]).itemsize
    need(ratio >= 1 or x.shape[-1:] == (1 / ratio,))
    shape = x.shape if ratio == 1 else (*x.shape, int(ratio)) if ratio > 1 else x.shape[:-1]
    array = x.array.flatten().view(STORAGE[element]).reshape(shape)
    return [g.p.op("bitcast_convert", [x], array, element=element)]


@step
def argmax(g: Generator, x: Value) -> list[Value]:
    need(x.rank and x.element != COMPLEX)
    axis = g.randrange(x.rank)
    need(x.shape[axis] < 2**16)
    operands = [x, g.p.iota(g.choice(["i32", "i32", "ui16", "i64"]), x.shape, axis)]
    direction, op = g.choice([("GT", "maximum"), ("LT", "minimum")])
    initial = [g.p.identity(op, x.element), g.p.constant(operands[1].element, 0)]
    return ops.reduce(g.p, operands, initial, [axis], ops.arg_extremum(g.p, direction))


@step
def reduce_window(g: Generator, x: Value) -> list[Value]:
    window = g.window(x.shape)
    body, identity = g.monoid(x, math.prod(window.extents))
    return ops.reduce_window(g.p, [x], [identity], window, body)


@step
def cumulate(g: Generator, x: Value) -> list[Value]:
    need(x.rank and x.array.size)
    axis, ones = g.randrange(x.rank), [1] * x.rank
    need(x.shape[axis] <= 600)
    extents = [n if i == axis else 1 for i, n in enumerate(x.shape)]
    low, high = g.shuffled([[n - 1 for n in extents], [0] * x.rank])
    body, identity = g.monoid(x, x.shape[axis])
    return ops.reduce_window(
        g.p, [x], [identity], ops.Window(extents, ones, low, high, ones, ones), body
    )


@step
def select_and_scatter(g: Generator, x: Value) -> list[Value]:
    need(x.element != COMPLEX)
    need_finite(x)
    window, direction = g.window(x.shape, dilates=False), g.choice(["GE", "GE", "LE", "GT"])
    need(
        all(
            0 <= n < extent
            for n, extent in zip([*window.low, *window.high], [*window.extents] * 2, strict=True)
        )
    )
    source = g.operand(x.element, window.positions(x.shape))
    merge, identity = g.monoid(source, math.prod(window.extents))
    operands = [x, source, identity]

    def choose(a: Value, b: Value) -> list[Value]:
        return [g.p.compare(direction, a, b)]

    return [ops.select_and_scatter(g.p, operands, window, choose, merge)]


@step
def gather(g: Generator, x: Value) -> list[Value]:
    return [ops.gather(g.p, x, *g.indexing(x))]


@step
def scatter(g: Generator, x: Value) -> list[Value]:
    indices, indexing, sizes = g.indexing(x)
    places = indexing.places(x, indices, sizes, clamps=False)
    updates = g.operand(x.element, places.shape)
    repeats = int(np.bincount(places[places >= 0]).max(initial=0))
    kind = g.choice(["folds", "folds", "folds", "replaces", "ordered"])
    if kind == "folds":
        both = g.p.value(x.element, np.append(x.array, updates.array))
        body = g.monoid(both, repeats + 1)[0]
        return ops.scatter(g.p, [x, indices, updates], indexing, sizes, body)
    # Windows that overlap in part leave the order of updates open.
    has_order = min(indexing.offset_dims, default=9) >= places.ndim - len(indexing.offset_dims)
    if kind == "replaces":
        need(has_order or repeats <= 1)
        return ops.scatter(g.p, [x, indices, updates], indexing, sizes, lambda _, new: [new])
    need(has_order and x.element != "i1" and repeats < 30)
    operands = [x, g.operand("i32", x.shape), indices, updates, g.operand("i32", places.shape)]

    def ordered(a: Value, i: Value, b: Value, j: Value) -> list[Value]:
        return [g.p.binary("subtract", b, a), g.p.binary("add", g.p.binary("add", i, i), j)]

    return ops.scatter(g.p, operands, indexing, sizes, ordered)


@step
def sort(g: Generator, x: Value) -> list[Value]:
    need(x.rank and x.element != COMPLEX)
    axis, p = g.randrange(x.rank), g.p
    need(x.array.size * x.shape[axis] <= 5_000_000)
    y = g.operand(g.choice(["i32", "f32", "ui8"]), x.shape)
    need_finite(x, y)
    direction, kind = g.choice(["LT", "GT"]), g.choice(["first", "chain", "opaque"])

    def comparator(a: Value, b: Value, c: Value, d: Value) -> list[Value]:
        first = p.compare(direction, a, b)
        if kind == "first":
            return [first]
        tie, second = p.compare("EQ", a, b), p.compare("GT", d, c)
        if kind == "chain":
            return [p.binary("or", first, p.binary("and", tie, second))]
        return [p.select(tie, second, first)]

    return ops.sort(p, [x, y], axis, comparator)


@step
def top_k(g: Generator, x: Value) -> list[Value]:
    need(x.rank and x.array.size and x.element not in (COMPLEX, "i1"))
    need(x.element in INTEGERS or not np.any(np.signbit(x.array) & (x.array == 0)))
    need(x in g.p.inputs or x.element in INTEGERS)  # a computed zero may have either sign
    need_finite(x)
    return ops.top_k(g.p, x, g.size(x.shape[-1]))


@step
def loop(g: Generator, x: Value) -> list[Value]:
    p, op = g.p, g.choice(g.arithmetic(x.element))
    y, trips = g.operand(x.element, x.shape), g.fresh("i32", g.randint(0, 4))
    axes, swaps = g.some(range(x.rank)), g.random() < 0.5

    def body(i: Value, a: Value, b: Value) -> list[Value]:
        merged = p.binary(op, ops.reverse(p, a, axes), y)
        return [p.binary("add", i, p.constant("i32", 1)), *([b, merged] if swaps else [merged, a])]

    initial = [p.constant("i32", 0), x, g.operand(x.element, x.shape)]
    return ops.repeat(p, initial, lambda i, *_: [p.compare("LT", i, trips)], body)[1:]


@step
def scan(g: Generator, x: Value) -> list[Value]:
    """Rewrite slices of x in a loop, each from itself and the one before."""
    need(x.rank and x.array.size)
    p, op, axis = g.p, g.choice(g.arithmetic(x.element)), g.randrange(x.rank)
    sizes = [1 if i == axis else n for i, n in enumerate(x.shape)]
    trips, reads_late = min(x.shape[axis], 5), g.random() < 0.5

    def body(i: Value, whole: Value, carry: Value) -> list[Value]:
        starts = [i if k == axis else p.constant("i32", 0) for k in range(x.rank)]
        merged = p.binary(op, carry, ops.dynamic_slice(p, whole, starts, sizes))
        updated = ops.dynamic_update_slice(p, whole, merged, starts)
        carry = ops.dynamic_slice(p, whole, starts, sizes) if reads_late else merged
        return [p.binary("add", i, p.constant("i32", 1)), updated, carry]

    def test(i: Value, *_: Value) -> list[Value]:
        return [p.compare("LT", i, p.constant("i32", trips))]

    return ops.repeat(p, [p.constant("i32", 0), x, g.operand(x.element, sizes)], test, body)[:0:-1]


@step
def branch(g: Generator, x: Value) -> list[Value]:
    y, op = g.operand(x.element, x.shape), g.choice(g.arithmetic(x.element))
    bodies = g.shuffled([lambda: [x], lambda: [g.p.binary(op, x, y)], lambda: [y]])
    if g.random() < 0.5:
        return ops.branch(g.p, g.operand("i1", []), bodies[:2])
    return ops.branch(g.p, g.indices([], 2, "i32"), bodies)


@step
def fft(g: Generator, x: Value) -> list[Value]:
    need(x.rank and x.element in ("f32", COMPLEX) and 0 < x.array.size <= 20_000)
    lengths = list(x.shape[-g.randint(1, min(x.rank, 3)) :])
    kind = "RFFT" if x.element == "f32" else g.choice(["FFT", "IFFT", "IRFFT"])
    if kind == "IRFFT":
        lengths[-1] = max(2 * lengths[-1] - g.randint(1, 2), 1)
    need_finite(x)
    return [ops.fft(g.p, x, kind, lengths)]
