"""Declaring tensors. The axes before nl.par_dim count blocks, each a tile of its own."""

from __future__ import annotations

from math import prod
from operator import index as as_int
from typing import Any

from tonga_penguin.dtype import as_dtype

from .._pinned import pin
from .._tensor import MEMORIES, MemoryRegion, allocate
from .._trace import require
from ._grid import launch
from ._tile import Tile
from .compiler import Allocation


class par_dim(int):
    pass


class Blocks:
    """A block is allocated, and filled, when it is first used."""

    def __init__(self, shape: tuple[int, ...], rank: int, dtype: Any, make: Any) -> None:
        self.shape, self.ndim, self.dtype = shape, len(shape), as_dtype(dtype)
        self.rank, self.make = rank, make
        self.tiles: dict[tuple[int, ...], Tile] = {}

    def __getitem__(self, key: Any) -> Tile | Blocks:
        items = key if isinstance(key, tuple) else (key,)
        chosen = items[: self.rank]
        require(all(hasattr(item, "__index__") for item in chosen), "a block's index is a number")
        block = tuple(map(as_int, chosen))
        is_inside = all(0 <= at < size for at, size in zip(block, self.shape, strict=False))
        require(is_inside, f"there is no block {block} in the shape {self.shape}")
        if left := self.rank - len(block):
            return Blocks(self.shape[len(block) :], left, self.dtype, lambda at: self[block + at])
        if block not in self.tiles:
            self.tiles[block] = self.make(block)
        return self.tiles[block][items[self.rank :]]

    def __setitem__(self, key: Any, value: Any) -> None:
        part = self if key is ... else self[key]
        if isinstance(part, Tile):
            return part.assign(value)
        for at in range(part.shape[0]):
            part[at] = value[at] if isinstance(value, Blocks) else value


def declare(shape: Any, dtype: Any, buffer: Any, name: str, fill: Any = None) -> Tile | Blocks:
    shape = (shape,) if hasattr(shape, "__index__") else tuple(shape)
    region = MemoryRegion(getattr(buffer, "region", buffer) or MemoryRegion.sbuf)
    marked = [at for at, size in enumerate(shape) if isinstance(size, par_dim)]
    rank = marked[0] if marked and region in MEMORIES else 0
    shape = tuple(map(int, shape))
    if isinstance(buffer, Allocation):
        buffer = launch().once(lambda: buffer, shape)

    def make(block: tuple[int, ...]) -> Tile:
        view = allocate(shape[rank:], dtype, region, name)
        if isinstance(buffer, Allocation):
            size = prod(view.shape[1:]) * view.itemsize
            pin(view, *buffer.locate(block, view.shape[0], size))
        tile = Tile(view)
        if region is MemoryRegion.psum and fill == 0:
            view.storage.awaits_zeros = True
        elif fill is not None:
            tile.assign(fill)
        return tile

    if region is MemoryRegion.shared_hbm:
        return launch().once(lambda: make(()), shape)
    return Blocks(shape, rank, dtype, make) if rank else make(())
