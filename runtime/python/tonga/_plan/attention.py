"""A KV cache of fixed size and attention over it, through transformers' interfaces for those."""

import math
from typing import Any

import torch
import transformers
from torch import Tensor
from transformers import cache_utils

from .._errors import UNSUPPORTED_OP, refusal
from .._torch import hlo
from .._torch.hlo import Value
from .._torch.tracer import TRACER
from .groups import emitted
from .storage import Rows

IMPLEMENTATION = "tonga"
CACHE_PREFIX = "cache."


def _updated(old: Value, new: Value, slot: Value) -> Value:
    zero = hlo.full(slot, 0)
    return hlo.emit("dynamic_update_slice", [old, new, zero, zero, slot, zero], old)


class _Ring(cache_utils.DynamicLayer):
    """Its tensors become inputs of the program, which it updates in place, once their shapes are
    known. Without a `position`, the call is a prefill and attends to its own tokens."""

    def __init__(self, index: int, length: int, dtype: str, position: Tensor | None) -> None:
        super().__init__()
        self._name, self._length = f"{CACHE_PREFIX}{index}", length
        self._dtype, self._position = dtype, position

    def update(self, key_states: Tensor, value_states: Tensor, *args: Any, **kwargs: Any) -> Any:
        return self._store("keys", key_states), self._store("values", value_states)

    def _store(self, name: str, x: Tensor) -> Tensor:
        new = vars(Rows.encode(x[:, :, -self._length :], self._dtype)).items()
        rows = Rows(
            *(self._write(f"{name}.{part}", each) for part, each in new if each is not None)
        )
        if self._position is None:
            return x
        decoded = rows.decode(x.dtype)
        if rows.scales is not None:  # attention scales its results instead, if it gets this tensor
            vars(decoded)["rows"] = rows
        return decoded

    def _write(self, name: str, new: Tensor) -> Tensor:
        like = new.new_empty(*new.shape[:2], self._length, new.shape[3])
        ring = TRACER.get().input(f"{self._name}.{name}", like)
        if self._position is None:
            ring[:, :, : new.shape[2]] = new
        else:
            ring.copy_(emitted("store", _updated, ring, new, self._position % self._length))
        return ring


def cache(config: Any, context: int, dtype: str, position: Tensor | None) -> Any:
    """A sliding window's layers hold only that."""
    layers: list[Any] = transformers.StaticCache(config, context).layers
    for layer in layers:
        if type(layer) not in (cache_utils.StaticLayer, cache_utils.StaticSlidingWindowLayer):
            kind = type(layer).__name__
            raise refusal(UNSUPPORTED_OP, f"plan knows caches of keys and values, not a {kind}")
    lengths = enumerate(layer.max_cache_len for layer in layers)
    return transformers.Cache([_Ring(index, length, dtype, position) for index, length in lengths])


def _visible(query: Tensor, key: Tensor, window: int | None, position: Tensor | None) -> Tensor:
    keys = torch.arange(key.shape[2], dtype=torch.int32, device=key.device)
    if position is not None:
        return (keys <= position)[None]
    age = keys[-query.shape[2] :, None] - keys
    return (age >= 0) & (age < window) if window else age >= 0


def _spelled_out(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    visible: Tensor,
    scale: float,
    cap: float | None,
    sinks: Tensor | None,
) -> Tensor:
    batch, heads, tokens, _ = query.shape
    by_group = batch, key.shape[1], -1
    keys, values = (vars(x).get("rows") or Rows(x) for x in (key, value))
    scores = keys.scores(query.reshape(*by_group, query.shape[-1])).float() * scale
    scores = scores.view(batch, heads, tokens, -1)
    scores = torch.tanh(scores / cap) * cap if cap else scores
    scores = scores.masked_fill(~visible, -math.inf)
    largest = scores.amax(-1, keepdim=True).detach()
    weights = (scores - largest).exp()
    total = weights.sum(-1, keepdim=True)
    if sinks is not None:
        total = total + (sinks[:heads].view(-1, 1, 1) - largest).exp()
    mixed = values.mixed(weights.to(value.dtype).view(*by_group, key.shape[2]))
    return (mixed.view(batch, heads, tokens, -1) / total).to(value.dtype)


def _attend(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: None,
    scaling: float | None = None,
    sliding_window: int | None = None,
    softcap: float | None = None,
    s_aux: Tensor | None = None,
    decoded_position: Tensor | None = None,
    **others: Any,
) -> tuple[Tensor, None]:
    window = sliding_window if sliding_window and sliding_window < key.shape[2] else None
    is_causal, scale = decoded_position is None and not window, scaling or query.shape[-1] ** -0.5
    visible = None if is_causal else _visible(query, key, window, decoded_position)
    is_plain = not softcap and s_aux is None and "rows" not in vars(key)
    if not is_plain or (query.requires_grad and not is_causal):
        visible = _visible(query, key, window, decoded_position)
        mixed = _spelled_out(query, key, value, visible, scale, softcap, s_aux)
    elif query.requires_grad:  # PyTorch would pick the form that keeps the scores for the gradient
        flash = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu
        mixed = flash(query, key, value, is_causal=True, scale=scale)[0]
    else:
        mixed = torch.nn.functional.scaled_dot_product_attention(
            query, key, value, visible, is_causal=is_causal, scale=scale, enable_gqa=True
        )
    return mixed.transpose(1, 2).contiguous(), None


transformers.AttentionInterface.register(IMPLEMENTATION, _attend)
