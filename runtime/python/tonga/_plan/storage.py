"""Weights and caches in a narrow type, with a scale for each row. They are widened where used."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from .._torch import hlo
from .._torch.hlo import Value
from .._torch.text import Type, integers
from .groups import emitted, parts
from .steps import FLOATS

# Every chip's engines take e5m2, and as fast as any other fp8. An int4 byte holds one value from
# each half of its row, with 8 added.
_CODES = {"fp8": torch.float8_e5m2, "int8": torch.int8, "int4": torch.uint8}
_LARGEST = {"fp8": 57344, "int8": 127, "int4": 7}
_INT4_ZERO = 8


def stored_type(name: str) -> torch.dtype:
    return _CODES[name] if name in _CODES else getattr(torch, FLOATS[name])


def meta(shape: Sequence[int], dtype: torch.dtype) -> torch.nn.Parameter:
    return torch.nn.Parameter(torch.empty(shape, dtype=dtype, device="meta"), requires_grad=False)


def _product(x: Value, codes: Value, axis: int, is_summed: bool = True) -> Value:
    """Sums x's last axis with that of `codes`. `is_summed` says whether int4 is packed along it."""
    batch = codes.rank - 2

    def dot(x: Value, codes: Value, dtype: torch.dtype = torch.float32) -> Value:
        return hlo.dot(x, codes.to(x.dtype), (-1, axis), batch, dtype)

    if codes.dtype != _CODES["int4"]:
        return dot(x, codes, x.dtype)
    # Shifts are slow, so the high half stays in its place, 16 times too large.
    low, high = codes & 0x0F, codes & 0xF0
    offset = hlo.reduce("add", x.widened(), [-1], keep=True) * _INT4_ZERO
    if is_summed:
        size = codes.shape[axis]
        first, last = (x.narrow(x.rank - 1, at, size) for at in (0, x.shape[-1] - size))
        total = dot(first, low) + dot(last, high) * (1 / 16)
    else:
        total = hlo.concatenate([dot(x, low), dot(x, high) * (1 / 16)], x.rank - 1)
    return (total - offset).to(x.dtype)


def _picked_products(x: Value, codes: Value, picks: Value) -> Value:
    """Each row of x with the matrix that it picks, in a loop that reads no other."""

    def at(whole: Value, index: Value) -> tuple[list[Value], list[int]]:
        return [index, *[hlo.full(index, 0)] * (whole.rank - 1)], [1, *whole.shape[1:]]

    def item(whole: Value, index: Value) -> Value:
        starts, sizes = at(whole, index)
        part = Type(sizes, whole.dtype)
        return hlo.emit("dynamic_slice", [whole, *starts], part, slice_sizes=integers(sizes))

    def trip(index: Value, results: Value) -> list[Value]:
        row = _product(item(x, index), item(codes, item(picks, index).reshape(())), -2)
        updated = hlo.emit("dynamic_update_slice", [results, row, *at(results, index)[0]], results)
        return [index + 1, updated]

    results = Type((*x.shape[:-1], codes.shape[-1]), x.dtype)
    state = [hlo.full(Type((), torch.int32), 0), hlo.full(results, 0)]
    more = hlo.region(state, lambda index, _: [index < x.shape[0]])
    return hlo.emit_many("while", state, state, more, hlo.region(state, trip))[1]


@dataclass(frozen=True)
class Rows:
    """Keys or values: a row for each token, of each sequence and head."""

    codes: Tensor
    scales: Tensor | None = None

    @classmethod
    def encode(cls, x: Tensor, name: str) -> "Rows":
        if name in FLOATS:
            return cls(x.to(stored_type(name)))
        scales = x.abs().amax(-1, keepdim=True) * (1 / _LARGEST[name])
        levels = x * scales.reciprocal()
        if name == "int4":
            low, high = (levels.round() + _INT4_ZERO).chunk(2, -1)
            levels = low + 16 * high
        return cls((levels.round() if name == "int8" else levels).to(_CODES[name]), scales)

    def decode(self, dtype: torch.dtype) -> Tensor:
        levels = self.codes.to(dtype)
        if self.codes.dtype == _CODES["int4"]:
            low = (self.codes & 15).to(dtype)
            levels = torch.cat([low, (levels - low) * (1 / 16)], -1) - _INT4_ZERO
        return levels if self.scales is None else levels * self.scales

    def scores(self, queries: Tensor) -> Tensor:
        if self.scales is None:
            return queries @ self.codes.mT
        product = functools.partial(_product, axis=-1)
        return emitted("dot", product, queries, self.codes) * self.scales.mT

    def mixed(self, weights: Tensor) -> Tensor:
        if self.scales is None:
            return weights @ self.codes
        product = functools.partial(_product, axis=-2, is_summed=False)
        return emitted("dot", product, weights * self.scales.mT, self.codes)


class Matrix(torch.nn.Module):
    """A matrix or a stack of them, with the summed axis first, as the Tensor engine reads it."""

    def __init__(self, shape: Sequence[int], name: str, dtype: torch.dtype, has_bias: bool) -> None:
        super().__init__()
        *stack, terms, columns = shape
        rows, row = parts(terms, 2 if name == "int4" else 1), [*stack, *[1] * len(stack), columns]
        self.weight = meta([*stack, rows, columns], stored_type(name))
        self.scales = None if name in FLOATS else meta(row, dtype)
        self.bias = meta(row, dtype) if has_bias else None

    def multiply(self, x: Tensor, picks: Tensor | None = None) -> Tensor:
        """A stack takes a stack, or with `picks` that many of its matrices."""
        if picks is not None:
            y = emitted("dot", _picked_products, x, self.weight, picks)
        elif torch.is_grad_enabled():
            y = x @ self.weight
        else:
            y = emitted("dot", functools.partial(_product, axis=-2), x, self.weight)
        return y if self.scales is None else y * _of(self.scales, picks)

    def add_bias(self, y: Tensor, picks: Tensor | None = None) -> Tensor:
        return y if self.bias is None else y + _of(self.bias, picks)


def _of(stack: Tensor, picks: Tensor | None) -> Tensor:
    return stack if picks is None else stack[picks]
