"""Builds a StableHLO program op by op, along with the values that numpy gives each op.

Floats hold small whole numbers, so that every order of summation gives the same result and outputs
can be compared exactly. Values with a tolerance are the exception.
"""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from harness import Flags, bf16, module, run, tensor_type

COMPLEX = "complex<f32>"
FP8 = "f8E5M2"  # the high byte of a float16
INTEGERS = [f"{sign}{bits}" for sign in ("i", "ui") for bits in (8, 16, 32, 64)]
# The magnitude up to which each type holds every whole number.
EXACT_LIMITS = {"f32": 2**24, "bf16": 2**8, "f16": 2**11, FP8: 2**3, COMPLEX: 2**22}
STORAGE = {"i1": "bool", "f32": "f4", "bf16": "f4", "f16": "f2", FP8: "f4", COMPLEX: "c8"} | {
    name: name.replace("i", "int") for name in INTEGERS
}
STORAGE["f8E4M3FN"] = "f4"

BINARY: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "subtract": np.subtract,
    "multiply": np.multiply,
    "maximum": np.maximum,
    "minimum": np.minimum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
}
COMPARISONS = {
    "EQ": np.equal,
    "NE": np.not_equal,
    "LT": np.less,
    "LE": np.less_equal,
    "GT": np.greater,
    "GE": np.greater_equal,
}


class InexactError(Exception):
    """A float result may depend on the order or the precision of its computation."""


@dataclass(eq=False)
class Value:
    name: str
    element: str
    array: np.ndarray
    tolerance: float = 0.0  # as a share of the largest magnitude

    @property
    def shape(self) -> tuple[int, ...]:
        return self.array.shape

    @property
    def rank(self) -> int:
        return self.array.ndim

    @property
    def type(self) -> str:
        return tensor_type(self.array, self.element)


def i64s(items: Iterable[int]) -> str:
    listed = ", ".join(str(int(item)) for item in items)
    return f"array<i64: {listed}>" if listed else "array<i64>"


def require_exact(element: str, magnitudes: Any) -> None:
    if element in EXACT_LIMITS and np.any(np.abs(magnitudes) > EXACT_LIMITS[element]):
        raise InexactError


class Program:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self.inputs: list[Value] = []
        self.donations: dict[Value, int] = {}  # inputs, and the outputs that may take their place
        self.names = (f"%v{i}" for i in itertools.count())

    def value(self, element: str, array: Any) -> Value:
        return Value(next(self.names), element, np.asarray(array).astype(STORAGE[element]))

    def input(self, element: str, array: Any) -> Value:
        value = self.value(element, array)
        value.name = f"%arg{len(self.inputs)}"
        self.inputs.append(value)
        return value

    def emit(
        self,
        op: str,
        operands: Sequence[Value],
        results: Sequence[Value],
        attributes: str = "",
        regions: Sequence[str] = (),
    ) -> list[Value]:
        """Append an op in MLIR's generic form."""
        name = op if "." in op else f"stablehlo.{op}"
        self.lines.append(
            f'{", ".join(r.name for r in results)} = "{name}"'
            f"({', '.join(x.name for x in operands)})"
            + (f" ({', '.join(regions)})" if regions else "")
            + f" {{{attributes}}} : ({', '.join(x.type for x in operands)})"
            f" -> ({', '.join(r.type for r in results)})"
        )
        return list(results)

    def op(
        self,
        op: str,
        operands: Sequence[Value],
        array: Any,
        attributes: str = "",
        element: str | None = None,
    ) -> Value:
        """Append an op with one result, by default of the first operand's element type."""
        result = self.value(element or operands[0].element, array)
        return self.emit(op, operands, [result], attributes)[0]

    @contextmanager
    def aside(self) -> Iterator[list[str]]:
        """Keep the ops that are built meanwhile out of the current block."""
        outer, self.lines = self.lines, []
        try:
            with np.errstate(all="ignore"):
                yield self.lines
        finally:
            self.lines = outer

    def region(self, body: Callable[..., Sequence[Value]], like: Sequence[Value]) -> str:
        """Print `body` as a region whose parameters have the types of `like`."""
        parameters = [self.value(x.element, x.array) for x in like]
        with self.aside() as lines:
            results = body(*parameters)
        declared = ", ".join(f"{x.name}: {x.type}" for x in parameters)
        returned = f"({', '.join(x.name for x in results)})"
        end = f'"stablehlo.return"{returned} : ({", ".join(x.type for x in results)}) -> ()'
        return "\n".join(["{", *([f"^bb0({declared}):"] if like else []), *lines, end, "}"])

    def scalar_region(self, body: Callable[..., Sequence[Value]], like: Sequence[Value]) -> str:
        return self.region(body, [self.value(x.element, 0) for x in like])

    def apply(
        self, body: Callable[..., Sequence[Value]], like: Sequence[Value], arrays: Sequence[Any]
    ) -> list[np.ndarray]:
        """Return what `body` gives for the arrays, and print nothing."""
        with self.aside():
            arguments = [self.value(x.element, a) for x, a in zip(like, arrays, strict=True)]
            return [result.array for result in body(*arguments)]

    def constant(self, element: str, array: Any) -> Value:
        value = self.value(element, array)
        stored = stored_array(value)
        if element == FP8:
            stored = (np.array(stored, np.float16).view(np.uint16) >> 8).astype(np.uint8)
        if element == "i1":
            literal = str(value.array.tolist()).lower()
        else:
            literal = f'"0x{stored.tobytes().hex()}"'
        attribute = f"value = dense<{literal if stored.size else ''}> : {value.type}"
        return self.emit("constant", [], [value], attribute)[0]

    def identity(self, op: str, element: str) -> Value:
        lowest, highest = (0, 1) if element == "i1" else (-np.inf, np.inf)
        if element in INTEGERS:
            lowest, highest = np.iinfo(STORAGE[element]).min, np.iinfo(STORAGE[element]).max
        identities = {"multiply": 1, "and": -1, "maximum": lowest, "minimum": highest}
        return self.constant(element, identities.get(op, 0))

    def binary(self, op: str, x: Value, y: Value) -> Value:
        with np.errstate(all="ignore"):
            result = self.op(op, [x, y], BINARY[op](x.array, y.array))
        if op in ("add", "subtract", "multiply"):
            require_exact(
                x.element, result.array[np.isfinite(x.array) & np.isfinite(y.array)] * 1.01
            )
        return result

    def compare(self, direction: str, x: Value, y: Value, total: bool = False) -> Value:
        attributes = f"comparison_direction = #stablehlo<comparison_direction {direction}>"
        arrays = [x.array, y.array]
        if total:
            attributes += ", compare_type = #stablehlo<comparison_type TOTALORDER>"
            bits = [a.astype(np.float32).view(np.int32) for a in arrays]
            arrays = [np.where(a < 0, a ^ 0x7FFFFFFF, a) for a in bits]
        return self.op("compare", [x, y], COMPARISONS[direction](*arrays), attributes, "i1")

    def select(self, test: Value, x: Value, y: Value) -> Value:
        return self.op(
            "select", [test, x, y], np.where(test.array, x.array, y.array), "", x.element
        )

    def convert(self, x: Value, element: str) -> Value:
        array = x.array.real if x.element == COMPLEX != element else x.array
        require_exact(element, array.astype(np.complex128))
        if x.element in EXACT_LIMITS and element in INTEGERS:
            limits = np.iinfo(STORAGE[element])
            array = np.clip(array.astype(np.float64), limits.min, limits.max)
        return self.op("convert", [x], array, element=element)

    def iota(self, element: str, shape: Sequence[int], axis: int) -> Value:
        require_exact(element, shape[axis])
        return self.op("iota", [], np.indices(shape)[axis], f"iota_dimension = {axis}", element)

    def text(self, outputs: Sequence[Value]) -> str:
        aliases = {x: f" {{tf.aliasing_output = {at} : i32}}" for x, at in self.donations.items()}
        types = [x.type + aliases.get(x, "") for x in self.inputs]
        return module("\n".join(self.lines), types, {x.name: x.type for x in outputs})

    def check(self, outputs: Sequence[Value], flags: Flags = ()) -> None:
        """Run the program on the simulator, and compare its outputs with numpy's."""
        outputs = list(dict.fromkeys(outputs))
        inputs = [stored_array(x) for x in self.inputs]
        assert_matches(run(self.text(outputs), *inputs, flags=flags), outputs)


def stored_array(value: Value) -> np.ndarray:
    return bf16(value.array) if value.element == "bf16" else value.array


def assert_matches(arrays: Sequence[np.ndarray], outputs: Sequence[Value]) -> None:
    for got, want in zip(arrays, outputs, strict=True):
        assert (got.shape, got.dtype) == (want.shape, want.array.dtype), want.name
        if want.tolerance:
            allowed = want.tolerance * np.abs(np.nan_to_num(want.array)).max(initial=0)
            np.testing.assert_allclose(got, want.array, 0, allowed + 1e-30, err_msg=want.name)
        else:
            np.testing.assert_array_equal(got, want.array, want.name)
