"""Folds, scans and softmaxes. Narrow floats fold in float32."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch

from .. import hlo
from ..hlo import Value, apply, reduce, where
from ..table import decomposes, lowers
from ..tracer import on_values

Dims = Sequence[int] | int | None


def _axes(x: Value, dims: Dims) -> list[int]:
    """No dimension at all means every one."""
    listed = [dims] if isinstance(dims, int) else dims or range(x.rank)
    return [dim % x.rank for dim in listed] if x.rank else []


def _count(x: Value, dims: Dims) -> int:
    return math.prod(x.shape[axis] for axis in _axes(x, dims))


def _folding(op: str) -> Callable[..., Value]:
    def lower(
        out: Any, x: Value, dims: Dims = None, keepdim: bool = False, dtype: Any = None
    ) -> Value:
        x = x.to(out.dtype)
        return reduce(op, x.widened() if op in ("add", "multiply") else x, _axes(x, dims))

    return lower


lowers("sum")(_folding("add"))
lowers("prod")(_folding("multiply"))
lowers("amax")(_folding("maximum"))
lowers("amin")(_folding("minimum"))


@lowers("any")
def any_true(out: Any, x: Value, dims: Dims = None, keepdim: bool = False) -> Value:
    return reduce("maximum", x.to(torch.bool), [] if dims == [] else _axes(x, dims))


@lowers("all")
def all_true(out: Any, x: Value, dims: Dims = None, keepdim: bool = False) -> Value:
    return reduce("minimum", x.to(torch.bool), [] if dims == [] else _axes(x, dims))


@lowers("mean")
def mean(out: Any, x: Value, dims: Dims = None, keepdim: bool = False, dtype: Any = None) -> Value:
    return reduce("add", x.to(hlo.working_type(out.dtype)), _axes(x, dims)) / _count(x, dims)


@lowers("var_mean")
def variance_and_mean(
    out: Any, x: Value, dims: Dims = None, correction: Any = None, keepdim: bool = False
) -> tuple[Value, Value]:
    x, axes, count = x.widened(), _axes(x, dims), _count(x, dims)
    average = reduce("add", x, axes, keep=True) / count
    distance = hlo.part("abs", x - average) if x.dtype.is_complex else x - average
    freedom = max(0, count - (1 if correction is None else correction))
    return reduce("add", distance * distance, axes) / freedom, average


@lowers("var")
def variance(out: Any, x: Value, dims: Dims = None, **options: Any) -> Value:
    return variance_and_mean(out, x, dims, **options)[0]


def position_of_extreme(op: str, x: Value, axis: int) -> Value:
    """The first extreme's, or the first NaN's."""
    is_extreme = x.equals(reduce(op, x, [axis], keep=True))
    is_extreme = is_extreme if hlo.is_integer(x.dtype) else is_extreme | x.differs(x)
    # Floats fold on the Vector engine, and hold every position below 2^24.
    positions = hlo.iota(x.shape, axis, torch.float32 if x.shape[axis] < 2**24 else torch.int32)
    return reduce("minimum", where(is_extreme, positions, x.shape[axis]), [axis]).to(torch.int32)


def _locating(op: str) -> Callable[..., Value]:
    def lower(out: Any, x: Value, dim: int | None = None, keepdim: bool = False) -> Value:
        if dim is None or not x.rank:
            x, dim = x.reshape([x.size]), 0
        return position_of_extreme(op, x, dim)

    return lower


def _extreme(op: str) -> Callable[..., Any]:
    def lower(out: Any, x: Value, dim: int | None = None, keepdim: bool = False) -> Any:
        value = reduce(op, x, _axes(x, dim))
        return value if dim is None else (value, _locating(op)(out, x, dim))

    return lower


for _name, _op in (("max", "maximum"), ("min", "minimum")):
    lowers(_name)(_extreme(_op))
    lowers(f"arg{_name}")(_locating(_op))


def scan(op: str, x: Value, dim: int) -> Value:
    if not x.rank:
        return x
    window = [size if axis == dim % x.rank else 1 for axis, size in enumerate(x.shape)]
    ones = [1] * x.rank
    return hlo.reduce_window(op, x, window, ones, [(size - 1, 0) for size in window], ones)


@lowers("cumsum")
def running_sum(out: Any, x: Value, dim: int, dtype: Any = None) -> Value:
    return scan("add", x.to(out.dtype).widened(), dim)


@lowers("cumprod")
def running_product(out: Any, x: Value, dim: int, dtype: Any = None) -> Value:
    return scan("multiply", x.to(out.dtype).widened(), dim)


def _running_extreme(op: str) -> Callable[..., Any]:
    def lower(out: Any, x: Value, dim: int) -> tuple[Value, Value | int]:
        if not x.rank:
            return x, 0
        extremes = scan(op, x, dim)
        is_record = x.equals(extremes) | x.differs(x)  # the last of equals wins
        return extremes, scan("maximum", where(is_record, hlo.iota(x.shape, dim), 0), dim)

    return lower


lowers("cummax")(_running_extreme("maximum"))
lowers("cummin")(_running_extreme("minimum"))


@decomposes("logcumsumexp")
def running_log_sum(x: torch.Tensor, dim: int) -> torch.Tensor:
    total = torch.atleast_1d(x.to(hlo.working_type(x.dtype))).movedim(dim, -1)
    for doubling in range((total.shape[-1] - 1).bit_length()):
        span = 2**doubling
        later = torch.logaddexp(total[..., span:], total[..., :-span])
        total = torch.cat([total[..., :span], later], -1)
    return total.movedim(-1, dim)


@decomposes("aminmax")
def extremes(x: torch.Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    dims = () if dim is None else dim
    return x.amin(dims), x.amax(dims)


def softmax(x: Value, axis: int) -> Value:
    terms = apply("exponential", x - reduce("maximum", x, [axis], keep=True))
    return terms / reduce("add", terms, [axis], keep=True)


@lowers("_softmax")
def lower_softmax(out: Any, x: Value, dim: int, half_to_float: bool) -> Value:
    return softmax(x.widened().reshape(x.shape or [1]), dim)


@decomposes("segment_reduce")
def reduce_segments(
    x: torch.Tensor,
    kind: str,
    lengths: Any = None,
    offsets: Any = None,
    axis: int = 0,
    initial: Any = None,
    **_: Any,
) -> torch.Tensor:
    ends = lengths.cumsum(-1) if offsets is None else offsets[..., 1:]
    lengths = lengths if offsets is None else offsets.diff()
    shape = (*ends.shape, *[1] * (x.dim() - axis))
    places = torch.arange(x.shape[axis], device=x.device).reshape(-1, *[1] * (x.dim() - axis - 1))
    is_inside = (places < ends.view(shape)) & (places >= (ends - lengths).view(shape))
    op = {"max": "maximum", "min": "minimum", "prod": "multiply"}.get(kind, "add")
    terms = torch.where(is_inside, x.unsqueeze(axis).float(), hlo.identity(op, x.dtype))
    total: torch.Tensor = on_values(lambda values: reduce(op, values, [axis + 1]), terms)
    total = total if initial is None else on_values(apply, op, total, initial)
    counts = lengths.view(shape[:-1]).clamp(min=int(initial is not None))
    return total / counts if kind == "mean" else total
