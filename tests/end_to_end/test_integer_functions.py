"""Elementwise ops on integers and booleans, against Python's unbounded integers."""

import operator

import numpy as np
import pytest
from elementwise import Program

COMPARISONS = {
    name: getattr(operator, name.lower()) for name in ("EQ", "NE", "LT", "LE", "GT", "GE")
}


def quotient(x, y):
    return abs(x) // abs(y) * (1 if (x < 0) == (y < 0) else -1) if y else -1


def binary_ops(bits):
    def signed(x):
        return (x + 2 ** (bits - 1)) % 2**bits - 2 ** (bits - 1)

    return {
        "add": operator.add,
        "subtract": operator.sub,
        "multiply": operator.mul,
        "divide": quotient,
        "remainder": lambda x, y: x - y * quotient(x, y),
        "maximum": max,
        "minimum": min,
        "and": operator.and_,
        "or": operator.or_,
        "xor": operator.xor,
        "power": lambda x, y: pow(x, abs(y), 2**bits) if y >= 0 or abs(x) == 1 else 0,
        "shift_left": lambda x, y: x << min(y % 2**bits, bits),
        "shift_right_logical": lambda x, y: x % 2**bits >> min(y % 2**bits, bits),
        "shift_right_arithmetic": lambda x, y: signed(x) >> min(y % 2**bits, bits),
    }


def unary_ops(bits, is_signed):
    ops = {
        "negate": operator.neg,
        "not": operator.invert,
        "popcnt": lambda x: (x % 2**bits).bit_count(),
        "count_leading_zeros": lambda x: bits - (x % 2**bits).bit_length(),
    }
    return ops | {"abs": abs, "sign": lambda x: (x > 0) - (x < 0)} if is_signed else ops


@pytest.mark.parametrize("dtype", ["i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8"])
def test_integers(dtype):
    info = np.iinfo(dtype)

    def wrap(values):
        return np.array([(int(x) - info.min) % 2**info.bits + info.min for x in values], dtype)

    edges = wrap([0, 1, -1, 2, 3, -7, info.bits - 1, info.bits, info.min, info.max, 2**24 + 1])
    random = np.random.default_rng(0).integers(info.min, info.max, 9, dtype)
    x, y = (grid.ravel() for grid in np.meshgrid(*[np.concatenate([edges, random])] * 2))
    p = Program(x, y)
    cases = {}
    for name, function in binary_ops(info.bits).items():
        cases[p.op(name, *p.arguments)] = name, map(function, x.tolist(), y.tolist())
    for name, function in unary_ops(info.bits, info.min < 0).items():
        cases[p.op(name, "%arg0")] = name, map(function, x.tolist())
    for name, function in COMPARISONS.items():
        cases[p.compare(name, *p.arguments)] = name, function(x, y)
    for got, (name, want) in zip(p.run(*cases), cases.values(), strict=True):
        np.testing.assert_array_equal(got, wrap(want), name)


def test_booleans():
    x, y = np.array([[0, 0, 1, 1], [0, 1, 0, 1]], bool)
    p = Program(x, y)
    ops = {"add": x | y, "maximum": x | y, "or": x | y, "xor": x ^ y}
    ops |= {"multiply": x & y, "minimum": x & y, "and": x & y}
    cases = {p.op(name, *p.arguments): want for name, want in ops.items()}
    cases |= {p.compare(name, *p.arguments): test(x, y) for name, test in COMPARISONS.items()}
    cases[p.op("not", "%arg0")] = ~x
    np.testing.assert_array_equal(p.run(*cases), list(cases.values()))
