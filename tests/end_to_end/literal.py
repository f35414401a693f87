"""Builds a StableHLO program op by op, along with the values that its literal reading allows.

Each element has bounds, and may or may not be NaN. An exactly specified op on exact operands has
one result, ties and signed zeros included. The bounds part only by the error of a function, by the
order of a sum, or inside `fused`. As in XLA, arithmetic may read the float32 result of 16-bit
arithmetic; nothing else may. Nothing here knows what the compiler rewrites.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from program import COMPARISONS, STORAGE, Program, Value, i64s
from scipy import special


@dataclass
class Format:
    digits: int
    least: float  # subnormal
    largest: float
    overflow: float = np.inf


FORMATS = {
    "f32": Format(24, 2.0**-149, float(np.finfo(np.float32).max)),
    "bf16": Format(8, 2.0**-133, 255 * 2.0**120),
    "f16": Format(11, 2.0**-24, 65504),
    "f8E5M2": Format(3, 2.0**-16, 57344),
    "f8E4M3FN": Format(4, 2.0**-9, 448, np.nan),
}
F32 = FORMATS["f32"]


def maximum(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    return np.where((x == 0) & (y == 0), x + y, np.maximum(x, y))


# Monotonic in each operand on either side of zero, each with its error in float32 ulps.
FUNCTIONS: dict[str, tuple[Callable[..., Any], float]] = {
    "add": (np.add, 0),
    "subtract": (np.subtract, 0),
    "multiply": (np.multiply, 0),
    "maximum": (maximum, 0),
    "minimum": (lambda x, y: -maximum(-x, -y), 0),
    "divide": (np.divide, 2**-9),
    "power": (np.power, 2),
    "negate": (np.negative, 0),
    "abs": (np.abs, 0),
    "floor": (np.floor, 0),
    "exponential": (np.exp, 2),
    "logistic": (special.expit, 2),
    "tanh": (np.tanh, 2),
    "log_plus_one": (np.log1p, 3),
    "chlo.erf": (special.erf, 3),
    "chlo.erfc": (special.erfc, 7),
}


def nearest(x: np.ndarray, digits: int, least: float) -> np.ndarray:
    spacing = np.maximum(np.ldexp(1.0, np.frexp(x)[1] - digits), least)
    return np.rint(x / spacing) * spacing


def rounded(x: Any, element: str) -> np.ndarray:
    """Convert doubles as StableHLO does; they reach a narrow float by way of float32."""
    x = np.asarray(x, np.float64)
    if element not in FORMATS:
        limits = np.iinfo(STORAGE[element])
        return np.clip(np.trunc(np.nan_to_num(x)), limits.min, limits.max) + 0.0
    for to in F32, FORMATS[element]:
        x = nearest(x, to.digits, to.least)
        x = np.where(abs(x) > to.largest, np.copysign(to.overflow, x), x)
    return x


@dataclass(eq=False)
class Bounded:
    value: Value
    low: np.ndarray  # NaN where no number is allowed
    high: np.ndarray
    may_be_nan: np.ndarray
    is_exact: bool  # then a zero's sign counts
    unrounded: "Bounded | None" = None

    @property
    def for_arithmetic(self) -> "Bounded":
        return self.unrounded or self

    @property
    def element(self) -> str:
        return self.value.element

    @property
    def shape(self) -> tuple[int, ...]:
        return self.low.shape

    @property
    def corners(self) -> list[np.ndarray]:
        if self.is_exact:
            return [self.low]
        spans_zero = (self.low <= 0) & (self.high >= 0)
        below = np.where(spans_zero & np.signbit(self.low), -0.0, self.low)
        above = np.where(spans_zero & ~np.signbit(self.high), 0.0, self.high)
        return [self.low, below, above, self.high]

    def disallowed(self, got: np.ndarray) -> np.ndarray:
        fits = (self.low <= got) & (got <= self.high)
        if self.is_exact:
            fits &= np.signbit(got) == np.signbit(self.low)
        return ~np.where(np.isnan(got), self.may_be_nan, fits)


def moved_out(low: np.ndarray, high: np.ndarray, share: float, least: float) -> list[np.ndarray]:
    """Widen bounds by a share of themselves and by `least`, without changing their signs."""

    def grown(x: np.ndarray) -> np.ndarray:
        return x * (1 + share) + np.copysign(least, x)

    def shrunk(x: np.ndarray) -> np.ndarray:
        return np.copysign(np.maximum(abs(x) * (1 - share) - least, 0), x)

    return [
        np.where(np.signbit(low), grown(low), shrunk(low)),
        np.where(np.signbit(high), shrunk(high), grown(high)),
    ]


def bounds_of_sum(low: np.ndarray, high: np.ndarray, axes: tuple[int, ...]) -> list[np.ndarray]:
    """The bounds of a float32 sum in any order, and whether it may be NaN."""
    finite = np.nan_to_num(np.maximum(abs(low), abs(high)), posinf=0)
    size = finite.sum(axes)
    is_whole = ((low == high) & (low == np.rint(low))).all(axes) & (size <= 2**24)
    error = np.where(is_whole, 0, size * 2.0**-19 + np.count_nonzero(finite, axes) * F32.least)
    rises = np.maximum(high, 0).sum(axes) + error > F32.largest
    falls = np.minimum(low, 0).sum(axes) - error < -F32.largest
    least, most = low.sum(axes) - error, high.sum(axes) + error
    least = np.where((low >= 0).all(axes), np.maximum(least, 0), least)
    return [
        np.where(falls & (least < np.inf), -np.inf, least),
        np.where(rises & (most > -np.inf), np.inf, most),
        rises & falls,
    ]


class Literal:
    def __init__(self) -> None:
        self.p = Program()
        self.is_fused = False

    @contextmanager
    def fused(self, is_fused: bool = True) -> Iterator[None]:
        """Ops in here may skip their rounding, and give anything for 0 x Inf."""
        outer, self.is_fused = self.is_fused, is_fused
        yield
        self.is_fused = outer

    def exactly(self, value: Value, array: np.ndarray) -> Bounded:
        return Bounded(value, array, array, np.isnan(array), True)

    def input(self, element: str, array: Any) -> Bounded:
        array = rounded(array, element)
        if element.startswith("f8"):
            return self.convert(self.input("f32", array), element)
        return self.exactly(self.p.input(element, array), array)

    def constant(self, like: Bounded, number: float) -> Bounded:
        array = rounded(number, like.element)
        stored = "f32" if like.element.startswith("f8") else like.element
        x = self.exactly(self.p.constant(stored, array), array)
        if stored != like.element:
            x = self.convert(x, like.element)
        if self.is_fused and np.isfinite(array) and array != number:
            x = Bounded(
                x.value, np.fmin(array, number), np.fmax(array, number), x.may_be_nan, False
            )
        return self.broadcast(x, like.shape, [])

    def emit(
        self,
        op: str,
        operands: Sequence[Bounded],
        element: str,
        shape: Sequence[int],
        attributes: str = "",
        regions: Sequence[str] = (),
    ) -> Value:
        result = self.p.value(element, np.zeros(shape))
        return self.p.emit(op, [x.value for x in operands], [result], attributes, regions)[0]

    def stored(self, value: Value, low: Any, high: Any, may_be_nan: Any, exact: bool) -> Bounded:
        """Round the bounds of an op's true result to its type."""
        least, most = rounded(low, value.element), rounded(high, value.element)
        may_be_nan = may_be_nan | np.isnan(least) | np.isnan(most)
        if self.is_fused and value.element in FORMATS:
            to = FORMATS[value.element]
            low, high = moved_out(low, high, 2.0 ** (1 - to.digits), to.least)
            least, most, exact = np.fmin(least, low), np.fmax(most, high), False
        # Where the bounds leave a type without infinities, the numbers between them remain.
        spans_zero = (low < 0) & (high > 0)
        least, most = (
            np.where(np.isnan(a) & (~np.isnan(b) | spans_zero), end, a)
            for a, b, end in ((least, most, -np.inf), (most, least, np.inf))
        )
        return Bounded(value, least, most, may_be_nan, exact)

    def computed(self, value: Value, low: Any, high: Any, may_be_nan: Any, exact: bool) -> Bounded:
        """The same for arithmetic, whose result more arithmetic may read before that rounding."""
        x = self.stored(value, low, high, may_be_nan, exact)
        if value.element in ("bf16", "f16"):
            least, most = np.fmin(x.low, rounded(low, "f32")), np.fmax(x.high, rounded(high, "f32"))
            if not np.array_equal([least, most], [x.low, x.high], equal_nan=True):
                x.unrounded = Bounded(value, least, most, x.may_be_nan, False)
        return x

    def apply(self, op: str, *operands: Bounded, ulps: float = 0) -> Bounded:
        function, own_ulps = FUNCTIONS[op]
        operands = tuple(x.for_arithmetic for x in operands)
        ulps = max(ulps, own_ulps)
        results = np.array(
            [function(*at) for at in itertools.product(*(x.corners for x in operands))]
        )
        low, high = np.fmin.reduce(results), np.fmax.reduce(results)
        if op == "log_plus_one":
            low = np.where((operands[0].low < -1) & (operands[0].high >= -1), -np.inf, low)
        if op == "divide" and ulps < 1:  # it may be rounded to 24 bits first, even if subnormal
            low, high = moved_out(low, high, ulps * 2**-23, 0)
            low = np.minimum(low, nearest(low, 24, 2.0**-400))
            high = np.maximum(high, nearest(high, 24, 2.0**-400))
        elif ulps:
            low, high = moved_out(low, high, ulps * 2**-23, ulps * F32.least)
        makes_nan = np.isnan(results).any(0)
        if self.is_fused and op in ("multiply", "divide"):
            is_open = makes_nan & ~np.any([np.isnan(x.low) for x in operands], 0)
            low, high = np.where(is_open, -np.inf, low), np.where(is_open, np.inf, high)
        may_be_nan = makes_nan | np.any([x.may_be_nan for x in operands], 0)
        value = self.emit(op, operands, operands[0].element, low.shape)
        exact = not ulps and all(x.is_exact for x in operands)
        return self.computed(value, low, high, may_be_nan, exact)

    def wave(self, op: str, x: Bounded) -> Bounded:
        """A sine or cosine, which moves no faster than its argument."""
        centre = {"sine": np.sin, "cosine": np.cos}[op](x.low)
        error = np.where(x.low == x.high, abs(centre) * 2.0**-21 + F32.least, x.high - x.low + 1e-6)
        low, high = np.maximum(centre - error, -1), np.minimum(centre + error, 1)
        is_open = np.isinf(error)
        low, high = np.where(is_open, -1, low), np.where(is_open, 1, high)
        value = self.emit(op, [x], x.element, x.shape)
        return self.stored(value, low, high, x.may_be_nan | is_open, False)

    def convert(self, x: Bounded, element: str) -> Bounded:
        if element == x.element:  # it rounds nothing, here or in XLA
            return self.move("convert", x, lambda a: a)
        value = self.emit("convert", [x], element, x.shape)
        if element in FORMATS:
            return self.stored(value, x.low, x.high, x.may_be_nan, x.is_exact)
        zero = np.where(x.may_be_nan, 0, np.nan)
        return self.stored(value, np.fmin(x.low, zero), np.fmax(x.high, zero), False, x.is_exact)

    def compare(self, direction: str, x: Bounded, y: Bounded) -> Bounded:
        test = COMPARISONS[direction]
        answers = [test(a, b) for a in (x.low, x.high) for b in (y.low, y.high)]
        overlap = (x.low <= y.high) & (y.low <= x.high)
        answers.append(np.where(overlap, test(0, 0), answers[0]))
        answers.append(np.where(x.may_be_nan | y.may_be_nan, direction == "NE", answers[0]))
        attributes = f"comparison_direction = #stablehlo<comparison_direction {direction}>"
        value = self.emit("compare", [x, y], "i1", x.shape, attributes)
        low, high = np.min(answers, 0) * 1.0, np.max(answers, 0) * 1.0
        return Bounded(value, low, high, np.isnan(low), x.is_exact and y.is_exact)

    def select(self, test: Bounded, x: Bounded, y: Bounded) -> Bounded:
        def either(a: np.ndarray, b: np.ndarray, merge: Callable[..., Any]) -> np.ndarray:
            return np.where(test.low == 1, a, np.where(test.high == 0, b, merge(a, b)))

        return Bounded(
            self.emit("select", [test, x, y], x.element, x.shape),
            either(x.low, y.low, np.fmin),
            either(x.high, y.high, np.fmax),
            either(x.may_be_nan, y.may_be_nan, np.logical_or),
            test.is_exact and x.is_exact and y.is_exact,
        )

    def iota(self, shape: Sequence[int], axis: int) -> Bounded:
        value = self.p.iota("i32", shape, axis)
        return self.exactly(value, value.array.astype(float))

    def move(self, op: str, x: Bounded, moved: Callable[..., Any], attributes: str = "") -> Bounded:
        value = self.emit(op, [x], x.element, moved(x.low).shape, attributes)

        def copy(y: Bounded) -> Bounded:
            unrounded = y.unrounded and copy(y.unrounded)
            return Bounded(value, *map(moved, (y.low, y.high, y.may_be_nan)), y.is_exact, unrounded)

        return copy(x)

    def broadcast(self, x: Bounded, shape: Sequence[int], axes: Sequence[int]) -> Bounded:
        def moved(a: np.ndarray) -> np.ndarray:
            added = tuple(axis for axis in range(len(shape)) if axis not in axes)
            return np.broadcast_to(np.expand_dims(np.transpose(a, np.argsort(axes)), added), shape)

        return self.move("broadcast_in_dim", x, moved, f"broadcast_dimensions = {i64s(axes)}")

    def reshape(self, x: Bounded, shape: Sequence[int]) -> Bounded:
        return self.move("reshape", x, lambda a: np.reshape(a, shape))

    def transpose(self, x: Bounded, order: Sequence[int]) -> Bounded:
        return self.move(
            "transpose", x, lambda a: a.transpose(order), f"permutation = {i64s(order)}"
        )

    def reduce(self, op: str, x: Bounded, axes: Sequence[int], initial: float) -> Bounded:
        x = x.for_arithmetic
        start = self.p.constant(x.element, rounded(initial, x.element))
        region = self.p.scalar_region(lambda a, b: [self.p.op(op, [a, b], 0)], [start, start])
        kept = [size for axis, size in enumerate(x.shape) if axis not in axes]
        result = self.p.value(x.element, np.zeros(kept))
        self.p.emit("reduce", [x.value, start], [result], f"dimensions = {i64s(axes)}", [region])

        def terms(a: np.ndarray) -> np.ndarray:
            rows = np.moveaxis(a, axes, range(-len(axes), 0)).reshape(*kept, -1)
            return np.concatenate([rows, np.full([*kept, 1], start.array)], -1)

        may_be_nan = x.may_be_nan.any(tuple(axes))
        if op == "add":
            low, high, clashes = bounds_of_sum(terms(x.low), terms(x.high), (-1,))
            return self.summed(result, low, high, clashes, may_be_nan)
        fold = np.max if op == "maximum" else np.min
        low, high = fold(terms(x.low), -1), fold(terms(x.high), -1)
        return self.computed(result, low, high, may_be_nan, False)

    def summed(self, value: Value, low: Any, high: Any, clashes: Any, may_be_nan: Any) -> Bounded:
        low, high = np.where(clashes, -np.inf, low), np.where(clashes, np.inf, high)
        return self.computed(value, low, high, clashes | may_be_nan, False)

    def matmul(self, x: Bounded, y: Bounded, element: str, axes: Sequence[int] = (1, 0)) -> Bounded:
        """Inside `fused`, a zero of x may also hide a NaN or an infinity of y."""
        attributes = (
            f"dot_dimension_numbers = #stablehlo.dot<lhs_contracting_dimensions = [{axes[0]}], "
            f"rhs_contracting_dimensions = [{axes[1]}]>"
        )

        def left(a: np.ndarray) -> np.ndarray:
            return np.moveaxis(a, axes[0], -1)[:, None]

        def right(a: np.ndarray) -> np.ndarray:
            return np.moveaxis(a, axes[1], -1)[None]

        products = np.array([left(a) * right(b) for a in x.corners for b in y.corners])
        low, high = np.fmin.reduce(products), np.fmax.reduce(products)
        may_be_nan = (np.isnan(products).any(0) | left(x.may_be_nan) | right(y.may_be_nan)).any(-1)
        if self.is_fused:
            is_hidden = left(x.low == 0) & ~right(np.isfinite(y.low))
            low, high = (
                np.where(is_hidden, np.fmin(low, 0), low),
                np.where(is_hidden, np.fmax(high, 0), high),
            )
        value = self.emit("dot_general", [x, y], element, low.shape[:2], attributes)
        return self.summed(value, *bounds_of_sum(low, high, (-1,)), may_be_nan)
