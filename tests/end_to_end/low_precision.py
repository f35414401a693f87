"""Models that use MX and sparse matmuls, and what the chip makes of them, in numpy."""

import json

import numpy as np
from harness import module
from test_fp8 import FORMATS

MX_NAMES = {"f8E4M3FN": "float8_e4m3fn", "f8E5M2": "float8_e5m2"}
LARGEST_EXPONENTS = {"f8E4M3FN": 8, "f8E5M2": 15}


def divided(shape, dim, divisor):
    shape = list(shape)
    shape[dim] = -(-shape[dim] // divisor)
    return tuple(shape)


def call(target, operands, results, config=None):
    """`operands` maps names to types. A `config` that is not text is written as JSON."""
    text = config if isinstance(config, str) else json.dumps(config)
    escaped = text.replace('"', r"\22")
    attributes = "" if config is None else f'{{backend_config = "{escaped}"}}'
    return (
        f'stablehlo.custom_call @"{target}"({", ".join(operands)}) {attributes}'
        f" : ({', '.join(operands.values())}) -> ({', '.join(results)})"
    )


def model_of_call(target, arguments, results, config=None):
    operands = {f"%arg{i}": type_ for i, type_ in enumerate(arguments)}
    body = f"%r:{len(results)} = {call(target, operands, results, config)}"
    return module(body, arguments, {f"%r#{i}": type_ for i, type_ in enumerate(results)})


def pad_to(x, axis, multiple):
    widths = [(0, 0)] * x.ndim
    widths[axis] = (0, -x.shape[axis] % multiple)
    return np.pad(x, widths)


def quantize(x, dim, element):
    """Return the fp8 values and the scales' bytes."""
    moved = pad_to(np.moveaxis(x, dim, -1).astype(np.float64), -1, 32)
    blocks = moved.reshape(*moved.shape[:-1], -1, 32)
    largest = abs(blocks).max(-1)
    exponents = np.frexp(largest)[1] - 1 - (LARGEST_EXPONENTS[element] - 1)
    exponents = np.where(largest == 0, -127, np.maximum(exponents, -127))
    values = FORMATS[element].round(np.ldexp(blocks, -exponents[..., None]))
    values = values.reshape(moved.shape)[..., : x.shape[dim]]
    return np.moveaxis(values, -1, dim), np.moveaxis(exponents + 127, -1, dim).astype(np.uint8)


def pack(codes, dim):
    words = np.ascontiguousarray(np.moveaxis(codes, dim, -1)).view(np.uint32)
    return np.ascontiguousarray(np.moveaxis(words, -1, dim))


def unpack(words, dim):
    return np.moveaxis(np.ascontiguousarray(np.moveaxis(words, dim, -1)).view(np.uint8), -1, dim)


def random_codes(rng, shape, element):
    """The bytes of finite fp8 values."""
    return rng.choice(np.flatnonzero(np.isfinite(FORMATS[element].values())), shape).astype("u1")


def round_bits(x, bits):
    fraction, exponent = np.frexp(x)
    return np.ldexp(np.rint(np.ldexp(fraction, bits)), exponent - bits)


def add_pairs(terms, bits):
    terms = pad_to(terms, -1, 2)
    return round_bits(terms[..., ::2] + terms[..., 1::2], bits)


def accumulate(terms, chain, per_matmul):
    """Sum the last axis: in chains, which join pairwise, and then into PSUM matmul by matmul."""
    total = 0.0
    for first in range(0, terms.shape[-1], per_matmul):
        part = pad_to(terms[..., first : first + per_matmul], -1, chain)
        chains = 0.0
        for step in range(chain):
            chains = round_bits(chains + part[..., step::chain], 24)
        while chains.shape[-1] > 1:
            chains = add_pairs(chains, 24)
        total = round_bits(total + chains[..., 0], 24)
    return total.astype(np.float32)


def products(lhs, rhs):
    """[..., M, K] and [..., N, K] give [..., M, N, K]."""
    return lhs.astype(np.float64)[..., :, None, :] * rhs[..., None, :, :]


def scaled_dot(lhs, rhs, lhs_scales, rhs_scales):
    """All four have the contracted axis last."""
    fours = add_pairs(add_pairs(products(lhs, rhs), 11), 11)
    scales = products(np.exp2(lhs_scales - 127.0), np.exp2(rhs_scales - 127.0))
    terms = pad_to(fours * np.repeat(scales, 8, -1)[..., : fours.shape[-1]], -1, 32)
    quadrants = terms.reshape(*terms.shape[:-1], -1, 4, 8)
    return accumulate(quadrants[..., [0, 2, 1, 3], :].reshape(terms.shape), 16, 128)
