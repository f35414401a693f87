"""Elementwise ops, with PyTorch's type promotion."""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch

from .. import hlo
from ..hlo import Number, Value, apply, is_integer, where
from ..table import decomposes, lowers

_ONE_OP = {
    "acos": "chlo.acos",
    "acosh": "chlo.acosh",
    "asin": "chlo.asin",
    "asinh": "chlo.asinh",
    "atan": "chlo.atan",
    "atan2": "atan2",
    "atanh": "chlo.atanh",
    "bitwise_and": "and",
    "bitwise_left_shift __lshift__": "shift_left",
    "bitwise_not": "not",
    "bitwise_or": "or",
    "bitwise_xor": "xor",
    "_conj_physical": "chlo.conj",
    "cos": "cosine",
    "cosh": "chlo.cosh",
    "erf": "chlo.erf",
    "erfc": "chlo.erfc",
    "erfinv": "chlo.erf_inv",
    "exp": "exponential",
    "exp2": "exp2",
    "expm1": "exponential_minus_one",
    "fmod": "remainder",
    "lgamma": "chlo.lgamma",
    "log": "log",
    "log1p": "log_plus_one",
    "log2": "log2",
    "maximum clamp_min": "maximum",
    "minimum clamp_max": "minimum",
    "mul": "multiply",
    "neg": "negate",
    "nextafter": "chlo.next_after",
    "rsqrt": "rsqrt",
    "sigmoid": "logistic",
    "sin": "sine",
    "sinh": "chlo.sinh",
    "sqrt": "sqrt",
    "tan": "tan",
    "tanh": "tanh",
}
_COMPARISONS = {"eq": "EQ", "ne": "NE", "lt": "LT", "le": "LE", "gt": "GT", "ge": "GE"}
_NUMBER_TYPES = {bool: torch.bool, int: torch.int64, float: torch.float32, complex: torch.complex64}


def _category(dtype: torch.dtype) -> int:
    return 3 if dtype.is_complex else 2 if dtype.is_floating_point else int(dtype != torch.bool)


def result_type(*operands: Value | Number) -> torch.dtype:
    """Arrays decide; single values and then numbers matter only if they are of a higher kind."""
    tiers = (
        [x.dtype for x in operands if isinstance(x, Value) and x.rank],
        [x.dtype for x in operands if isinstance(x, Value) and not x.rank],
        [_NUMBER_TYPES[type(x)] for x in operands if not isinstance(x, Value)],
    )
    dtype, *weaker = (functools.reduce(torch.promote_types, tier) for tier in tiers if tier)
    for other in weaker:
        dtype = other if _category(other) > _category(dtype) else dtype
    return dtype


def _fits(x: Value | Number, dtype: torch.dtype) -> bool:
    if isinstance(x, Value):
        return x.dtype == dtype or is_integer(x.dtype)
    return bool(hlo.as_numpy(x, dtype).item() == x)


def _operands(out: Any, *operands: Value | Number) -> list[Value]:
    """For a single op: in the result's type, unless that would round one of them early."""
    keeps = all(_fits(x, out.dtype) for x in operands)
    return [hlo.cast(x, out.dtype if keeps else hlo.working_type(out.dtype)) for x in operands]


def _widened(out: Any, *operands: Value | Number) -> list[Value]:
    return [hlo.cast(x, hlo.working_type(out.dtype)) for x in operands]


def _single(op: str) -> Callable[..., Value]:
    return lambda out, *operands: apply(op, *_operands(out, *operands))


def _comparing(direction: str) -> Callable[..., Value]:
    def lower(out: Any, x: Value, y: Value | Number) -> Value:
        dtype = result_type(x, y)
        return hlo.compare(direction, hlo.cast(x, dtype), hlo.cast(y, dtype))

    return lower


def _rounding(op: str) -> Callable[..., Value]:
    return lambda out, x: x if is_integer(x.dtype) else apply(op, x)


def _logical(op: str) -> Callable[..., Value]:
    return lambda out, *operands: apply(op, *(x.to(torch.bool) for x in operands))


for _names, _op in _ONE_OP.items():
    lowers(_names)(_single(_op))
for _names, _op in _COMPARISONS.items():
    lowers(_names)(_comparing(_op))
for _op in ("floor", "ceil"):
    lowers(_op)(_rounding(_op))
for _op in ("and", "or", "xor", "not"):
    lowers(f"logical_{_op}")(_logical(_op))


@lowers("special_zeta")
def zeta(out: Any, *operands: Value | Number) -> Value:
    """PyTorch's poles are all +inf, where CHLO's of odd order are NaN."""
    x, q = _widened(out, *operands)
    is_pole = (x > 1) & (q <= 0) & q.equals(apply("floor", q))
    return where(is_pole, math.inf, apply("chlo.zeta", x, q))


def _scaled(op: str, out: Any, x: Value | Number, y: Value | Number, alpha: Number) -> Value:
    if alpha == 1:
        return apply(op, *_operands(out, x, y))
    left, right = _widened(out, x, y)
    return apply(op, left, right * alpha)


@lowers("add")
def add(out: Any, x: Value, y: Value | Number, alpha: Number = 1) -> Value:
    return _scaled("add", out, x, y, alpha)


@lowers("sub")
def subtract(out: Any, x: Value, y: Value | Number, alpha: Number = 1) -> Value:
    return _scaled("subtract", out, x, y, alpha)


@lowers("rsub")
def subtract_from(out: Any, x: Value, y: Value | Number, alpha: Number = 1) -> Value:
    return _scaled("subtract", out, y, x, alpha)


def _truncated(x: Value) -> Value:
    return x if is_integer(x.dtype) else where(x < 0, apply("ceil", x), apply("floor", x))


def _is_across_zero(rest: Value, divisor: Value) -> Value:
    return rest.differs(0) & (rest < 0).differs(divisor < 0)


def _floor_divided(x: Value, y: Value) -> Value:
    rest = x % y
    behind = _is_across_zero(rest, y).to(x.dtype)
    if is_integer(x.dtype):
        return x / y - behind
    # As Python does it: x - rest is a whole multiple, so the quotient cannot round across a whole.
    return where(y.equals(0), x / y, apply("round_nearest_even", (x - rest) / y - behind))


@lowers("div true_divide")
def divide(out: Any, x: Value, y: Value | Number, rounding_mode: str | None = None) -> Value:
    if rounding_mode == "floor":
        return _floor_divided(*_widened(out, x, y))
    quotient = apply("divide", *_operands(out, x, y))
    return _truncated(quotient.to(out.dtype)) if rounding_mode else quotient


@lowers("floor_divide")
def floor_divide(out: Any, x: Value, y: Value | Number) -> Value:
    return divide(out, x, y, "floor")


@lowers("remainder")
def remainder(out: Any, x: Value | Number, y: Value | Number) -> Value:
    left, right = (hlo.cast(z, out.dtype).widened() for z in (x, y))
    rest = left % right
    return where(_is_across_zero(rest, right), rest + right, rest)


@lowers("pow")
def power(out: Any, x: Value | Number, y: Value | Number) -> Value:
    roots = {0.5: "sqrt", -0.5: "rsqrt"}
    if isinstance(y, float) and y in roots:
        return apply(roots[y], *_operands(out, x))
    if out.dtype == torch.bool:
        return hlo.cast(x, out.dtype) | ~hlo.cast(y, out.dtype)
    return apply("power", *_operands(out, x, y))


@lowers("bitwise_right_shift __rshift__")
def shift_right(out: Any, x: Value | Number, y: Value | Number) -> Value:
    kind = "arithmetic" if out.dtype.is_signed else "logical"
    return apply(f"shift_right_{kind}", *_operands(out, x, y))


@lowers("abs")
def absolute(out: Any, x: Value) -> Value:
    return hlo.part("abs", x) if x.dtype.is_signed else x


@lowers("sign")
def sign(out: Any, x: Value) -> Value:
    return x if x.dtype == torch.bool else (x > 0).to(x.dtype) - (x < 0).to(x.dtype)


@lowers("signbit")
def sign_bit(out: Any, x: Value) -> Value:
    return (
        x < 0
        if is_integer(x.dtype)
        else x.bitcast(getattr(torch, f"int{8 * x.dtype.itemsize}")) < 0
    )


@lowers("trunc")
def truncate(out: Any, x: Value) -> Value:
    return _truncated(x)


@lowers("round")
def round_to_even(out: Any, x: Value, decimals: int = 0) -> Value:
    if is_integer(x.dtype) or not decimals:
        return _rounding("round_nearest_even")(out, x)
    scale, wide = 10.0 ** abs(decimals), x.widened()
    rounded = apply("round_nearest_even", wide * scale if decimals > 0 else wide / scale)
    return rounded / scale if decimals > 0 else rounded * scale


@lowers("reciprocal")
def reciprocal(out: Any, x: Value) -> Value:
    return 1 / x.to(out.dtype)


@lowers("log10")
def log10(out: Any, x: Value) -> Value:
    return apply("log", *_widened(out, x)) * math.log10(math.e)


@lowers("digamma")
def digamma(out: Any, x: Value) -> Value:
    (wide,) = _widened(out, x)
    return where(wide.equals(0), -1 / wide, apply("chlo.digamma", wide))


@lowers("polygamma")
def polygamma(out: Any, order: int, x: Value) -> Value:
    return apply("chlo.polygamma", *_widened(out, order, x)) if order else digamma(out, x)


@lowers("isnan")
def is_nan(out: Any, x: Value) -> Value:
    return x.differs(x)


@lowers("where")
def select(out: Any, test: Value, x: Value, y: Value) -> Value:
    return where(test.to(torch.bool), hlo.cast(x, out.dtype), hlo.cast(y, out.dtype))


@lowers("masked_fill")
def masked_fill(out: Any, x: Value, mask: Value, fill: Value | Number) -> Value:
    return where(mask, hlo.cast(fill, x.dtype), x)


@lowers("clamp")
def clamp(out: Any, x: Value, min: Any = None, max: Any = None) -> Value:
    x = x.to(out.dtype)
    x = x if min is None else apply("maximum", x, hlo.cast(min, out.dtype))
    return x if max is None else apply("minimum", x, hlo.cast(max, out.dtype))


@lowers("hardtanh")
def hard_tanh(out: Any, x: Value, low: Number = -1, high: Number = 1) -> Value:
    return clamp(out, x, low, high)


@lowers("relu")
def relu(out: Any, x: Value) -> Value:
    return apply("maximum", x, 0)


@lowers("gelu")
def gelu(out: Any, x: Value, approximate: str = "none") -> Value:
    name = "AwsNeuronGelu" if approximate == "none" else "AwsNeuronGeluApprxTanh"
    return hlo.custom_call(name, [x], [x])[0]


@lowers("silu")
def silu(out: Any, x: Value) -> Value:
    if x.dtype.is_complex:
        return x * apply("logistic", x)
    return hlo.custom_call("AwsNeuronSilu", [x], [x])[0]


@lowers("complex")
def complex_of(out: Any, real: Value, imaginary: Value) -> Value:
    return hlo.complex_of(real, imaginary)


@lowers("angle")
def angle(out: Any, x: Value) -> Value:
    if x.dtype.is_complex:
        return apply("atan2", hlo.part("imag", x), hlo.part("real", x))
    x = x.to(out.dtype)
    return where(x.differs(x), x, (x < 0).to(x.dtype) * math.pi)


@decomposes("polar")
def polar(modulus: torch.Tensor, phase: torch.Tensor) -> torch.Tensor:
    return torch.complex(modulus * phase.cos(), modulus * phase.sin())


@decomposes("fmax")
def larger_number(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    return torch.where((x > y) | y.isnan(), x, y)


@decomposes("fmin")
def smaller_number(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    return torch.where((x < y) | y.isnan(), x, y)


@decomposes("hypot")
def hypotenuse(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    return torch.complex(*torch.broadcast_tensors(x.float(), y.float())).abs()


@decomposes("frexp")
def mantissa_and_exponent(x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    is_subnormal, is_ordinary = x.abs() < 2.0**-126, x.isfinite() & (x != 0)
    bits = torch.where(is_subnormal, x.float() * 2.0**24, x.float()).view(torch.int32)
    mantissa = (bits & ~0x7F800000 | 0x3F000000).view(torch.float32)
    exponent = (bits >> 23 & 0xFF) - 126 - 24 * is_subnormal
    return torch.where(is_ordinary, mantissa, x), exponent * is_ordinary
