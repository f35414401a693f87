"""Sorts, order statistics, searches and histograms."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .. import hlo
from ..hlo import Value
from ..table import decomposes, lowers, replaces
from ..text import CannotLowerError, Type


@lowers("sort")
def sort(
    out: Any, x: Value, dim: int = -1, descending: bool = False, stable: bool | None = None
) -> Sequence[Value]:
    x = x.reshape(x.shape or [1])
    scalars = [Type((), x.dtype)] * 2 + [Type((), torch.int32)] * 2
    before = hlo.region(
        scalars, lambda a, b, *_: [a > b if descending else a < b]
    )  # NaN is largest
    operands, axis = [x, hlo.iota(x.shape, dim)], f"{dim % x.rank} : i64"
    return hlo.emit_many("sort", operands, operands, before, dimension=axis, is_stable="true")


@lowers("topk")
def top_k(
    out: Any, x: Value, k: int, dim: int = -1, largest: bool = True, sorted: bool = True
) -> Sequence[Value]:
    if not largest or not x.rank:
        return [part.narrow(dim, 0, k) for part in sort(out, x, dim, largest)]
    # The sum clears a NaN's sign, which would otherwise put it last.
    rows = (x if hlo.is_integer(x.dtype) else x + 0).move(dim, -1)
    results = [Type((*rows.shape[:-1], k), dtype) for dtype in (x.dtype, torch.int32)]
    return [part.move(-1, dim) for part in hlo.emit_many("chlo.top_k", [rows], results, k=k)]


def _ranked(x: Tensor, dim: int, rank: Tensor | int) -> tuple[Tensor, Tensor]:
    values, indices = torch.atleast_1d(x).sort(dim=dim, stable=True)
    if isinstance(rank, int):
        return values.narrow(dim, rank, 1), indices.narrow(dim, rank, 1)
    return values.gather(dim, rank), indices.gather(dim, rank)


@decomposes("kthvalue")
def kth_value(x: Tensor, k: int, dim: int = -1, keepdim: bool = False) -> tuple[Tensor, Tensor]:
    return _ranked(x, dim, k - 1)


def _median(x: Tensor, dim: int | None, skips_nan: bool) -> Any:
    if not x.numel():
        return x.new_full((), torch.nan if x.is_floating_point() else 0)
    rows, axis = (x.flatten(), 0) if dim is None or not x.dim() else (x, dim)
    numbers, length = (~rows.isnan()).sum(axis, keepdim=True), rows.shape[axis]
    middle = (numbers - 1).clamp(min=0) // 2
    ranked = _ranked(
        rows, axis, middle if skips_nan else torch.where(numbers < length, numbers, middle)
    )
    return ranked[0] if dim is None else ranked


@decomposes("median")
def median(x: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    return _median(x, dim, skips_nan=False)


@decomposes("nanmedian")
def median_of_numbers(x: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    return _median(x, dim, skips_nan=True)


@decomposes("mode")
def mode(x: Tensor, dim: int = -1, keepdim: bool = False) -> tuple[Tensor, Tensor]:
    values, indices = torch.atleast_1d(x).movedim(dim, -1).sort(stable=True)
    positions = torch.arange(values.shape[-1], device=x.device)
    run_starts = ((values != values.roll(1, -1)) * positions).cummax(-1).values
    longest = (positions - run_starts).argmax(-1, keepdim=True)
    return values.gather(-1, longest), indices.gather(-1, longest)


@decomposes("searchsorted")
def search_sorted(
    sequence: Tensor,
    x: Any,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Tensor | None = None,
) -> Tensor:
    sequence = sequence if sorter is None else sequence.gather(-1, sorter)
    x = x if isinstance(x, Tensor) else torch.full((), x, device=sequence.device)
    keys, length = x.flatten() if sequence.dim() == 1 else x, sequence.shape[-1]
    found = torch.zeros_like(keys, dtype=torch.int32)
    for bit in reversed(range(length.bit_length())):
        further = found + 2**bit
        probe = sequence.gather(-1, (further - 1).clamp(max=length - 1).long())
        is_past = probe > keys if right or side == "right" else probe >= keys
        found = torch.where((further <= length) & ~is_past, further, found)
    return found


@decomposes("bucketize")
def bucketize(x: Any, boundaries: Tensor, out_int32: bool = False, right: bool = False) -> Tensor:
    return search_sorted(boundaries, x, right=right)


@decomposes("histc")
def histogram(x: Tensor, bins: int = 100, min: Any = 0, max: Any = 0) -> Tensor:
    values, (low, high) = x.flatten().float(), (min, max)
    if min == max and not x.numel():
        return x.new_zeros(bins)
    if min == max:
        low, high = values.aminmax()
        low, high = low - (low == high).float(), high + (low == high).float()
    places = ((values - low) * bins / (high - low)).floor().clamp(max=bins - 1)
    places = torch.where((values >= low) & (values <= high), places, -1)
    return (places == torch.arange(bins, device=x.device)[:, None]).sum(1, dtype=torch.float32)


@decomposes("repeat_interleave")
def repeated_positions(repeats: Tensor, output_size: int | None = None) -> Tensor:
    if output_size is None:
        raise CannotLowerError("its size depends on the data; give output_size")
    positions = torch.arange(output_size, device=repeats.device)
    return search_sorted(repeats.cumsum(0), positions, right=True)


@decomposes("nonzero_static")
def first_nonzero(x: Tensor, size: int, fill_value: int = -1) -> Tensor:
    if not x.numel():
        return x.new_full((size, x.dim()), fill_value, dtype=torch.int64)
    ranks = torch.arange(size, device=x.device)
    flat = search_sorted((x != 0).flatten().cumsum(0), ranks, right=True)[:, None]
    places = [flat // x.shape[dim + 1 :].numel() % length for dim, length in enumerate(x.shape)]
    return torch.where(flat < x.numel(), torch.cat(places, 1), fill_value)


@decomposes("_histogramdd_from_bin_tensors")
def histogram_by_edges(
    x: Tensor, edges: Sequence[Tensor], weight: Tensor | None = None, density: bool = False
) -> Tensor:
    points, counts = x.reshape(-1, len(edges)), [len(side) - 1 for side in edges]
    weights = x.new_ones(len(points)) if weight is None else weight.flatten()
    places, volumes = [], x.new_ones(())
    for values, side in zip(points.mT, edges, strict=True):
        places.append((search_sorted(side, values, right=True) - 1).clamp(0, len(side) - 2))
        weights = torch.where((values >= side[0]) & (values <= side[-1]), weights, 0)
        volumes = volumes[..., None] * side.diff()
    totals = x.new_zeros(counts).index_put(places, weights, accumulate=True)
    return totals / totals.sum() / volumes if density else totals


@decomposes("histogram")
def histogram_and_edges(x: Tensor, bins: Any = 100, range: Any = None, **options: Any) -> Any:
    if not isinstance(bins, Tensor):
        low, high = (
            (x.new_full((), end) for end in range or (0, 1))
            if range or not x.numel()
            else x.aminmax()
        )
        low, high = low - (low == high) / 2, high + (low == high) / 2
        bins = torch.lerp(low, high, torch.arange(bins + 1, device=x.device) / bins)
    return histogram_by_edges(x, [bins], **options), bins


@replaces("_unique2 unique_dim unique_consecutive")
def unique(x: Tensor, *args: Any, **kwargs: Any) -> Any:
    """PyTorch says that the counts of an empty tensor have that tensor's type."""
    raise CannotLowerError("its size depends on the data")
