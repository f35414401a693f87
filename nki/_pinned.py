"""Tiles at addresses of the kernel's choosing.

Tiles whose bytes overlap become parts of one tensor, which the allocator may place anywhere.
"""

from math import prod

from tonga_penguin import host
from tonga_penguin.graph import Function, Tensor
from tonga_penguin.lowered import Access

from ._tensor import PARTITIONS, NkiTensor, partition_bytes
from ._trace import refuse, require, target

WORD_BYTES = 4


def end_of(tile: Tensor) -> int:
    return tile.pinned_at[1] + prod(tile.shape[1:]) * host.dtypes[tile.dtype]


def pin(view: NkiTensor, partition: int, byte: int) -> None:
    tile = view.storage
    tile.pinned_at = partition, byte
    room = partition_bytes(tile.memory)
    require(
        0 <= partition <= PARTITIONS - tile.shape[0] and byte >= 0 and end_of(tile) <= room,
        f"at {tile.pinned_at}, {view} leaves the {PARTITIONS} partitions of {room} bytes",
    )
    require(byte % view.itemsize == 0, f"byte {byte} is not aligned to {view.dtype}")


def overlapping_groups(tiles: list[Tensor], alignment: int) -> list[tuple[int, int, list[Tensor]]]:
    """Each group's first byte, its end and its tiles."""
    groups: list[tuple[int, int, list[Tensor]]] = []
    for tile in sorted(tiles, key=lambda tile: tile.pinned_at[1]):
        first = tile.pinned_at[1] // alignment * alignment
        start, end, members = groups.pop() if groups and first < groups[-1][1] else (first, 0, [])
        members.append(tile)
        groups.append((start, max(end, end_of(tile)), members))
    return groups


def pin_tiles(function: Function, uses: dict[Tensor, list[Access]]) -> None:
    for memory, alignment in (("SBUF", WORD_BYTES), ("PSUM", target("psum_bank_bytes"))):
        tiles = [tile for tile in uses if tile.pinned_at and tile.memory == memory]
        for start, end, members in overlapping_groups(tiles, alignment):
            shape = PARTITIONS, end - start
            shared = Tensor(members[0].name, shape, "uint8", function, memory=memory)
            shared.is_carried, shared.pinned_at = True, None
            uses[shared] = []
            for tile in members:
                partition, byte = tile.pinned_at
                for access in uses.pop(tile):
                    access.tensor = shared
                    elements, odd_bytes = divmod(byte - start, host.dtypes[access.dtype])
                    if odd_bytes:
                        refuse(f"{tile.name} is at byte {byte}, not aligned to {access.dtype}")
                    access.offset += elements
                    first = access.partition
                    access.partition = partition if first is None else first + partition
