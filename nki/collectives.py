"""nki.collectives: exchanges between ranks, each of which is one logical core."""

from collections.abc import Callable
from functools import wraps
from operator import index as as_int
from typing import Any

from tonga_penguin import affine

from ._choices import check_choices
from ._cores import barrier, rank_number, require_ranks
from ._objects import NKIObject
from ._operands import alu, emit, op_name, tensor
from ._order import as_instruction
from ._tensor import PARTITIONS, MemoryRegion, NkiTensor, allocate, as_position
from ._trace import current, refuse_attribute, require
from .isa.control import register_alloc, register_move
from .isa.movement import dma_compute, dma_copy
from .language.memory import assign, in_sbuf
from .language.operators import binary

MOST_CHANNELS = 4


class ReplicaGroup(NKIObject):
    def __init__(self, value: Any) -> None:
        self.value = [list(ranks) for ranks in value]


def as_collective(function: Callable[..., None]) -> Callable[..., Any]:
    """It heeds `priority` and `name`, which are its last two parameters."""
    position = function.__code__.co_varnames.index("priority")
    instruction = as_instruction(function)

    def call(*args: Any, **keywords: Any) -> Any:
        priority = args[position] if position < len(args) else keywords.get("priority")
        check_choices("CollectiveComputeOp", priority=priority)
        return instruction(*args, **keywords)

    call.__code__ = call.__code__.replace(co_name=function.__name__)
    return wraps(function)(call)


def rank_lists(groups: Any) -> list[list[int]]:
    return groups.value if isinstance(groups, ReplicaGroup) else groups


def writes(dst: NkiTensor) -> bool:
    """The first core of a pair acts for both on a result that they share."""
    return "shared" not in dst.storage.attrs or current().program_id == 0


def settle(view: NkiTensor) -> None:
    if "shared" in view.storage.attrs:
        barrier(view)


def exchange(kind: str, srcs: Any, dsts: Any, groups: Any, dim: int = 0, op: Any = None) -> None:
    trace = current()
    groups = rank_lists(groups)
    require_ranks(1 + max((rank for group in groups for rank in group), default=0))
    require(len(srcs) == len(dsts), "there must be as many dsts as srcs")
    on_chip = [tensor(view).on_chip for view in (*srcs, *dsts)]
    require(not any(on_chip) or len(srcs) == 1, "several tensors must all be in HBM")
    require(not any(on_chip) or kind != "AllToAll", "its tensors must be in HBM")
    own = [[rank * trace.lnc + trace.program_id for rank in group] for group in groups]
    keywords = {"kind": kind, "op": alu(op), "replica_groups": own, "per_partition": dim == 1}
    for src, dst in zip(srcs, dsts, strict=True):
        require(dim in range(1 + tensor(src).on_chip), "collective_dim is 0, or in SBUF also 1")
        shared = [view for view in (src, tensor(dst)) if "shared" in view.storage.attrs]
        for view in shared:
            if view.storage.kind != "input":
                barrier(view)
        if writes(dst):
            emit("CollectiveComputeOp", engine="CC", src=src, dst=dst, **keywords)
        if shared:
            barrier(shared[-1])


@as_collective
def all_reduce(
    srcs: Any,
    dsts: Any,
    replica_group: Any,
    op: Any,
    priority: int | None = None,
    name: str | None = None,
) -> None:
    exchange("AllReduce", srcs, dsts, replica_group, op=op)


@as_collective
def all_gather(
    srcs: Any,
    dsts: Any,
    replica_group: Any,
    collective_dim: int,
    priority: int | None = None,
    name: str | None = None,
) -> None:
    exchange("AllGather", srcs, dsts, replica_group, collective_dim)


@as_collective
def reduce_scatter(
    srcs: Any,
    dsts: Any,
    replica_group: Any,
    collective_dim: int,
    op: Any,
    priority: int | None = None,
    name: str | None = None,
) -> None:
    exchange("ReduceScatter", srcs, dsts, replica_group, collective_dim, op)


@as_collective
def all_to_all(
    srcs: Any,
    dsts: Any,
    replica_group: Any,
    collective_dim: int,
    priority: int | None = None,
    name: str | None = None,
) -> None:
    exchange("AllToAll", srcs, dsts, replica_group, collective_dim)


@as_collective
def collective_permute(
    srcs: Any,
    dsts: Any,
    source_target_pairs: Any,
    priority: int | None = None,
    name: str | None = None,
) -> None:
    exchange("Permute", srcs, dsts, source_target_pairs)


@as_collective
def collective_permute_implicit(
    srcs_by_channel: Any,
    dsts_by_channel: Any,
    replica_group: Any,
    channel_ids: Any = (0,),
    priority: int | None = None,
    name: str | None = None,
) -> None:
    pass_on(srcs_by_channel, dsts_by_channel, replica_group, channel_ids)


def pass_on(srcs_by_channel: Any, dsts_by_channel: Any, groups: Any, channel_ids: Any) -> None:
    """Every channel's ring follows the order of the group."""
    channels = list(range(min(len(srcs_by_channel), MOST_CHANNELS)))
    require(list(channel_ids) == channels, "channel_ids must count the channels from 0, at most 4")
    require(len(srcs_by_channel) == len(dsts_by_channel), "each channel needs srcs and dsts")
    rings = rank_lists(groups)
    pairs = [pair for ring in rings for pair in zip(ring, [*ring[1:], ring[0]], strict=True)]
    for srcs, dsts in zip(srcs_by_channel, dsts_by_channel, strict=True):
        require(len(srcs) == 1, "a channel takes one tensor")
        exchange("Permute", srcs, dsts, pairs)


@as_collective
def collective_permute_implicit_reduce(
    srcs0_by_channel: Any,
    srcs1_by_channel: Any,
    dsts_by_channel: Any,
    replica_group: Any,
    op: Any,
    channel_ids: Any = (0,),
    priority: int | None = None,
    name: str | None = None,
) -> None:
    require(alu(op) in ("add", "max", "min"), "op must be nl.add, nl.maximum or nl.minimum")
    pairs = zip(srcs0_by_channel, srcs1_by_channel, strict=True)
    totals = [[combined(left, right, op)] for (left,), (right,) in pairs]
    pass_on(totals, dsts_by_channel, replica_group, channel_ids)


def combined(left: NkiTensor, right: NkiTensor, op: Any) -> NkiTensor:
    buffer = MemoryRegion.sbuf if tensor(left).on_chip else MemoryRegion.private_hbm
    total = allocate(left.shape, left.dtype, buffer)
    if alu(op) == "add":
        dma_compute(total, [left, right], op)
        return total
    rows = [view.reshape((view.shape[0], -1)) for view in (total, left, right)]
    for first in range(0, left.shape[0], PARTITIONS):
        dst, *parts = (view[first : min(first + PARTITIONS, left.shape[0])] for view in rows)
        tiles = [in_sbuf(part) for part in parts]
        dma_copy(dst, binary(op_name(op), *tiles))
    return total


def by_rank(values: dict[int, int]) -> Any:
    """A register with this rank's value. Ranks that are not listed keep their own number."""
    trace = current()
    rank, shift = rank_number(), 0
    total = rank
    for each in range(trace.ranks):
        change = values.get(each, each) - each - shift
        total += change * ((rank + trace.ranks - each) // trace.ranks)  # from that rank on
        shift += change
    register_move(register := register_alloc(), total)
    return register


def collective_permute_implicit_current_processing_rank_id(
    iteration_id: int, replica_group: Any, channel_id: int = 0, name: str | None = None
) -> Any:
    steps, rings = as_int(iteration_id), rank_lists(replica_group)
    return by_rank(
        {r: ring[(at - steps) % len(ring)] for ring in rings for at, r in enumerate(ring)}
    )


def rank_id(name: str | None = None) -> Any:
    return by_rank({})


def copy_counted(dst: NkiTensor, src: NkiTensor, count: Any) -> None:
    """The first `count` elements from each view's start."""
    dma_copy(dst.with_dims([[1, count]]), src.with_dims([[1, count]]))


def exchange_counted(
    srcs: Any,
    dsts: Any,
    groups: Any,
    metadata: NkiTensor,
    counts_known: bool,
    has_displacements: bool = False,
    is_gather: bool = False,
) -> None:
    """The counts travel first. Each chunk then travels in a slot that the longest would fit."""
    members = len(rank_lists(groups)[0])
    require(len(srcs) == len(dsts) == 1, "it takes one src and one dst")
    require(not (tensor(srcs[0]).on_chip or tensor(dsts[0]).on_chip), "its tensors must be in HBM")
    rows = tensor(metadata).size // members
    is_table = metadata.dtype == "uint32" and metadata.shape[-1] == members
    require(
        is_table and rows >= 3 + has_displacements, "metadata_tensor has the wrong shape or type"
    )
    src, dst, table = srcs[0].reshape(-1), dsts[0].reshape(-1), metadata.reshape((1, -1))
    slot = min(src.size, dst.size if has_displacements else dst.size // members)
    sent = 1 if is_gather else members

    def entry(view: NkiTensor, row: int, member: int) -> Any:
        at = row * members + member
        return affine.maximum(as_position(register_alloc(view[:, at : at + 1])), 0)

    def scratch(shape: tuple[int, int], dtype: Any) -> NkiTensor:
        return allocate(shape, dtype, MemoryRegion.private_hbm)

    counts, arrived = scratch((1, sent), "uint32"), scratch((1, members), "uint32")
    packed, unpacked = scratch((sent, slot), src.dtype), scratch((members, slot), src.dtype)
    for view in (src, table):
        settle(view)
    dma_copy(counts, table[:, :sent])
    assign(packed, 0)
    for member in range(sent):
        chunk = src.changed(start=src.start + entry(table, 1, member))
        copy_counted(packed[member], chunk, entry(table, 0, member))
    exchange(
        "AllGather" if is_gather else "AllToAll", [counts, packed], [arrived, unpacked], groups
    )
    settle(dst)
    settle(table)
    if writes(table) and not counts_known:
        dma_copy(table[:, 2 * members : 3 * members], arrived)
    for member in range(members) if writes(dst) else ():
        place = entry(table, 3, member) if has_displacements else member * (dst.size // members)
        copy_counted(
            dst.changed(start=dst.start + place), unpacked[member], entry(arrived, 0, member)
        )
    settle(dst)
    settle(table)


@as_collective
def all_gather_v(
    srcs: Any,
    dsts: Any,
    replica_group: Any,
    metadata_tensor: NkiTensor,
    recv_counts_known: bool = False,
    has_rdispls: bool = False,
    priority: int | None = None,
    name: str | None = None,
) -> None:
    require(not has_rdispls, "has_rdispls must be False")
    is_one_chip = current().lnc == 2 and {len(group) for group in rank_lists(replica_group)} == {4}
    require(is_one_chip, "it needs groups of 4 ranks of two cores each")
    exchange_counted(srcs, dsts, replica_group, metadata_tensor, recv_counts_known, is_gather=True)


@as_collective
def all_to_all_v(
    srcs: Any,
    dsts: Any,
    replica_group: Any,
    metadata_tensor: NkiTensor,
    recv_counts_known: bool = False,
    has_rdispls: bool = False,
    priority: int | None = None,
    name: str | None = None,
) -> None:
    exchange_counted(srcs, dsts, replica_group, metadata_tensor, recv_counts_known, has_rdispls)


def __getattr__(name: str) -> Any:
    refuse_attribute("collectives", name)
