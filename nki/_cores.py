"""Kernels on several cores: the two programs of a logical core, and ranks of such cores."""

from collections.abc import Callable
from math import prod
from typing import Any

from tonga_penguin import affine
from tonga_penguin.lowered import Access

from . import _trace
from ._operands import emit
from ._tensor import NkiTensor
from ._trace import BAD_CALL, Trace, refuse, request, require, target

BAD_LNC = "NCC_EARG001"
MAX_CORES = 1024
CORE_REGISTER = 0  # a kernel on several cores starts its own after it


def start_trace(name: str) -> Trace:
    lnc, ranks = request().lnc or 1, request().ranks or 1
    if lnc not in (1, 2) or (lnc == 2 and request().knows_devices and not target("has_core_pairs")):
        refuse("a logical core has 1 physical core, or 2 with --target trn2 or trn3", BAD_LNC)
    if not 0 < ranks * lnc <= MAX_CORES:
        refuse(f"--ranks must give 1 to {MAX_CORES} cores", BAD_CALL)
    return Trace(name, lnc, ranks)


def stacked_ranks() -> int:
    """The length of the tensors' first axis, if that counts ranks, and otherwise 0."""
    return 0 if request().device_cores else request().ranks


def require_ranks(count: int) -> None:
    asked, ranks = request(), _trace.current().ranks
    advice = f"give --ranks {count}"
    if asked.device_cores:
        advice = f"the model has {ranks}, so call the kernel in a shard_map over that many devices"
    require(count <= ranks or not asked.knows_devices, f"its groups span {count} ranks; {advice}")


def rank_number() -> Any:
    return core_number() // max(_trace.current().lnc, request().device_cores)


def shape_in_rank(name: str, shape: Any) -> Any:
    ranks = stacked_ranks()
    if ranks and (len(shape) < 2 or shape[0] != ranks):
        refuse(f"with --ranks {ranks}, {name} needs a first axis of that length", BAD_CALL)
    return shape[1:] if ranks else shape


def place_ranks(trace: Trace) -> None:
    function = trace.function
    for tensor in function.inputs + function.outputs if stacked_ranks() else ():
        size = prod(tensor.shape)
        tensor.attrs["global_shape"] = [trace.ranks, *tensor.shape]
        tensor.attrs["shard_offsets"] = [core // trace.lnc * size for core in range(function.cores)]


def core_number() -> Any:
    if _trace.current().function.cores == 1:
        return 0
    emit("GetGlobalRankIdOp", engine="ALL", register=CORE_REGISTER)
    return affine.make_register(CORE_REGISTER)


def split_by_core() -> Any:
    """A branch whose false side the first core of each pair takes."""
    return _trace.add_branch(core_number() % 2 - 1)


def trace_programs(trace: Trace, run: Callable[[], Any]) -> Any:
    """Each core's program is traced by itself, so that nl.program_id is a plain number."""
    if trace.lnc == 1:
        return run()
    branch = split_by_core()
    for program_id, block in (1, branch.on_true), (0, branch.on_false):
        trace.program_id, trace.shared_counts = program_id, {}
        with _trace.inside(block):
            result = run()
    return result


def barrier(data: NkiTensor) -> None:
    """Both cores finish their earlier uses of the tensor before either starts a later one."""
    whole = NkiTensor(data.storage, data.buffer)
    dst = None if data.on_chip else Access(data.storage, [[1, whole.size]], dtype=whole.dtype)
    pairs = [[2 * rank, 2 * rank + 1] for rank in range(_trace.current().ranks)]
    emit("CoreBarrierOp", engine="CC", dst=dst, replica_groups=pairs)
