"""Products with int8, int4 and fp8 operands, and fake quantisation."""

from typing import Any

import torch
from torch import Tensor

from .. import hlo
from ..hlo import Value
from ..table import decomposes, lowers
from ..text import CannotLowerError
from .matmul import product


@lowers("_weight_int8pack_mm")
def int8_linear(out: Any, x: Value, weight: Value, scales: Value) -> Value:
    return hlo.dot(x, weight.to(x.dtype), (1, 1), 0, torch.float32) * scales.widened()


def _int4_blocks(packed: Value, terms: int, width: int, in_halves: bool) -> Value:
    """As [term, column]. A byte holds neighbouring columns, or one from each half of its block."""
    blocks = packed.reshape((packed.size * 2 // (terms * width), terms, width // 2))
    nibbles = [blocks & 15, hlo.apply("shift_right_logical", blocks, 4)]
    whole = hlo.concatenate(nibbles, -1) if in_halves else hlo.stack(nibbles)
    return whole.move(0, 1).reshape((terms, whole.size // terms))


def _int4_levels(packed: Value) -> Value:
    """PyTorch packs columns in blocks that suit the host's vectors (int4mm_kernel.cpp)."""
    vectors = torch.backends.cpu.get_cpu_capability()
    if vectors not in ("AVX512", "AVX2"):
        raise CannotLowerError(f"its packing on a host with {vectors} vectors is not known")
    columns, terms, width = packed.shape[0], packed.shape[1] * 2, 64 if vectors == "AVX512" else 32
    rest = columns % width
    spans = [(0, columns - rest, width, True), (columns - rest, rest, rest, False)]
    parts = [
        _int4_blocks(packed.narrow(0, first, count), terms, block, in_halves)
        for first, count, block, in_halves in spans
        if count
    ]
    return hlo.concatenate(parts, 1)


@lowers("_weight_int4pack_mm_for_cpu")
def int4_linear(out: Any, x: Value, packed: Value, group: int, scales_and_zeros: Value) -> Value:
    levels = _int4_levels(packed)
    groups = (levels.shape[0] // group, group, levels.shape[1])
    scale, zero = (
        scales_and_zeros.narrow(2, at, 1).reshape((groups[0], 1, groups[2])).widened()
        for at in (0, 1)
    )
    weight = (levels.reshape(groups).to(torch.float32) - 8) * scale + zero
    return product(x, weight.to(x.dtype).reshape(levels.shape), out.dtype)


@lowers("_scaled_mm")
def scaled_product(
    out: Any,
    x: Value,
    y: Value,
    scale_x: Value,
    scale_y: Value,
    bias: Value | None = None,
    *rest: Any,
    **options: Any,
) -> Value:
    scale_result = rest[0] if rest else options.get("scale_result")
    if (
        scale_x.size not in (1, x.shape[0])
        or scale_y.size not in (1, y.shape[1])
        or scale_x.dtype != torch.float32
    ):
        raise CannotLowerError("only scales for whole tensors or for rows are supported")
    scales = scale_x.reshape((scale_x.size, 1)), scale_y.reshape([scale_y.size])
    total = product(x, y, torch.float32) * scales[0] * scales[1]
    total = total if bias is None else total + bias.widened()
    return total / scale_result.reshape(()) if scale_result and out.dtype.itemsize == 1 else total


def _fake_quantised(x: Tensor, scale: Any, zero: Any, low: int, high: int) -> tuple[Tensor, Tensor]:
    levels = (x.float() * (1 / scale)).round() + zero
    return (levels.clamp(low, high) - zero) * scale, (levels >= low) & (levels <= high)


@decomposes("fake_quantize_per_tensor_affine_cachemask")
def by_tensor(x: Tensor, scale: float, zero: int, low: int, high: int) -> Any:
    return _fake_quantised(x, x.new_full((), scale, dtype=torch.float32), zero, low, high)


@decomposes("_fake_quantize_per_tensor_affine_cachemask_tensor_qparams")
def by_tensor_if(x: Tensor, scale: Tensor, zero: Tensor, is_on: Tensor, low: int, high: int) -> Any:
    values, is_inside = _fake_quantised(x, scale, zero, low, high)
    return torch.where(is_on != 0, values, x), is_inside | (is_on == 0)


@decomposes("fake_quantize_per_channel_affine_cachemask")
def by_channel(x: Tensor, scale: Tensor, zero: Tensor, axis: int, low: int, high: int) -> Any:
    shape = [-1 if dim == axis else 1 for dim in range(x.dim())]
    return _fake_quantised(x, scale.view(shape), zero.view(shape), low, high)
