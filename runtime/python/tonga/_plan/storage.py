"""Weights and caches in a narrow type, with a scale for each row. They are widened where used."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from .groups import parts
from .steps import FLOATS

# Every chip's engines take e5m2, and as fast as any other fp8. Two int4 values share a byte.
_CODES = {"fp8": torch.float8_e5m2, "int8": torch.int8, "int4": torch.uint8}
_LARGEST = {"fp8": 57344, "int8": 127, "int4": 7}
_INT4_ZERO = 8


def stored_type(name: str) -> torch.dtype:
    return _CODES[name] if name in _CODES else getattr(torch, FLOATS[name])


def meta(shape: Sequence[int], dtype: torch.dtype) -> torch.nn.Parameter:
    return torch.nn.Parameter(torch.empty(shape, dtype=dtype, device="meta"), requires_grad=False)


def _nibbles(codes: Tensor, dtype: torch.dtype) -> list[Tensor]:
    return [half.to(dtype) - _INT4_ZERO for half in (codes & 15, codes >> 4)]


def encode(x: Tensor, name: str) -> dict[str, Tensor]:
    """Along the last axis."""
    if name in FLOATS:
        return {"codes": x.to(stored_type(name))}
    scales = x.abs().amax(-1, keepdim=True) * (1 / _LARGEST[name])
    levels = x * scales.reciprocal()
    if name == "int4":
        low, high = (levels.round() + _INT4_ZERO).chunk(2, -1)
        levels = low + 16 * high
    codes = (levels.round() if name == "int8" else levels).to(_CODES[name])
    return {"codes": codes, "scales": scales}


def decode(stored: dict[str, Tensor], name: str, dtype: torch.dtype) -> Tensor:
    codes = stored["codes"]
    levels = torch.cat(_nibbles(codes, dtype), -1) if name == "int4" else codes.to(dtype)
    return levels * stored["scales"] if "scales" in stored else levels


class Matrix(torch.nn.Module):
    """One or more matrices, with the summed axis first, as the Tensor engine reads them."""

    def __init__(self, shape: Sequence[int], name: str, dtype: torch.dtype) -> None:
        super().__init__()
        *stack, terms, columns = shape
        self.is_packed = name == "int4"
        rows = parts(terms, 2) if self.is_packed else terms
        self.weight = meta([*stack, rows, columns], stored_type(name))
        self.scales = None if name in FLOATS else meta([*stack, columns], dtype)

    def unscaled(self, x: Tensor, multiply: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
        if not self.is_packed:
            return multiply(x, self.weight.to(x.dtype))
        rows, (low, high) = self.weight.shape[-2], _nibbles(self.weight, x.dtype)
        return multiply(x[..., :rows], low) + multiply(x[..., -rows:], high)
