"""Operators on whole tiles. nki.isa also takes these functions as the names of its operators."""

from collections.abc import Callable
from math import copysign, inf, prod
from typing import Any

from tonga_penguin.dtype import as_dtype

from .._operands import ACTIVATIONS, ALU_OPS, REDUCTIONS, alu, is_bitwise, tensor
from .._tensor import MemoryRegion, NkiTensor, allocate
from .._trace import require, unsupported
from ..isa import compute, special
from ..isa.movement import tensor_copy, tensor_copy_predicated
from .memory import assign, broadcast_to, full, in_sbuf

Operator = Callable[..., NkiTensor]
# Adding and then subtracting this rounds a smaller magnitude to an integer.
INTEGER_LIMIT = 2.0**23
WORD_INTEGERS = {"int32": range(-(2**31), 2**31), "uint32": range(2**32)}
COMPARISONS = ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal")
SIGNIFICANT_BITS = {"float32": 24, "float16": 11, "bfloat16": 8}


def unary(name: str, x: NkiTensor, dtype: Any = None, scale: float = 1.0) -> NkiTensor:
    result = allocate(tensor(x).shape, dtype or x.dtype)
    compute.activation(result, name, x, scale=scale)
    return result


def with_scalars(x: NkiTensor, dtype: Any, *stages: Any, **keywords: Any) -> NkiTensor:
    result = allocate(tensor(x).shape, dtype or x.dtype)
    compute.tensor_scalar(result, x, *stages, **keywords)
    return result


def promoted(x: NkiTensor, y: NkiTensor) -> str:
    """Floats win over integers, and then the wider type."""
    return max(x.dtype, y.dtype, key=lambda dtype: ("float" in dtype, dtype.itemsize))


def needs_integer_engine(name: str, tile: NkiTensor, number: Any, dtype: Any) -> bool:
    """tensor_scalar would round 32-bit integers to float32, and GpSimd's tensor_tensor does not."""
    return (
        hasattr(number, "__index__")
        and number.__index__() in WORD_INTEGERS.get(tensor(tile).dtype, ())
        and as_dtype(dtype or tile.dtype) in WORD_INTEGERS
        and not is_bitwise(alu(name))
    )


def binary(name: str, x: Any, y: Any, dtype: Any = None) -> NkiTensor:
    if not isinstance(x, NkiTensor) or not isinstance(y, NkiTensor):
        is_reversed = not isinstance(x, NkiTensor)
        tile, number = (y, x) if is_reversed else (x, y)
        is_exact = needs_integer_engine(name, tile, number, dtype)
        if name != "power" and not is_exact:
            return with_scalars(tile, dtype, name, number, is_reversed)
        filled = full(tile.shape, number, tile.dtype if is_exact else "float32")
        x, y = (filled, y) if is_reversed else (x, filled)
        dtype = dtype or tile.dtype
    dtype = dtype or promoted(x, y)
    for tile, column in ((x, y), (y, x)):
        is_column = column.size == column.shape[0] == tile.shape[0] != tile.size
        if is_column and column.dtype == "float32" and name != "power":
            return with_scalars(tile, dtype, name, column, tile is y)
    require(x.ndim == y.ndim, f"cannot broadcast {x} with {y}")
    shape = tuple(map(max, x.shape, y.shape))
    if name == "power" or x.buffer is y.buffer is MemoryRegion.psum:
        x, y = in_sbuf(x), in_sbuf(y)
    x, y = (
        t.broadcast_to(shape) if t.shape[0] == shape[0] else broadcast_to(t, shape) for t in (x, y)
    )
    result = allocate(shape, dtype)
    compute.tensor_tensor(result, x, y, name)
    return result


def reduction(
    name: str, x: NkiTensor, axis: Any, dtype: Any = None, keepdims: bool = False
) -> NkiTensor:
    first = compute.reduced_axes(x, axis)
    ones = x.ndim - first if keepdims else int(first == 1)
    result = allocate(x.shape[:first] + (1,) * ones, dtype or x.dtype)
    compute.tensor_reduce(result, name, x, axis)
    return result


def reciprocal(x: NkiTensor, dtype: Any = None) -> NkiTensor:
    result = allocate(tensor(x).shape, dtype or x.dtype)
    compute.reciprocal(result, x)
    return result


def rsqrt(x: NkiTensor, dtype: Any = None) -> NkiTensor:
    require(tensor(x).buffer is MemoryRegion.sbuf, "x must be in SBUF, since GpSimd computes this")
    return with_scalars(x, dtype, "rsqrt")


def divide(x: Any, y: Any, dtype: Any = None) -> NkiTensor:
    if not isinstance(y, NkiTensor):
        return binary("multiply", x, 1 / y if y else copysign(inf, y), dtype)
    dtype = dtype or (promoted(x, y) if isinstance(x, NkiTensor) else y.dtype)
    return binary("multiply", x, reciprocal(y, "float32"), dtype)


def negative(x: NkiTensor, dtype: Any = None) -> NkiTensor:
    return binary("multiply", x, -1, dtype)


def logical_not(x: NkiTensor, dtype: Any = None) -> NkiTensor:
    return with_scalars(x, dtype, "equal", 0.0)


def invert(x: NkiTensor, dtype: Any = None) -> NkiTensor:
    return with_scalars(x, dtype, "invert")


def where(condition: NkiTensor, x: Any, y: Any, dtype: Any = None) -> NkiTensor:
    tile = x if isinstance(x, NkiTensor) else y
    result = allocate(tensor(condition).shape, dtype or getattr(tile, "dtype", "float32"))
    assign(result, y.broadcast_to(result.shape) if isinstance(y, NkiTensor) else y)
    if isinstance(x, NkiTensor):
        x = in_sbuf(x, result.dtype).broadcast_to(result.shape)
    tensor_copy_predicated(result, x, with_scalars(condition, "uint8", "not_equal", 0.0))
    return result


def nearest_integer(x: NkiTensor) -> NkiTensor:
    size = unary("abs", x, "float32")
    rounded = with_scalars(size, None, "add", INTEGER_LIMIT, op1="subtract", operand1=INTEGER_LIMIT)
    rounded = where(binary("less", size, INTEGER_LIMIT), rounded, size)
    return binary("multiply", rounded, unary("sign", x, "float32"))


def whole(name: str, x: NkiTensor, dtype: Any = None) -> NkiTensor:
    """floor, ceil or trunc."""
    if "int" in tensor(x).dtype:
        return copy(x, dtype)
    if name == "trunc":
        size = whole("floor", unary("abs", x, "float32"))
        return binary("multiply", size, unary("sign", x, "float32"), dtype or x.dtype)
    step, is_past = ("subtract", "greater") if name == "floor" else ("add", "less")
    nearest = nearest_integer(x)
    return binary(step, nearest, binary(is_past, nearest, x), dtype or x.dtype)


def mean(x: NkiTensor, axis: Any, dtype: Any = None, keepdims: bool = False) -> NkiTensor:
    count = prod(x.shape[compute.reduced_axes(x, axis) :])
    return divide(reduction("add", x, axis, "float32", keepdims), count, dtype or x.dtype)


def var(x: NkiTensor, axis: Any, dtype: Any = None, keepdims: bool = False) -> NkiTensor:
    """The result always keeps its axes, as AWS's does."""
    centered = binary("subtract", x, mean(x, axis, "float32", True), "float32")
    return mean(unary("square", centered), axis, dtype or x.dtype, keepdims=True)


def softmax(x: NkiTensor, axis: Any = -1, dtype: Any = None) -> NkiTensor:
    shifted = binary("subtract", x, reduction("maximum", x, axis, "float32", True), "float32")
    powers = unary("exp", shifted)
    return divide(powers, reduction("add", powers, axis, keepdims=True), dtype or x.dtype)


def rms_norm(
    x: NkiTensor,
    w: NkiTensor,
    axis: Any,
    n: int,
    epsilon: float = 1e-6,
    dtype: Any = None,
    compute_dtype: Any = None,
) -> NkiTensor:
    squares = reduction("add", unary("square", x, "float32"), axis, keepdims=True)
    mean_square = with_scalars(squares, None, "multiply", 1 / n, op1="add", operand1=epsilon)
    scaled = binary("multiply", x, rsqrt(mean_square), "float32")
    return binary("multiply", scaled, w, dtype or x.dtype)


def copy(x: NkiTensor, dtype: Any = None) -> NkiTensor:
    result = allocate(tensor(x).shape, dtype or x.dtype)
    tensor_copy(result, x)
    return result


def gather_flattened(
    data: NkiTensor, indices: NkiTensor, axis: int = 0, dtype: Any = None
) -> NkiTensor:
    require(axis == 0 or tensor(data).ndim == 2, "it gathers along all the free axes, flattened")
    result = allocate(tensor(indices).shape, tensor(data).dtype)
    special.nc_n_gather(result, data, indices)
    return in_sbuf(result, dtype)


def dropout(x: NkiTensor, rate: Any, dtype: Any = None) -> NkiTensor:
    result = allocate(tensor(x).shape, dtype or x.dtype)
    special.dropout(result, x, rate)
    return result


def rand(shape: Any, dtype: Any, buffer: Any = None, name: str = "") -> NkiTensor:
    """Keeps no more bits than the type holds, so that none rounds up to 1."""
    kept = SIGNIFICANT_BITS.get(as_dtype(dtype), 0)
    require(kept, f"dtype must be one of {', '.join(SIGNIFICANT_BITS)}")
    bits, result = allocate(shape, "uint32"), allocate(shape, dtype, buffer, name)
    special.rng(bits)
    assign(
        result, with_scalars(binary("right_shift", bits, 32 - kept), dtype, "multiply", 0.5**kept)
    )
    return result


def random_seed(seed: Any) -> None:
    special.set_rng_seed(
        in_sbuf(seed) if isinstance(seed, NkiTensor) else full((1, 1), seed, "uint32")
    )


def comparison(name: str, x: Any, y: Any, dtype: Any = None) -> NkiTensor:
    result = binary(name, x, y, dtype)
    result.storage.is_comparison = True
    return result


def named(name: str, general: Operator, operator: Any) -> Operator:
    """Like functools.partial, but with a frame whose name errors and profiles show."""

    def function(*args: Any, **keywords: Any) -> NkiTensor:
        return general(operator, *args, **keywords)

    function.__name__ = function.__qualname__ = name
    function.__module__ = str(__package__)  # where pickle looks for it
    function.__code__ = function.__code__.replace(co_name=name)
    return function


def only_in_isa(name: str, *_: object, **__: object) -> NkiTensor:
    unsupported(f"calling nki.language.{name}")


FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: named(name, binary, name) for name in ALU_OPS},
    **{name: named(name, comparison, name) for name in COMPARISONS},
    **{name: named(name, unary, name) for name in ACTIVATIONS},
    **{name: named(name, reduction, operator) for name, operator in REDUCTIONS.items()},
    **{name: named(name, only_in_isa, name) for name in ("bypass", "average")},
    **{name: named(name, whole, name) for name in ("floor", "ceil", "trunc")},
    "all": named("all", reduction, "logical_and"),
    **{f.__name__: f for f in (reciprocal, divide, negative, logical_not, invert, where, copy)},
    **{f.__name__: f for f in (rsqrt, mean, var, softmax, rms_norm)},
    **{f.__name__: f for f in (gather_flattened, dropout, rand, random_seed)},
}
