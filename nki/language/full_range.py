"""Operators that take any input, where the Scalar engine's functions take a narrow range."""

from math import inf, pi
from math import log as ln
from typing import Any

from .._operands import emit, number, tensor
from .._tensor import NkiTensor, allocate
from ..isa.movement import tensor_copy, tensor_copy_predicated
from .memory import broadcast_to, full, in_sbuf
from .operators import (
    Operator,
    binary,
    copy,
    divide,
    named,
    promoted,
    reciprocal,
    unary,
    where,
    with_scalars,
)

PIECE = 512  # elements of a partition at a time, so that the steps of a wide tile fit SBUF
# The first 192 bits of 1 / (2 pi) after the point, behind a word of zeros.
TURNS_PER_RADIAN = (0, 0x28BE60DB9391054A, 0x7F09D5F47D4D3770, 0x36D8A5664F10E410)
QUARTER_TURN = 1 << 62


def in_pieces(formula: Operator, x: NkiTensor, dtype: Any = None) -> NkiTensor:
    """Applies a formula that takes a narrow float32 tile in SBUF."""
    result = allocate(tensor(x).shape, dtype or x.dtype)
    rows = (x if x.is_contiguous() else copy(x)).reshape((x.shape[0], -1))
    for first in range(0, rows.shape[1], PIECE):
        piece = slice(first, min(first + PIECE, rows.shape[1]))
        values = formula(in_sbuf(rows[:, piece], "float32"))
        tensor_copy(result.reshape(rows.shape)[:, piece], values)
    return result


def flags(comparison: str, x: NkiTensor, y: Any) -> NkiTensor:
    return binary(comparison, x, y, "uint8")


def routine(name: str, dtype: str, *inputs: NkiTensor | int) -> NkiTensor:
    """One of GpSimd's, whose integers have up to 64 bits."""
    result = allocate(next(x for x in inputs if isinstance(x, NkiTensor)).shape, dtype)
    operands = {f"in{slot}": number(x, "uint64") for slot, x in enumerate(inputs)}
    emit("GpSimdRoutineOp", dst=result, routine=name, **operands)
    return result


def wide(name: str, *inputs: NkiTensor | int) -> NkiTensor:
    return routine(name, "uint64", *inputs)


def turns_of(x: NkiTensor) -> NkiTensor:
    """|x| / (2 pi) modulo 1, in 64-bit fixed point (Payne and Hanek), for |x| >= 2^-41.

    With |x| = m 2^e, the bits of 1 / (2 pi) before bit e make whole turns, so 64 from there serve.
    """
    bits = x.view("uint32")
    mantissa = with_scalars(bits, None, "bitwise_and", 0x7FFFFF, False, "bitwise_or", 0x800000)
    biased = with_scalars(bits, None, "right_shift", 23, False, "bitwise_and", 0xFF)
    start = with_scalars(biased, None, "add", 64 - 150)  # e + 64, its place in the table
    in_first, in_second = flags("less", start, 64), flags("less", start, 128)
    high, low = (
        wide("select", in_first, words[0], wide("select", in_second, words[1], words[2]))
        for words in (TURNS_PER_RADIAN, TURNS_PER_RADIAN[1:])
    )
    offset = wide("convert", binary("bitwise_and", start, 63))
    tail = wide("shift_right_logical", low, wide("subtract", 64, offset))
    window = wide("or", wide("shift_left", high, offset), tail)
    return wide("multiply", wide("convert", mantissa), window)


def sine_of_turns(turns: NkiTensor) -> NkiTensor:
    """Reflects the angle into [-pi/2, pi/2] while it is exact."""
    within_half = routine("convert", "float32", wide("shift_left", turns, 1).view("int64"))
    sine = unary("sin", within_half, scale=pi * 2.0**-64)
    is_far = routine("greater_equal", "uint8", wide("add", turns, QUARTER_TURN), 2 * QUARTER_TURN)
    return binary(
        "multiply", sine, with_scalars(is_far, "float32", "multiply", -2, False, "add", 1)
    )


def sign_if_finite(x: NkiTensor) -> NkiTensor:
    """NaN for the arguments that have no sine."""
    return binary("add", unary("sign", x), binary("subtract", x, x))


def sin(x: NkiTensor) -> NkiTensor:
    result = binary("multiply", sine_of_turns(turns_of(x)), sign_if_finite(x))
    tensor_copy_predicated(result, unary("sin", x), flags("less_equal", unary("abs", x), pi))
    return result


def cos(x: NkiTensor) -> NkiTensor:
    cosine = sine_of_turns(wide("add", turns_of(x), QUARTER_TURN))
    result = binary("add", cosine, binary("subtract", x, x))
    tensor_copy_predicated(result, 1.0, flags("less", unary("abs", x), 2.0**-13))
    return result


def tan(x: NkiTensor) -> NkiTensor:
    return divide(sin(x), cos(x))


def arctan(x: NkiTensor) -> NkiTensor:
    quarter_turn = binary("multiply", unary("sign", x), pi / 2)
    result = binary("subtract", quarter_turn, unary("arctan", reciprocal(x)))
    tensor_copy_predicated(result, unary("arctan", x), flags("less", unary("abs", x), 1.5))
    return result


def sqrt(x: NkiTensor) -> NkiTensor:
    is_small = flags("less", x, 1.0)
    root = unary("sqrt", binary("multiply", x, where(is_small, 2.0**64, 2.0**-64)))
    result = binary("multiply", root, where(is_small, 2.0**-32, 2.0**32))
    for own_root in (0.0, inf):
        tensor_copy_predicated(result, x, flags("equal", x, own_root))
    return result


def log(x: NkiTensor) -> NkiTensor:
    is_tiny, is_huge = flags("less", x, 2.0**-62), flags("greater", x, 2.0**62)
    scale = where(is_tiny, 2.0**88, 1.0)
    tensor_copy_predicated(scale, 2.0**-88, is_huge)
    excess = binary("multiply", binary("subtract", is_huge, is_tiny, "float32"), 88 * ln(2))
    result = binary("add", unary("log", binary("multiply", x, scale)), excess)
    for end, limit in ((0.0, -inf), (inf, inf)):
        tensor_copy_predicated(result, limit, flags("equal", x, end))
    return result


def fmod(x: Any, y: Any, dtype: Any = None) -> NkiTensor:
    """Exact, with the sign of x."""
    tiles = [each for each in (x, y) if isinstance(each, NkiTensor)]
    dtype = dtype or promoted(tiles[0], tiles[-1])
    is_whole = all("int" in str(getattr(each, "dtype", type(each))) for each in (x, y))
    exact = promoted(tiles[0], tiles[-1]) if is_whole else "float32"
    shape = tuple(map(max, tiles[0].shape, tiles[-1].shape))
    x, y = (
        in_sbuf(broadcast_to(each, shape, exact))
        if isinstance(each, NkiTensor)
        else full(shape, each, exact)
        for each in (x, y)
    )
    return in_sbuf(routine("remainder", exact, x, y), dtype)


def mod(x: Any, y: Any, dtype: Any = None) -> NkiTensor:
    """With the sign of y."""
    rest = fmod(x, y)
    signs = binary("multiply", unary("sign", rest, "float32"), y)
    tensor_copy_predicated(rest, binary("add", rest, y, rest.dtype), flags("less", signs, 0))
    return in_sbuf(rest, dtype)


FORMULAS = sin, cos, tan, arctan, sqrt, log
FULL_RANGE = {f.__name__: named(f.__name__, in_pieces, f) for f in FORMULAS}
FULL_RANGE |= {"fmod": fmod, "mod": mod}
