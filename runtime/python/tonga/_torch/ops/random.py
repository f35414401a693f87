"""Random ops. Each run takes a seed from PyTorch's generator, so `manual_seed` repeats it."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .. import hlo
from ..hlo import Value, apply
from ..table import decomposes, lowers
from ..text import CannotLowerError, Type, Typed
from ..tracer import TRACER


def _seed() -> Value:
    tracer = TRACER.get()
    if tracer.loop_depth:
        raise CannotLowerError("every trip of the loop would draw the same numbers")
    if not any(given.supply is _draw_seed for given in tracer.inputs):
        like = tracer.tensor_of(hlo.constant([0], torch.int64), torch.device("cpu"))
        tracer.input("random_seed", like, _draw_seed)
    return next(given.value for given in tracer.inputs if given.supply is _draw_seed)


def _draw_seed() -> Tensor:
    return torch.randint(2**63 - 1, [1], device="cpu")


def _bits(shape: Sequence[int], dtype: torch.dtype) -> Value:
    key = _seed()
    site = int(hlo.argument(key).name[1:])  # a number that no other op has
    stream = hlo.constant([site << 40], torch.uint64)
    state = hlo.concatenate([key.bitcast(torch.uint64), stream], 0)
    algorithm = "#stablehlo<rng_algorithm THREE_FRY>"
    results: list[Typed] = [state, Type(shape, dtype)]
    return hlo.emit_many("rng_bit_generator", [state], results, rng_algorithm=algorithm)[1]


def uniform(shape: Sequence[int], digits: int = 24) -> Value:
    """In [0, 1), with that many binary digits."""
    whole = apply("shift_right_logical", _bits(shape, torch.uint32), 32 - digits)
    return whole.to(torch.float32) * 2.0**-digits


def _open_uniform(shape: Sequence[int]) -> Value:
    return uniform(shape, 23) + 2.0**-24


def _require_default(generator: Any) -> None:
    default: Any = torch.default_generator
    if generator is not None and generator._cdata != default._cdata:
        raise CannotLowerError("only PyTorch's default generator seeds the device")


@lowers("rand rand_like")
def rand(out: Any, like: Any, generator: Any = None, **options: Any) -> Value:
    _require_default(generator)
    if out.dtype.is_complex:
        return hlo.complex_of(uniform(out.shape), uniform(out.shape))
    return uniform(out.shape, min(24, 1 - round(math.log2(torch.finfo(out.dtype).eps))))


@lowers("uniform")
def between(out: Any, x: Value, low: float = 0, high: float = 1, generator: Any = None) -> Value:
    return rand(out, x, generator) * (high - low) + low


@lowers("randn randn_like")
def randn(out: Any, like: Any, generator: Any = None, **options: Any) -> Value:
    _require_default(generator)
    parts = [
        apply("chlo.erf_inv", _open_uniform(out.shape) * 2 - 1) for _ in range(1 + out.is_complex())
    ]
    return hlo.complex_of(*parts) if out.is_complex() else parts[0] * math.sqrt(2)


@lowers("normal")
def normal(
    out: Any, mean: Any = 0, std: Any = 1, *size: Any, generator: Any = None, **options: Any
) -> Value:
    return randn(out, None, generator) * std + mean


@lowers("normal_functional")
def normal_like(out: Any, x: Value, *moments: float, generator: Any = None) -> Value:
    return normal(out, *moments, generator=generator)


@lowers("bernoulli")
def bernoulli(out: Any, x: Value, p: Any = None, generator: Any = None) -> Value:
    _require_default(generator)
    return uniform(out.shape) < (x if p is None else p)


@lowers("exponential")
def exponential(out: Any, x: Value, rate: float = 1, generator: Any = None) -> Value:
    _require_default(generator)
    return apply("log", _open_uniform(out.shape)) * (-1 / rate)


@lowers("randint randint_like")
def randint(out: Any, *args: Any, generator: Any = None, **options: Any) -> Value:
    _require_default(generator)
    low, high = [0, *(bound for bound in args if isinstance(bound, int))][-2:]
    return (_bits(out.shape, torch.uint64) % (high - low)).bitcast(torch.int64) + low


@decomposes("randperm")
def permutation(count: int, generator: Any = None, device: Any = None, **options: Any) -> Tensor:
    return torch.randint(2**62, [count], generator=generator, device=device).argsort()


@decomposes("multinomial")
def multinomial(
    weights: Tensor, count: int, replacement: bool = False, generator: Any = None
) -> Tensor:
    """Of clocks that ring at these rates, the first is drawn with its weight's share."""
    rates = (
        weights.float().unsqueeze(-2).expand(*weights.shape[:-1], count if replacement else 1, -1)
    )
    speeds = rates / torch.empty(rates.shape, device=rates.device).exponential_(generator=generator)
    return speeds.argmax(-1) if replacement or count == 1 else speeds.topk(count).indices
