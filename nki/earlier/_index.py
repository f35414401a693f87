"""Indices made of nl.arange and nl.mgrid, and the masks that comparing them gives."""

from __future__ import annotations

from collections.abc import Sequence
from operator import index as as_int
from typing import Any, NamedTuple

from .._trace import require, unsupported

Box = dict[int, range]  # what a mask keeps of each axis that it trims


class IndexAxis(NamedTuple):
    size: int
    step: int
    origin: object  # the same in all that is made of one arange


NEW_AXIS = IndexAxis(1, 0, None)


def broadcast(shapes: Sequence[Sequence[IndexAxis]]) -> list[list[IndexAxis]]:
    """Aligned as numpy does, with the same sizes."""
    rank = max(map(len, shapes))
    padded = [[NEW_AXIS] * (rank - len(axes)) + list(axes) for axes in shapes]
    widest = [max(each, key=lambda axis: axis.size) for each in zip(*padded, strict=True)]
    for axes in padded:
        for at, (axis, wide) in enumerate(zip(axes, widest, strict=True)):
            require(axis.size in (1, wide.size), f"indices of {axis.size} and {wide.size} meet")
            axes[at] = wide._replace(step=axis.step if axis.size == wide.size else 0)
    return padded


class Index:
    """An array of integers that is `base`, plus a step along each axis."""

    def __init__(self, base: Any, axes: Sequence[IndexAxis] = ()) -> None:
        self.base, self.axes = as_int(base), tuple(axes)

    @staticmethod
    def along(values: range, at: int = 0, rank: int = 1) -> Index:
        axes = [NEW_AXIS] * rank
        axes[at] = IndexAxis(len(values), values.step, object())
        return Index(values.start, axes)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(axis.size for axis in self.axes)

    def least(self, box: Box) -> int:
        kept = (box.get(at, range(axis.size)) for at, axis in enumerate(self.axes))
        pairs = zip(self.axes, kept, strict=True)
        return self.base + sum(min(a.step * k.start, a.step * (k.stop - 1)) for a, k in pairs)

    def __getitem__(self, key: Any) -> Index:
        items, own = key if isinstance(key, tuple) else (key,), iter(self.axes)
        require(all(item in (None, slice(None)) for item in items), "an index takes : and None")
        return Index(
            self.base, [*(NEW_AXIS if item is None else next(own) for item in items), *own]
        )

    def __add__(self, other: Any) -> Index:
        if not isinstance(other, Index):
            return (
                Index(self.base + other, self.axes)
                if hasattr(other, "__index__")
                else NotImplemented
            )
        pairs = zip(*broadcast([self.axes, other.axes]), strict=True)
        return Index(self.base + other.base, [a._replace(step=a.step + b.step) for a, b in pairs])

    def __mul__(self, factor: Any) -> Index:
        factor = as_int(factor)
        return Index(self.base * factor, [a._replace(step=a.step * factor) for a in self.axes])

    __radd__, __rmul__ = __add__, __mul__
    __array_ufunc__ = None  # so that numpy's integers leave the sums to these

    def __neg__(self) -> Index:
        return self * -1

    def __sub__(self, other: Any) -> Index:
        return self + -other

    def __rsub__(self, other: Any) -> Index:
        return -self + other

    def __floordiv__(self, _: object) -> Index:
        unsupported("// and % of an index; give each part an nl.arange of its own")

    __mod__ = __floordiv__

    def __ge__(self, other: Any) -> Mask:
        return Mask([self - other])

    def __gt__(self, other: Any) -> Mask:
        return Mask([self - other - 1])

    def __le__(self, other: Any) -> Mask:
        return Mask([-self + other])

    def __lt__(self, other: Any) -> Mask:
        return Mask([-self + other - 1])

    def __eq__(self, other: Any) -> Mask:  # type: ignore[override]
        return (self >= other) & (self <= other)


class Mask:
    """True where none of its margins is negative."""

    def __init__(self, margins: Sequence[Index] = ()) -> None:
        self.margins = list(margins)

    @staticmethod
    def of(value: Any) -> Mask:
        if isinstance(value, Mask):
            return value
        return Mask() if value is None or value else Mask([Index(-1)])

    @staticmethod
    def around(box: Box) -> Mask:
        indices = {at: Index.along(range(kept.stop + 1), at, at + 1) for at, kept in box.items()}
        ends = [(index - box[at].start, box[at].stop - 1 - index) for at, index in indices.items()]
        return Mask([margin for pair in ends for margin in pair])

    def __and__(self, other: Any) -> Mask:
        return Mask(self.margins + Mask.of(other).margins)

    __rand__ = __and__

    def __invert__(self) -> Mask:
        require(len(self.margins) == 1, "~ applies to one comparison")
        return Mask([-self.margins[0] - 1])

    def __or__(self, _: object) -> Mask:
        unsupported("| of masks")

    def __bool__(self) -> bool:
        unsupported("`and`, `or` and `if` on a mask; join masks with &")

    def cuts(self) -> list[tuple[int, object, range]]:
        """For each margin that drops something: its axis, that one's origin, and what it keeps."""
        found = []
        for margin in self.margins:
            if margin.least({}) >= 0:
                continue
            if (-margin).least({}) > 0:
                return [(0, None, range(0))]
            moving = [(at, a) for at, a in enumerate(margin.axes) if a.step and a.size > 1]
            if len(moving) > 1:
                unsupported("a mask that compares two axes; use nisa.affine_select")
            at, (size, step, origin) = moving[0]
            kept = (
                range(-(margin.base // step), size) if step > 0 else range(margin.base // -step + 1)
            )
            found.append((at, origin, kept))
        return found

    def box(self) -> Box:
        return common(*({at: kept} for at, _, kept in self.cuts()))


def common(*boxes: Box) -> Box:
    result: Box = {}
    for box in boxes:
        for at, kept in box.items():
            other = result.get(at, kept)
            result[at] = range(max(kept.start, other.start), min(kept.stop, other.stop))
    return result


def is_empty(box: Box) -> bool:
    return not all(box.values())


def arange(*bounds: int) -> Index:
    return Index.along(range(*bounds))


class IndexGrid(tuple[Index, ...]):
    p, x, y, z = (property(lambda indices, at=at: indices[at]) for at in range(4))  # type: ignore[misc]


class GridMaker:
    def __getitem__(self, key: Any) -> Index | IndexGrid:
        items = key if isinstance(key, tuple) else (key,)
        ranges = [range(item.start or 0, item.stop, item.step or 1) for item in items]
        indices = IndexGrid(Index.along(each, at, len(items)) for at, each in enumerate(ranges))
        return indices if isinstance(key, tuple) else indices[0]
