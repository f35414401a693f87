"""Tiles at addresses of the kernel's choosing.

Tiles whose bytes overlap become parts of one tensor, which the allocator may place anywhere. Where
PSUM would overflow, such a tensor is cut at the times when it holds nothing.
"""

from itertools import accumulate
from math import prod
from typing import NamedTuple

from tonga_penguin import host
from tonga_penguin.graph import Function, Tensor
from tonga_penguin.lowered import Access

from ._statements import Placed, accesses
from ._tensor import PARTITIONS, NkiTensor, partition_bytes
from ._trace import refuse, require, target

WORD_BYTES = 4
Group = tuple[int, int, list[Tensor]]  # its first byte, its end and its tiles


class Life(NamedTuple):
    first: int  # positions among the statements
    last: int
    is_fresh: bool  # its first use replaces what its bytes held


def bytes_of(tile: Tensor) -> int:
    return prod(tile.shape[1:]) * host.dtypes[tile.dtype]


def end_of(tile: Tensor) -> int:
    return tile.pinned_at[1] + bytes_of(tile)


def pin(view: NkiTensor, partition: int, byte: int) -> None:
    tile = view.storage
    tile.pinned_at = partition, byte
    room = partition_bytes(tile.memory)
    require(
        0 <= partition <= PARTITIONS - tile.shape[0] and byte >= 0 and end_of(tile) <= room,
        f"at {tile.pinned_at}, {view} leaves the {PARTITIONS} partitions of {room} bytes",
    )
    require(byte % view.itemsize == 0, f"byte {byte} is not aligned to {view.dtype}")


def overlapping_groups(tiles: list[Tensor], alignment: int) -> list[Group]:
    groups: list[Group] = []
    for tile in sorted(tiles, key=lambda tile: tile.pinned_at[1]):
        first = tile.pinned_at[1] // alignment * alignment
        start, end, members = groups.pop() if groups and first < groups[-1][1] else (first, 0, [])
        members.append(tile)
        groups.append((start, max(end, end_of(tile)), members))
    return groups


def lifetimes(placed: list[Placed]) -> dict[Tensor, Life]:
    """Of the tiles in PSUM. A use in a loop lasts for all of the loop."""
    extents: dict[int, tuple[int, int]] = {}
    for at, (_, loops) in enumerate(placed):
        if loops:
            extents[loops[0]] = extents.get(loops[0], (at,))[0], at
    lives: dict[Tensor, Life] = {}
    for at, (statement, loops) in enumerate(placed):
        first, last = extents[loops[0]] if loops else (at, at)
        for access in accesses(statement):
            if access.tensor.memory == "PSUM":
                is_fresh = (
                    access is vars(statement).get("dst") and vars(statement).get("accumulate") != 1
                )
                born = lives.get(access.tensor) or Life(first, last, is_fresh)
                lives[access.tensor] = born._replace(last=last)
    return lives


def is_crowded(groups: list[Group], lives: dict[Tensor, Life], bank_bytes: int) -> bool:
    """Whether PSUM overflows if each group keeps its banks from its first use to its last."""
    free = [(0, bytes_of(tile), [tile]) for tile in lives if not tile.pinned_at]
    changes = []
    for start, end, members in groups + free:
        banks = -((start - end) // bank_bytes)
        changes.append((min(lives[tile].first for tile in members), banks))
        changes.append((max(lives[tile].last for tile in members) + 1, -banks))
    return max(accumulate(banks for _, banks in sorted(changes))) > target("psum_banks")


def split_in_time(group: Group, lives: dict[Tensor, Life]) -> list[list[Tensor]]:
    """A part ends where none of its tiles is used again, and no later one starts with a read."""
    tiles = sorted(group[2], key=lives.__getitem__)
    inherits = max((at for at, tile in enumerate(tiles) if not lives[tile].is_fresh), default=0)
    parts, busy_until = [tiles[:0]], -1
    for at, tile in enumerate(tiles):
        if at > inherits and lives[tile].first > busy_until:
            parts.append([])
        parts[-1].append(tile)
        busy_until = max(busy_until, lives[tile].last)
    return parts


def groups_in(memory: str, tiles: list[Tensor], placed: list[Placed]) -> list[Group]:
    if memory == "SBUF" or not tiles:
        return overlapping_groups(tiles, WORD_BYTES)
    bank_bytes, lives = target("psum_bank_bytes"), lifetimes(placed)
    groups = overlapping_groups(tiles, bank_bytes)
    if not is_crowded(groups, lives, bank_bytes):
        return groups
    parts = (part for group in groups for part in split_in_time(group, lives))
    return [group for part in parts for group in overlapping_groups(part, bank_bytes)]


def pin_tiles(function: Function, uses: dict[Tensor, list[Access]], placed: list[Placed]) -> None:
    for memory in "SBUF", "PSUM":
        tiles = [tile for tile in uses if tile.pinned_at and tile.memory == memory]
        for start, end, members in groups_in(memory, tiles, placed):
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
