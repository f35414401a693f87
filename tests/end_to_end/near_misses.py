"""The patterns that the compiler rewrites, and near misses of them, on extreme values.

A pattern passes each of its choices through `Speller.vary`. A near miss changes one of them: an
axis, an operator, a constant, the operands' order, a type, or who else reads a step.
"""

import math
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from harness import Flags, run
from literal import FORMATS, Bounded, Literal
from program import stored_array

FLOATS = ["f32", "f32", "bf16", "f16"]
NARROW = ["bf16", "f16", "f8E5M2", "f8E4M3FN"]
OTHER_OPERATORS = {
    "add": ["subtract", "maximum"],
    "subtract": ["add"],
    "multiply": ["divide", "add"],
    "divide": ["multiply"],
    "maximum": ["minimum", "add"],
    "minimum": ["maximum"],
    "negate": ["abs"],
    "abs": ["negate"],
    "exponential": ["logistic", "tanh"],
    "logistic": ["tanh"],
    "tanh": ["chlo.erf"],
    "chlo.erf": ["tanh", "chlo.erfc"],
    "chlo.erfc": ["chlo.erf"],
    "log_plus_one": ["tanh"],
}
INSTANCES = 8  # in a program; the first is the pattern itself

Operand = Bounded | float


class Speller(random.Random):
    """Spells one instance of a pattern, in which choice number `changed` goes another way."""

    def __init__(self, literal: Literal, seed: str, changed: int) -> None:
        super().__init__(seed)
        self.numbers = np.random.default_rng(self.getrandbits(64))
        self.l, self.changed, self.choices = literal, changed, 0
        self.change = "unchanged"
        self.outputs: list[Bounded] = []

    def vary(self, usual: Any, others: Sequence[Any]) -> Any:
        other = self.choice(others)
        self.choices += 1
        if self.choices - 1 != self.changed:
            return usual
        self.change = f"choice {self.changed} is {other}, not {usual}"
        return other

    def data(self, element: str, shape: Sequence[int]) -> np.ndarray:
        """Everyday values, some rows of which are huge, tiny or far from the rest, or not finite."""
        to, draw = FORMATS[element], self.numbers
        rows = [*shape[:-1], 1]
        scales = [1] * 6 + [
            10,
            40,
            to.largest / 3,
            to.largest**0.5,
            to.least * 99,
            to.least * 2**30,
        ]
        x = draw.normal(0, 1, shape) * draw.choice(scales, rows)
        x += draw.choice([0] * 9 + [-15, -92, 92], rows) * self.choice([0, 1])
        specials = [0.0, -0.0, np.inf, -np.inf, np.nan, to.largest, -to.largest, to.least, 20, 1]
        is_special = (draw.random(shape) < 0.15) & (draw.random(rows) < 0.2)
        return np.where(is_special, draw.choice(specials, shape), x)

    def start(self, shape: Sequence[int] = (48, 16), element: str = "") -> Bounded:
        element = element or self.choice(FLOATS)
        return self.l.input(element, self.data(element, shape))

    def whole(self, element: str, shape: Sequence[int], spoils: bool = False) -> Bounded:
        """Whole numbers, whose sums are exact; with `spoils`, a few rows are not finite."""
        x = self.numbers.integers(-15, 16, shape) * 1.0
        for _ in range(3 * spoils):
            x[self.randrange(shape[0]), self.choice([0, slice(None)])] = self.choice(
                [np.inf, np.nan]
            )
        return self.l.input(element, x)

    def constant(self, like: Bounded, number: float) -> Bounded:
        others = [-number, number * 1.03, number * 2, number + 1, np.inf, np.nan]
        return self.l.constant(like, self.vary(number, others))

    def detour(self, x: Bounded) -> Bounded:
        """What becomes of a step on its way to the next."""
        way = self.vary("direct", ["output", "narrowed", "shifted", "scaled", "another"])
        if way == "output":
            self.outputs.append(x)
        if way in ("direct", "output") or x.element not in FLOATS:
            return x
        with self.l.fused(False):
            if way == "another":
                return self.start(x.shape or [1], x.element) if x.shape else x
            if way == "narrowed":
                narrow = self.choice(NARROW)
                if narrow == x.element:
                    return x
                return self.l.convert(self.l.convert(x, narrow), x.element)
            to = FORMATS[x.element]
            far = 2.0**to.digits if way == "shifted" else 2.0 ** (math.frexp(to.largest)[1] - 2)
            op, back = ("add", -far) if way == "shifted" else ("multiply", 1 / far)
            x = self.l.apply(op, x, self.l.constant(x, far))
            return self.l.apply(op, x, self.l.constant(x, back))

    def op(self, name: str, *operands: Operand, ulps: float = 0) -> Bounded:
        like = next(x for x in operands if isinstance(x, Bounded))
        values = [
            self.detour(x) if isinstance(x, Bounded) else self.constant(like, x) for x in operands
        ]
        if len(values) == 2 and self.vary("in order", ["swapped"]) == "swapped":
            values.reverse()
        return self.l.apply(self.vary(name, OTHER_OPERATORS[name]), *values, ulps=ulps)

    def convert(self, x: Bounded, element: str) -> Bounded:
        return self.l.convert(self.detour(x), element)

    def compare(self, direction: str, x: Bounded, y: Operand) -> Bounded:
        y = y if isinstance(y, Bounded) else self.constant(x, y)
        return self.l.compare(self.vary(direction, ["EQ", "NE", "LT", "LE", "GT", "GE"]), x, y)

    def select(self, test: Bounded, x: Bounded, y: Operand) -> Bounded:
        y = self.detour(y) if isinstance(y, Bounded) else self.constant(x, y)
        sides = [self.detour(x), y]
        return self.l.select(test, *sides[:: self.vary(1, [-1])])

    def row_fold(self, op: str, x: Bounded, axis: int, initial: float) -> Bounded:
        """Fold a square matrix, and repeat the result along the rows that it came from."""
        axes = self.vary([axis], [[1 - axis], [0, 1]])
        op = self.vary(op, [other for other in ("add", "maximum", "minimum") if other != op])
        folded = self.l.reduce(op, self.detour(x), axes, self.vary(initial, [-1, 92, 1e-40]))
        if len(axes) == 2:
            return self.l.broadcast(folded, x.shape, [])
        kept = self.vary(1 - axes[0], axes)
        column = [size if at == kept else 1 for at, size in enumerate(x.shape)]
        if self.random() < 0.5:
            return self.l.broadcast(self.l.reshape(folded, column), x.shape, [0, 1])
        return self.l.broadcast(self.l.broadcast(folded, column, [kept]), x.shape, [0, 1])


PATTERNS: dict[str, Callable[[Speller], Bounded]] = {}


def pattern(spell: Callable[[Speller], Bounded]) -> Callable[[Speller], Bounded]:
    PATTERNS[spell.__name__] = spell
    return spell


@pattern
def identity(s: Speller) -> Bounded:
    neutral = {"add": -0.0, "subtract": 0.0, "multiply": 1.0, "divide": 1.0}
    neutral |= {"maximum": -np.inf, "minimum": np.inf}
    x = s.start(element=s.choice(FLOATS + NARROW))
    for op in s.sample(list(neutral), 2):
        x = s.op(op, x, neutral[op])
    return x


@pattern
def conversions(s: Speller) -> Bounded:
    x = s.start()
    for _ in range(3):
        x = s.convert(x, s.choice([*FLOATS, *NARROW]))
    return s.convert(s.convert(x, s.choice(["i8", "ui8", "i32", "f32"])), s.choice(FLOATS))


@pattern
def constants(s: Speller) -> Bounded:
    x = s.start()
    a, b = (
        s.l.constant(x, number) for number in s.sample(list(s.data(x.element, [99, 1]).flat), 2)
    )
    return s.op("multiply", x, s.op(s.choice(["add", "multiply", "divide", "maximum"]), a, b))


@pattern
def common_steps(s: Speller) -> Bounded:
    x, op, number = s.start(), s.choice(["add", "multiply", "maximum"]), s.choice([0.0, 3.0])
    s.outputs.append(s.op(op, x, number))
    return s.op(op, x, number)


@pattern
def views(s: Speller) -> Bounded:
    def shuffle(x: Bounded) -> Bounded:
        return s.l.transpose(s.detour(x), s.sample(range(3), 3))

    element = s.choice(FLOATS)
    a, b = (s.l.broadcast(s.start([5, 5], element), [5, 5, 5], s.sample(range(3), 2)) for _ in "ab")
    return shuffle(shuffle(s.op("subtract", s.op("negate", a), b)))


@pattern
def quotient(s: Speller) -> Bounded:
    """Half of the quotients are ties of a narrower type, some of them between its subnormals."""
    narrow = s.choice(NARROW)
    to, element = FORMATS[narrow], s.choice(["f32", narrow])
    stored = s.choice([element, element, "bf16"]) if element == "f32" else element
    sizes = s.choice([[32, 32], [32, 1], [1, 1]])
    divisor = s.numbers.integers(1, 30, sizes) * 2.0 ** s.choice([1, 1, 5, 122, -130])
    odd = 2 * s.numbers.integers(0, 2 ** s.choice([2, to.digits]), [32, 32]) + 1
    dividend = odd * s.choice([1, to.least / 2, 2.0**-149]) * divisor
    x = s.l.input(
        stored, np.where(s.numbers.random([32, 1]) < 0.5, dividend, s.data(stored, [32, 32]))
    )
    x = s.l.convert(x, element)
    if sizes == [1, 1]:
        return s.convert(s.op("divide", x, divisor.item()), narrow)
    divisor = np.where(s.numbers.random(sizes) < 0.8, divisor, s.data(stored, sizes))
    y = s.l.broadcast(s.l.convert(s.l.input(stored, divisor), element), x.shape, [0, 1])
    return s.convert(s.op("divide", x, y), s.vary(narrow, ["f32"]))


@pattern
def constant_power(s: Speller) -> Bounded:
    x = s.start()
    exponent = s.vary(s.choice([1, 2, 3, -1]), [-2, 4, 2.5])
    return s.l.apply("power", x, s.l.constant(x, exponent))


def sigmoid_of(s: Speller, x: Bounded, numerator: Operand = 1.0) -> Bounded:
    return s.op("divide", numerator, s.op("add", 1.0, s.op("exponential", s.op("negate", x))))


@pattern
def silu(s: Speller) -> Bounded:
    x, form = s.start(), s.randrange(4)
    with s.l.fused():
        if form < 2:
            return sigmoid_of(s, x, x if form else 1.0)
        return s.op("multiply", x, sigmoid_of(s, x) if form == 2 else s.op("logistic", x))


@pattern
def gelu(s: Speller) -> Bounded:
    x, form = s.start(), s.randrange(3)
    with s.l.fused():
        if form == 0:
            gate = s.op("chlo.erfc", s.op("multiply", s.op("negate", x), 0.5**0.5))
        elif form == 1:
            gate = s.op("add", s.op("chlo.erf", s.op("divide", x, 2**0.5)), 1.0)
        else:
            cube = s.op("multiply", s.op("multiply", x, x), x)
            cubic = s.op("add", x, s.op("multiply", 0.044715, cube))
            gate = s.op("add", 1.0, s.op("tanh", s.op("multiply", (2 / np.pi) ** 0.5, cubic)))
        first, second, third = s.sample([x, gate, 0.5], 3)
        return s.op("multiply", s.op("multiply", first, second), third)


@pattern
def softplus(s: Speller) -> Bounded:
    x = s.start()
    with s.l.fused():
        if s.random() < 0.5:
            naive = s.op("log_plus_one", s.op("exponential", x))
            return s.select(s.compare("GT", x, 20.0), x, naive)
        rest = s.op("log_plus_one", s.op("exponential", s.op("negate", s.op("abs", x))))
        stable = s.op("add", s.op("maximum", x, 0.0), rest)
        return s.select(s.compare("NE", x, x), s.op("add", x, 0.0), stable)


@pattern
def angle(s: Speller) -> Bounded:
    x = s.l.convert(s.l.iota([300], 0), s.choice(FLOATS))
    x = s.op("multiply", s.op("add", x, s.choice([0.0, -150.0, 1e4])), s.choice([0.3, 870.0, 1e9]))
    return s.l.wave(s.choice(["sine", "cosine"]), x)


def softmax_of(s: Speller, x: Bounded, axis: int) -> Bounded:
    terms = s.op("exponential", s.op("subtract", x, s.row_fold("maximum", x, axis, -np.inf)))
    total = s.convert(s.row_fold("add", s.convert(terms, "f32"), axis, 0), x.element)
    return s.op("divide", terms, total, ulps=2)


@pattern
def softmax(s: Speller) -> Bounded:
    x = s.start([s.choice([4, 33])] * 2)
    return s.convert(softmax_of(s, x, s.choice([1, 1, 0])), s.choice([x.element, "bf16"]))


def positional_mask(s: Speller, shape: Sequence[int]) -> Bounded:
    row, column = s.l.iota(shape, s.vary(0, [1])), s.l.iota(shape, s.vary(1, [0]))
    offset = s.l.constant(row, s.vary(0, [-1, 1, 130, -130]))
    return s.compare("GE", s.l.apply("add", row, offset), column)


@pattern
def attention(s: Speller) -> Bounded:
    length, element = s.choice([16, 16, 160, 260]), s.choice(FLOATS)
    scores = s.l.matmul(*(s.whole(element, [length, 4]) for _ in "qk"), "f32", (1, 1))
    scores = s.op("multiply", scores, s.choice([1 / 64, 1 / 1024, 1.0]))
    if s.random() < 0.7:
        filler = s.choice([-np.inf, -1e30, -1e4])
        scores = s.select(positional_mask(s, scores.shape), scores, filler)
    huge = s.numbers.uniform(0.5, 0.9, [length, 3]) * FORMATS[element].largest
    values = s.choice([huge, s.data(element, [3, length]).T, s.numbers.normal(size=[length, 3])])
    probabilities = softmax_of(s, scores, 1)
    with s.l.fused():
        probabilities = s.convert(probabilities, element)
        return s.l.matmul(probabilities, s.l.input(element, values), element, (s.vary(1, [0]), 0))


@pattern
def hidden_scores(s: Speller) -> Bounded:
    """Long enough for whole tiles to be skipped, under masks that are selected or added."""
    length, element = 300, s.choice(["f32", "bf16"])
    scores = s.l.matmul(*(s.whole(element, [length, 4]) for _ in "qk"), "f32", (1, 1))
    scores = s.op("multiply", scores, s.choice([1 / 64, 1 / 64, 64.0]))
    keeps = positional_mask(s, scores.shape)
    filler = s.choice([-np.inf, -FORMATS["f32"].largest, -1e4, -60.0])
    if s.random() < 0.5:
        scores = s.op("add", scores, s.select(keeps, s.constant(scores, 0.0), filler))
    else:
        scores = s.select(keeps, scores, filler)
    if s.random() < 0.5:
        row, column = (s.l.iota(scores.shape, axis) for axis in (0, 1))
        is_near = s.compare("LT", s.l.apply("subtract", row, column), s.l.constant(row, 140))
        scores = s.select(is_near, scores, s.choice([-np.inf, -1e30, 0.0]))
    probabilities = softmax_of(s, scores, 1)
    with s.l.fused():
        values = s.l.input(element, s.numbers.normal(size=[length, 3]))
        return s.l.matmul(s.convert(probabilities, element), values, element)


@pattern
def softmax_gradient(s: Speller) -> Bounded:
    x = s.start([s.choice([4, 33])] * 2, "f32")
    terms = s.op("exponential", s.op("subtract", x, s.row_fold("maximum", x, 1, -np.inf)))
    quotient = s.op("divide", s.start(x.shape, "f32"), s.row_fold("add", terms, 1, 0), ulps=2)
    return s.op("multiply", s.op("add", quotient, s.start(x.shape, "f32")), terms)


@pattern
def masked(s: Speller) -> Bounded:
    x = s.start([s.choice([9, 200])] * 2)
    x = s.select(positional_mask(s, x.shape), x, s.choice([0.0, -np.inf]))
    return (
        x if s.random() < 0.5 else s.l.reduce(s.choice(["add", "maximum"]), x, [s.randrange(2)], 0)
    )


def product(s: Speller) -> Bounded:
    """An exact sum that its type must round."""
    element, depth = s.choice(["bf16", "bf16", "f16"]), s.choice([40, 300])
    x, y = (
        s.whole(element, [s.choice([1, 40]), depth]),
        s.whole(element, [depth, s.choice([1, 40])]),
    )
    return s.l.matmul(x, y, s.vary(element, ["f32"]))


@pattern
def compared_product(s: Speller) -> Bounded:
    x = product(s)
    same = s.l.input(x.element, x.low)
    test = s.compare("EQ", s.detour(x), s.choice([same, float(x.low.flat[0])]))
    return test if s.random() < 0.5 else s.select(test, x, 0.0)


@pattern
def converted_product(s: Speller) -> Bounded:
    x = s.convert(product(s), s.choice(["f32", "i32", *NARROW]))
    if x.element not in FLOATS or s.random() < 0.5:
        return x
    return s.l.reduce(s.choice(["add", "maximum"]), x, [s.randrange(2)], 0)


@pattern
def transposed_product(s: Speller) -> Bounded:
    element, size = s.choice(FLOATS), s.choice([5, 40, 130])
    x, y = s.whole(element, [size, 20], spoils=True), s.whole(element, [20, 20], s.random() < 0.3)
    x = s.l.transpose(s.op("multiply", x, 2.0), [1, 0])
    z = s.l.matmul(x, y, "f32", (0, s.vary(0, [1])))
    return s.l.transpose(z, [1, 0]) if s.random() < 0.5 else z


@pattern
def scale_and_bias(s: Speller) -> Bounded:
    x = product(s) if s.random() < 0.3 else s.start()

    def operand() -> Operand:
        axis = s.choice([0, 0, 1, None])
        if axis is None:
            return s.choice([0.1, -3.0, 0.0, 2.0**-20, 6e4])
        return s.l.broadcast(s.start([x.shape[axis], 1], x.element), x.shape, [axis, 1 - axis])

    for op in s.choice([["multiply", "add"], ["add", "multiply"], ["multiply"] * 2, ["subtract"]]):
        x = s.op(op, x, operand())
    last = s.choice(["exponential", "tanh", "logistic", "abs", "negate", "maximum"])
    x = s.op(last, x, 0.0) if last == "maximum" else s.op(last, x)
    return x if s.random() < 0.7 else s.l.reduce("add", x, [1], 0)


@dataclass
class NearMisses:
    """A program of several instances of one pattern."""

    literal: Literal
    outputs: dict[Bounded, str]  # and how each differs from the pattern

    def text(self) -> str:
        return self.literal.p.text([x.value for x in self.outputs])

    def inputs(self) -> list[np.ndarray]:
        return [stored_array(x) for x in self.literal.p.inputs]

    def check(self, flags: Flags = ()) -> None:
        results = run(self.text(), *self.inputs(), flags=flags)
        for number, (got, (want, change)) in enumerate(
            zip(results, self.outputs.items(), strict=True)
        ):
            wrong = want.disallowed(got.astype(float))
            at = np.unravel_index(wrong.argmax(), wrong.shape)
            assert not wrong.any(), (
                f"output{number}{list(at)} ({change}) is {got[at]}, outside "
                f"[{want.low[at]}, {want.high[at]}], like {wrong.sum() - 1} more"
            )


def generate(seed: int, name: str, instances: Sequence[int] = range(INSTANCES)) -> NearMisses:
    program = NearMisses(Literal(), {})
    with np.errstate(all="ignore"):
        for instance in instances:
            key = f"{seed} {name} {instance}"
            changed = -1
            if instance:
                PATTERNS[name](counter := Speller(Literal(), key, changed))
                changed = counter.randrange(counter.choices)
            s = Speller(program.literal, key, changed)
            for x in PATTERNS[name](s), *s.outputs:
                program.outputs[x] = f"{name} {instance}: {s.change}"
    return program
