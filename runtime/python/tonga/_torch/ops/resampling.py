"""The resizes and grid samples that PyTorch has no decomposition of."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from .. import hlo
from ..hlo import Value
from ..table import decomposes, lowers
from .pooling import mix


def _triangle(distance: Value) -> Value:
    return hlo.apply("maximum", 1 - distance, 0)


def _cubic(distance: Value) -> Value:
    """Keys' kernel, with a = -0.5."""
    near = (distance * 1.5 - 2.5) * distance * distance + 1
    far = ((distance * -0.5 + 2.5) * distance - 4) * distance + 2
    return hlo.where(distance < 1, near, hlo.where(distance < 2, far, 0))


def _antialiased(
    kernel: Callable[[Value], Value],
    out: Any,
    x: Value,
    sizes: Sequence[int],
    aligns: bool,
    *factors: Any,
) -> Value:
    x = x.widened()
    for axis, count, factor in zip((2, 3), sizes, (*factors, None, None), strict=False):
        size = x.shape[axis]
        step = (
            ((size - 1) / (count - 1) if count > 1 else 0)
            if aligns
            else 1 / factor
            if factor
            else size / count
        )
        centre, place = (hlo.iota((count, size), dim, torch.float32) + 0.5 for dim in (0, 1))
        shares = kernel(hlo.part("abs", place - centre * step) / max(step, 1))
        x = mix(x, axis, shares / hlo.reduce("add", shares, [1], keep=True))
    return x


lowers("_upsample_bilinear2d_aa")(functools.partial(_antialiased, _triangle))
lowers("_upsample_bicubic2d_aa")(functools.partial(_antialiased, _cubic))


def _position(grid: Tensor, size: int, padding: int, aligns: bool) -> Tensor:
    """`padding` is 0 for zeros, 1 for the border and 2 for a reflection."""
    low, span = (0, size - 1) if aligns else (-0.5, size)
    place = (grid.float() + 1) / 2 * span
    if padding == 2:
        place = span - (place.remainder(2 * span) - span).abs() if span else place * 0
    return (place + low).clamp(0, size - 1) if padding else place + low


@decomposes("grid_sampler_3d")
def sample_volume(x: Tensor, grid: Tensor, is_nearest: int, padding: int, aligns: bool) -> Tensor:
    choices = []
    for at, size in enumerate(x.shape[2:]):
        place = _position(grid[..., 2 - at], size, padding, aligns).flatten(1)
        near = [place.round()] if is_nearest else [place.floor(), place.floor() + 1]
        choices.append(
            [(point, 1 if is_nearest else 1 - (point - place).abs(), size) for point in near]
        )
    total: Any = 0
    for corner in itertools.product(*choices):
        flat: Any = 0
        weight: Any = 1
        is_inside: Any = True
        for point, share, size in corner:
            flat, weight = flat * size + point.clamp(0, size - 1).long(), weight * share
            is_inside = (point >= 0) & (point < size) & is_inside
        values = x.flatten(2).gather(2, flat[:, None].expand(-1, x.shape[1], -1)).float()
        total = total + torch.where(
            is_inside[:, None], values * (weight if is_nearest else weight[:, None]), 0
        )
    return total
