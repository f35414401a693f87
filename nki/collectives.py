"""nki.collectives: exchanges between ranks, each of which is one logical core."""

from typing import Any

from ._cores import barrier, core_number
from ._operands import alu, emit, tensor
from ._tensor import NKIObject
from ._trace import current, require, unsupported
from .isa.control import register_alloc, register_move


class ReplicaGroup(NKIObject):
    def __init__(self, value: Any) -> None:
        self.value = [list(ranks) for ranks in value]


def exchange(kind: str, srcs: Any, dsts: Any, groups: Any, dim: int = 0, op: Any = None) -> None:
    trace = current()
    groups = groups.value if isinstance(groups, ReplicaGroup) else groups
    ranks = 1 + max((rank for group in groups for rank in group), default=0)
    require(ranks <= trace.ranks, f"its groups span {ranks} ranks; give --ranks {ranks}")
    require(len(srcs) == len(dsts), "there must be as many dsts as srcs")
    own = [[rank * trace.lnc + trace.program_id for rank in group] for group in groups]
    keywords = {"kind": kind, "op": alu(op), "replica_groups": own, "per_partition": dim == 1}
    for src, dst in zip(srcs, dsts, strict=True):
        require(dim in range(1 + tensor(src).on_chip), "collective_dim is 0, or in SBUF also 1")
        shared = [view for view in (src, tensor(dst)) if "shared" in view.storage.attrs]
        # The first core of a pair acts for both on a result that they share.
        for view in shared:
            if view.storage.kind != "input":
                barrier(view)
        if "shared" not in dst.storage.attrs or trace.program_id == 0:
            emit("CollectiveComputeOp", engine="CC", src=src, dst=dst, **keywords)
        if shared:
            barrier(shared[-1])


def all_reduce(srcs: Any, dsts: Any, replica_group: Any, op: Any, **_: Any) -> None:
    exchange("AllReduce", srcs, dsts, replica_group, op=op)


def all_gather(srcs: Any, dsts: Any, replica_group: Any, collective_dim: int, **_: Any) -> None:
    exchange("AllGather", srcs, dsts, replica_group, collective_dim)


def reduce_scatter(
    srcs: Any, dsts: Any, replica_group: Any, collective_dim: int, op: Any, **_: Any
) -> None:
    exchange("ReduceScatter", srcs, dsts, replica_group, collective_dim, op)


def all_to_all(srcs: Any, dsts: Any, replica_group: Any, collective_dim: int, **_: Any) -> None:
    exchange("AllToAll", srcs, dsts, replica_group, collective_dim)


def collective_permute(srcs: Any, dsts: Any, source_target_pairs: Any, **_: Any) -> None:
    exchange("Permute", srcs, dsts, source_target_pairs)


def rank_id() -> Any:
    register = register_alloc()
    register_move(register, core_number() // current().lnc)
    return register


def __getattr__(name: str) -> Any:
    if name.startswith("_"):
        raise AttributeError(name)
    return lambda *args, **keywords: unsupported(f"nki.collectives.{name}")
