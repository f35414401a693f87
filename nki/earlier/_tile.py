"""The earlier API's tensors: views that a mask may yet trim, and results that may yet move."""

from __future__ import annotations

from collections.abc import Callable
from copy import copy
from operator import index as as_int
from typing import Any

from .. import _trace
from .._operands import MAX_DIMS, access
from .._psum import AUTO
from .._statements import accesses
from .._tensor import DynamicSlice, MemoryRegion, NkiTensor, allocate, merge_dims
from .._trace import require
from ..language import memory
from ._index import NEW_AXIS, Box, Index, Mask, broadcast, common, is_empty

# Their dst's own dimensions mean something, or it cannot be one of their inputs.
FIXED_OPCODES = ("IndexValueInst", "AffineSelectOp", "StreamTransposeOp")
MATMUL_INPUTS = ("stationary", "moving")


def is_too_deep(view: NkiTensor) -> bool:
    return len(merge_dims(view.get_pattern()[1:])) >= MAX_DIMS


def copy_view(dst: NkiTensor, src: NkiTensor) -> None:
    """Broadcasts, and takes more dimensions than one instruction does."""
    if src.size != dst.size:
        src = with_rank(src, dst.ndim)
        is_spread = src.on_chip and dst.on_chip and src.shape[0] != dst.shape[0]
        src = memory.broadcast_to(src, dst.shape) if is_spread else src.broadcast_to(dst.shape)
    if not (is_too_deep(dst) or is_too_deep(src)):
        return memory.assign(dst, src)
    dst, src = (dst.reshape(src.shape), src) if is_too_deep(src) else (dst, src.reshape(dst.shape))
    for at in range(dst.shape[1]):
        copy_view(dst.select(1, at), src.select(1, at))


def with_rank(view: NkiTensor, rank: int) -> NkiTensor:
    """New axes go behind the partitions."""
    return view.replace_axes(1, 1, [[1, 1]] * (rank - view.ndim)) if rank > view.ndim else view


def compacted(view: NkiTensor) -> NkiTensor:
    if not (view.on_chip and is_too_deep(view)):
        return view
    copy_view(dense := allocate(view.shape, view.dtype), view)
    return dense


def as_indices(view: NkiTensor, key: Any) -> list[Any]:
    """An Index, or a tile of indices, for each of the view's axes."""
    items = list(key) if isinstance(key, tuple) else [key]
    named = sum(item is not None and item is not ... for item in items)
    require(named <= view.ndim, f"{view} has {view.ndim} axes, and this indexes {named}")
    gap = next((at for at, item in enumerate(items) if item is ...), len(items))
    items[gap : gap + 1] = [slice(None)] * (view.ndim - named)
    if view.on_chip and hasattr(items[0], "__index__") and not has_indices(items):
        items[0] = DynamicSlice(as_int(items[0]) % view.shape[0], 1)
    kept = [item is None or isinstance(item, slice | DynamicSlice | Tile) for item in items]
    is_mixed = has_indices(items) and any(isinstance(i, slice | DynamicSlice) for i in items)
    require(not is_mixed, "a tensor takes either slices or nl.arange's indices")
    indices: list[Any] = []
    for at, item in enumerate(items):
        size = view.shape[len(indices)] if item is not None else 1
        if isinstance(item, slice | DynamicSlice):
            indices.append(Index.along(as_range(item, size), sum(kept[:at]), sum(kept)))
        elif isinstance(item, Index | Tile):
            indices.append(item)
        elif item is not None:
            indices.append(Index(item + size * (item < 0), [NEW_AXIS] * sum(kept)))
    return indices


def has_indices(items: list[Any]) -> bool:
    return any(isinstance(item, Index) for item in items)


def as_range(item: slice | DynamicSlice, size: int) -> range:
    """It may pass the end, for a mask to trim."""
    if isinstance(item, DynamicSlice):
        return range(item.start, item.start + item.size)
    start, stop = item.start or 0, size if item.stop is None else item.stop
    return range(start + size * (start < 0), stop + size * (stop < 0), item.step or 1)


class Tile:
    def __init__(self, view: NkiTensor) -> None:
        self._view = view if view.ndim > 1 or not view.on_chip else with_rank(view, 2)
        self.margins: list[Index] = []  # negative where it is outside its tensor
        self.origins: list[object] = []  # of its indices' axes
        self.mask = Mask()
        # For the result of a call: what the call wrote of it, and the instruction if it was one.
        self.written: Box | None = None
        self.maker: Any = None
        self._move_back: Callable[[], None] | None = None

    shape = property(lambda tile: tile._view.shape)
    dtype = property(lambda tile: tile._view.dtype)
    ndim = property(lambda tile: tile._view.ndim)
    size = property(lambda tile: tile._view.size)
    itemsize = property(lambda tile: tile._view.itemsize)
    buffer = property(lambda tile: tile._view.buffer)
    __array_ufunc__ = None

    def __repr__(self) -> str:
        return repr(self._view)

    def __len__(self) -> int:
        return len(self._view)

    def __bool__(self) -> bool:
        return bool(self._view)

    def _settle(self) -> None:
        """Its storage is about to be used, so the result must be there, and stay there."""
        if self._move_back:
            self._move_back()
        self._move_back = self.maker = None

    def trimmed(self, box: Box | None = None) -> NkiTensor:
        """The view, for an instruction to use. An axis of one element is left to broadcast."""
        self._settle()
        view = self._view
        if vars(view.storage).pop("awaits_zeros", False):
            memory.assign(NkiTensor(view.storage, view.buffer), 0)
        box = {at: kept for at, kept in (box or {}).items() if view.shape[at : at + 1] > (1,)}
        is_inside = all(margin.least(box) >= 0 for margin in self.margins)
        require(is_inside, f"an index is outside {view.storage.name}; trim it with a mask")
        for at, kept in box.items():
            count = len(range(kept.start, min(kept.stop, view.shape[at])))
            if at == 0 and view.vector_offset:
                require(kept.start == 0, "a mask on gathered rows must keep the first")
                view = view.changed(shape=(count, *view.shape[1:]))
            else:
                view = view.narrow(at, kept.start, count)
        return view

    def __getitem__(self, key: Any) -> Tile:
        if isinstance(key, Mask | bool):
            self._settle()
            masked = copy(self)
            masked.mask = self.mask & key
            return masked
        self._settle()
        view = self.trimmed() if self.margins else self._view
        indices = as_indices(view, key)
        picked = [(dim, item) for dim, item in enumerate(indices) if isinstance(item, Tile)]
        for dim, item in picked:
            rank = max([len(each.axes) for each in indices if isinstance(each, Index)] + [1])
            indices[dim] = Index.along(range(item.shape[0]), 0, rank) * 0
        tile = self._at(view, indices)
        for dim, item in picked:
            require(len(picked) == 1 and item.size == item.shape[0], "one column may hold indices")
            is_vector = item.size > 1
            require(not is_vector or not view.on_chip, "a column of indices applies to HBM")
            offset = item.trimmed(), view.strides[dim]
            tile._view = tile._view.changed(
                **{"vector_offset" if is_vector else "scalar_offset": offset}
            )
        return tile

    @staticmethod
    def _at(view: NkiTensor, indices: list[Index]) -> Tile:
        shapes = broadcast([index.axes or [NEW_AXIS] for index in indices])
        indices = [Index(index.base, axes) for index, axes in zip(indices, shapes, strict=True)]
        strided = [index * stride for index, stride in zip(indices, view.strides, strict=True)]
        place = sum(strided[view.on_chip :], indices[0] * 0)
        dims = [[axis.step, axis.size] for axis in place.axes]
        fields = {"start": view.start + place.base}
        if view.on_chip:
            first, *rest = strided[0].axes
            is_apart = not any(a.step and a.size > 1 for a in (place.axes[0], *rest))
            require(is_apart, "the first axis of the indices, and no other, picks the partitions")
            dims[0][0], fields["partition"] = first.step, view.partition + indices[0].base
        tile = Tile(view.with_dims(dims, **fields))
        tile.origins = [axis.origin for axis in place.axes]
        for index, size in zip(indices, view.shape, strict=True):
            tile.margins += [each for each in (index, size - 1 - index) if each.least({}) < 0]
        return tile

    def __setitem__(self, key: Any, value: Any) -> None:
        self[key].assign(value)

    def assign(self, value: Any, mask: Any = None) -> None:
        if hasattr(value, "fold_into"):
            return value.fold_into(self)
        is_tile = isinstance(value, Tile)
        box = (self.mask & mask & (value.mask if is_tile else None)).box()
        box = common(box, value.kept() if is_tile else {})
        if is_empty(box) or (is_tile and not value._move_back and is_same(self._view, value._view)):
            return None
        dst = self.trimmed(box)
        dst.storage.is_changed = True
        if is_tile and value.move_to(dst, box):
            return None
        dst.storage.holds_other_writes = True
        return copy_view(dst, value.trimmed(box)) if is_tile else memory.assign(dst, value)

    def kept(self) -> Box:
        """A masked result leaves the rest of what it is assigned to as it was."""
        return {} if vars(self._view.storage).get("is_changed") else self.written or {}

    def move_to(self, dst: NkiTensor, box: Box, adds: bool = False) -> bool:
        """Has the instruction that just made this result write there instead, if it can."""
        maker, block, own = self.maker, _trace.current().block, self._view
        if self._move_back or not maker or block[-1] is not maker or box != self.written:
            return False
        part, is_matmul = self.trimmed(box), maker.opcode.startswith("MatMul")
        is_rounded_once = own.dtype == "float32" and "float" in dst.dtype and not is_matmul
        is_alike = (dst.buffer, dst.shape[0], dst.size) == (own.buffer, part.shape[0], part.size)
        if not is_alike or not (own.dtype == dst.dtype or is_rounded_once):
            return False
        if maker.opcode in FIXED_OPCODES or is_too_deep(dst) or dst.is_indirect():
            return False
        original, place = copy(maker), access(dst)
        if any(a.tensor is dst.storage and vars(a) != vars(place) for a in accesses(maker)):
            return False
        maker.dst = place
        if adds:
            maker.accumulate = AUTO
        elif not is_matmul:
            dst.storage.holds_other_writes = True

        def move_back() -> None:
            """The result is used again, and so needs a place of its own after all."""
            added: list[Any] = []
            if is_matmul:
                vars(original).update(
                    (k, copy(v)) for k, v in vars(maker).items() if k in MATMUL_INPUTS
                )
                added.append(original)
            else:
                maker.dst = original.dst
                with _trace.inside(added):
                    copy_view(dst, part)
            behind = block.index(maker) + 1
            block[behind:behind] = added

        self._move_back = move_back
        return True

    def accumulate(self, product: Any) -> bool:
        """`psum += nc_matmul(...)` is one instruction, whose first write replaces any zeros."""
        storage, maker = self._view.storage, getattr(product, "maker", None)
        is_product = maker and maker.opcode == "MatMulOp" and "stationary" in vars(maker)
        if not is_product or vars(storage).get("holds_other_writes"):
            return False
        if self.buffer is not MemoryRegion.psum or self.mask.margins:
            return False
        box, whole = product.kept(), NkiTensor(storage, self.buffer)
        awaits_zeros = vars(storage).pop("awaits_zeros", False)
        dst = self.trimmed(box)
        is_moved = product.move_to(dst, box, adds=True)
        storage.is_changed = True
        if awaits_zeros and not is_moved:
            storage.awaits_zeros = True
        elif awaits_zeros and dst.size != whole.size:
            block = _trace.current().block
            last = block.pop()
            memory.assign(whole, 0)
            block.append(last)
        return is_moved

    def reshape(self, shape: Any) -> Tile:
        return Tile(self.trimmed().reshape(shape))

    def view(self, dtype: Any) -> Tile:
        return Tile(self.trimmed().view(dtype))

    def expand_dims(self, axis: Any) -> Tile:
        return Tile(memory.expand_dims(self.trimmed(), axis))

    def assert_shape(self, shape: Any) -> Tile:
        require(self.shape == tuple(shape), f"{self} does not have the shape {tuple(shape)}")
        return self

    def broadcast_to(self, shape: Any) -> Tile:
        view = with_rank(self.trimmed(), len(shape)) if self._view.on_chip else self.trimmed()
        if view.on_chip and view.shape[0] != shape[0]:
            return Tile(memory.broadcast_to(view, shape))
        return Tile(view.broadcast_to(shape))


def is_same(first: NkiTensor, second: NkiTensor) -> bool:
    return vars(first) == vars(second)


def result_of(make: Callable[[], NkiTensor], box: Box | None = None) -> Tile:
    """Wraps what `make` allocates and fills."""
    block = _trace.current().block
    first = max(0, len(block) - 1)  # the result of the latest instruction may move here
    tile = Tile(make())
    tile.written, storage = box or {}, tile._view.storage
    users = [each for each in block[first:] if any(a.tensor is storage for a in accesses(each))]
    if (
        users
        and users == block[-1:]
        and getattr(vars(users[0]).get("dst"), "tensor", None) is storage
    ):
        tile.maker = users[0]
    storage.is_changed = False
    storage.holds_other_writes = not (tile.maker and tile.maker.opcode == "MatMulOp")
    return tile
