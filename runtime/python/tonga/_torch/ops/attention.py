"""Attention, kept whole so that it reaches the compiler in the form that fuses."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import _disable_current_modes

from .. import hlo
from ..hlo import Value, apply, reduce, where
from ..table import lowers, replaces
from ..tracer import TRACER, on_values
from .random import uniform
from .reductions import softmax


def _by_group(x: Value, k: Value) -> Value:
    """Gives query heads a second axis, for those that share a head of keys."""
    group = math.prod(x.shape[:-2]) // math.prod(k.shape[:-2])
    return x.reshape((*k.shape[:-2], group, *x.shape[-2:]))


def _scores(
    q: Value, k: Value, mask: Value | None, is_causal: bool, scale: float, fill: float
) -> Value:
    """`fill` is for those that a mask of truths hides."""
    scores = hlo.dot(_by_group(q, k), k, (-1, -1), k.rank - 2, hlo.working_type(q.dtype)) * scale
    if mask is not None and mask.dtype == torch.bool:
        scores = where(_like(mask, q, scores), scores, fill)
    elif mask is not None:
        scores = scores + _like(mask.to(scores.dtype), q, scores)
    if is_causal:
        sizes = scores.shape[-2:]
        scores = where(hlo.iota(sizes, 0) >= hlo.iota(sizes, 1), scores, -math.inf)
    return scores


def _finite_scores(
    q: Value, k: Value, mask: Value | None, is_causal: bool, scale: float
) -> tuple[Value, Value | None]:
    """And the rows that see any key at all. The others give zeros, so their scores stay finite."""
    least, sees = torch.finfo(torch.float32).min, None
    if mask is not None:
        mask = mask.reshape((1,) * (2 - mask.rank) + mask.shape)
        sees = reduce("maximum", mask, [-1], keep=True)
        if mask.dtype != torch.bool:
            sees = sees.differs(-math.inf)
            # `least` is far below any finite 16-bit value, and keeps the mask's edges in sight.
            is_narrow = mask.dtype.itemsize < torch.float32.itemsize
            mask = apply("maximum", mask.widened(), least) if is_narrow else where(sees, mask, 0)
    return _scores(q, k, mask, is_causal, scale, least), sees


def _like(mask: Value, q: Value, scores: Value) -> Value:
    return mask.expand((*q.shape[:-1], scores.shape[-1])).reshape(scores.shape)


def _weighted(weights: Value, q: Value, v: Value, sees: Value | None) -> Value:
    result = hlo.dot(weights.to(v.dtype), v, (-1, -2), v.rank - 2, v.dtype)
    result = result.reshape((*q.shape[:-1], v.shape[-1]))
    return result if sees is None else where(sees, result, 0)


def _scale(q: Value, scale: float | None) -> float:
    return max(q.shape[-1], 1) ** -0.5 if scale is None else scale


def _attend(
    q: Value, k: Value, v: Value, mask: Any, dropout: float, is_causal: bool, scale: Any
) -> Value:
    scores, sees = _finite_scores(q, k, mask, is_causal, _scale(q, scale))
    weights = softmax(scores, -1)
    if dropout:
        weights = where(
            uniform(weights.shape) >= dropout, weights * (dropout < 1 and 1 / (1 - dropout)), 0
        )
    return _weighted(weights, q, v, sees)


def _is_causal(mask: Tensor | None, sizes: tuple[int, int]) -> bool:
    """Hugging Face spells this mask out while it is traced."""
    values = None if mask is None else TRACER.get().positions.values_of(mask)
    if values is None or values.shape[-2:] != sizes:
        return False
    with _disable_current_modes():
        return torch.equal(values, torch.ones_like(values).tril())


@replaces("scaled_dot_product_attention")
def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Any:
    tensors, own = [query, key, value], 3 if enable_gqa else 2
    if torch.is_autocast_enabled(query.device.type.replace("meta", "cpu")):
        tensors = [x.to(torch.get_autocast_dtype("cpu")) for x in tensors]
    batch = torch.broadcast_shapes(*(x.shape[:-own] for x in tensors))
    q, k, v = (x.expand(*batch, *x.shape[-own:]) for x in tensors)
    if enable_gqa and k.shape[-3] != v.shape[-3]:
        k, v = (x.repeat_interleave(q.shape[-3] // x.shape[-3], -3) for x in (k, v))
    if not k.shape[-2] or not q.shape[:-1].numel():
        return q.new_zeros(*q.shape[:-1], v.shape[-1])
    if _is_causal(attn_mask, (q.shape[-2], k.shape[-2])):
        attn_mask, is_causal = None, True
    result = on_values(_attend, q, k, v, attn_mask, dropout_p, is_causal, scale)
    # PyTorch's result has the query's strides, which code that calls view() on it counts on.
    return torch.empty_like(q).copy_(result) if result.shape == q.shape else result


@lowers("_scaled_dot_product_flash_attention_for_cpu")
def attention_for_training(
    out: Any,
    q: Value,
    k: Value,
    v: Value,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    attn_mask: Value | None = None,
    scale: float | None = None,
) -> tuple[Value, Value]:
    scores, sees = _finite_scores(q, k, attn_mask, is_causal, _scale(q, scale))
    largest = reduce("maximum", scores, [-1], keep=True)
    total = reduce("add", apply("exponential", scores - largest), [-1], keep=True)
    return _weighted(softmax(scores, -1), q, v, sees), largest + apply("log", total)


def _over_queries(x: Value, y: Value, dtype: torch.dtype) -> Value:
    """Sums over the queries of all heads in a group."""
    x, y = (z.reshape((*z.shape[:-3], z.shape[-3] * z.shape[-2], z.shape[-1])) for z in (x, y))
    return hlo.dot(x.to(dtype), y, (-2, -2), x.rank - 2, dtype)


@lowers("_scaled_dot_product_flash_attention_for_cpu_backward")
def attention_backward(
    out: Any,
    gradient: Value,
    q: Value,
    k: Value,
    v: Value,
    result: Value,
    log_total: Value,
    dropout_p: float,
    is_causal: bool,
    attn_mask: Value | None = None,
    scale: float | None = None,
) -> tuple[Value, Value, Value]:
    # A row that sees no key has a finite log_total, and so weights of zero.
    scores = _scores(q, k, attn_mask, is_causal, _scale(q, scale), -math.inf)
    gradient = _by_group(gradient, k)
    weights = apply("exponential", scores - log_total.reshape((*scores.shape[:-1], 1)))
    shift = reduce("add", gradient.widened() * _by_group(result, k).widened(), [-1], keep=True)
    by_weight = hlo.dot(gradient, v, (-1, -1), v.rank - 2, scores.dtype)
    by_score = ((by_weight - shift) * _scale(q, scale) * weights).to(q.dtype)
    return (
        hlo.dot(by_score, k, (-1, -2), k.rank - 2, q.dtype),
        _over_queries(by_score, _by_group(q, k), k.dtype),
        _over_queries(weights, gradient, v.dtype),
    )
