"""The Tensor engine, and the MX data that it takes."""

from enum import Enum
from operator import index as as_int
from typing import Any

from tonga_penguin import affine
from tonga_penguin.affine import AffinePredicate

from .._indirect import is_indirect
from .._operands import emit, engine, tensor
from .._psum import AUTO
from .._tensor import PARTITIONS, MemoryRegion, NkiTensor
from .._trace import require, require_documented, target

__all__ = ["matmul_perf_mode", "nc_matmul", "nc_matmul_mx", "nc_transpose", "quantize_mx"]

VECTOR_BLOCK = 32


class matmul_perf_mode(Enum):
    none, double_row = range(2)


def accumulation(accumulate: Any) -> Any:
    """An expression that is nonzero where the matmul adds."""
    if accumulate is None:
        return AUTO
    if not isinstance(accumulate, AffinePredicate):
        return accumulate if type(accumulate) is affine.AffineExpr else int(bool(accumulate))
    if accumulate.is_equality:
        return accumulate.expr if accumulate.negated else int(bool(accumulate))
    margin = accumulate.expr + 1
    return margin if affine.value_range(margin)[0] >= 0 else affine.maximum(margin, 0)


def array_tile(stationary: NkiTensor, position: Any, size: Any) -> dict[str, int]:
    """The keywords for the part of the array that holds the stationary tile."""
    require(bool(position) == bool(size), "tile_position and tile_size go together")
    if not size:
        return {}
    needed = tensor(stationary).shape[0], stationary.shape[-1]
    keywords: dict[str, int] = {}
    for axis, place, length, used in zip(("row", "column"), position, size, needed, strict=True):
        start = as_int(place)
        require(length in (32, 64, 128), "tile_size takes 32, 64 or 128")
        require(used <= length, f"stationary is {stationary}, which exceeds tile_size")
        is_on_grid = start % length == 0 and 0 <= start < PARTITIONS
        require(is_on_grid, "tile_position must be a multiple of tile_size, below 128")
        keywords |= {f"{axis}_tile_position": start, f"{axis}_tile_size": as_int(length)}
    return keywords


def nc_matmul(
    dst: NkiTensor,
    stationary: NkiTensor,
    moving: NkiTensor,
    is_stationary_onezero: bool = False,
    is_moving_onezero: bool = False,
    is_transpose: bool = False,
    accumulate: Any = None,
    tile_position: Any = (),
    tile_size: Any = (),
    perf_mode: Any = matmul_perf_mode.none,
    name: str | None = None,
) -> None:
    tile = array_tile(stationary, tile_position, tile_size)
    require(not (is_transpose and is_indirect(moving)), "a transpose's moving cannot be indirect")
    if is_transpose and target("has_exact_transpose"):
        require(not accumulate, "a transpose cannot accumulate")
        emit("MatMulOp", dst=dst, moving=stationary, is_transpose=True)
        return
    adds = 0 if is_transpose and accumulate is None else accumulation(accumulate)
    modes = {"accumulate": adds, "double_row": "double_row" in str(perf_mode)}
    is_whole_width = tile.get("column_tile_size", PARTITIONS) == PARTITIONS
    require(
        is_whole_width or not modes["double_row"], "double_row cannot use a part of the columns"
    )
    emit("MatMulOp", dst=dst, stationary=stationary, moving=moving, **modes, **tile)


def nc_matmul_mx(
    dst: NkiTensor,
    stationary: NkiTensor,
    moving: NkiTensor,
    stationary_scale: NkiTensor,
    moving_scale: NkiTensor,
    tile_position: Any = None,
    tile_size: Any = None,
    accumulate: Any = None,
    name: str | None = None,
) -> None:
    tile = array_tile(stationary, tile_position, tile_size)
    require(tile.get("column_tile_size", PARTITIONS) == PARTITIONS, "it takes all the columns")
    data = {"dst": dst, "stationary": stationary, "moving": moving}
    scales = {"stationary_scale": stationary_scale, "moving_scale": moving_scale}
    emit("MatMulMXOp", **data, **scales, **tile, accumulate=accumulation(accumulate))


def quantize_mx(
    dst: NkiTensor, src: NkiTensor, dst_scale: NkiTensor, name: str | None = None
) -> None:
    emit("QuantizeMXOp", dst=dst, src=src, dst_scale=dst_scale)


def nc_transpose(
    dst: NkiTensor, data: NkiTensor, engine: engine = engine.unknown, name: str | None = None
) -> None:
    fits_tensor = (tensor(dst).buffer, tensor(data).buffer) == (
        MemoryRegion.psum,
        MemoryRegion.sbuf,
    )
    keeps_type = dst.dtype == data.dtype or not target("has_exact_transpose")
    require_documented(keeps_type, f"dst must have the type of data, {data.dtype}")
    if engine.name == "tensor" or (engine.name == "unknown" and fits_tensor):
        emit("MatMulOp", dst=dst, moving=data, is_transpose=True)
        return
    sizes = data.shape[0], data.size // data.shape[0]
    require(
        max(sizes) <= VECTOR_BLOCK,
        f"the Vector engine transposes at most 32 x 32, and data is {data}; "
        "for up to 128 x 128, put dst in PSUM and data in SBUF",
    )
    emit("StreamTransposeOp", dst=dst, data=data)
