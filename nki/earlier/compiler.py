"""neuronxcc.nki.compiler: direct allocation, and directives."""

from collections.abc import Callable
from contextlib import nullcontext
from math import prod
from types import SimpleNamespace
from typing import Any

from .._order import NoReorder
from .._tensor import MemoryRegion
from .._trace import target

# From a block's index, partitions and bytes to its first partition and byte.
Locate = Callable[[tuple[int, ...], int, int], tuple[int, int]]


class Allocation:
    def __init__(self, region: MemoryRegion, locate: Locate) -> None:
        self.region, self.locate = region, locate


def turn(block: tuple[int, ...], counts: Any) -> int:
    """Which physical tile a block takes, where each of its indices wraps at its count."""
    pairs = list(zip(block, counts, strict=False))
    return sum(i % n * prod(m for _, m in pairs[at + 1 :]) for at, (i, n) in enumerate(pairs))


def sbuf_mod_alloc(
    *, base_addr: int, base_partition: int = 0, num_par_tiles: Any = (), num_free_tiles: Any = ()
) -> Allocation:
    def locate(block: tuple[int, ...], partitions: int, size: int) -> tuple[int, int]:
        partition = base_partition + turn(block, num_par_tiles) * partitions
        return partition, base_addr + turn(block, num_free_tiles) * size

    return Allocation(MemoryRegion.sbuf, locate)


def psum_alloc(func: Callable[..., tuple[int, int, int]]) -> Allocation:
    def locate(block: tuple[int, ...], partitions: int, size: int) -> tuple[int, int]:
        bank, partition, byte = func(block, partitions, size)
        return partition, bank * target("psum_bank_bytes") + byte

    return Allocation(MemoryRegion.psum, locate)


def psum_mod_alloc(
    *, base_bank: int, base_addr: int = 0, num_bank_tiles: Any = (), **within_bank: Any
) -> Allocation:
    within = sbuf_mod_alloc(base_addr=base_addr, **within_bank).locate
    return psum_alloc(
        lambda block, *sizes: (base_bank + turn(block, num_bank_tiles), *within(block, *sizes))
    )


sbuf = SimpleNamespace(
    alloc=lambda func: Allocation(MemoryRegion.sbuf, func),
    mod_alloc=sbuf_mod_alloc,
    auto_alloc=lambda: MemoryRegion.sbuf,
)
psum = SimpleNamespace(
    alloc=psum_alloc, mod_alloc=psum_mod_alloc, auto_alloc=lambda: MemoryRegion.psum
)


def unchanged(func: Any = None, **_: object) -> Any:
    return unchanged if func is None else func


def directive(*_: object, **__: object) -> Any:
    """Tonga's allocator chooses the buffers."""
    return nullcontext()


skip_middle_end_transformations = enable_stack_allocator = force_auto_alloc = unchanged
allocation_scope = multi_buffer = directive
no_reorder = NoReorder
