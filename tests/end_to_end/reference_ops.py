"""The structural ops of StableHLO: each appends itself to a Program, with numpy's result."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from program import EXACT_LIMITS, Program, Value, i64s, require_exact

Body = Callable[..., Sequence[Value]]
Ints = Sequence[int]


def others(rank: int, *taken: Ints) -> list[int]:
    return [axis for axis in range(rank) if all(axis not in axes for axes in taken)]


def listed(record: Any) -> str:
    """Spell a dataclass as the fields of a StableHLO attribute."""
    values = {field.name: getattr(record, field.name) for field in fields(record)}
    return ", ".join(f"{name} = {np.array(v).tolist()}" for name, v in values.items() if v != [])


def transpose(p: Program, x: Value, order: Ints) -> Value:
    return p.op("transpose", [x], x.array.transpose(order), f"permutation = {i64s(order)}")


def reshape(p: Program, x: Value, shape: Ints) -> Value:
    return p.op("reshape", [x], x.array.reshape(shape))


def reverse(p: Program, x: Value, axes: Ints) -> Value:
    return p.op("reverse", [x], np.flip(x.array, tuple(axes)), f"dimensions = {i64s(axes)}")


def broadcast(p: Program, x: Value, shape: Ints, axes: Ints) -> Value:
    array = np.expand_dims(x.array.transpose(np.argsort(axes)), tuple(others(len(shape), axes)))
    attributes = f"broadcast_dimensions = {i64s(axes)}"
    return p.op("broadcast_in_dim", [x], np.broadcast_to(array, shape), attributes)


def static_slice(p: Program, x: Value, starts: Ints, limits: Ints, strides: Ints) -> Value:
    attributes = (
        f"start_indices = {i64s(starts)}, limit_indices = {i64s(limits)}, strides = {i64s(strides)}"
    )
    return p.op("slice", [x], x.array[tuple(map(slice, starts, limits, strides))], attributes)


def concatenate(p: Program, parts: Sequence[Value], axis: int) -> Value:
    array = np.concatenate([x.array for x in parts], axis)
    return p.op("concatenate", parts, array, f"dimension = {axis}")


def padded(array: np.ndarray, filler: Any, low: Ints, high: Ints, interior: Ints) -> np.ndarray:
    for axis, size in enumerate(array.shape):
        places = low[axis] + np.arange(size) * (interior[axis] + 1)
        length = max(low[axis] + size + max(size - 1, 0) * interior[axis] + high[axis], 0)
        kept = (places >= 0) & (places < length)
        moved = np.moveaxis(array, axis, 0)
        result = np.full((length, *moved.shape[1:]), filler, array.dtype)
        result[places[kept]] = moved[kept]
        array = np.moveaxis(result, 0, axis)
    return array


def pad(p: Program, x: Value, filler: Value, low: Ints, high: Ints, interior: Ints) -> Value:
    attributes = (
        f"edge_padding_low = {i64s(low)}, edge_padding_high = {i64s(high)}, "
        f"interior_padding = {i64s(interior)}"
    )
    return p.op("pad", [x, filler], padded(x.array, filler.array, low, high, interior), attributes)


def clamped_window(x: Value, starts: Sequence[Any], sizes: Ints) -> tuple[slice, ...]:
    firsts = [
        min(max(int(s), 0), n - size) for s, n, size in zip(starts, x.shape, sizes, strict=True)
    ]
    return tuple(slice(first, first + size) for first, size in zip(firsts, sizes, strict=True))


def dynamic_slice(p: Program, x: Value, starts: Sequence[Value], sizes: Ints) -> Value:
    array = x.array[clamped_window(x, [s.array for s in starts], sizes)]
    return p.op("dynamic_slice", [x, *starts], array, f"slice_sizes = {i64s(sizes)}")


def dynamic_update_slice(p: Program, x: Value, update: Value, starts: Sequence[Value]) -> Value:
    array = x.array.copy()
    array[clamped_window(x, [s.array for s in starts], update.shape)] = update.array
    return p.op("dynamic_update_slice", [x, update, *starts], array)


def contract(element: str, operands: Sequence[Value], product: Callable[..., Any]) -> np.ndarray:
    """Evaluate a sum of products, which must be exact in any order."""
    if element in EXACT_LIMITS:
        require_exact(element, product(*(np.abs(x.array.astype("c16")) for x in operands)))
        sums = product(*(x.array.astype("c16") for x in operands))
        return sums if element.startswith("complex") else sums.real
    return product(*(x.array.astype(np.int64) for x in operands))


@dataclass
class DotAxes:
    lhs_batching_dimensions: Ints
    rhs_batching_dimensions: Ints
    lhs_contracting_dimensions: Ints
    rhs_contracting_dimensions: Ints


def dot(p: Program, x: Value, y: Value, axes: DotAxes, element: str) -> Value:
    shared_x = [*axes.lhs_batching_dimensions, *axes.lhs_contracting_dimensions]
    shared_y = [*axes.rhs_batching_dimensions, *axes.rhs_contracting_dimensions]
    labels = [shared_x[shared_y.index(a)] if a in shared_y else x.rank + a for a in range(y.rank)]
    free_y = [label for label in labels if label >= x.rank]
    result = [*axes.lhs_batching_dimensions, *others(x.rank, shared_x), *free_y]
    array = contract(element, [x, y], lambda a, b: np.einsum(a, range(x.rank), b, labels, result))
    attributes = f"dot_dimension_numbers = #stablehlo.dot<{listed(axes)}>"
    return p.op("dot_general", [x, y], array, attributes, element)


@dataclass
class Window:
    extents: Ints
    strides: Ints
    low: Ints
    high: Ints
    base_dilations: Ints
    dilations: Ints

    def positions(self, shape: Ints) -> list[int]:
        lengths = self.pad(np.zeros(shape), 0).shape
        spans = [
            (extent - 1) * d + 1 for extent, d in zip(self.extents, self.dilations, strict=True)
        ]
        return [
            max((n - span) // s + 1, 0)
            for n, span, s in zip(lengths, spans, self.strides, strict=True)
        ]

    def pad(self, array: np.ndarray, filler: Any) -> np.ndarray:
        lead = [0] * (array.ndim - len(self.extents))
        interior = [*lead, *(d - 1 for d in self.base_dilations)]
        return padded(array, filler, [*lead, *self.low], [*lead, *self.high], interior)

    def taps(self, array: np.ndarray, filler: Any) -> Iterator[np.ndarray]:
        """Yield what each element of the window sees at all positions, over the last axes."""
        positions = self.positions(array.shape[array.ndim - len(self.extents) :])
        array = self.pad(array, filler)
        for tap in np.ndindex(*self.extents):
            steps = zip(tap, self.dilations, self.strides, positions, strict=True)
            yield array[(..., *(slice(t * d, t * d + n * s, s) for t, d, s, n in steps))]

    def padding(self) -> str:
        pairs = np.array([self.low, self.high]).T.tolist()
        return f"padding = dense<{pairs or ''}> : tensor<{len(pairs)}x2xi64>"

    def attributes(self) -> str:
        sizes = f"window_dimensions = {i64s(self.extents)}, window_strides = {i64s(self.strides)}"
        return f"{sizes}, {self.padding()}"


@dataclass
class Convolution:
    window: Window
    layouts: Sequence[str]  # of the input, the kernel and the output: "b01f", "01io", "b01f"
    reversal: Sequence[bool]
    feature_groups: int = 1
    batch_groups: int = 1

    def compute(self, x: np.ndarray, kernel: np.ndarray) -> np.ndarray:
        spatial = "012"[: len(self.reversal)]
        x = x.transpose([self.layouts[0].index(a) for a in "bf" + spatial])
        kernel = kernel.transpose([self.layouts[1].index(a) for a in "oi" + spatial])
        kernel = np.flip(kernel, tuple(2 + np.flatnonzero(self.reversal)))
        inputs = np.split(x, self.batch_groups)
        if self.feature_groups > 1:
            inputs = np.split(x, self.feature_groups, 1)
        groups = [
            sum(
                np.einsum("bi...,oi->bo...", seen, weights[(..., *tap)])
                for tap, seen in zip(
                    np.ndindex(*self.window.extents), self.window.taps(part, 0), strict=True
                )
            )
            for part, weights in zip(inputs, np.split(kernel, len(inputs)), strict=True)
        ]
        order = [("bf" + spatial).index(a) for a in self.layouts[2]]
        return np.concatenate(groups, 1).transpose(order)


def convolution(p: Program, x: Value, kernel: Value, conv: Convolution, element: str) -> Value:
    window, layouts = conv.window, [f"[{', '.join(layout)}]" for layout in conv.layouts]
    reversal = ", ".join(str(bool(flag)).lower() for flag in conv.reversal)
    attributes = (
        f"window_strides = {i64s(window.strides)}, {window.padding()}, "
        f"lhs_dilation = {i64s(window.base_dilations)}, rhs_dilation = {i64s(window.dilations)}, "
        f"window_reversal = array<i1{': ' if reversal else ''}{reversal}>, "
        f"dimension_numbers = #stablehlo.conv<{layouts[0]}x{layouts[1]}->{layouts[2]}>, "
        f"feature_group_count = {conv.feature_groups}, batch_group_count = {conv.batch_groups}"
    )
    array = contract(element, [x, kernel], conv.compute)
    return p.op("convolution", [x, kernel], array, attributes, element)


def fold(
    p: Program, body: Body, initial: Sequence[Value], shape: Ints, steps: Iterator[Sequence[Any]]
) -> list[Value]:
    totals = [np.broadcast_to(x.array, shape) for x in initial]
    for step in steps:
        totals = p.apply(body, [*initial, *initial], [*totals, *step])
    return [p.value(x.element, total) for x, total in zip(initial, totals, strict=True)]


def reduce(
    p: Program, xs: Sequence[Value], initial: Sequence[Value], axes: Ints, body: Body
) -> list[Value]:
    kept = others(xs[0].rank, axes)
    shape, terms = [xs[0].shape[axis] for axis in kept], math.prod(xs[0].shape[a] for a in axes)
    rows = [x.array.transpose([*sorted(axes), *kept]).reshape([terms, *shape]) for x in xs]
    while len(rows[0]) > 64:  # merge neighbours, which spares a long loop
        even = len(rows[0]) // 2 * 2
        pairs = p.apply(body, [*xs, *xs], [a[first:even:2] for first in (0, 1) for a in rows])
        rows = [np.concatenate([pair, a[even:]]) for pair, a in zip(pairs, rows, strict=True)]
    results = fold(p, body, initial, shape, zip(*rows, strict=True))
    region = p.scalar_region(body, [*xs, *xs])
    return p.emit("reduce", [*xs, *initial], results, f"dimensions = {i64s(axes)}", [region])


def reduce_window(
    p: Program, xs: Sequence[Value], initial: Sequence[Value], window: Window, body: Body
) -> list[Value]:
    steps = zip(
        *(window.taps(x.array, filler.array) for x, filler in zip(xs, initial, strict=True)),
        strict=False,
    )
    results = fold(p, body, initial, window.positions(xs[0].shape), steps)
    attributes = (
        f"{window.attributes()}, base_dilations = {i64s(window.base_dilations)}, "
        f"window_dilations = {i64s(window.dilations)}"
    )
    region = p.scalar_region(body, [*xs, *xs])
    return p.emit("reduce_window", [*xs, *initial], results, attributes, [region])


def update_in_order(
    p: Program, body: Body, xs: Sequence[Value], places: np.ndarray, updates: Sequence[Value]
) -> list[Value]:
    """Merge each update into the flat place given for it, unless that is negative."""
    arrays = [x.array.flatten() for x in xs]
    places = places.ravel()
    waiting = np.flatnonzero(places >= 0)
    while waiting.size:
        targets, firsts = np.unique(places[waiting], return_index=True)
        new = [u.array.ravel()[waiting[firsts]] for u in updates]
        for array, merged in zip(
            arrays, p.apply(body, [*xs, *xs], [a[targets] for a in arrays] + new), strict=True
        ):
            array[targets] = merged
        waiting = np.delete(waiting, firsts)
    return [p.value(x.element, array.reshape(x.shape)) for x, array in zip(xs, arrays, strict=True)]


def select_and_scatter(
    p: Program, operands: Sequence[Value], window: Window, select: Body, merge: Body
) -> Value:
    x, source, initial = operands
    best, chosen = np.zeros(source.shape, x.array.dtype), np.full(source.shape, -1)
    places = np.arange(x.array.size).reshape(x.shape)
    for seen, place in zip(window.taps(x.array, 0), window.taps(places, -1), strict=True):
        moves = (place >= 0) & ((chosen < 0) | ~p.apply(select, [x, x], [best, seen])[0])
        best, chosen = np.where(moves, seen, best), np.where(moves, place, chosen)
    blank = p.value(x.element, np.broadcast_to(initial.array, x.shape))
    results = update_in_order(p, merge, [blank], chosen, [source])
    regions = [p.scalar_region(body, [x, x]) for body in (select, merge)]
    return p.emit("select_and_scatter", operands, results, window.attributes(), regions)[0]


@dataclass
class Indexing:
    """The dimension numbers of a gather or a scatter, under a gather's names."""

    offset_dims: Ints
    collapsed_slice_dims: Ints
    operand_batching_dims: Ints
    start_indices_batching_dims: Ints
    start_index_map: Ints
    index_vector_dim: int

    def places(self, x: Value, indices: Value, sizes: Ints, clamps: bool) -> np.ndarray:
        """Return the flat place of each element of each window; -1 where a window does not fit."""
        vectors = (
            indices.array[..., None] if self.index_vector_dim == indices.rank else indices.array
        )
        vectors = np.moveaxis(vectors, self.index_vector_dim, -1)
        batch, flat = vectors.shape[:-1], np.arange(x.array.size).reshape(x.shape)
        spanned = others(x.rank, self.collapsed_slice_dims, self.operand_batching_dims)
        window = [sizes[axis] for axis in spanned]
        places = np.full([*batch, *window], -1)
        for at in np.ndindex(*batch):
            starts = [0] * x.rank
            for axis, start in zip(self.start_index_map, vectors[at], strict=True):
                starts[axis] = int(start)
            for axis, paired in zip(
                self.operand_batching_dims, self.start_indices_batching_dims, strict=True
            ):
                starts[axis] = at[paired - (paired > self.index_vector_dim)]
            clamped = clamped_window(x, starts, sizes)
            if clamps or [part.start for part in clamped] == starts:
                places[at] = flat[clamped].reshape(window)
        return np.moveaxis(places, range(len(batch), places.ndim), self.offset_dims)


def gather(p: Program, x: Value, indices: Value, indexing: Indexing, sizes: Ints) -> Value:
    array = x.array.ravel()[indexing.places(x, indices, sizes, clamps=True)]
    numbers = f"dimension_numbers = #stablehlo.gather<{listed(indexing)}>"
    return p.op("gather", [x, indices], array, f"{numbers}, slice_sizes = {i64s(sizes)}")


SCATTER_NAMES = {
    "offset_dims": "update_window_dims",
    "collapsed_slice_dims": "inserted_window_dims",
    "operand_batching_dims": "input_batching_dims",
    "start_indices_batching_dims": "scatter_indices_batching_dims",
    "start_index_map": "scatter_dims_to_operand_dims",
}


def scatter(
    p: Program, operands: Sequence[Value], indexing: Indexing, sizes: Ints, body: Body
) -> list[Value]:
    count = len(operands) // 2
    xs, indices, updates = operands[:count], operands[count], operands[count + 1 :]
    places = indexing.places(xs[0], indices, sizes, clamps=False)
    results = update_in_order(p, body, xs, places, updates)
    numbers = listed(indexing)
    for gather_name, name in SCATTER_NAMES.items():
        numbers = numbers.replace(gather_name, name)
    unique = np.unique(places[places >= 0]).size == np.sum(places >= 0)
    attributes = (
        f"scatter_dimension_numbers = #stablehlo.scatter<{numbers}>, "
        f"unique_indices = {str(unique).lower()}"
    )
    return p.emit("scatter", operands, results, attributes, [p.scalar_region(body, [*xs, *xs])])


def sort(
    p: Program, xs: Sequence[Value], axis: int, body: Body, order: np.ndarray | None = None
) -> list[Value]:
    """Sort stably. Without an `order`, the comparator is asked about every pair in a row."""
    pairs = [x for x in xs for _ in range(2)]
    if order is None:
        rows = [np.moveaxis(x.array, axis, -1) for x in xs]
        grids = [g for a in rows for g in np.broadcast_arrays(a[..., :, None], a[..., None, :])]
        less = p.apply(body, pairs, grids)[0]
        order = np.moveaxis(np.argsort(less.sum(-2), -1, kind="stable"), -1, axis)
    results = [p.value(x.element, np.take_along_axis(x.array, order, axis)) for x in xs]
    attributes = f"dimension = {axis}, is_stable = true"
    return p.emit("sort", xs, results, attributes, [p.scalar_region(body, pairs)])


def top_k(p: Program, x: Value, k: int) -> list[Value]:
    flipped = np.argsort(np.flip(x.array, -1), -1, kind="stable")
    order = x.shape[-1] - 1 - np.flip(flipped, -1)[..., :k]
    values, places = (
        p.value(x.element, np.take_along_axis(x.array, order, -1)),
        p.value("i32", order),
    )
    p.lines.append(
        f'{values.name}, {places.name} = "chlo.top_k"({x.name}) {{k = {k}}}'
        f" : ({x.type}) -> ({values.type}, {places.type})"
    )
    return [values, places]


def repeat(p: Program, initial: Sequence[Value], test: Body, body: Body) -> list[Value]:
    arrays = [x.array for x in initial]
    while p.apply(test, initial, arrays)[0]:
        arrays = p.apply(body, initial, arrays)
    results = [p.value(x.element, array) for x, array in zip(initial, arrays, strict=True)]
    return p.emit("while", initial, results, "", [p.region(test, initial), p.region(body, initial)])


def branch(p: Program, index: Value, bodies: Sequence[Body]) -> list[Value]:
    """Append an `if` on a bool, or a `case` on an int32."""
    taken = int(not index.array) if index.element == "i1" else int(index.array)
    with p.aside():
        chosen = bodies[taken if 0 <= taken < len(bodies) else -1]()
    results = [p.value(x.element, x.array) for x in chosen]
    regions = [p.region(body, []) for body in bodies]
    return p.emit("if" if index.element == "i1" else "case", [index], results, "", regions)


def arg_extremum(p: Program, direction: str) -> Body:
    """Return the region that JAX gives argmax ("GT") or argmin ("LT")."""

    def body(x: Value, i: Value, y: Value, j: Value) -> list[Value]:
        wins = p.binary("or", p.compare(direction, x, y), p.compare("NE", x, x))
        tie = p.binary("and", p.compare("EQ", x, y), p.compare("LT", i, j))
        return [p.select(wins, x, y), p.select(p.binary("or", wins, tie), i, j)]

    return body


def approximately(value: Value, tolerance: float) -> Value:
    value.tolerance = tolerance
    return value


def fft(p: Program, x: Value, kind: str, lengths: Ints) -> Value:
    transform = getattr(np.fft, f"{kind.lower()}n")
    array = transform(x.array, lengths, range(-len(lengths), 0))
    attributes = f"fft_type = #stablehlo<fft_type {kind}>, fft_length = {i64s(lengths)}"
    element = "f32" if kind == "IRFFT" else "complex<f32>"
    return approximately(p.op("fft", [x], array, attributes, element), 1e-5)
