"""NkiTensor: a strided view of a tensor in HBM, SBUF or PSUM."""

from __future__ import annotations

import builtins
from collections.abc import Callable
from enum import Enum
from math import prod
from operator import index as as_int
from typing import Any

from tonga_penguin import affine
from tonga_penguin.dtype import DType, as_dtype
from tonga_penguin.graph import Tensor
from tonga_penguin.nodes import user_position

from . import _trace
from ._objects import NKIObject
from ._trace import refuse, require, require_capability, target, unsupported

PARTITIONS = 128
INDEX_GROUP = 16  # the partitions that share a list of offsets, on all engines but Tensor
ONE_INDIRECTION = "a view takes one scalar_offset or one vector_offset"


class MemoryRegion(Enum):
    sbuf = "sbuf"
    psum = "psum"
    private_hbm = "private_hbm"
    shared_hbm = "shared_hbm"


MEMORIES = {MemoryRegion.sbuf: "SBUF", MemoryRegion.psum: "PSUM"}


class DynamicSlice:
    def __init__(self, start: Any, size: Any) -> None:
        self.start, self.size = start, size


def row_major(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(prod(shape[axis + 1 :]) for axis in range(len(shape)))


def as_position(value: Any) -> Any:
    """An int or an expression, from anything that may stand for one."""
    if type(value) is int:
        return value
    return affine.from_form(affine.form_of(getattr(value, "register_value", value)))


def is_dynamic(value: Any) -> bool:
    """Whether only the chip knows it, so that it is checked when it runs."""
    if type(value) is int:
        return False
    atoms = affine.leaves(value.form)
    return any(kind == affine.REGISTER or not affine.axes[at].site for kind, at in atoms)


def infer_size(shape: Any, total: int) -> tuple[int, ...]:
    sizes = tuple(map(as_int, shape))
    known = prod(size for size in sizes if size != -1)
    sizes = tuple(total // max(known, 1) if size == -1 else size for size in sizes)
    require(prod(sizes) == total, f"cannot arrange {total} elements as {tuple(shape)}")
    return sizes


def merge_dims(dims: list[list[Any]]) -> list[list[Any]]:
    """The same elements in as few [step, count] pairs as there can be."""
    merged: list[list[Any]] = []
    for step, count in dims:
        if type(count) is int and count == 1:
            continue
        if merged and type(count) is int and merged[-1][0] == step * count:
            merged[-1] = [step, merged[-1][1] * count]
        else:
            merged.append([step, count])
    return merged


def restride(dims: list[list[int]], shape: tuple[int, ...]) -> tuple[int, ...] | None:
    """The strides that give the same elements another shape, if any do."""
    runs, strides = merge_dims(dims), []
    step = left = 1
    for size in reversed(shape):
        if left == 1 and size != 1 and runs:
            step, left = runs.pop()
        if size == 0 or left % size:
            return None
        strides.append(step)
        step, left = step * size, left // size
    return tuple(reversed(strides))


class NkiTensor(NKIObject):
    """On the chip, axis 0 is the partitions, and `start` counts from the first of a partition."""

    assign: Callable[..., None]  # nki.language's, which is made of instructions that take views

    def __init__(self, storage: Tensor, buffer: MemoryRegion) -> None:
        self.storage = storage
        self.buffer = buffer
        self.on_chip = buffer in MEMORIES
        self.dtype: DType = storage.dtype
        self.shape: tuple[Any, ...] = storage.shape
        self.strides = row_major(storage.shape)
        self.start: Any = 0
        self.partition: Any = 0
        self.copy_index: Any = None  # which of several rotating buffers
        # A tile of indices, and the elements that each index steps over.
        self.scalar_offset: tuple[NkiTensor, int] | None = None
        self.vector_offset: tuple[NkiTensor, int] | None = None
        # The arguments of `indirect`: the plain view, its offsets, and their number if given.
        self.indirection: tuple[NkiTensor, NkiTensor, int | None] | None = None

    def changed(self, **fields: Any) -> NkiTensor:
        view = object.__new__(NkiTensor)
        view.__dict__ = {**self.__dict__, **fields}
        return view

    def with_dims(self, dims: list[Any], **fields: Any) -> NkiTensor:
        if self.indirection:
            unsupported("a view of the result of `indirect`")
        shape, strides = tuple(dim[1] for dim in dims), tuple(dim[0] for dim in dims)
        return self.changed(shape=shape, strides=strides, **fields)

    @property
    def name(self) -> str:
        return str(self.storage.name)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Any:
        return prod(self.shape)

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def row_elements(self) -> int:
        """In each partition of its storage."""
        return max(1, prod(self.storage.shape[1:]) * self.storage.dtype.itemsize // self.itemsize)

    @property
    def offset(self) -> Any:
        return self.start + self.partition * self.row_elements

    def __repr__(self) -> str:
        largest = [affine.value_range(size)[1] for size in self.shape]
        return f"{self.dtype}{largest} in {self.storage.memory}"

    def __len__(self) -> int:
        return as_int(self.shape[0])

    def __bool__(self) -> bool:
        """`if bias:` asks whether it was given. Of a comparison, that cannot be what is meant."""
        if vars(self.storage).get("is_comparison"):
            refuse("a tensor's values are only known on the chip, so Python cannot test them")
        return True

    def get_pattern(self) -> list[list[Any]]:
        return [[step, count] for step, count in zip(self.strides, self.shape, strict=True)]

    def is_contiguous(self) -> bool:
        free = self.get_pattern()[self.on_chip :]
        return [step for step, _ in merge_dims(free)] in ([], [1])

    def is_indirect(self) -> bool:
        return bool(self.scalar_offset or self.vector_offset or self.indirection)

    def axis(self, dim: int) -> int:
        require(-self.ndim <= dim < self.ndim, f"{self} has no axis {dim}")
        return dim % self.ndim

    def is_partition_axis(self, dim: int) -> bool:
        return dim == 0 and (self.on_chip or self.vector_offset is not None)

    def free_axis(self, dim: int) -> int:
        dim = self.axis(dim)
        require(not self.is_partition_axis(dim), "axis 0 is the partitions, and must stay so")
        return dim

    def narrow(self, dim: int, first: Any, count: Any, step: int = 1) -> NkiTensor:
        first, count = as_position(first), as_int(count)
        last = first + (count - 1) * step
        if count < 0 or not (
            count == 0 or is_dynamic(first) or (first >= 0 and last < self.shape[dim])
        ):
            refuse(f"elements {first} to {last} are not within axis {dim} of {self}")
        dims = self.get_pattern()
        dims[dim] = [dims[dim][0] * step, count]
        if dim == 0 and self.on_chip:
            moved = self.partition + first * (self.strides[0] // self.row_elements)
            return self.with_dims(dims, partition=moved)
        if dim == 0 and self.vector_offset:
            unsupported("slicing an axis that has a vector_offset")
        return self.with_dims(dims, start=self.start + first * self.strides[dim])

    def slice(self, dim: int, start: Any, end: Any, step: int = 1) -> NkiTensor:
        require(step > 0, "a slice's step must be positive")
        start, end = as_position(start), as_position(end)
        return self.narrow(self.axis(dim), start, (end - start + step - 1) // step, as_int(step))

    def select(self, dim: int, index: Any) -> NkiTensor:
        """A tile keeps its partition axis, and at least one other."""
        dim = self.axis(dim)
        if isinstance(index, NkiTensor):
            require(not self.is_indirect(), ONE_INDIRECTION)
            view = self.narrow(self.free_axis(dim), 0, 1)
            view.scalar_offset = index, self.strides[dim]
        else:
            view = self.narrow(dim, self.from_end(dim, index), 1)
        return view if self.on_chip and (dim == 0 or self.ndim == 2) else view.squeeze_dim(dim)

    def from_end(self, dim: int, position: Any) -> Any:
        position = as_position(position)
        return position + self.shape[dim] if not is_dynamic(position) and position < 0 else position

    def __getitem__(self, key: Any) -> NkiTensor:
        items = list(key) if isinstance(key, tuple) else [key]
        named = sum(item is not None and item is not ... for item in items)
        if named > self.ndim:
            refuse(f"{self} has {self.ndim} axes, and this indexes {named}")
        if not any(item is ... for item in items):
            items.append(...)
        view, dim = self, self.ndim
        for item in reversed(items):  # so that dropping an axis moves none that is to come
            dim -= self.ndim - named if item is ... else item is not None
            view = view if item is ... else view.index_axis(dim, item)
        return view

    def index_axis(self, dim: int, item: Any) -> NkiTensor:
        if item is None:
            return self.expand_dim(dim)
        if isinstance(item, DynamicSlice):
            return self.narrow(dim, item.start, item.size)
        if not isinstance(item, builtins.slice):
            return self.select(dim, item)
        if item.start is None and item.stop is None and item.step is None:
            return self
        start = 0 if item.start is None else self.from_end(dim, item.start)
        stop = self.shape[dim] if item.stop is None else self.from_end(dim, item.stop)
        return self.slice(dim, start, stop, 1 if item.step is None else item.step)

    def __setitem__(self, key: Any, value: Any) -> None:
        self[key].assign(value)

    def permute(self, dims: Any) -> NkiTensor:
        require(sorted(dims) == list(range(self.ndim)), f"{dims} is not an order of {self}'s axes")
        require(dims[0] == 0 or not self.is_partition_axis(0), "the partitions must stay axis 0")
        pattern = self.get_pattern()
        return self.with_dims([pattern[dim] for dim in dims])

    def replace_axes(self, first: int, end: int, dims: list[Any]) -> NkiTensor:
        pattern = self.get_pattern()
        return self.with_dims(pattern[:first] + dims + pattern[end:])

    def broadcast(self, dim: int, size: int) -> NkiTensor:
        dim = self.free_axis(dim)
        require(self.shape[dim] == 1, f"axis {dim} of {self} must have size 1")
        return self.replace_axes(dim, dim + 1, [[0, as_int(size)]])

    def broadcast_to(self, shape: Any) -> NkiTensor:
        """Only a DMA can read a tile that is broadcast over partitions."""
        dims = [[0, 1]] * (len(shape) - self.ndim) + self.get_pattern()
        pairs = list(zip(dims, shape, strict=False))
        fits = len(dims) == len(shape) and all(d[1] in (1, n) for d, n in pairs)
        require(fits, f"cannot broadcast {self} to {tuple(shape)}")
        return self.with_dims([d if d[1] == n else [0, n] for d, n in pairs])

    def expand_dim(self, dim: int) -> NkiTensor:
        dim += (self.ndim + 1) * (dim < 0)
        require(dim > 0 or not self.is_partition_axis(0), "the partitions must stay axis 0")
        return self.replace_axes(dim, dim, [[1, 1]])

    def squeeze_dim(self, dim: int) -> NkiTensor:
        dim = self.free_axis(dim)
        require(self.shape[dim] == 1, f"axis {dim} of {self} must have size 1")
        return self.replace_axes(dim, dim + 1, [])

    def regroup(self, first: int, end: int, shape: Any) -> NkiTensor:
        """Gives axes first to end another shape."""
        shape = infer_size(shape, prod(self.shape[first:end]))
        if self.is_partition_axis(first):
            require(shape[0] == self.shape[0], f"{self} must keep its {self.shape[0]} partitions")
            first, shape = 1, shape[1:]
        strides = restride(self.get_pattern()[first:end], shape)
        if strides is None:
            refuse(f"this view of {self} is strided, and needs a copy to take the shape {shape}")
        return self.replace_axes(first, end, list(zip(strides, shape, strict=True)))

    def reshape(self, *shape: Any) -> NkiTensor:
        return self.regroup(0, self.ndim, shape if hasattr(shape[0], "__index__") else shape[0])

    def reshape_dim(self, dim: int, shape: Any) -> NkiTensor:
        return self.regroup(self.axis(dim), self.axis(dim) + 1, shape)

    def flatten_dims(self, start_dim: int, end_dim: int) -> NkiTensor:
        return self.regroup(self.axis(start_dim), self.axis(end_dim) + 1, (-1,))

    def rearrange(self, src_pattern: Any, dst_pattern: Any, fixed_sizes: Any = None) -> NkiTensor:
        before, after = (
            [(group,) if isinstance(group, str) else tuple(group) for group in pattern]
            for pattern in (src_pattern, dst_pattern)
        )
        require(len(before) == self.ndim, f"src_pattern must name the axes of {self}")
        sizes: dict[str, int] = {}
        for group, size in zip(before, self.shape, strict=True):
            known = [(fixed_sizes or {}).get(name, -1) for name in group]
            sizes.update(zip(group, infer_size(known, size), strict=True))
        order = [list(sizes).index(name) for group in after for name in group]
        moved = self.reshape(tuple(sizes.values())).permute(order)
        return moved.reshape([prod(sizes[name] for name in group) for group in after])

    def vector_select(self, dim: int, vector_offset: NkiTensor) -> NkiTensor:
        require(dim == 0, "a vector_offset selects along axis 0")
        pattern = [[self.strides[0], vector_offset.shape[0]], *self.get_pattern()[1:]]
        return self.ap(pattern, vector_offset=vector_offset)

    def rescaled(self, elements: Any, dtype: DType) -> Any:
        """A distance in this view's elements, in those of another type."""
        count, remainder = divmod(elements * self.itemsize, dtype.itemsize)
        require(remainder == 0, f"{self} is not aligned to {dtype}")
        return count

    def view(self, dtype: Any) -> NkiTensor:
        dtype = as_dtype(dtype)
        if dtype.itemsize == self.itemsize:
            return self.changed(dtype=dtype)
        *outer, (step, count) = self.get_pattern()
        require(step == 1 or count == 1, "the last axis must be contiguous")
        require(not self.is_indirect(), "an indirect view cannot change its type")
        dims = [[self.rescaled(step, dtype) if n > 1 else 0, n] for step, n in outer]
        dims.append([1, self.rescaled(count, dtype)])
        return self.with_dims(dims, dtype=dtype, start=self.rescaled(self.start, dtype))

    reinterpret_cast = view

    def ap(
        self,
        pattern: Any,
        offset: Any = None,
        scalar_offset: Any = None,
        vector_offset: NkiTensor | None = None,
        indirect_dim: int = 0,
        dtype: Any = None,
    ) -> NkiTensor:
        """Addresses the storage from the view's start, as if partitions followed one another."""
        dtype = as_dtype(dtype or self.dtype)
        dims = [[as_int(step), as_position(count)] for step, count in pattern]
        keeps_size = dtype.itemsize == self.itemsize
        require(keeps_size or not self.is_indirect(), "an indirect view cannot change its type")
        view = self.with_dims(dims, dtype=dtype)
        view.start = self.rescaled(self.start, dtype)
        if self.on_chip and dims[0][0] % view.row_elements and self.is_contiguous():
            # AWS's library also takes some of a tile's columns for a tile of that width.
            width = prod(self.shape[1:]) * self.itemsize // dtype.itemsize
            if dims[0][0] == width:
                rows, columns = divmod(as_position(offset or 0), width)
                dims[0][0], offset = view.row_elements, rows * view.row_elements + columns
                view = view.with_dims(dims)
        if offset is not None:
            view.start += as_position(offset)
            if self.on_chip:
                rows, view.start = divmod(view.start, view.row_elements)
                view.partition = self.partition + rows
        if self.on_chip and dims[0][0] % view.row_elements and dims[0][1] != 1:
            refuse(f"a pattern's first step must be a partition of {self}: {view.row_elements}")
        if scalar_offset is None and vector_offset is None:
            return view
        is_single = scalar_offset is None or vector_offset is None
        require(is_single and not self.is_indirect(), ONE_INDIRECTION)
        stride = self.rescaled(self.strides[self.axis(indirect_dim)], dtype)
        if vector_offset is not None:
            require(not self.on_chip, "a vector_offset applies to a tensor in HBM")
            view.vector_offset = vector_offset, stride
        elif self.is_partition_axis(indirect_dim):
            refuse("a tile's scalar_offset must be along a free axis; set indirect_dim")
        elif isinstance(scalar_offset, NkiTensor):
            view.scalar_offset = scalar_offset, stride
        else:
            view.start = view.start + stride * as_position(scalar_offset)
        return view

    def indirect(self, index: NkiTensor, num_elem: int | None = None) -> NkiTensor:
        """Each group of partitions reads its part of `index` as one list, partitions first."""
        require_capability("has_tensor_indirection")
        require(self.on_chip and not self.is_indirect(), "it applies to a plain view of a tile")
        is_beside = index.buffer is MemoryRegion.sbuf and index.shape[0] == self.shape[0]
        require(is_beside, f"index must be in SBUF, with the partitions of {self}")
        require(num_elem is None or num_elem > 0, "num_elem must be positive")
        _trace.current().has_indirection = True
        listed = num_elem or index.size // index.shape[0] * min(INDEX_GROUP, index.shape[0])
        return self.with_dims(
            [self.get_pattern()[0], [1, listed]], indirection=(self, index, num_elem)
        )


def partition_bytes(memory: str) -> int:
    if memory == "PSUM":
        return target("psum_banks") * target("psum_bank_bytes")
    return target("sbuf_partition_bytes") - target("sbuf_reserved_bytes")


def check_capacity(shape: tuple[int, ...], dtype: DType, memory: str) -> None:
    if not shape or not 0 < shape[0] <= PARTITIONS:
        refuse(f"a tile's first axis is its partitions, at most {PARTITIONS}, and this is {shape}")
    needed, room = prod(shape[1:]) * dtype.itemsize, partition_bytes(memory)
    if needed > room:
        refuse(
            f"{dtype}{list(shape)} needs {needed} bytes in each partition of {memory}, "
            f"which has {room}; use smaller tiles"
        )


def allocate(
    shape: Any, dtype: Any, buffer: Any = None, name: str = "", **fields: Any
) -> NkiTensor:
    trace = _trace.current()
    buffer = MemoryRegion(buffer or MemoryRegion.sbuf)
    shape = tuple(map(as_int, (shape,) if isinstance(shape, int) else shape))
    memory = MEMORIES.get(buffer, "HBM")
    if memory != "HBM":
        check_capacity(shape, as_dtype(dtype), memory)
    key = None
    if buffer is MemoryRegion.shared_hbm and trace.lnc > 1 and not fields:
        place = name or user_position(), shape, as_dtype(dtype)
        trace.shared_counts[place] = trace.shared_counts.get(place, 0) + 1
        key, fields = (place, trace.shared_counts[place]), {"attrs": {"shared": 1}}
        if key in trace.shared:
            return NkiTensor(trace.shared[key], buffer)
    name = name or f"{memory.lower()}_line_{(user_position() or (0, 0))[1]}"
    storage = Tensor(name, shape, dtype, trace.function, memory=memory, **fields)
    storage.pinned_at = None  # its first partition and byte, if the kernel chooses them
    storage.declared_in = tuple(trace.open_axes)
    if key:
        trace.shared[key] = storage
    return NkiTensor(storage, buffer)
