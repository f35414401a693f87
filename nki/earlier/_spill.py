"""Makes room as the earlier compiler did: PSUM spills to SBUF, and SBUF to HBM.

The tile that leaves is the one whose next use is furthest away.
"""

from collections import deque
from itertools import accumulate
from math import prod
from typing import Any

from tonga_penguin.graph import Tensor
from tonga_penguin.lowered import Access

from .. import _trace
from .._statements import accesses, statements
from .._tensor import MemoryRegion, NkiTensor, allocate, partition_bytes
from .._trace import target
from ..language.memory import assign

SBUF_ALIGNMENT = 32
SBUF_SHARE = 0.75  # that tiles may fill once some must leave, so that the rest can be packed


class Spiller:
    def __init__(self, block: list[Any], region: MemoryRegion) -> None:
        self.block, self.region, self.memory = block, region, region.name.upper()
        self.is_psum = region is MemoryRegion.psum
        self.operands = [self.operands_of(statement) for statement in block]
        self.uses: dict[Tensor, deque[int]] = {}
        self.last_matmul: dict[Tensor, int] = {}
        for at, operands in enumerate(self.operands):
            for tile in dict.fromkeys(operand.tensor for operand in operands):
                self.uses.setdefault(tile, deque()).append(at)
                if self.is_psum and vars(block[at]).get("_opcode", "").startswith("MatMul"):
                    self.last_matmul[tile] = at
        self.resident: dict[Tensor, NkiTensor] = {}
        self.away: dict[Tensor, NkiTensor] = {}

    def operands_of(self, statement: Any) -> list[Access]:
        found = (access for each, _ in statements([statement]) for access in accesses(each))
        return [access for access in found if access.tensor.memory == self.memory]

    def bytes_of(self, tile: Tensor) -> int:
        unit: int = target("psum_bank_bytes") if self.is_psum else SBUF_ALIGNMENT
        return -(-prod(tile.shape[1:]) * tile.dtype.itemsize // unit) * unit

    def is_needed(self) -> bool:
        if any(tile.pinned_at for tile in self.uses):
            return False
        changes = [0] * (len(self.block) + 1)
        for tile, uses in self.uses.items():
            changes[uses[0]] += self.bytes_of(tile)
            changes[uses[-1] + 1] -= self.bytes_of(tile)
        return max(accumulate(changes)) > partition_bytes(self.memory)

    def make_room(self, at: int, needed: list[Tensor]) -> None:
        """A matmul can add only to its own sums, so a tile that awaits one stays in PSUM."""
        room = partition_bytes(self.memory) * (1 if self.is_psum else SBUF_SHARE)
        while sum(map(self.bytes_of, {*self.resident, *needed})) > room:
            idle = [
                t for t in self.resident if t not in needed and self.last_matmul.get(t, -1) < at
            ]
            if not idle:
                return
            tile = max(idle, key=lambda each: self.uses[each][0])
            below = MemoryRegion.sbuf if self.is_psum else MemoryRegion.private_hbm
            self.away[tile] = allocate(tile.shape, tile.dtype, below, f"{tile.name}_spill")
            assign(self.away[tile], self.resident.pop(tile))

    def place(self, at: int) -> None:
        """What has left PSUM is used where it is. What has left SBUF comes back."""
        tiles = list(dict.fromkeys(operand.tensor for operand in self.operands[at]))
        needed = [tile for tile in tiles if not (self.is_psum and tile in self.away)]
        if any(tile not in self.resident for tile in needed):
            self.make_room(at, needed)
        for tile in needed:
            if tile in self.away:
                self.resident[tile] = allocate(tile.shape, tile.dtype, name=tile.name)
                assign(self.resident[tile], self.away.pop(tile))
            self.resident.setdefault(tile, NkiTensor(tile, self.region))
        for operand in self.operands[at]:
            homes = self.resident if operand.tensor in self.resident else self.away
            operand.tensor = homes[operand.tensor].storage
        for tile in tiles:
            self.uses[tile].popleft()
            if not self.uses[tile]:
                self.resident.pop(tile, None)

    def run(self) -> list[Any]:
        result: list[Any] = []
        for at, statement in enumerate(self.block):
            moves: list[Any] = []
            with _trace.inside(moves):
                self.place(at)
            for move in moves:
                file, line = move._position = statement.position or (None, 0)
                vars(move.dl).update(tensor_op_name=f"spill.{line}", file=file, line=line)
            result += [*moves, statement]
        return result


def spill(block: list[Any], first: int) -> None:
    """For the statements from `first` on, which have no loops."""
    for region in MemoryRegion.psum, MemoryRegion.sbuf:
        spiller = Spiller(block[first:], region)
        if spiller.is_needed():
            block[first:] = spiller.run()
