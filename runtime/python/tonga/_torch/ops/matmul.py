"""Matrix products. They sum in float32, and round once after any bias."""

from typing import Any

import torch
from torch import Tensor

from .. import hlo
from ..hlo import Number, Value
from ..table import decomposes, lowers, replaces
from ..text import CannotLowerError, Type, fields
from ..tracer import on_values


def product(x: Value, y: Value, dtype: torch.dtype) -> Value:
    batch = max(0, x.rank - 2)
    return hlo.dot(x, y, (-1, batch), batch, dtype)


@lowers("mm bmm mv dot _int_mm")
def multiply(out: Any, x: Value, y: Value, out_dtype: Any = None) -> Value:
    return product(x, y, out.dtype)


@lowers("addmm addmv baddbmm")
def multiply_and_add(
    out: Any, bias: Value, x: Value, y: Value, beta: Number = 1, alpha: Number = 1
) -> Value:
    total = product(x, y, hlo.working_type(out.dtype))
    total = total if alpha == 1 else total * alpha
    if beta == 0:  # which ignores even a NaN
        return total
    return total + (bias.widened() if beta == 1 else bias.widened() * beta)


@decomposes("addbmm")
def sum_of_products(bias: Tensor, x: Tensor, y: Tensor, **factors: Any) -> Tensor:
    return torch.addmm(bias, x.transpose(0, 1).flatten(1), y.flatten(0, 1), **factors)


@decomposes("_trilinear")
def trilinear(*args: Any) -> Tensor:
    tensors, expansions, summed = args[:3], args[3:6], args[6]
    total: Any = 1
    for tensor, added in zip(tensors, expansions, strict=True):
        for dim in sorted(added):
            tensor = tensor.unsqueeze(dim)
        total = total * tensor.to(hlo.working_type(tensor.dtype))
    return total.sum(summed)


def _grouped(x: Value, y: Value, ends: Value | None) -> Value:
    if ends is None:
        return product(x, y, x.dtype)
    ends = ends.to(torch.int32)
    sizes = ends - ends.pad(0, [(1, -1)])
    if (x.rank, y.rank) == (2, 3):  # groups of rows, as in a mixture of experts
        axes = {"rhs_contracting_dimensions": [1], "lhs_ragged_dimensions": [0]}
        axes["rhs_group_dimensions"], shape = [0], [x.shape[0], y.shape[2]]
    elif (x.rank, y.rank) == (2, 2):  # groups of terms, as in its weights' gradient
        axes = {"rhs_contracting_dimensions": [0], "lhs_ragged_dimensions": [1]}
        shape = [sizes.size, x.shape[0], y.shape[1]]
    else:
        return _grouped(y.move(0, 1), x.move(1, 2), ends).move(0, 1)
    numbers = f"#chlo.ragged_dot<{fields(lhs_contracting_dimensions=[1], **axes)}>"
    result = Type(shape, x.dtype)
    return hlo.emit("chlo.ragged_dot", [x, y, sizes], result, ragged_dot_dimension_numbers=numbers)


@replaces("_grouped_mm transformers::grouped_mm_fallback")
def grouped_product(
    x: Tensor, y: Tensor, offs: Tensor | None = None, bias: Any = None, out_dtype: Any = None
) -> Any:
    if bias is not None:
        raise CannotLowerError("PyTorch defines no bias for it")
    return on_values(_grouped, x, y, offs)


@decomposes("_cdist_forward")
def distances(x: Tensor, y: Tensor, p: float, compute_mode: int | None) -> Tensor:
    return torch.linalg.vector_norm(x.unsqueeze(-2) - y.unsqueeze(-3), p, dim=-1)


@decomposes("_pdist_forward")
def pairwise_distances(x: Tensor, p: float = 2) -> Tensor:
    rows, columns = torch.triu_indices(len(x), len(x), 1, device=x.device)
    return torch.linalg.vector_norm(x[rows] - x[columns], p, dim=-1)
