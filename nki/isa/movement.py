"""DMA, copies, fills and index patterns."""

from contextlib import nullcontext
from enum import Enum
from functools import reduce
from math import prod
from operator import index as as_int
from typing import Any

from tonga_penguin.affine import form_of, minimum
from tonga_penguin.lowered import Access

from .._choices import check_choices
from .._operands import (
    access,
    alu,
    emit,
    engine,
    engine_name,
    exact_access,
    number,
    operands,
    tensor,
)
from .._tensor import PARTITIONS, NkiTensor, allocate, as_position, is_dynamic
from .._trace import (
    add_branch,
    add_instruction,
    inside,
    require,
    require_capability,
    require_documented,
    target,
)

__all__ = [
    "affine_select", "dge_mode", "dma_compute", "dma_copy", "dma_transpose", "iota", "memset",
    "oob_mode", "tensor_copy", "tensor_copy_predicated",
]  # fmt: skip

DMA_SOURCES = 4  # of one instruction
TRANSPOSED_ROWS = 16
TRANSPOSE_AXES = {2: (1, 0), 3: (2, 1, 0), 4: (3, 1, 2, 0)}


class dge_mode(Enum):
    unknown, swdge, hwdge, none = range(4)


class oob_mode(Enum):
    error, skip = range(2)


def checked_mode(opcode: str, mode: Any, oob: Any, **others: Any) -> dge_mode:
    """AWS's own kernels also give it by its number."""
    mode = dge_mode(mode) if type(mode) is int and mode in range(len(dge_mode)) else mode
    require(isinstance(mode, dge_mode), f"{mode!r} is not an nisa.dge_mode")
    require(isinstance(oob, oob_mode), f"{oob!r} is not an nisa.oob_mode")
    check_choices(opcode, dge_mode=mode, **others)
    return mode


def margins_of(operand: Access) -> list[Any]:
    """The elements before and after it in its tensor, if a register moves it."""
    if not is_dynamic(operand.offset):
        return []
    on_chip = operand.tensor.memory != "HBM"
    reaches = [step * (count - 1) for step, count in operand.ap[on_chip:]]
    size = prod(operand.tensor.shape[on_chip:]) * operand.tensor.dtype.itemsize
    first = operand.offset + sum(reach for reach in reaches if reach < 0)
    last = operand.offset + sum(reach for reach in reaches if reach > 0)
    return [first, size // operand.dtype.itemsize - 1 - last]


def transfer(opcode: str, mode: oob_mode, **keywords: Any) -> None:
    """A branch skips one whose scalar_offset takes it out of range."""
    if mode is oob_mode.error:
        return emit(opcode, **keywords)
    keywords = operands(opcode, keywords)
    margins = margins_of(keywords["dst"]) + margins_of(keywords["src"])
    with inside(add_branch(reduce(minimum, margins)).on_true) if margins else nullcontext():
        add_instruction(opcode, keywords)


def indirect_operands(view: NkiTensor, mode: oob_mode) -> tuple[Any, dict[str, Any]]:
    """One row of a view that has a vector_offset, and the keywords that pick the rows."""
    assert view.vector_offset
    indices, stride = view.vector_offset
    row = view.with_dims([[1, 1], *view.get_pattern()[1:]], vector_offset=None)
    picked = indices.narrow(0, 0, view.shape[0]) if type(view.shape[0]) is int else indices
    if mode is oob_mode.error and picked.itemsize == 4:
        picked = picked.view("uint32")  # a store skips a signed index that is negative
    return row, {"indices": picked, "index_stride": stride, "oob_skip": mode is oob_mode.skip}


def dma_copy(
    dst: NkiTensor,
    src: NkiTensor,
    priority: int | None = None,
    oob_mode: oob_mode = oob_mode.error,
    dge_mode: dge_mode = dge_mode.unknown,
    engine: engine = engine.unknown,
    name: str | None = None,
) -> None:
    opcode = "DMACopyOp"
    if tensor(src).vector_offset or tensor(dst).vector_offset:
        opcode = "IndirectLoadOp" if src.vector_offset else "IndirectSaveOp"
    dge_mode = checked_mode(opcode, dge_mode, oob_mode, priority=priority, engine=engine)
    if src.vector_offset:
        row, keywords = indirect_operands(src, oob_mode)
        emit(opcode, dst=dst, src=row, **keywords)
    elif dst.vector_offset:
        row, keywords = indirect_operands(dst, oob_mode)
        emit(opcode, dst=row, src=src, **keywords)
    else:
        transfer(opcode, oob_mode, dst=dst, src=src, dge_mode=dge_mode.name)


def dma_transpose(
    dst: NkiTensor,
    src: NkiTensor,
    axes: Any = None,
    priority: int | None = None,
    dge_mode: dge_mode = dge_mode.unknown,
    oob_mode: oob_mode = oob_mode.error,
    name: str | None = None,
) -> None:
    opcode = "IndirectLoadOp" if tensor(src).vector_offset else "DMATransposeOp"
    dge_mode = checked_mode(opcode, dge_mode, oob_mode, priority=priority)
    order = TRANSPOSE_AXES.get(tensor(src).ndim)
    require(
        order and tuple(axes or order) == order, "axes must be (1, 0), (2, 1, 0) or (3, 1, 2, 0)"
    )
    require(tensor(dst).dtype == src.dtype, "src and dst must have one type")
    if src.vector_offset:
        check_gather_transpose(src)
        return gather_and_transpose(dst, src, oob_mode)
    if dge_mode.name == "hwdge":
        check_transposed_rows(src)
        rows = src.shape[0] * (src.shape[-2] if src.ndim > 2 else 1)
        is_whole = TRANSPOSED_ROWS % src.shape[0] == 0 == rows % TRANSPOSED_ROWS
        require(is_whole, f"hwdge transposes {TRANSPOSED_ROWS} rows at a time, and src is {src}")
    sides = {"dst": access(dst), "src": exact_access(src)}
    transfer("DMATransposeOp", oob_mode, **sides, dge_mode=dge_mode.name)


def check_transposed_rows(src: NkiTensor) -> None:
    fits = src.itemsize == 2 and src.shape[-1] <= PARTITIONS
    require(fits, f"this mode takes rows of up to 128 elements of two bytes, and src is {src}")


def check_gather_transpose(src: NkiTensor) -> None:
    assert src.vector_offset
    indices = src.vector_offset[0]
    require_capability("has_gather_transpose")
    check_transposed_rows(src)
    require(src.ndim < 4 or 1 in src.shape[1:3], "one of src's middle axes must have size 1")
    require(indices.ndim == 2 and indices.dtype == "uint32", "the indices must be a uint32 matrix")
    is_whole = src.shape[0] % TRANSPOSED_ROWS == 0 == indices.shape[0] % TRANSPOSED_ROWS
    require(is_whole, f"the rows and the indices must be multiples of {TRANSPOSED_ROWS}")
    require(indices.size >= src.shape[0], "there must be an index for each row")
    is_full = indices.shape[1] == 1 or indices.shape[0] == PARTITIONS
    require(is_full, "several columns of indices must fill all partitions")


def gather_and_transpose(dst: NkiTensor, src: NkiTensor, mode: oob_mode) -> None:
    """Each column of indices gathers its rows into a tile, which a second DMA transposes."""
    assert src.vector_offset
    indices, stride = src.vector_offset
    for column, first in enumerate(range(0, src.shape[0], indices.shape[0])):
        count = min(indices.shape[0], src.shape[0] - first)
        rows = allocate((count, *src.shape[1:]), src.dtype)
        picked = src.changed(shape=rows.shape, vector_offset=(indices[:, column], stride))
        if mode is oob_mode.skip:
            dma_transpose(rows, dst[..., first : first + count])
        dma_copy(rows, picked, oob_mode=mode)
        dma_transpose(dst[..., first : first + count], rows)


def dma_compute(
    dst: NkiTensor,
    srcs: list[NkiTensor],
    reduce_op: Any = "add",
    scales: list[float] | None = None,
    unique_indices: bool = True,
    oob_mode: oob_mode = oob_mode.error,
    name: str | None = None,
) -> None:
    """Longer sums, and those through indices, pass through tiles in SBUF."""
    require(alu(reduce_op) == "add" and 0 < len(srcs) <= 16, "it adds 1 to 16 sources")
    require_documented(all(scale == 1 for scale in scales or ()), "every scale must be 1.0")
    require(unique_indices or not tensor(dst).vector_offset, "a scatter's indices must be unique")
    terms = list(
        zip([gathered(src, oob_mode) for src in srcs], scales or [1.0] * len(srcs), strict=True)
    )
    while len(terms) > DMA_SOURCES:
        partial = allocate(dst.shape, "float32", dst.buffer)
        add_by_dma(partial, terms[:DMA_SOURCES])
        terms[:DMA_SOURCES] = [(partial, 1.0)]
    total = allocate(dst.shape, dst.dtype) if tensor(dst).vector_offset else dst
    add_by_dma(total, terms)
    if total is not dst:
        dma_copy(dst, total, oob_mode=oob_mode)


def gathered(view: NkiTensor, mode: oob_mode) -> NkiTensor:
    if not tensor(view).vector_offset:
        return view
    rows = allocate(view.shape, view.dtype)
    if mode is oob_mode.skip:
        memset(rows, 0)
    dma_copy(rows, view, oob_mode=mode)
    return rows


def add_by_dma(dst: NkiTensor, terms: list[tuple[NkiTensor, float]]) -> None:
    sources = {f"src{index}": view for index, (view, _) in enumerate(terms)}
    emit("DMAComputeOp", dst=dst, **sources, scales=[number(scale) for _, scale in terms])


def tensor_copy(
    dst: NkiTensor,
    src: NkiTensor,
    engine: engine = engine.unknown,
    name: str | None = None,
    dtype: Any = None,
) -> None:
    """Kernels for older releases still give `dtype`, which dst's own decides."""
    has_copy = engine.name != "scalar" or target("has_scalar_copy")
    require(has_copy, "before trn2 the Scalar engine has no copy; use nisa.activation with nl.copy")
    emit("TensorCopyOp", engine=engine_name(engine), dst=dst, src=src)


def tensor_copy_predicated(
    dst: NkiTensor,
    src: Any,
    predicate: NkiTensor,
    reverse_pred: bool = False,
    name: str | None = None,
) -> None:
    emit("CopyPredicatedOp", dst=dst, src=src, predicate=predicate, reverse_pred=bool(reverse_pred))


def memset(
    dst: NkiTensor, value: Any, engine: engine = engine.unknown, name: str | None = None
) -> None:
    require(value == 0 or "_x4" not in tensor(dst).dtype, "a packed type can only be set to 0")
    emit("MemsetOp", engine=engine_name(engine), dst=dst, value=value)


def index_keywords(dst: NkiTensor, pattern: Any, offset: Any, multiplier: int) -> dict[str, Any]:
    """The instruction steps along dst's own dimensions, so dst takes the pattern's shape."""
    require(0 < len(pattern) <= 4, "pattern has one to four [step, count] pairs")
    counts = tuple(as_position(count) for _, count in pattern)
    if list(map(form_of, counts)) != list(map(form_of, tensor(dst).shape[1:])):
        dst = dst.reshape((dst.shape[0], *counts))
    return {
        "dst": exact_access(dst),
        "base": as_position(offset),
        "pattern": [as_int(multiplier), *(as_int(step) for step, _ in pattern)],
    }


def iota(
    dst: NkiTensor,
    pattern: Any,
    offset: Any = 0,
    channel_multiplier: int = 0,
    name: str | None = None,
) -> None:
    emit("IndexValueInst", **index_keywords(dst, pattern, offset, channel_multiplier))


def affine_select(
    dst: NkiTensor,
    pattern: Any,
    channel_multiplier: int,
    on_true_tile: NkiTensor,
    on_false_value: float,
    cmp_op: Any = "equal",
    offset: Any = 0,
    name: str | None = None,
) -> None:
    keywords = index_keywords(dst, pattern, offset, channel_multiplier)
    keywords["compare_op"] = alu(cmp_op)
    emit("AffineSelectOp", **keywords, on_true=on_true_tile, on_false=on_false_value)
