"""PyTorch's views, which are strides into a storage, as StableHLO's values.

No view op has a lowering. A tensor is read from its storage when an op needs it, and written back
when one changes it, so every alias sees every change, as in PyTorch.
"""

import math
from dataclasses import dataclass
from typing import Any

import torch

from . import hlo
from .hlo import Value
from .text import CannotLowerError, Type


@dataclass(frozen=True)
class Strides:
    shape: tuple[int, ...]
    steps: tuple[int, ...]
    offset: int

    @staticmethod
    def of(tensor: Any) -> "Strides":
        return Strides(tuple(tensor.shape), tuple(tensor.stride()), tensor.storage_offset())

    @property
    def moving(self) -> list[int]:
        """The axes that reach other elements, outermost first."""
        axes = [i for i, size in enumerate(self.shape) if size > 1 and self.steps[i]]
        return sorted(axes, key=lambda axis: -self.steps[axis])

    @property
    def end(self) -> int:
        return self.offset + 1 + sum((self.shape[i] - 1) * self.steps[i] for i in self.moving)

    @property
    def runs(self) -> list[tuple[int, int]]:
        """Sizes and steps with contiguous axes merged: the same for the same elements."""
        runs: list[tuple[int, int]] = []
        for axis in self.moving:
            size, step = self.shape[axis], self.steps[axis]
            runs.append(
                (size * runs.pop()[0] if runs and runs[-1][1] == size * step else size, step)
            )
        return runs

    def has_elements_of(self, other: "Strides") -> bool:
        return (self.offset, self.runs) == (other.offset, other.runs)

    def to_stored_order(self, x: Value) -> Value:
        """Leaves only the moving axes, outermost first."""
        moving, rank = self.moving, len(self.shape)
        sizes = [size if axis in moving else 1 for axis, size in enumerate(self.shape)]
        once = x.slice([0] * rank, sizes, [1] * rank).reshape(size for size in sizes if size > 1)
        return once.permute(sorted(moving).index(axis) for axis in moving)

    def from_stored_order(self, x: Value) -> Value:
        moving = self.moving
        ordered = x.reshape(self.shape[axis] for axis in moving)
        ordered = ordered.permute(moving.index(axis) for axis in sorted(moving))
        if ordered.size == math.prod(self.shape):
            return ordered.reshape(self.shape)
        return ordered.spread(self.shape, sorted(moving))


@dataclass(frozen=True)
class _Box:
    """A view as a slice of its storage, once that has been reshaped to `grid`."""

    grid: list[int]
    starts: list[int]
    sizes: list[int]
    steps: list[int]


def _box(view: Strides, start: int, length: int) -> _Box | None:
    box, moving = _Box([], [], [], []), view.moving
    for at, axis in enumerate(moving):
        row = math.gcd(view.steps[axis], length)
        reach = sum((view.shape[inner] - 1) * view.steps[inner] for inner in moving[at + 1 :])
        if start % row + reach >= row:
            return None
        box.grid.append(length // row)
        box.starts.append(start // row)
        box.sizes.append(view.shape[axis])
        box.steps.append(view.steps[axis] // row)
        length, start = row, start % row
    return _Box([*box.grid, length], [*box.starts, start], [*box.sizes, 1], [*box.steps, 1])


def _positions(view: Strides, start: int) -> Value:
    shape = [*(view.shape[axis] for axis in view.moving), 1]
    terms = (hlo.iota(shape, at) * view.steps[axis] for at, axis in enumerate(view.moving))
    return sum(terms, hlo.full(Type(shape, torch.int32), start))


def _read_flat(flat: Value, view: Strides, start: int) -> Value:
    box = _box(view, start, flat.size)
    if box:
        return view.from_stored_order(
            flat.reshape(box.grid).slice(box.starts, box.sizes, box.steps)
        )
    return view.from_stored_order(hlo.take(flat, _positions(view, start), [0]))


def _write_flat(flat: Value, view: Strides, start: int, x: Value) -> Value:
    box, stored = _box(view, start, flat.size), view.to_stored_order(x)
    if not box:
        return hlo.put(flat, _positions(view, start), [0], stored, "replace")
    grid, stored = flat.reshape(box.grid), stored.reshape(box.sizes)
    if set(box.steps) == {1}:
        starts = [hlo.constant(first, torch.int32) for first in box.starts]
        return hlo.emit("dynamic_update_slice", [grid, stored, *starts], grid).reshape(flat.shape)
    axes = zip(box.grid, box.starts, box.sizes, box.steps, strict=True)
    edges = [(first, n - first - (size - 1) * step - 1, step - 1) for n, first, size, step in axes]
    is_written = hlo.full(Type(box.sizes, torch.bool), True).pad(False, edges)
    return hlo.where(is_written, stored.pad(0, edges), grid).reshape(flat.shape)


def _reinterpret(flat: Value, dtype: torch.dtype) -> Value:
    """The same bytes as another type."""
    if flat.dtype == dtype:
        return flat
    if flat.dtype.is_complex:
        parts = hlo.stack([hlo.part("real", flat), hlo.part("imag", flat)])
        return _reinterpret(parts.reshape([parts.size]), dtype)
    if dtype.is_complex:
        real = _reinterpret(flat, dtype.to_real())
        count = real.size // 2
        return hlo.complex_of(real.slice([0], [count], [2]), real.slice([1], [count], [2]))
    if flat.dtype == torch.bool:
        return _reinterpret(flat.to(torch.uint8), dtype)
    if dtype == torch.bool:
        return _reinterpret(flat, torch.uint8).to(dtype)
    group = dtype.itemsize // flat.dtype.itemsize
    if group > 1:
        flat = flat.pad(0, [(0, -flat.size % group)])
        flat = flat.reshape((flat.size // group, group))
    bits = flat.bitcast(dtype)
    return bits.reshape([bits.size])


@dataclass
class Storage:
    """What a storage holds now, as the last tensor that covered all of it."""

    value: Value
    strides: Strides

    def read(self, view: Strides, dtype: torch.dtype) -> Value:
        if not math.prod(view.shape):
            return hlo.full(Type(view.shape, dtype), 0)
        if dtype == self.value.dtype and view == self.strides:
            return self.value
        if self._is_all(view, dtype):
            return view.from_stored_order(self.strides.to_stored_order(self.value))
        flat, first = self._flat(view, dtype)
        return _read_flat(flat, view, view.offset - first)

    def write(self, view: Strides, x: Value) -> None:
        if not x.size:
            return
        is_growing = view.runs == [(x.size, 1)] and not view.offset and view.end > self.strides.end
        if not self.value.size or is_growing or self._is_all(view, x.dtype):
            self.value, self.strides = x, view
            return
        flat, first = self._flat(view, x.dtype)
        self.value = _write_flat(flat, view, view.offset - first, x)
        self.strides = Strides(flat.shape, (1,), first)

    def _is_all(self, view: Strides, dtype: torch.dtype) -> bool:
        return dtype == self.value.dtype and view.has_elements_of(self.strides)

    def _flat(self, view: Strides, dtype: torch.dtype) -> tuple[Value, int]:
        """The elements in memory's order, and the first one's position."""
        own = self.strides
        stored = own.to_stored_order(self.value) if self.value.size else self.value
        if not stored.size or own.runs in ([], [(stored.size, 1)]):
            flat = stored.reshape([stored.size])
        else:  # an input with gaps between its elements
            length = own.end - own.offset
            gaps = hlo.full(Type([length + -length % own.runs[0][1]], stored.dtype), 0)
            flat = _write_flat(gaps, own, 0, self.value)
        first = own.offset * flat.dtype.itemsize // dtype.itemsize
        flat = _reinterpret(flat, dtype)
        if view.offset < first or view.end > first + flat.size:
            raise CannotLowerError("a view reaches beyond the tensor that it was made from")
        return flat, first
