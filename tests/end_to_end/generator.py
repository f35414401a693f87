"""Draws the shapes, data and attributes of random programs."""

import math
import random
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import reference_ops as ops
from program import (
    COMPLEX,
    FP8,
    INTEGERS,
    InexactError,
    Program,
    Value,
    require_exact,
)

FLOATS = ["f32", "bf16", "f16"]
ELEMENTS = ["f32"] * 8 + ["bf16", "i32"] * 3 + ["f16", FP8, "i1", COMPLEX, *INTEGERS]
SIZES = [1, 1, 2, 2, 3, 3, 4, 5, 7, 8, 13, 16, 31, 33, 64, 127, 128, 129, 257, 521, 2053, 50021]


class UnsuitableError(Exception):
    """The step does not apply to this value."""


def need(condition: Any) -> None:
    if not condition:
        raise UnsuitableError


def need_finite(*values: Value) -> None:
    need(all(np.isfinite(x.array).all() for x in values))


class Generator(random.Random):
    def __init__(self, seed: int, most: int) -> None:
        super().__init__(seed)
        self.most = most  # elements in a tensor
        self.numbers = np.random.default_rng(seed)
        self.p = Program()
        self.values: list[Value] = []

    def size(self, most: int) -> int:
        sizes = [n for n in SIZES if n <= max(most, 1)]
        return 0 if self.random() < 0.01 else self.choice(sizes + sizes[-4:] * (most > 1000))

    def shape(self, rank: int, most: int) -> list[int]:
        shape: list[int] = []
        for _ in range(rank):
            shape.append(self.size(most // max(math.prod(shape), 1)))
        return self.shuffled(shape)

    def shuffled(self, items: Sequence[Any]) -> list[Any]:
        return self.sample(list(items), len(items))

    def some(self, items: Sequence[int]) -> list[int]:
        return self.sample(list(items), self.randint(0, len(items)))

    def data(self, element: str, shape: Sequence[int]) -> np.ndarray:
        need(math.prod(shape) <= self.most)
        if element in INTEGERS and self.random() < 0.5:
            return self.numbers.integers(0, 2**64, shape, np.uint64)
        small = self.numbers.integers(-3, 4, [2, *shape])
        if element in FLOATS and self.random() < 0.04:
            special = self.numbers.choice([np.inf, -np.inf, np.nan], shape)
            return np.where(self.numbers.random(shape) < 0.02, special, small[0])
        if element == "i1":
            return small[0] > 0
        return small[0] + 1j * small[1] if element == COMPLEX else small[0]

    def fresh(self, element: str, array: Any) -> Value:
        return (self.p.constant if self.random() < 0.15 else self.p.input)(element, array)

    def operand(self, element: str, shape: Sequence[int]) -> Value:
        """Return an earlier value of that type, or a new one."""
        known = [x for x in self.values if (x.element, x.shape) == (element, tuple(shape))]
        if known and self.random() < 0.6:
            return self.choice(known)
        return self.fresh(element, self.data(element, shape))

    def indices(self, shape: Sequence[int], reach: int, element: str = "") -> Value:
        element = element or self.choice(["i32"] * 6 + INTEGERS)
        return self.fresh(element, self.numbers.integers(-1, reach + 2, shape))

    def arithmetic(self, element: str) -> list[str]:
        if element == COMPLEX:
            return ["add", "multiply"]
        numeric = ["add", "add", "multiply", "maximum", "minimum"]
        bitwise = ["and", "or", "xor"]
        return bitwise if element == "i1" else numeric + bitwise * (element in INTEGERS)

    def monoid(self, x: Value, terms: int) -> tuple[ops.Body, Value]:
        """Return an associative region for sums of that many of x's elements, and its identity."""
        op = self.choice(self.arithmetic(x.element))
        largest = float(np.abs(x.array[np.isfinite(x.array)].astype("c16")).max(initial=0))
        if op in ("add", "multiply"):
            require_exact(x.element, largest * terms if op == "add" else largest ** min(terms, 15))
            need(op == "add" or terms <= 15 or x.element in INTEGERS)
        p, is_disguised = self.p, self.random() < 0.3

        def body(a: Value, b: Value) -> list[Value]:
            merged = p.binary(op, a, b)
            return [p.select(p.compare("EQ", a, b), merged, merged) if is_disguised else merged]

        return body, p.identity(op, x.element)

    def window(self, shape: Sequence[int], dilates: bool = True) -> ops.Window:
        def each(*choices: int) -> list[int]:
            return [self.choice(choices) for _ in shape]

        dilations = [each(1, 1, 1, 1, 2, 3) if dilates else each(1) for _ in range(2)]
        low, high = each(0, 0, 0, 1, 2, -1), each(0, 0, 0, 1, 3, -1)
        extents = [
            min(n, max(size, 1)) for n, size in zip(each(1, 1, 2, 3, 3, 5), shape, strict=True)
        ]
        need(
            all(n + a + b > 0 for n, a, b in zip(shape, low, high, strict=True))
            and math.prod(extents) < 99
        )
        need(math.prod(n * d + 5 for n, d in zip(shape, dilations[0], strict=True)) < 4 * self.most)
        return ops.Window(extents, each(1, 1, 2, 3), low, high, *dilations)

    def indexing(self, x: Value) -> tuple[Value, ops.Indexing, list[int]]:
        need(x.rank and x.array.size)
        batching = sorted(self.some(range(x.rank))[:1]) if self.random() < 0.3 else []
        free = ops.others(x.rank, batching)
        indexed, collapsed = self.some(free) or free[:1], sorted(self.some(free))
        sizes = [self.choice([n, n, self.randint(1, n)]) for n in x.shape]
        sizes = [1 if axis in batching + collapsed else n for axis, n in enumerate(sizes)]
        shape = self.shape(self.randint(0, 2), min(600, self.most // math.prod(sizes)))
        paired = [self.randint(0, len(shape)) for _ in batching]
        for axis, place in zip(batching, paired, strict=True):
            shape.insert(place, x.shape[axis])
        need(indexed and math.prod(shape) <= 5000 and math.prod(shape + sizes) <= self.most)
        spanned = x.rank - len(batching + collapsed)
        offsets = sorted(self.sample(range(len(shape) + spanned), spanned))
        vector = self.randint(0, len(shape))
        paired = [place + (place >= vector) for place in paired]
        if len(indexed) > 1 or vector < len(shape) or self.random() < 0.5:
            shape.insert(vector, len(indexed))
        indices = self.indices(shape, self.choice([x.shape[a] - sizes[a] for a in indexed]))
        return indices, ops.Indexing(offsets, collapsed, batching, paired, indexed, vector), sizes

    def try_step(self, step: Callable[..., Sequence[Value]], x: Value) -> Sequence[Value]:
        lines, inputs = len(self.p.lines), len(self.p.inputs)
        try:
            results = step(self, x)
            need(all(result.array.size <= self.most for result in results))
        except (UnsuitableError, InexactError):
            del self.p.lines[lines:], self.p.inputs[inputs:]
            return []
        self.values += [result for result in results if not result.tolerance]
        return results

    def start(self) -> Value:
        element = self.choice(ELEMENTS)
        most = self.most // self.choice([5000, 75, 75, 1, 1])
        shape = self.shape(self.choice([0, 1, 1, 2, 2, 2, 3, 3, 4]), most)
        self.values.append(self.p.input(element, self.data(element, shape)))
        return self.values[-1]
