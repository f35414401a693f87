"""Special functions that StableHLO lacks.

Each is split into pieces that are smooth in some variable, and each piece is a Chebyshev series
that interpolates scipy's function of the same name.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .. import hlo
from ..hlo import Value, apply, where
from ..table import decomposes, lowers
from .control import repeat_while

_TERMS = 24


def _scipy() -> Any:
    from scipy import special  # it takes long to import, and few models need it

    return special


def _series(function: Callable[[Any], Any], x: Value, low: float, high: float) -> Value:
    """By Clenshaw's recurrence. Outside the range, its value is that at the nearer end."""
    fit = np.polynomial.Chebyshev.interpolate(function, _TERMS, [low, high])
    *higher, first = fit.trim(1e-9 * np.abs(fit.coef).max()).coef[::-1].tolist()
    inside = apply("minimum", apply("maximum", x, low), high)
    twice = (inside - (low + high) / 2) * (4 / (high - low))
    last, before = hlo.full(x, 0), hlo.full(x, 0)
    for coefficient in higher:
        last, before = twice * last - before + coefficient, last
    return twice * 0.5 * last - before + first


def _of_square(function: Callable[[Any], Any], x: Value, limit: float) -> Value:
    return _series(lambda square: function(np.sqrt(square)), x * x, 0, limit**2)


def _beyond(function: Callable[[Any], Any], x: Value, limit: float) -> Value:
    """For a function that falls as the root of x."""
    return _series(lambda t: function(1 / t) / np.sqrt(t), 1 / x, 0, 1 / limit) * apply("rsqrt", x)


def _wave(envelope: Callable[[Any], Any], x: Value, limit: float) -> Value:
    """The real part of envelope(x) exp(ix)."""
    real = _beyond(lambda z: envelope(z).real, x, limit)
    return real * apply("cosine", x) - _beyond(lambda z: envelope(z).imag, x, limit) * apply(
        "sine", x
    )


def _odd_if(order: int, magnitude: Value, x: Value) -> Value:
    return where(x < 0, -magnitude, magnitude) if order else magnitude


def _bessel_j(order: int, x: Value) -> Value:
    size = hlo.part("abs", x)
    near = _of_square(lambda z: _scipy().jv(order, z) / z**order, x, 5) * (size if order else 1)
    far = _wave(lambda z: _scipy().hankel1e(order, z), size, 5)
    return _odd_if(order, where(size <= 5, near, far), x)


def _with_logarithm(
    order: int, whole: Any, factor: Any, pole: float, x: Value, limit: float
) -> Value:
    """Near zero, `whole` is factor(x) log(x), a pole for order 1, and a smooth rest."""

    def rest(z: Any) -> Any:
        return (whole(order, z) - factor(z) * np.log(z) - order * pole / z) / z**order

    smooth = _of_square(lambda z: factor(z) / z**order, x, limit) * apply("log", x) + _of_square(
        rest, x, limit
    )
    return where(x.equals(0), math.inf * pole, smooth * x + pole / x) if order else smooth


def _bessel_y(order: int, x: Value) -> Value:
    special = _scipy()
    near = _with_logarithm(
        order, special.yv, lambda z: 2 / math.pi * special.jv(order, z), -2 / math.pi, x, 5
    )
    return where(x <= 5, near, _wave(lambda z: -1j * special.hankel1e(order, z), x, 5))


def _scaled_bessel_i(order: int, x: Value) -> Value:
    size = hlo.part("abs", x)
    near = _series(lambda z: _scipy().ive(order, z) / z**order, size, 0, 6) * (size if order else 1)
    return _odd_if(
        order, where(size <= 6, near, _beyond(lambda z: _scipy().ive(order, z), size, 6)), x
    )


def _bessel_i(order: int, x: Value) -> Value:
    return _scaled_bessel_i(order, x) * apply("exponential", hlo.part("abs", x))


def _bessel_k(order: int, is_scaled: bool, x: Value) -> Value:
    special = _scipy()
    near = _with_logarithm(
        order, special.kv, lambda z: (-1) ** (order + 1) * special.iv(order, z), 1, x, 2
    )
    far = _beyond(lambda z: special.kve(order, z), x, 2)
    if is_scaled:
        return where(x <= 2, near * apply("exponential", x), far)
    return where(x <= 2, near, far * apply("exponential", -x))


def _airy(x: Value) -> Value:
    special, size = _scipy(), hlo.part("abs", x)
    root = apply("sqrt", size)
    phase, least = size * root * (2 / 3), 1.8
    decay = (
        _beyond(lambda z: special.kve(1 / 3, z), phase, least)
        * apply("exponential", -phase)
        / math.pi
    )
    wave = _wave(lambda z: special.hankel1e(1 / 3, z) * np.exp(1j * math.pi / 6), phase, least)
    far = where(x > 0, decay, wave) * root * 3**-0.5
    return where(size <= 2, _series(lambda z: special.airy(z)[0], x, -2, 2), far)


def _scaled_erfc(x: Value) -> Value:
    near = 2 / (hlo.part("abs", x) + 2)
    positive = _series(lambda t: _scipy().erfcx(2 / t - 2) / t, near, 0, 1) * near
    return where(x < 0, apply("exponential", x * x) * 2 - positive, positive)


def _normal_quantile(p: Value) -> Value:
    depth = apply("sqrt", apply("log", apply("minimum", p, 1 - p)) * -2)
    tail = _series(lambda t: -_scipy().ndtri_exp(-0.5 / t**2) * t, 1 / depth, 1 / 15, 0.5) * depth
    return where(
        depth < 2, apply("chlo.erf_inv", p * 2 - 1) * math.sqrt(2), _odd_if(1, tail, p - 0.5)
    )


def _register(names: str, function: Callable[..., Value], *first: Any) -> None:
    lowers(names)(lambda out, x: function(*first, x.to(hlo.working_type(out.dtype))))


_register("special_airy_ai", _airy)
_register("special_erfcx", _scaled_erfc)
_register("special_ndtri", _normal_quantile)
for _n, _name in enumerate(("i0", "special_i1")):
    _register(f"special_bessel_j{_n}", _bessel_j, _n)
    _register(f"special_bessel_y{_n}", _bessel_y, _n)
    _register(f"special_i{_n}e", _scaled_bessel_i, _n)
    _register(f"{_name} special_modified_bessel_i{_n}", _bessel_i, _n)
    _register(f"special_modified_bessel_k{_n}", _bessel_k, _n, False)
    _register(f"special_scaled_modified_bessel_k{_n}", _bessel_k, _n, True)


@decomposes("special_spherical_bessel_j0")
def spherical_bessel(x: Tensor) -> Tensor:
    return torch.where(x == 0, 1, torch.where(x.isinf(), 0, x.sin() / x))


def _floats(*operands: Any) -> list[Tensor]:
    device = next(x.device for x in operands if isinstance(x, Tensor))
    tensors = [torch.as_tensor(x, device=device).float() for x in operands]
    return list(torch.broadcast_tensors(*tensors))


def _gamma_factor(a: Tensor, x: Tensor) -> Tensor:
    """x^a e^-x / Gamma(a). For a large a, Stirling's series cancels the large terms."""
    excess = (x - a) / a
    correction = (1 / 12 - 1 / (360 * a * a)) / a
    large = (a * (excess.log1p() - excess) - correction).exp() * (a / (2 * math.pi)).sqrt()
    return torch.where((a > 10) & (excess > -0.5), large, (a * x.log() - x - a.lgamma()).exp())


def _incomplete_gamma(is_upper: bool, *operands: Tensor) -> Tensor:
    """A series for the lower part where x is small, or else Lentz's fraction for the upper."""
    a, x = _floats(*operands)
    is_low, is_finite = x < a + 1, (a + x).isfinite()

    def step(
        n: Tensor, term: Tensor, total: Tensor, c: Tensor, d: Tensor, fraction: Tensor
    ) -> list[Tensor]:
        numerator, denominator = n * (a - n), x - a + 1 + 2 * n
        term, c, d = (
            term * x / (a + n),
            denominator + numerator / c,
            1 / (denominator + numerator * d),
        )
        return [n + 1, term, total + term, c, d, fraction * c * d]

    # Either needs some multiple of sqrt(a) terms, and rounding may keep the change from vanishing.
    def goes_on(n: Tensor, term: Tensor, total: Tensor, c: Tensor, d: Tensor, _: Tensor) -> Tensor:
        change = torch.where(is_low, term / total * 8, (c * d - 1).abs())
        return ((change > 3e-7) & is_finite & (n < 30 + 10 * a.sqrt()) & (x > 0)).any()

    first = 1 / (x - a + 1)
    state = [a.new_ones(()), 1 / a, 1 / a, torch.full_like(a, 1e30), first, first]
    _, _, total, _, _, fraction = repeat_while(goes_on, step, state)
    part = torch.where(
        is_finite & (a > 0), torch.where(is_low, total, fraction) * _gamma_factor(a, x), 0
    )
    result = torch.where((is_low & (a > 0)) != is_upper, part, 1 - part)
    return torch.where(
        (a >= 0) & (x >= 0) & (a + x > 0) & ~(a.isinf() & x.isinf()), result, math.nan
    )


decomposes("igamma")(functools.partial(_incomplete_gamma, False))
decomposes("igammac")(functools.partial(_incomplete_gamma, True))


def _polynomial(is_shifted: bool, first: Any, following: Any, x: Any, order: Any) -> Tensor:
    x, order = _floats(x, order)
    x, order = 2 * x - 1 if is_shifted else x, order.trunc()

    def step(k: Tensor, before: Tensor, last: Tensor) -> list[Tensor]:
        return [k + 1, last, torch.where(k < order, following(x, k, before, last), last)]

    state = [x.new_ones(()), torch.ones_like(x), first(x)]
    last = repeat_while(lambda k, *_: (k < order).any(), step, state)[2]
    return torch.where(order < 0, 0, torch.where(order == 0, 1, last))


def _chebyshev(x: Tensor, k: Tensor, before: Tensor, last: Tensor) -> Tensor:
    return 2 * x * last - before


# The first degree, and the next from the two before.
_POLYNOMIALS: dict[str, tuple[Any, Any]] = {
    "chebyshev_polynomial_t": (lambda x: x, _chebyshev),
    "chebyshev_polynomial_u": (lambda x: 2 * x, _chebyshev),
    "chebyshev_polynomial_v": (lambda x: 2 * x - 1, _chebyshev),
    "chebyshev_polynomial_w": (lambda x: 2 * x + 1, _chebyshev),
    "hermite_polynomial_h": (lambda x: 2 * x, lambda x, k, p, q: 2 * (x * q - k * p)),
    "hermite_polynomial_he": (lambda x: x, lambda x, k, p, q: x * q - k * p),
    "laguerre_polynomial_l": (
        lambda x: 1 - x,
        lambda x, k, p, q: ((2 * k + 1 - x) * q - k * p) / (k + 1),
    ),
    "legendre_polynomial_p": (
        lambda x: x,
        lambda x, k, p, q: ((2 * k + 1) * x * q - k * p) / (k + 1),
    ),
}
for _name, _rules in _POLYNOMIALS.items():
    decomposes(f"special_{_name}")(functools.partial(_polynomial, False, *_rules))
    decomposes(f"special_shifted_{_name}")(functools.partial(_polynomial, True, *_rules))
