"""Kernels on several cores: the two programs of a logical core, and ranks of such cores."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from _penguin import affine, host
from _penguin.lowered import Access, Branch

from . import _trace
from ._tensor import NkiTensor
from ._trace import BAD_CALL, Trace, emit, refuse

BAD_LNC = "NCC_EARG001"
MAX_CORES = 1024
CORE_REGISTER = 0  # a kernel on several cores starts its own after it


def configure(trace: Trace, name: str) -> None:
    """Without --lnc, a launch such as kernel[2](...) anywhere in the file asks for two cores."""
    launch = rb"\b%s\[\s*(nl\.nc\()?2\)?\s*\]\(" % re.escape(name.encode())
    can_pair = host.target["has_core_pairs"]
    trace.lnc = host.lnc or (2 if can_pair and re.search(launch, host.text) else 1)
    trace.ranks = host.ranks or 1
    if trace.lnc not in (1, 2) or (trace.lnc == 2 and not can_pair):
        refuse("a logical core has 1 physical core, or 2 with --target trn2 or trn3", BAD_LNC)
    if not 0 < trace.ranks * trace.lnc <= MAX_CORES:
        refuse(f"--ranks must give 1 to {MAX_CORES} cores", BAD_CALL)
    trace.function.cores = trace.lnc * trace.ranks
    trace.register_count = int(trace.function.cores > 1)


def shape_in_rank(name: str, shape: Any) -> Any:
    if host.ranks and (len(shape) < 2 or shape[0] != host.ranks):
        refuse(f"with --ranks {host.ranks}, {name} needs a first axis of that length", BAD_CALL)
    return shape[1:] if host.ranks else shape


def place_ranks(trace: Trace) -> None:
    function = trace.function
    for tensor in function.inputs + function.outputs if host.ranks else ():
        size = 1
        for length in tensor.shape:
            size *= length
        tensor.attrs["global_shape"] = [trace.ranks, *tensor.shape]
        tensor.attrs["shard_offsets"] = [core // trace.lnc * size for core in range(function.cores)]


def core_number() -> Any:
    if _trace.current().function.cores == 1:
        return 0
    emit("GetGlobalRankIdOp", engine="ALL", register=CORE_REGISTER)
    return affine.make_register(CORE_REGISTER)


@contextmanager
def split_by_core(trace: Trace) -> Iterator[Any]:
    """Gives a branch whose false side the first core of each pair takes."""
    is_second = affine.AffinePredicate(core_number() % 2 - 1)
    outer = trace.block
    yield _trace.append(Branch(condition=is_second, on_true=[], on_false=[]))
    trace.block = outer


def trace_programs(trace: Trace, run: Callable[[], Any]) -> Any:
    """Each core's program is traced by itself, so that nl.program_id is a plain number."""
    if trace.lnc == 1:
        return run()
    registers = trace.register_count
    with split_by_core(trace) as branch:
        for program_id, block in (1, branch.on_true), (0, branch.on_false):
            trace.program_id, trace.block = program_id, block
            trace.shared_counts, trace.register_count = {}, registers
            result = run()
    return result


def barrier(data: NkiTensor) -> None:
    """Both cores finish their earlier uses of the tensor before either starts a later one."""
    whole = NkiTensor(data.storage, data.buffer)
    dst = Access(data.storage, [[1, whole.size]], dtype=whole.dtype)
    pairs = [[2 * rank, 2 * rank + 1] for rank in range(_trace.current().ranks)]
    emit("CoreBarrierOp", engine="CC", dst=dst, replica_groups=pairs)


def on_first_core(trace: Trace, work: Callable[[], Any], src: NkiTensor, dst: NkiTensor) -> None:
    """Work on shared tensors is done once for both cores."""
    if src.storage.kind != "input":
        barrier(src)
    barrier(dst)
    with split_by_core(trace) as branch:
        trace.block = branch.on_false
        work()
    barrier(dst)
