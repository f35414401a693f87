"""Seeded random programs: chains and DAGs of ops with awkward shapes and types.

As a command, runs many seeds and names those that fail:

    python3 tests/end_to_end/random_programs.py 0 500 [--xla] [--ops sort scatter] [--keep FOLDER]

With --xla, which needs JAX, the outputs must match XLA:CPU's as well as numpy's.
"""

import argparse
import math
import random
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import reference_ops as ops
from program import (
    COMPARISONS,
    COMPLEX,
    EXACT_LIMITS,
    INTEGERS,
    STORAGE,
    InexactError,
    Program,
    Value,
    assert_matches,
    require_exact,
    stored_array,
)

FLOATS = ["f32", "bf16", "f16"]
ELEMENTS = ["f32"] * 8 + ["bf16", "i32"] * 3 + ["f16", "i1", COMPLEX, *INTEGERS]
SIZES = [1, 1, 2, 2, 3, 3, 4, 5, 7, 8, 13, 16, 31, 33, 64, 127, 128, 129, 257, 521, 2053, 50021]
MOST_ELEMENTS = 150_000
TARGETS = ["trn1", "trn1", "trn1", "trn2", "trn3"]

Step = Callable[["Generator", Value], Sequence[Value]]
STEPS: dict[str, Step] = {}


class UnsuitableError(Exception):
    """The step does not apply to this value."""


def need(condition: Any) -> None:
    if not condition:
        raise UnsuitableError


def need_finite(*values: Value) -> None:
    need(all(np.isfinite(x.array).all() for x in values))


def step(function: Step) -> Step:
    STEPS[function.__name__] = function
    return function


class Generator(random.Random):
    def __init__(self, seed: int) -> None:
        super().__init__(seed)
        self.most = MOST_ELEMENTS
        self.numbers = np.random.default_rng(seed)
        self.p = Program()
        self.values: list[Value] = []

    def size(self, most: int) -> int:
        sizes = [n for n in SIZES if n <= max(most, 1)]
        return 0 if self.random() < 0.01 else self.choice(sizes + sizes[-4:] * (most > 1000))

    def shape(self, rank: int, most: int) -> list[int]:
        shape: list[int] = []
        for _ in range(rank):
            shape.append(self.size(most // max(math.prod(shape), 1)))
        return self.shuffled(shape)

    def shuffled(self, items: Sequence[Any]) -> list[Any]:
        return self.sample(list(items), len(items))

    def some(self, items: Sequence[int]) -> list[int]:
        return self.sample(list(items), self.randint(0, len(items)))

    def data(self, element: str, shape: Sequence[int]) -> np.ndarray:
        need(math.prod(shape) <= self.most)
        if element in INTEGERS and self.random() < 0.5:
            return self.numbers.integers(0, 2**64, shape, np.uint64)
        small = self.numbers.integers(-3, 4, [2, *shape])
        if element in FLOATS and self.random() < 0.04:
            special = self.numbers.choice([np.inf, -np.inf, np.nan], shape)
            return np.where(self.numbers.random(shape) < 0.02, special, small[0])
        if element == "i1":
            return small[0] > 0
        return small[0] + 1j * small[1] if element == COMPLEX else small[0]

    def fresh(self, element: str, array: Any) -> Value:
        return (self.p.constant if self.random() < 0.15 else self.p.input)(element, array)

    def operand(self, element: str, shape: Sequence[int]) -> Value:
        """Return an earlier value of that type, or a new one."""
        known = [x for x in self.values if (x.element, x.shape) == (element, tuple(shape))]
        if known and self.random() < 0.6:
            return self.choice(known)
        return self.fresh(element, self.data(element, shape))

    def indices(self, shape: Sequence[int], reach: int, element: str = "") -> Value:
        element = element or self.choice(["i32"] * 6 + INTEGERS)
        return self.fresh(element, self.numbers.integers(-1, reach + 2, shape))

    def arithmetic(self, element: str) -> list[str]:
        if element == COMPLEX:
            return ["add", "multiply"]
        numeric = ["add", "add", "multiply", "maximum", "minimum"]
        bitwise = ["and", "or", "xor"]
        return bitwise if element == "i1" else numeric + bitwise * (element in INTEGERS)

    def monoid(self, x: Value, terms: int) -> tuple[ops.Body, Value]:
        """Return an associative region for sums of that many of x's elements, and its identity."""
        op = self.choice(self.arithmetic(x.element))
        largest = float(np.abs(x.array[np.isfinite(x.array)].astype("c16")).max(initial=0))
        if op in ("add", "multiply"):
            require_exact(x.element, largest * terms if op == "add" else largest ** min(terms, 15))
            need(op == "add" or terms <= 15 or x.element in INTEGERS)
        p, is_disguised = self.p, self.random() < 0.3

        def body(a: Value, b: Value) -> list[Value]:
            merged = p.binary(op, a, b)
            return [p.select(p.compare("EQ", a, b), merged, merged) if is_disguised else merged]

        return body, p.identity(op, x.element)

    def window(self, shape: Sequence[int], dilates: bool = True) -> ops.Window:
        def each(*choices: int) -> list[int]:
            return [self.choice(choices) for _ in shape]

        dilations = [each(1, 1, 1, 1, 2, 3) if dilates else each(1) for _ in range(2)]
        low, high = each(0, 0, 0, 1, 2, -1), each(0, 0, 0, 1, 3, -1)
        extents = [
            min(n, max(size, 1)) for n, size in zip(each(1, 1, 2, 3, 3, 5), shape, strict=True)
        ]
        need(
            all(n + a + b > 0 for n, a, b in zip(shape, low, high, strict=True))
            and math.prod(extents) < 99
        )
        need(math.prod(n * d + 5 for n, d in zip(shape, dilations[0], strict=True)) < 4 * self.most)
        return ops.Window(extents, each(1, 1, 2, 3), low, high, *dilations)

    def indexing(self, x: Value) -> tuple[Value, ops.Indexing, list[int]]:
        need(x.rank and x.array.size)
        batching = sorted(self.some(range(x.rank))[:1]) if self.random() < 0.3 else []
        free = ops.others(x.rank, batching)
        indexed, collapsed = self.some(free) or free[:1], sorted(self.some(free))
        sizes = [self.choice([n, n, self.randint(1, n)]) for n in x.shape]
        sizes = [1 if axis in batching + collapsed else n for axis, n in enumerate(sizes)]
        shape = self.shape(self.randint(0, 2), min(600, self.most // math.prod(sizes)))
        paired = [self.randint(0, len(shape)) for _ in batching]
        for axis, place in zip(batching, paired, strict=True):
            shape.insert(place, x.shape[axis])
        need(indexed and math.prod(shape) <= 5000 and math.prod(shape + sizes) <= self.most)
        spanned = x.rank - len(batching + collapsed)
        offsets = sorted(self.sample(range(len(shape) + spanned), spanned))
        vector = self.randint(0, len(shape))
        paired = [place + (place >= vector) for place in paired]
        if len(indexed) > 1 or vector < len(shape) or self.random() < 0.5:
            shape.insert(vector, len(indexed))
        indices = self.indices(shape, self.choice([x.shape[a] - sizes[a] for a in indexed]))
        return indices, ops.Indexing(offsets, collapsed, batching, paired, indexed, vector), sizes

    def try_step(self, name: str, x: Value) -> Sequence[Value]:
        lines, inputs = len(self.p.lines), len(self.p.inputs)
        try:
            results = STEPS[name](self, x)
            need(all(result.array.size <= self.most for result in results))
        except (UnsuitableError, InexactError):
            del self.p.lines[lines:], self.p.inputs[inputs:]
            return []
        self.values += [result for result in results if not result.tolerance]
        return results

    def start(self) -> Value:
        element = self.choice(ELEMENTS)
        most = self.most // self.choice([5000, 75, 75, 1, 1])
        shape = self.shape(self.choice([0, 1, 1, 2, 2, 2, 3, 3, 4]), most)
        self.values.append(self.p.input(element, self.data(element, shape)))
        return self.values[-1]


def generate(
    seed: int, names: Sequence[str] = (), steps: int = 0, most: int = MOST_ELEMENTS
) -> tuple[Program, list[Value]]:
    """Return a program and its outputs. With `names`, each step is one of those on a new input."""
    g = Generator(seed)
    g.most = most
    outputs: list[Value] = []
    remaining = steps or g.randint(1, 10)
    while remaining:
        is_new = bool(names) or not g.values or g.random() < 0.05
        x = g.start() if is_new else g.choice(g.values[-1:] * 9 + g.values[-6:])
        results = g.try_step(g.choice(names or [*STEPS, *EVERYDAY * 2]), x)
        if results:
            outputs = [y for y in outputs if y is not x or g.random() < 0.15] + list(results)
            remaining -= 1
        elif is_new:
            del g.values[-1], g.p.inputs[-1]
    return g.p, list(dict.fromkeys(outputs))


def flags_for(seed: int) -> list[str]:
    return [f"-O{seed % 4}", "--target", TARGETS[seed % len(TARGETS)]]


EVERYDAY = [
    "arithmetic",
    "normalize",
    "stencil",
    "transpose",
    "reshape",
    "broadcast",
    "reduce",
    "dot",
]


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
    wider = {"bf16": "f32", "f16": "f32", "i8": "i32", "ui8": "i32", "i16": "i64"}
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
    if kind == "replaces":
        return ops.scatter(g.p, [x, indices, updates], indexing, sizes, lambda _, new: [new])
    # Windows that overlap in part leave the order of updates open.
    need(
        x.element != "i1"
        and repeats < 30
        and min(indexing.offset_dims, default=9) >= places.ndim - len(indexing.offset_dims)
    )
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


def run_on_xla(text: str, inputs: Sequence[Value]) -> list[np.ndarray]:
    import jax
    import jax.extend
    from jaxlib import xla_client

    jax.config.update("jax_enable_x64", True)
    device = jax.devices("cpu")[0]
    options = jax.extend.backend.get_compile_options(num_replicas=1, num_partitions=1)
    program = device.client.compile_and_load(text, xla_client.DeviceList((device,)), options)
    types = STORAGE | {"bf16": "bfloat16"}
    results = program.execute([jax.device_put(x.array.astype(types[x.element])) for x in inputs])
    return [np.asarray(y, np.float32 if y.dtype == "bfloat16" else None) for y in results]


class Oracle:
    """XLA:CPU, in a process of its own, since it aborts on some valid programs."""

    def __init__(self) -> None:
        self.pool = ProcessPoolExecutor(1)

    def check(self, program: Program, outputs: Sequence[Value]) -> None:
        try:
            arrays = self.pool.submit(run_on_xla, program.text(outputs), program.inputs).result()
        except RuntimeError as error:
            print("XLA:CPU gave no answer:", str(error)[:100])
            self.pool.shutdown()
            self.pool = ProcessPoolExecutor(1)
        else:
            assert_matches(arrays, outputs)


def main() -> int:
    parser = argparse.ArgumentParser(description="Run random programs on the simulator.")
    parser.add_argument("first", type=int, help="the first seed")
    parser.add_argument("limit", type=int, help="the seed after the last")
    parser.add_argument("--xla", action="store_true", help="compare with XLA:CPU too")
    parser.add_argument("--ops", nargs="+", default=[], choices=list(STEPS), metavar="OP")
    parser.add_argument("--steps", type=int, default=0, help="the ops in each program")
    parser.add_argument("--elements", type=int, default=MOST_ELEMENTS, help="the most in a tensor")
    parser.add_argument("--keep", type=Path, help="a folder for the programs that fail")
    options = parser.parse_args()
    failures, oracle = 0, Oracle()
    for seed in range(options.first, options.limit):
        program, outputs = generate(seed, options.ops, options.steps, options.elements)
        try:
            program.check(outputs, flags_for(seed))
            if options.xla:
                oracle.check(program, outputs)
        except AssertionError as error:
            failures += 1
            print(
                f"seed {seed} with",
                *flags_for(seed),
                "-",
                " ".join(str(error).split())[:300],
                flush=True,
            )
            if options.keep:
                options.keep.mkdir(parents=True, exist_ok=True)
                (options.keep / f"{seed}.mlir").write_text(program.text(outputs))
                np.savez(options.keep / f"{seed}.npz", *map(stored_array, program.inputs))
    print(f"{failures} of {options.limit - options.first} programs failed")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
