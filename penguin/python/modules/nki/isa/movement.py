"""DMA, copies, fills and index patterns."""

from __future__ import annotations

from enum import Enum
from operator import index as as_int
from typing import Any

from _penguin import host
from _penguin.affine import form_of

from .._operands import access, access_with, alu, engine, engine_name, number, scalar, tensor
from .._tensor import NkiTensor, as_position
from .._trace import emit, require, unsupported

__all__ = [
    "affine_select",
    "dge_mode",
    "dma_copy",
    "dma_transpose",
    "iota",
    "memset",
    "oob_mode",
    "tensor_copy",
    "tensor_copy_predicated",
]

TRANSPOSE_AXES = {2: (1, 0), 3: (2, 1, 0), 4: (3, 1, 2, 0)}


class dge_mode(Enum):
    unknown, swdge, hwdge, none = range(4)


class oob_mode(Enum):
    error, skip = range(2)


def indirect_operands(view: NkiTensor) -> tuple[Any, dict[str, Any]]:
    """One row of a view that has a vector_offset, and the keywords that pick the rows."""
    assert view.vector_offset
    indices, stride = view.vector_offset
    row = view.with_dims([[1, 1], *view.get_pattern()[1:]], vector_offset=None)
    picked = indices.narrow(0, 0, view.shape[0]) if type(view.shape[0]) is int else indices
    return access(row), {"indices": access(picked), "index_stride": stride}


def dma_copy(
    dst: NkiTensor,
    src: NkiTensor,
    priority: int | None = None,
    oob_mode: oob_mode = oob_mode.error,
    dge_mode: dge_mode = dge_mode.unknown,
    engine: engine = engine.unknown,
    name: str | None = None,
) -> None:
    if tensor(src).vector_offset:
        row, keywords = indirect_operands(src)
        emit("IndirectLoadOp", dst=access(dst), src=row, **keywords)
    elif tensor(dst).vector_offset:
        row, keywords = indirect_operands(dst)
        emit("IndirectSaveOp", dst=row, src=access(src), **keywords)
    else:
        emit("DMACopyOp", dst=access(dst), src=access(src))


def dma_transpose(
    dst: NkiTensor,
    src: NkiTensor,
    axes: Any = None,
    priority: int | None = None,
    dge_mode: dge_mode = dge_mode.unknown,
    oob_mode: oob_mode = oob_mode.error,
    name: str | None = None,
) -> None:
    order = TRANSPOSE_AXES.get(tensor(src).ndim)
    require(
        order and tuple(axes or order) == order, "axes must be (1, 0), (2, 1, 0) or (3, 1, 2, 0)"
    )
    if src.on_chip or src.vector_offset:
        unsupported("this dma_transpose")
    emit("DMACopyOp", dst=access(dst), src=access(src.permute(order)))


def tensor_copy(
    dst: NkiTensor, src: NkiTensor, engine: engine = engine.unknown, name: str | None = None
) -> None:
    if engine.name == "scalar" and host.target["generation"] == 2:
        emit("ActivationOp", dst=access(dst), data=access(src), func="Identity")
    else:
        emit("TensorCopyOp", engine=engine_name(engine), dst=access(dst), src=access(src))


def tensor_copy_predicated(
    dst: NkiTensor,
    src: Any,
    predicate: NkiTensor,
    reverse_pred: bool = False,
    name: str | None = None,
) -> None:
    emit(
        "CopyPredicatedOp",
        dst=access(dst),
        src=scalar(src, dst.dtype),
        predicate=access(predicate),
        reverse_pred=bool(reverse_pred),
    )


def memset(
    dst: NkiTensor, value: Any, engine: engine = engine.unknown, name: str | None = None
) -> None:
    emit("MemsetOp", engine=engine_name(engine), dst=access(dst), value=number(value, dst.dtype))


def index_keywords(dst: NkiTensor, pattern: Any, offset: Any, multiplier: int) -> dict[str, Any]:
    """The instruction steps along dst's own dimensions, so dst takes the pattern's shape."""
    require(0 < len(pattern) <= 4, "pattern has one to four [step, count] pairs")
    counts = tuple(as_position(count) for _, count in pattern)
    if list(map(form_of, counts)) != list(map(form_of, tensor(dst).shape[1:])):
        dst = dst.reshape((dst.shape[0], *counts))
    return {
        "dst": access_with(dst, dst.get_pattern()[1:]),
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
    emit(
        "AffineSelectOp",
        **index_keywords(dst, pattern, offset, channel_multiplier),
        on_true=access(on_true_tile),
        on_false=number(on_false_value, dst.dtype),
        compare_op=alu(cmp_op),
    )
