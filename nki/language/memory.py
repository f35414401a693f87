"""Making tensors, and moving whole tiles."""

from operator import index as as_int
from typing import Any

from tonga_penguin import host
from tonga_penguin.dtype import as_dtype

from .._operands import access, tensor
from .._order import NoReorder
from .._pinned import pin
from .._tensor import MemoryRegion, NkiTensor, allocate
from .._trace import add_instruction, require, target
from ..isa.matmul import nc_matmul, nc_transpose
from ..isa.movement import affine_select, dma_copy, dma_transpose, memset, tensor_copy

__all__ = [
    "assign", "broadcast_to", "device_print", "empty_like", "expand_dims", "full", "is_hbm",
    "is_on_chip", "is_psum", "is_sbuf", "load", "load_transpose2d", "matmul", "ndarray",
    "no_reorder", "ones", "shared_constant", "shared_identity_matrix", "store", "transpose",
    "zeros", "zeros_like",
]  # fmt: skip

no_reorder = NoReorder


def ndarray(
    shape: Any, dtype: Any, buffer: Any = None, name: str = "", address: Any = None
) -> NkiTensor:
    result = allocate(shape, dtype, buffer, name)
    if address is not None and result.on_chip:
        pin(result, *map(as_int, address))
    return result


def full(shape: Any, fill_value: Any, dtype: Any, buffer: Any = None, name: str = "") -> NkiTensor:
    result = allocate(shape, dtype, buffer, name)
    assign(result, fill_value)
    return result


def zeros(shape: Any, dtype: Any, buffer: Any = None, name: str = "") -> NkiTensor:
    return full(shape, 0, dtype, buffer, name)


def ones(shape: Any, dtype: Any, buffer: Any = None, name: str = "") -> NkiTensor:
    return full(shape, 1, dtype, buffer, name)


def empty_like(x: NkiTensor, dtype: Any = None, buffer: Any = None, name: str = "") -> NkiTensor:
    return allocate(tensor(x).shape, dtype or x.dtype, buffer or x.buffer, name)


def zeros_like(x: NkiTensor, dtype: Any = None, buffer: Any = None, name: str = "") -> NkiTensor:
    return zeros(tensor(x).shape, dtype or x.dtype, buffer or x.buffer, name)


def shared_constant(constant: Any, dtype: Any = None) -> NkiTensor:
    numpy = host.import_foreign("numpy")
    array = numpy.load(constant) if isinstance(constant, str) else numpy.asarray(constant)
    return allocate(array.shape, dtype or array.dtype, MemoryRegion.shared_hbm, value=array)


def shared_identity_matrix(n: int, dtype: Any = "uint8", dst: NkiTensor | None = None) -> NkiTensor:
    matrix = allocate((n, n), dtype) if dst is None else dst
    memset(matrix, 1)
    affine_select(matrix, [[-1, n]], 1, matrix, 0)
    return matrix


def assign(dst: NkiTensor, value: Any) -> None:
    """dst[...] = value"""
    if not isinstance(value, NkiTensor):
        tile = dst if dst.on_chip else allocate((1, 1), dst.dtype)
        memset(tile, value)
        if tile is not dst:
            dma_copy(dst, tile.with_dims([[1, 1], [0, dst.size]]))
    elif dst.on_chip and value.on_chip:
        tensor_copy(dst, value)
    else:
        dma_copy(dst, in_sbuf(value) if value.on_chip else value)


NkiTensor.assign = assign


def in_sbuf(x: NkiTensor, dtype: Any = None) -> NkiTensor:
    if tensor(x).buffer is MemoryRegion.sbuf and as_dtype(dtype or x.dtype) == x.dtype:
        return x
    result = allocate(x.shape, dtype or x.dtype)
    assign(result, x)
    return result


def load(src: NkiTensor, dtype: Any = None) -> NkiTensor:
    require(not tensor(src).on_chip, f"src must be in HBM, and is {src}")
    return in_sbuf(src if src.ndim > 1 else src.reshape((src.size, 1)), dtype)


def load_transpose2d(src: NkiTensor, dtype: Any = None) -> NkiTensor:
    require(tensor(src).ndim == 2, f"src must have two axes, and is {src}")
    result = allocate(src.shape[::-1], src.dtype)
    dma_transpose(result, src)
    return in_sbuf(result, dtype)


def store(dst: NkiTensor, value: Any) -> None:
    require(not tensor(dst).on_chip, f"dst must be in HBM, and is {dst}")
    assign(dst, value)


def broadcast_to(x: NkiTensor, shape: Any, dtype: Any = None) -> NkiTensor:
    if tensor(x).shape == tuple(shape) and as_dtype(dtype or x.dtype) == x.dtype:
        return x
    result = allocate(shape, dtype or x.dtype)
    if x.shape[0] == shape[0]:
        assign(result, x.broadcast_to(shape))
    else:
        dma_copy(result, in_sbuf(x).broadcast_to(shape))
    return result


def expand_dims(x: NkiTensor, axis: Any) -> NkiTensor:
    for dim in [axis] if isinstance(axis, int) else sorted(axis):
        x = tensor(x).expand_dim(dim)
    return x


def transpose(x: NkiTensor, dtype: Any = None) -> NkiTensor:
    require(tensor(x).ndim == 2, f"x must have two axes, and is {x}")
    written = x.dtype if target("has_exact_transpose") else "float32"
    result = allocate(x.shape[::-1], written, MemoryRegion.psum)
    nc_transpose(result, in_sbuf(x))
    return in_sbuf(result, dtype or x.dtype)


def matmul(x: NkiTensor, y: NkiTensor, transpose_x: bool = False) -> NkiTensor:
    stationary = in_sbuf(x) if transpose_x else transpose(x)
    result = allocate((stationary.shape[1], *tensor(y).shape[1:]), "float32", MemoryRegion.psum)
    nc_matmul(result, stationary, in_sbuf(y), accumulate=False)
    return result


def device_print(print_prefix: str, tensor: NkiTensor) -> None:
    shown = allocate(tensor.shape, tensor.dtype, MemoryRegion.private_hbm)
    assign(shown, tensor)
    keywords = {"engine": "SP", "operand": [access(shown)], "prefix": str(print_prefix)}
    add_instruction("DevicePrintInst", keywords)


def is_sbuf(buffer: MemoryRegion) -> bool:
    return buffer is MemoryRegion.sbuf


def is_psum(buffer: MemoryRegion) -> bool:
    return buffer is MemoryRegion.psum


def is_on_chip(buffer: MemoryRegion) -> bool:
    return is_sbuf(buffer) or is_psum(buffer)


def is_hbm(buffer: MemoryRegion) -> bool:
    return not is_on_chip(buffer)
