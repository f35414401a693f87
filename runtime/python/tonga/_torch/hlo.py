"""Arrays that write the StableHLO which computes them, with numpy's broadcasting."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from .._library import numpy_dtype
from .text import WRITER, Type, Typed, fields, integers, matrix, quoted, tensor_type, type_name

Number = bool | int | float | complex


def _operator(name: str, is_reflected: bool = False) -> Callable[["Value", Any], "Value"]:
    return lambda x, y: apply(name, y, x) if is_reflected else apply(name, x, y)


def _ordering(direction: str) -> Callable[["Value", Any], "Value"]:
    return lambda x, y: compare(direction, x, y)


@dataclass(frozen=True, eq=False)
class Value:
    """Operands have one type, which Python's numbers take. Integer `/` and `%` truncate."""

    name: str
    shape: tuple[int, ...]
    dtype: torch.dtype

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", True)
    __mod__, __and__, __or__ = _operator("remainder"), _operator("and"), _operator("or")
    __lt__, __le__, __gt__, __ge__ = map(_ordering, ("LT", "LE", "GT", "GE"))
    equals, differs = _ordering("EQ"), _ordering("NE")

    def __invert__(self) -> "Value":
        return apply("not", self)

    def __neg__(self) -> "Value":
        return apply("negate", self)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def to(self, dtype: torch.dtype) -> "Value":
        if dtype == self.dtype:
            return self
        if dtype == torch.bool:
            return self.differs(0)
        if self.dtype.is_complex and not dtype.is_complex:
            return part("real", self).to(dtype)
        if self.dtype.is_floating_point and not dtype.is_signed:  # PyTorch wraps, not saturates
            return self.to(torch.int64 if dtype.itemsize > 2 else torch.int32).to(dtype)
        return emit("convert", [self], Type(self.shape, dtype))

    def widened(self) -> "Value":
        return self.to(working_type(self.dtype))

    def bitcast(self, dtype: torch.dtype) -> "Value":
        """A wider type takes up the last axis, and a narrower one adds one."""
        ratio = self.dtype.itemsize // dtype.itemsize
        shape = self.shape if ratio == 1 else (*self.shape, ratio) if ratio else self.shape[:-1]
        return emit("bitcast_convert", [self], Type(shape, dtype))

    def reshape(self, shape: Iterable[int]) -> "Value":
        shape = tuple(shape)
        return self if shape == self.shape else emit("reshape", [self], Type(shape, self.dtype))

    def permute(self, order: Iterable[int]) -> "Value":
        order = list(order)
        if order == sorted(order):
            return self
        result = Type([self.shape[axis] for axis in order], self.dtype)
        return emit("transpose", [self], result, permutation=integers(order))

    def move(self, source: int, destination: int) -> "Value":
        order = [axis for axis in range(self.rank) if axis != source % self.rank]
        order.insert(destination % self.rank, source % self.rank)
        return self.permute(order)

    def spread(self, shape: Iterable[int], axes: Iterable[int]) -> "Value":
        """Repeats it to fill `shape`, in which its own axes are `axes`."""
        result = Type(tuple(shape), self.dtype)
        if result.shape == self.shape:
            return self
        return emit("broadcast_in_dim", [self], result, broadcast_dimensions=integers(axes))

    def expand(self, shape: Sequence[int]) -> "Value":
        return self.spread(shape, range(len(shape) - self.rank, len(shape)))

    def slice(self, starts: Sequence[int], sizes: Sequence[int], steps: Sequence[int]) -> "Value":
        if tuple(sizes) == self.shape:
            return self
        spans = zip(starts, sizes, steps, strict=True)
        limits = [start + max(0, (size - 1) * step + 1) for start, size, step in spans]
        lists = {"start_indices": starts, "limit_indices": limits, "strides": steps}
        attributes = {key: integers(values) for key, values in lists.items()}
        return emit("slice", [self], Type(sizes, self.dtype), **attributes)

    def narrow(self, axis: int, start: int, size: int) -> "Value":
        starts, sizes = [0] * self.rank, list(self.shape)
        starts[axis], sizes[axis] = start, size
        return self.slice(starts, sizes, [1] * self.rank)

    def flip(self, axes: Iterable[int]) -> "Value":
        return emit("reverse", [self], self, dimensions=integers(sorted(axes)))

    def pad(self, fill: Number, edges: Sequence[Sequence[int]]) -> "Value":
        """`edges` has the last axes' padding: before, after and perhaps between the elements."""
        full = [(0, 0, 0)] * (self.rank - len(edges)) + [(*edge, 0)[:3] for edge in edges]
        if not any(map(any, full)):
            return self
        pairs = zip(self.shape, full, strict=True)
        shape = [size + low + high + gap * max(size - 1, 0) for size, (low, high, gap) in pairs]
        keys = "edge_padding_low", "edge_padding_high", "interior_padding"
        attributes = {key: integers(edge[i] for edge in full) for i, key in enumerate(keys)}
        return emit(
            "pad", [self, constant(fill, self.dtype)], Type(shape, self.dtype), **attributes
        )


def working_type(dtype: torch.dtype) -> torch.dtype:
    """PyTorch computes an op on narrow floats in float32, and rounds once."""
    return torch.float32 if dtype.is_floating_point and dtype.itemsize < 4 else dtype


def is_integer(dtype: torch.dtype) -> bool:
    return not (dtype.is_floating_point or dtype.is_complex)


def argument(typed: Typed) -> Value:
    return Value(WRITER.get().fresh_name(), tuple(typed.shape), typed.dtype)


def emit_many(
    op: str,
    operands: Sequence[Value],
    results: Sequence[Typed],
    *regions: str,
    **attributes: object,
) -> list[Value]:
    writer, (dialect, _, name) = WRITER.get(), op.rpartition(".")
    if writer.origin.module and operands:  # one line of a layer's code serves every instance
        attributes["neuron.symName"] = quoted(f"{writer.origin.module}/{name}")
    listed = ", ".join(f"{key} = {value}" for key, value in attributes.items())
    tail = f" ({', '.join(regions)})" * bool(regions) + f" {{{listed}}}"
    names = writer.op(f"{dialect or 'stablehlo'}.{name}", operands, results, tail)
    return [Value(n, tuple(r.shape), r.dtype) for n, r in zip(names, results, strict=True)]


def emit(
    op: str, operands: Sequence[Value], result: Typed, *regions: str, **given: object
) -> Value:
    return emit_many(op, operands, [result], *regions, **given)[0]


def region(types: Iterable[Typed], body: Callable[..., Sequence[Value]]) -> str:
    arguments = [argument(typed) for typed in types]
    return WRITER.get().block(arguments, lambda: body(*arguments))


def combiner(op: str, dtype: torch.dtype) -> str:
    """The region of a fold, or with "replace" of a plain scatter."""
    return region([Type((), dtype)] * 2, lambda x, y: [y if op == "replace" else apply(op, x, y)])


def custom_call(
    target: str, operands: Sequence[Value], results: Sequence[Typed], config: object = ""
) -> list[Value]:
    strings = {"call_target_name": quoted(target), "backend_config": quoted(str(config))}
    return emit_many("custom_call", operands, results, **strings)


def as_numpy(values: Any, dtype: torch.dtype) -> Any:
    with np.errstate(all="ignore"):
        return np.asarray(values).astype(numpy_dtype(type_name(dtype)))


def constant(values: Any, dtype: torch.dtype) -> Value:
    """A number, or an array of them."""
    array = as_numpy(values, dtype)
    if dtype == torch.bool:
        listed = str(array.tolist()).lower() if array.size else ""
    else:
        listed = f'"0x{array.tobytes().hex()}"' if array.size else ""
    result = Type(array.shape, dtype)
    return emit("constant", [], result, value=f"dense<{listed}> : {tensor_type(result)}")


def full(typed: Typed, number: Number) -> Value:
    return constant(number, typed.dtype).expand(typed.shape)


def iota(shape: Sequence[int], axis: int, dtype: torch.dtype = torch.int32) -> Value:
    return emit("iota", [], Type(shape, dtype), iota_dimension=f"{axis % len(shape)} : i64")


def cast(x: Value | Number, dtype: torch.dtype) -> Value:
    return x.to(dtype) if isinstance(x, Value) else constant(x, dtype)


def aligned(*operands: Value | Number, shape: Sequence[int] = ()) -> list[Value]:
    arrays = [x for x in operands if isinstance(x, Value)]
    shape = np.broadcast_shapes(tuple(shape), *(x.shape for x in arrays))
    return [cast(x, arrays[0].dtype).expand(shape) for x in operands]


def apply(op: str, *operands: Value | Number) -> Value:
    """An elementwise op whose result is like its operands."""
    values = aligned(*operands)
    return emit(op, values, values[0])


def part(op: str, x: Value) -> Value:
    """The real or imaginary part, or the modulus."""
    return emit(op, [x], Type(x.shape, x.dtype.to_real()))


def complex_of(real: Value, imaginary: Value | Number) -> Value:
    parts = aligned(real, imaginary)
    return emit("complex", parts, Type(parts[0].shape, real.dtype.to_complex()))


def compare(direction: str, x: Value | Number, y: Value | Number) -> Value:
    values = aligned(x, y)
    spelled = f"#stablehlo<comparison_direction {direction}>"
    return emit("compare", values, Type(values[0].shape, torch.bool), comparison_direction=spelled)


def where(test: Value, x: Value | Number, y: Value | Number) -> Value:
    x, y = aligned(x, y, shape=test.shape)
    return emit("select", [test.expand(x.shape), x, y], x)


def concatenate(parts: Sequence[Value], axis: int) -> Value:
    if len(parts) == 1:
        return parts[0]
    shape = list(parts[0].shape)
    shape[axis] = sum(x.shape[axis] for x in parts)
    result = Type(shape, parts[0].dtype)
    return emit("concatenate", parts, result, dimension=f"{axis % len(shape)} : i64")


def stack(parts: Sequence[Value]) -> Value:
    """Along a new last axis."""
    return concatenate([x.reshape((*x.shape, 1)) for x in parts], -1)


def identity(op: str, dtype: torch.dtype) -> Number:
    if op in ("add", "multiply"):
        return int(op == "multiply")
    if dtype == torch.bool:
        return op == "minimum"
    if dtype.is_floating_point:
        return math.inf if op == "minimum" else -math.inf
    return torch.iinfo(dtype).max if op == "minimum" else torch.iinfo(dtype).min


def reduce(op: str, x: Value, axes: Iterable[int], keep: bool = False) -> Value:
    """By "add", "multiply", "maximum" or "minimum". With `keep`, the axes stay, of size 1."""
    axes = sorted(axis % x.rank for axis in axes)
    if not axes:
        return x
    others = [axis for axis in range(x.rank) if axis not in axes]
    start, result = constant(identity(op, x.dtype), x.dtype), [x.shape[axis] for axis in others]
    folded = emit(
        "reduce",
        [x, start],
        Type(result, x.dtype),
        combiner(op, x.dtype),
        dimensions=integers(axes),
    )
    kept = [1 if axis in axes else size for axis, size in enumerate(x.shape)]
    return folded.spread(kept, others) if keep else folded


def reduce_window(
    op: str,
    x: Value,
    window: Sequence[int],
    strides: Sequence[int],
    padding: Sequence[Sequence[int]],
    dilations: Sequence[int],
) -> Value:
    """Slides along the last axes."""
    ones = [1] * (x.rank - len(window))
    window, strides, dilations = ([*ones, *given] for given in (window, strides, dilations))
    padding = [(0, 0)] * len(ones) + list(padding)
    axes = zip(x.shape, window, strides, padding, dilations, strict=True)
    shape = [
        max(0, (n + sum(pad) - (k - 1) * gap - 1) // step + 1) for n, k, step, pad, gap in axes
    ]
    return emit(
        "reduce_window",
        [x, constant(identity(op, x.dtype), x.dtype)],
        Type(shape, x.dtype),
        combiner(op, x.dtype),
        window_dimensions=integers(window),
        window_strides=integers(strides),
        window_dilations=integers(dilations),
        padding=matrix(padding),
    )


def dot(x: Value, y: Value, axes: tuple[int, int], batch: int, dtype: torch.dtype) -> Value:
    """Sums along one axis of each. The first `batch` axes are shared."""
    left, right = axes[0] % x.rank, axes[1] % y.rank
    shape = [size for axis, size in enumerate(x.shape) if axis != left]
    shape += [size for axis, size in enumerate(y.shape) if axis != right and axis >= batch]
    numbers = fields(
        lhs_batching_dimensions=range(batch),
        rhs_batching_dimensions=range(batch),
        lhs_contracting_dimensions=[left],
        rhs_contracting_dimensions=[right],
    )
    spelled = f"#stablehlo.dot<{numbers}>"
    return emit("dot_general", [x, y], Type(shape, dtype), dot_dimension_numbers=spelled)


def take(x: Value, indices: Value, axes: Sequence[int]) -> Value:
    """The last axis of `indices` holds a position along each of `axes`. The result has the
    indices' other axes, then those of `x`."""
    lead, rest = indices.shape[:-1], [size for i, size in enumerate(x.shape) if i not in axes]
    numbers = fields(
        offset_dims=range(len(lead), len(lead) + len(rest)),
        collapsed_slice_dims=axes,
        start_index_map=axes,
        index_vector_dim=len(lead),
    )
    return emit(
        "gather",
        [x, indices],
        Type((*lead, *rest), x.dtype),
        dimension_numbers=f"#stablehlo.gather<{numbers}>",
        slice_sizes=integers(1 if axis in axes else size for axis, size in enumerate(x.shape)),
    )


def put(x: Value, indices: Value, axes: Sequence[int], updates: Value, op: str) -> Value:
    """Combines `updates` into the places that `take` would read."""
    numbers = fields(
        update_window_dims=range(indices.rank - 1, updates.rank),
        inserted_window_dims=axes,
        scatter_dims_to_operand_dims=axes,
        index_vector_dim=indices.rank - 1,
    )
    spelled = f"#stablehlo.scatter<{numbers}>"
    body = combiner(op, x.dtype)
    return emit("scatter", [x, indices, updates], x, body, scatter_dimension_numbers=spelled)
