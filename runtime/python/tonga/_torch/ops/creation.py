"""Ops that make, copy, join or pad tensors."""

from collections.abc import Sequence
from typing import Any

import torch

from .. import hlo
from ..hlo import Number, Value
from ..table import decomposes, lowers
from ..text import Type


@lowers("zeros zeros_like new_zeros zero _efficientzerotensor")
@lowers("empty empty_like empty_strided empty_permuted new_empty new_empty_strided")
def zeros(out: Any, *args: Any, **kwargs: Any) -> Number:
    return 0


@lowers("ones ones_like new_ones")
def ones(out: Any, *args: Any, **kwargs: Any) -> Number:
    return 1


@lowers("full full_like new_full scalar_tensor fill")
def full(out: Any, *args: Any, **kwargs: Any) -> Any:
    return args[-1]


@lowers("clone _to_copy alias_copy detach_copy _lazy_clone")
def same(out: Any, x: Value, *args: Any, **kwargs: Any) -> Value:
    return x


@lowers("copy")
def copy(out: Any, x: Value, source: Value, non_blocking: bool = False) -> Value:
    return source


@lowers("arange")
def arange(out: Any, *args: Any, **kwargs: Any) -> Value:
    start, step = args[0] if len(args) > 1 else 0, args[2] if len(args) > 2 else 1
    # Positions in int32 let the compiler see the masks that are made from them.
    is_small = max(abs(start), abs(start + step * out.numel())) < 2**30
    is_whole = hlo.is_integer(out.dtype) and isinstance(start + step, int)
    dtype = torch.float32 if not is_whole else torch.int32 if is_small else torch.int64
    steps = hlo.iota(out.shape, 0, dtype)
    steps = steps if step == 1 else steps * step
    return steps + start if start else steps


@lowers("cat")
def concatenate(out: Any, parts: Sequence[Value], dim: int = 0) -> Value:
    return hlo.concatenate([x.to(out.dtype) for x in parts if x.size], dim)


@lowers("flip")
def flip(out: Any, x: Value, dims: Sequence[int]) -> Value:
    return x.flip(dim % x.rank for dim in dims) if x.rank else x


@lowers("constant_pad_nd")
def pad(out: Any, x: Value, edges: Sequence[int], value: Number = 0) -> Value:
    return x.pad(value, [edges[at : at + 2] for at in range(0, len(edges), 2)][::-1])


@lowers("repeat")
def repeat(out: Any, x: Value, repeats: Sequence[int]) -> Value:
    x = x.reshape((1,) * (len(repeats) - x.rank) + x.shape)
    shape = [size for pair in zip(repeats, x.shape, strict=True) for size in pair]
    return x.spread(shape, range(1, len(shape), 2))


def _above_diagonal(x: Value) -> Value:
    return hlo.iota(x.shape[-2:], 1) - hlo.iota(x.shape[-2:], 0)


@lowers("tril")
def lower_triangle(out: Any, x: Value, diagonal: int = 0) -> Value:
    return hlo.where(_above_diagonal(x) <= diagonal, x, 0)


@lowers("triu")
def upper_triangle(out: Any, x: Value, diagonal: int = 0) -> Value:
    return hlo.where(_above_diagonal(x) >= diagonal, x, 0)


def _scattering(view: Any) -> Any:
    def scatter(x: torch.Tensor, source: torch.Tensor, *args: Any, **kwargs: Any) -> torch.Tensor:
        result = x.clone()
        view(result, *args, **kwargs).copy_(source)
        return result

    return scatter


for _name in ("select", "slice", "diagonal"):
    decomposes(f"{_name}_scatter")(_scattering(getattr(torch.ops.aten, _name)))


@decomposes("as_strided_scatter")
def as_strided_scatter(x: torch.Tensor, source: torch.Tensor, *view: Any) -> torch.Tensor:
    memory = x.new_zeros(x.untyped_storage().nbytes() // x.itemsize)
    result = memory.as_strided(x.shape, x.stride(), x.storage_offset()).copy_(x)
    result.as_strided(*view).copy_(source)
    return result


def _transform(x: Value, dims: Sequence[int], kind: str, last: int) -> Value:
    """One axis at a time. Only the last of `dims` may be real, with the length `last`."""
    is_forward = not kind.startswith("I")
    steps = [(dims[-1], kind), *((dim, "FFT" if is_forward else "IFFT") for dim in dims[:-1])]
    for dim, step in steps if is_forward else steps[::-1]:
        x = x.move(dim, -1)
        length = last if step == "IRFFT" else x.shape[-1]
        x = x.narrow(-1, 0, length // 2 + 1) if step == "IRFFT" else x
        shape = (*x.shape[:-1], length // 2 + 1 if step == "RFFT" else length)
        result = Type(shape, x.dtype.to_real() if step == "IRFFT" else x.dtype.to_complex())
        lengths = f"array<i64: {length}>"
        x = hlo.emit(
            "fft", [x], result, fft_type=f"#stablehlo<fft_type {step}>", fft_length=lengths
        )
        x = x.move(-1, dim)
    return x


def _normalised(x: Value, count: int, normalization: int, is_forward: bool) -> Value:
    """PyTorch divides by nothing, by the root of the count or by the count; an IFFT by the last."""
    exponent = -normalization / 2 + (not is_forward)
    return x * count**exponent if exponent else x


def _count(shape: Sequence[int], dims: Sequence[int]) -> int:
    return torch.Size(shape[dim] for dim in dims).numel()


@lowers("_fft_c2c")
def complex_fft(
    out: Any, x: Value, dims: Sequence[int], normalization: int, forward: bool
) -> Value:
    result = _transform(x, dims, "FFT" if forward else "IFFT", 0) if dims else x
    return _normalised(result, _count(x.shape, dims), normalization, forward)


@lowers("_fft_r2c")
def real_fft(out: Any, x: Value, dims: Sequence[int], normalization: int, onesided: bool) -> Value:
    result = (
        _transform(x, dims, "RFFT", 0) if onesided else _transform(x.to(out.dtype), dims, "FFT", 0)
    )
    return _normalised(result, _count(x.shape, dims), normalization, True)


@lowers("_fft_c2r")
def inverse_real_fft(
    out: Any, x: Value, dims: Sequence[int], normalization: int, last: int
) -> Value:
    return _normalised(
        _transform(x, dims, "IRFFT", last), _count(out.shape, dims), normalization, False
    )
