"""Gathers and scatters."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .. import hlo
from ..hlo import Number, Value
from ..table import decomposes, lowers, replaces
from ..text import Type, fields, integers

_COMBINERS: dict[str | None, str] = {
    None: "replace",
    **dict.fromkeys(("add", "sum", "mean"), "add"),
    **dict.fromkeys(("multiply", "prod"), "multiply"),
    "amax": "maximum",
    "amin": "minimum",
}


def _column(index: Value) -> Value:
    return index.to(torch.int32).reshape((*index.shape, 1))


def _places(x: Value, indices: Sequence[Value | None]) -> tuple[Value, list[int], list[int]]:
    """For `take`: the indices and their axes; and the order of the result's axes in PyTorch."""
    given = {axis: index.to(torch.int32) for axis, index in enumerate(indices) if index}
    wrapped = [hlo.where(index < 0, index + x.shape[axis], index) for axis, index in given.items()]
    places, axes = hlo.stack(hlo.aligned(*wrapped)), list(given)
    lead, rank = places.rank - 1, places.rank - 1 + x.rank - len(axes)
    before = axes[0] if axes[-1] - axes[0] == len(axes) - 1 else 0
    return places, axes, [*range(lead, lead + before), *range(lead), *range(lead + before, rank)]


@lowers("index _unsafe_index")
def index(out: Any, x: Value, indices: Sequence[Value | None]) -> Value:
    places, axes, order = _places(x, indices)
    return hlo.take(x, places, axes).permute(order)


@lowers("index_select")
def index_select(out: Any, x: Value, dim: int, index: Value) -> Value:
    x = x.reshape(x.shape or [1])
    return hlo.take(x, _column(index.reshape([index.size])), [dim % x.rank]).move(0, dim)


@lowers("embedding")
def embedding(out: Any, table: Value, index: Value, *options: Any) -> Value:
    return hlo.take(table, _column(index), [0])


@lowers("index_put _unsafe_index_put")
def index_put(
    out: Any, x: Value, indices: Sequence[Value | None], values: Value, accumulate: bool = False
) -> Value:
    places, axes, order = _places(x, indices)
    if not places.size:
        return x
    taken = [*places.shape[:-1], *(size for axis, size in enumerate(x.shape) if axis not in axes)]
    values = values.reshape(values.shape[max(0, values.rank - len(taken)) :]).to(x.dtype)
    updates = values.expand([taken[axis] for axis in order])
    updates = updates.permute(order.index(axis) for axis in range(len(order)))
    return hlo.put(x, places, axes, updates, "add" if accumulate else "replace")


def _is_mask(index: Tensor | None) -> bool:
    return index is not None and index.dtype in (torch.bool, torch.uint8)


@decomposes("index_put _unsafe_index_put")
def put_through_mask(
    x: Tensor, indices: Sequence[Tensor | None], values: Tensor, accumulate: bool = False
) -> Any:
    """x[:, mask] = values, whose count of places is known only to the device."""
    given = [(axis, index) for axis, index in enumerate(indices) if index is not None]
    if not any(_is_mask(index) for _, index in given):
        return NotImplemented
    ((first, mask),) = given
    rows = x.flatten(first, first + mask.dim() - 1)
    values = values.reshape((1,) * (rows.dim() - values.dim()) + values.shape[-rows.dim() :])
    if values.shape[first] == 0:
        return x
    if values.shape[first] > 1:
        values = values.index_select(first, (mask.flatten().cumsum(0) - 1).clamp(min=0))
    chosen = mask.bool().reshape(-1, *[1] * (rows.dim() - first - 1))
    return torch.where(chosen, rows + values if accumulate else values, rows)


@decomposes("masked_scatter")
def masked_scatter(x: Tensor, mask: Tensor, source: Tensor) -> Any:
    x, mask = torch.broadcast_tensors(x, mask)
    return put_through_mask(x.flatten(), [mask.flatten()], source.flatten())


@lowers("gather")
def gather(out: Any, x: Value, dim: int, index: Value, sparse_grad: bool = False) -> Value:
    x, index = x.reshape(x.shape or [1]), index.reshape(index.shape or [1])
    axis = dim % x.rank
    others = [other for other in range(x.rank) if other != axis]
    sizes = [x.shape[axis] if other == axis else size for other, size in enumerate(index.shape)]
    numbers = fields(
        collapsed_slice_dims=[axis],
        operand_batching_dims=others,
        start_indices_batching_dims=others,
        start_index_map=[axis],
        index_vector_dim=x.rank,
    )
    return hlo.emit(
        "gather",
        [x.slice([0] * x.rank, sizes, [1] * x.rank), _column(index)],
        Type(index.shape, x.dtype),
        dimension_numbers=f"#stablehlo.gather<{numbers}>",
        slice_sizes=integers([1] * x.rank),
    )


@lowers("scatter")
def scatter(
    out: Any, x: Value, dim: int, index: Value, source: Value | Number, reduce: str | None = None
) -> Value:
    if not index.size:
        return x
    x, index = x.reshape(x.shape or [1]), index.reshape(index.shape or [1]).to(torch.int32)
    updates = hlo.cast(source, x.dtype)
    if updates.rank:
        updates = updates.slice([0] * x.rank, index.shape, [1] * x.rank)
    axes = range(x.rank)
    places = [index if axis == dim % x.rank else hlo.iota(index.shape, axis) for axis in axes]
    return hlo.put(x, hlo.stack(places), axes, updates.expand(index.shape), _COMBINERS[reduce])


@lowers("scatter_add")
def scatter_add(out: Any, x: Value, dim: int, index: Value, source: Value) -> Value:
    return scatter(out, x, dim, index, source, "add")


@lowers("scatter_reduce")
def scatter_reduce(
    out: Any,
    x: Value,
    dim: int,
    index: Value,
    source: Value,
    reduce: str,
    include_self: bool = True,
) -> Value:
    if not include_self:
        x = scatter(out, x, dim, index, hlo.identity(_COMBINERS[reduce], x.dtype))
    folded = scatter(out, x.widened(), dim, index, source, reduce)
    if reduce != "mean":
        return folded
    counts = scatter(out, hlo.full(folded, int(include_self)), dim, index, 1, "add")
    counts = hlo.apply("maximum", counts, 1)
    if hlo.is_integer(x.dtype):  # which rounds down
        return folded / counts - (folded % counts < 0).to(x.dtype)
    return folded / counts


@decomposes("index_reduce")
def index_reduce(
    x: Tensor, dim: int, index: Tensor, source: Tensor, *args: Any, **kwargs: Any
) -> Tensor:
    x, source = torch.atleast_1d(x), torch.atleast_1d(source)
    places = index.reshape(-1, *[1] * (x.dim() - 1 - dim % x.dim())).expand(source.shape)
    return x.scatter_reduce(dim, places.long(), source, *args, **kwargs)


@decomposes("take")
def take(x: Tensor, index: Tensor) -> Tensor:
    return x.flatten()[index.flatten()]


@decomposes("put")
def put(x: Tensor, index: Tensor, source: Tensor, accumulate: bool = False) -> Tensor:
    return x.flatten().index_put([index.flatten()], source.flatten(), accumulate)


@replaces("embedding_renorm_")
def renormalise_rows(table: Tensor, index: Tensor, max_norm: float, norm_type: float) -> Tensor:
    rows = table[index.flatten()]
    norms = rows.norm(norm_type, dim=1, keepdim=True)
    scaled = torch.where(norms > max_norm, rows * (max_norm / (norms + 1e-7)), rows)
    return table.index_put_([index.flatten()], scaled)


@decomposes("_embedding_bag _embedding_bag_forward_only")
def embedding_bag(
    table: Tensor,
    index: Tensor,
    offsets: Tensor,
    scale_grad_by_freq: bool = False,
    mode: int = 0,
    sparse: bool = False,
    per_sample_weights: Tensor | None = None,
    include_last_offset: bool = False,
    padding_idx: int = -1,
) -> tuple[Any, ...]:
    count = len(offsets) - include_last_offset
    bags = (
        torch.searchsorted(offsets, torch.arange(len(index), device=index.device), right=True) - 1
    )
    rows = table[index].float()
    rows = rows if per_sample_weights is None else rows * per_sample_weights[:, None]
    places = torch.where(index == padding_idx, count, bags)  # one more bag takes the padding
    kind = ("sum", "mean", "amax")[mode]
    start, spread = rows.new_zeros(count + 1, rows.shape[1]), places[:, None].expand(rows.shape)
    folded = start.scatter_reduce(0, spread, rows, kind, include_self=False)
    return folded[:count], None, None, None  # the others serve only the CPU's own backward
