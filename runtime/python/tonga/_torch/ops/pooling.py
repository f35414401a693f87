"""Pools over the last one to three axes, and their gradients."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from .. import hlo
from ..hlo import Value, where
from ..table import decomposes, lowers
from .reductions import position_of_extreme


@dataclass(frozen=True)
class _Slide:
    """A window's way along one axis."""

    size: int
    count: int
    kernel: int
    stride: int
    padding: int
    dilation: int

    @property
    def edges(self) -> tuple[int, int]:
        """With ceil_mode, the last window may hang over the padding."""
        reach = (self.count - 1) * self.stride + (self.kernel - 1) * self.dilation + 1
        return self.padding, reach - self.size - self.padding


def _slides(rank: int, x: Any, pooled: Any, kernel: Any, stride: Any, *rest: Any) -> list[_Slide]:
    lists = [
        [given] if isinstance(given, int) else list(given)
        for given in (kernel, stride or kernel, *rest)
    ]
    columns = [given * (rank // len(given)) for given in lists]
    return [
        _Slide(*row) for row in zip(x.shape[-rank:], pooled.shape[-rank:], *columns, strict=True)
    ]


def _fold(op: str, x: Value, slides: Sequence[_Slide]) -> Value:
    lists = zip(*((s.kernel, s.stride, s.edges, s.dilation) for s in slides), strict=True)
    return hlo.reduce_window(op, x, *lists)


def _divisors(slides: Sequence[_Slide], counts_padding: bool, override: int | None) -> Value | int:
    if override:
        return override
    if all(s.edges[1] <= s.padding if counts_padding else max(s.edges) <= 0 for s in slides):
        return math.prod(s.kernel for s in slides)
    shape, total = [s.count for s in slides], hlo.constant(1, torch.float32)
    for axis, s in enumerate(slides):
        margin = s.padding if counts_padding else 0
        start = hlo.iota(shape, axis, torch.float32) * s.stride - s.padding
        end = hlo.apply("minimum", start + s.kernel, s.size + margin)
        total = total * (end - hlo.apply("maximum", start, -margin))
    return total


def _average(
    rank: int,
    out: Any,
    x: Value,
    kernel: Any,
    stride: Any = (),
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Value:
    slides = _slides(rank, x, out, kernel, stride, padding, 1)
    total = _fold("add", x.widened(), slides)
    return total / hlo.cast(_divisors(slides, count_include_pad, divisor_override), total.dtype)


def _average_backward(rank: int, out: Any, gradient: Value, x: Value, *options: Any) -> Value:
    kernel, stride, padding, _, *counting = options
    slides = _slides(rank, x, gradient, kernel, stride, padding, 1)
    shares = gradient.widened() / _divisors(slides, *counting)
    edges = [(s.kernel - 1 - s.edges[0], s.kernel - 1 - s.edges[1], s.stride - 1) for s in slides]
    ones, kernels = [1] * rank, [s.kernel for s in slides]
    return hlo.reduce_window("add", shares.pad(0, edges), kernels, ones, [(0, 0)] * rank, ones)


def _winners(x: Value, places: Sequence[Value]) -> tuple[Value, Value]:
    """Each axis has a row of positions for each window, and -1 for none. Gives the largest value
    of each window, and its flat position."""
    rank, lead = len(places), x.rank - len(places)
    shape = [*(axis.shape[0] for axis in places), *(axis.shape[1] for axis in places)]
    flat, is_inside = hlo.constant(0, torch.int32), hlo.constant(True, torch.bool)
    for at, axis in enumerate(places):
        position = axis.spread(shape, [at, rank + at])
        flat, is_inside = flat * x.shape[lead + at] + position, is_inside & (position >= 0)
    windows = (math.prod(shape[:rank]), math.prod(shape[rank:]))
    flat, is_inside = flat.reshape(windows), is_inside.reshape(windows)
    # A place outside stands in as the window's first inside, which wins any tie.
    first = hlo.reduce("minimum", where(is_inside, flat, 2**31 - 1), [1], keep=True)
    flat = where(is_inside, flat, first)
    rows = x.reshape((math.prod(x.shape[:lead]), math.prod(x.shape[lead:])))
    values = hlo.take(rows, flat.reshape((*windows, 1)), [1]).move(2, 0)
    is_chosen = hlo.iota(values.shape, 2).equals(
        position_of_extreme("maximum", values, 2).spread(values.shape, [0, 1])
    )
    return hlo.reduce("maximum", values, [2]), hlo.reduce("maximum", where(is_chosen, flat, 0), [2])


def _largest(
    rank: int,
    out: Any,
    x: Value,
    kernel: Any,
    stride: Any = (),
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
) -> tuple[Value, Value]:
    slides, places = _slides(rank, x, out[0], kernel, stride, padding, dilation), []
    for s in slides:
        shape = s.count, s.kernel
        place = hlo.iota(shape, 0) * s.stride + hlo.iota(shape, 1) * s.dilation - s.padding
        places.append(where(place < s.size, place, -1))
    return _fold("maximum", x, slides), _winners(x, places)[1]


def _largest_backward(rank: int, gradient: Tensor, x: Tensor, *options: Any) -> Tensor:
    planes = x.new_zeros(x.flatten(-rank).shape, dtype=hlo.working_type(x.dtype))
    return planes.scatter_add(
        -1, options[-1].flatten(-rank), gradient.flatten(-rank).to(planes.dtype)
    )


def _adaptive_places(size: int, count: int) -> Value:
    longest = max(-(-(at + 1) * size // count) - at * size // count for at in range(count))
    window = hlo.iota((count, longest), 0)
    place = window * size / count + hlo.iota((count, longest), 1)
    return where(place * count < (window + 1) * size, place, -1)


def _adaptive_largest(out: Any, x: Value, counts: Sequence[int]) -> tuple[Value, Value]:
    axes = zip(x.shape[-len(counts) :], counts, strict=True)
    return _winners(x, [_adaptive_places(size, count) for size, count in axes])


def _adaptive_shares(size: int, count: int) -> Value:
    """What each element gives to each window's mean."""
    window, place = hlo.iota((count, size), 0), hlo.iota((count, size), 1)
    is_inside = ((place + 1) * count > window * size) & (place * count < (window + 1) * size)
    ones = is_inside.to(torch.float32)
    return ones / hlo.reduce("add", ones, [1], keep=True)


def mix(x: Value, axis: int, shares: Value) -> Value:
    """Not a matmul, in which an infinity would reach the windows that do not hold it."""
    rows = x.move(axis, -1)
    rows = rows.reshape((*rows.shape[:-1], 1, rows.shape[-1]))
    return hlo.reduce("add", where(shares.differs(0), rows * shares, 0), [-1]).move(-1, axis)


@lowers("_adaptive_avg_pool2d _adaptive_avg_pool3d")
def adaptive_average(out: Any, x: Value, counts: Sequence[int]) -> Value:
    x = x.widened()
    for axis, count in enumerate(counts, x.rank - len(counts)):
        size = x.shape[axis]
        if size % count:
            x = mix(x, axis, _adaptive_shares(size, count))
        else:
            blocks = x.reshape((*x.shape[:axis], count, size // count, *x.shape[axis + 1 :]))
            x = hlo.reduce("add", blocks, [axis + 1]) / (size // count)
    return x


@lowers("_adaptive_avg_pool2d_backward _adaptive_avg_pool3d_backward")
def adaptive_average_backward(out: Any, gradient: Value, x: Value) -> Value:
    gradient = gradient.widened()
    for axis, (size, count) in enumerate(zip(x.shape, gradient.shape, strict=True)):
        if size != count:
            gradient = mix(gradient, axis, _adaptive_shares(size, count).move(0, 1))
    return gradient


for _rank in (2, 3):
    lowers(f"avg_pool{_rank}d")(functools.partial(_average, _rank))
    lowers(f"avg_pool{_rank}d_backward")(functools.partial(_average_backward, _rank))
    lowers(f"max_pool{_rank}d_with_indices")(functools.partial(_largest, _rank))
    lowers(f"adaptive_max_pool{_rank}d")(_adaptive_largest)
    decomposes(f"max_pool{_rank}d_with_indices_backward adaptive_max_pool{_rank}d_backward")(
        functools.partial(_largest_backward, _rank)
    )
