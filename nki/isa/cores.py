"""What the two physical cores of a logical core do together."""

from enum import Enum
from operator import index as as_int
from typing import Any

from .._cores import barrier
from .._operands import emit, tensor
from .._tensor import NkiTensor
from .._trace import current, require, unsupported

__all__ = ["core_barrier", "dma_engine", "sendrecv"]

GPSIMD_DMA_ELEMENTS = 256
NEEDS_PAIR = "needs two cores: give --lnc 2, with --target trn2 or trn3"


class dma_engine(Enum):
    dma, gpsimd_dma = 1, 2


def core_barrier(data: NkiTensor, cores: Any = (0, 1), engine: Any = None, name: str = "") -> None:
    """AWS's own kernels also call it on one core, and on a tile."""
    members = sorted(cores) if hasattr(cores, "__iter__") else [cores]
    if members == [0] and current().lnc == 1:
        return
    require(current().lnc == 2, NEEDS_PAIR)
    require(members == [0, 1], "cores must be (0, 1)")
    is_private = not tensor(data).on_chip and "shared" not in data.storage.attrs
    require(not is_private, "data must be in nl.shared_hbm")
    barrier(data)


def check_pipe(pipe_id: int) -> None:
    """Exchanges meet in the order of their calls, so both programs must take the pipes alike."""
    trace = current()
    own = trace.pipes[trace.program_id]
    if own[-1:] != [pipe_id]:
        own.append(pipe_id)
    if any(first != second for first, second in zip(*trace.pipes, strict=False)):
        unsupported("two cores that call sendrecv with their pipe_ids in different orders")


def sendrecv(
    src: NkiTensor,
    dst: NkiTensor,
    send_to_rank: int,
    recv_from_rank: int,
    pipe_id: int = 0,
    dma_engine: Any = None,
    name: str = "",
) -> None:
    trace = current()
    require(trace.lnc == 2, NEEDS_PAIR)
    require(tensor(src).on_chip and tensor(dst).on_chip, "src and dst must be in SBUF")
    require((src.shape, src.dtype) == (dst.shape, dst.dtype), "src and dst must be alike")
    require(send_to_rank == recv_from_rank in (0, 1), "both ranks must be 0, or both 1")
    by_gpsimd = getattr(dma_engine, "name", None) == "gpsimd_dma"
    if by_gpsimd:
        most = GPSIMD_DMA_ELEMENTS
        require(src.size <= most * src.shape[0], f"gpsimd_dma moves {most} elements a partition")
    check_pipe(as_int(pipe_id))
    flip = send_to_rank ^ trace.program_id
    pairs = [[core, core ^ flip] for core in range(trace.function.cores)]
    route = {"kind": "Permute", "replica_groups": pairs, "gpsimd_dma": int(by_gpsimd)}
    emit("CollectiveComputeOp", engine="CC", src=src, dst=dst, **route)
